//! Recording a handler's response on its way to the client.

use std::future::poll_fn;
use std::task::{Context, Poll};

use axum::body::Bytes;
use axum::http::header::{CONTENT_LENGTH, TRAILER};
use axum::http::{HeaderMap, Response, StatusCode};
use tokio::runtime::Handle;

use super::body::{self, Buffered, Feed, Stop};
use super::in_flight::{self, Permit};
use super::outcome::grpc_status;
use super::{Body, Outcome, recorded};
use crate::store::lease::{Completion, Lease};
use crate::store::{Error, ErrorKind, State};

/// A handler that holds its key.
pub(super) struct Recorder {
    // Dropped first, so that a drain which sees no runs finds this one's completion in the backlog.
    pub lease: Lease,
    pub _permit: Permit,
    pub max_response_bytes: usize,
}

/// A response's body, and as much of it as has been read.
struct ResponseReader {
    outcome: Option<Outcome>,
    status: StatusCode,
    body: Body,
    buffered: Buffered,
    limit: usize,
}

impl Recorder {
    /// A response that is whole is recorded before it is sent. One that is still being made goes
    /// out as it comes, and only its end waits for the record.
    pub(super) async fn record(mut self, response: Response<Body>) -> Response<Body> {
        let outcome = Outcome::by_head(&response);
        if outcome == Some(Outcome::NotDone) {
            self.lease.end(Completion::Released).await;
            return response;
        }
        let (head, body) = response.into_parts();
        let mut reader = ResponseReader {
            outcome,
            status: head.status,
            body,
            buffered: Buffered::default(),
            limit: self.max_response_bytes,
        };
        let progress = poll_fn(|cx| Poll::Ready(reader.poll(cx))).await;
        let (stop, body) = match progress {
            Poll::Ready(Stop::Ended) => (Stop::Ended, None),
            // It said so itself and is untouched, so it keeps its known length.
            Poll::Ready(Stop::TooLarge(piece))
                if piece.is_empty() && reader.buffered.bytes().is_empty() =>
            {
                let untouched = std::mem::take(&mut reader.body);
                (Stop::TooLarge(piece), Some(untouched))
            }
            progress => {
                let (feed, relayed) = body::relay();
                let rest = self.record_stream(head.headers.clone(), reader, progress, feed);
                in_flight::detach(Handle::try_current().ok(), rest);
                return Response::from_parts(head, relayed);
            }
        };
        self.lease
            .end(reader.completion(&head.headers, &stop))
            .await;
        Response::from_parts(head, body.unwrap_or_else(|| reader.buffered.into_body()))
    }

    async fn record_stream(
        mut self,
        headers: HeaderMap,
        mut reader: ResponseReader,
        progress: Poll<Stop>,
        feed: Feed,
    ) {
        let (length, mut sent) = (promised_length(&headers), 0);
        let mut send_new = |buffered: &Buffered| {
            feed.data(Bytes::copy_from_slice(&buffered.bytes()[sent..]));
            sent = buffered.bytes().len();
        };
        let read = poll_fn(|cx| match reader.poll(cx) {
            // With the last byte that it was promised, the client has its answer.
            Poll::Pending if Some(reader.buffered.bytes().len()) == length => {
                Poll::Ready(Stop::Ended)
            }
            Poll::Pending => {
                send_new(&reader.buffered);
                Poll::Pending
            }
            stop => stop,
        });
        let stop = match progress {
            Poll::Ready(stop) => stop,
            Poll::Pending => read.await,
        };
        self.lease.end(reader.completion(&headers, &stop)).await;
        send_new(&reader.buffered);
        match stop {
            Stop::Ended => feed.end(reader.buffered.trailers),
            Stop::TooLarge(piece) => {
                feed.data(piece);
                feed.end_with(reader.body);
            }
            Stop::Failed(error) => feed.fail(error),
        }
    }
}

impl ResponseReader {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Stop> {
        self.buffered.poll_read(cx, &mut self.body, self.limit)
    }

    fn completion(&self, headers: &HeaderMap, stop: &Stop) -> Completion {
        let value = match stop {
            Stop::Ended => recorded::encode(self.status, headers, &self.buffered),
            Stop::TooLarge(_) => {
                let cause = format_args!("the response is larger than {} bytes", self.limit);
                Err(Error::new(ErrorKind::InvalidInput, cause))
            }
            Stop::Failed(error) => {
                return Completion::unknown(format_args!("the response's body failed: {error}"));
            }
        };
        let trailers = self.buffered.trailers.as_deref();
        match self
            .outcome
            .unwrap_or_else(|| Outcome::by_trailers(trailers))
        {
            Outcome::Unknown => {
                let cause = match trailers.and_then(grpc_status).or(grpc_status(headers)) {
                    Some(status) => format!("the handler answered the gRPC status {status:?}"),
                    None => format!("the handler answered {}", self.status),
                };
                // Repeats get this response until the record is resolved.
                Completion::Recorded {
                    state: State::Unknown,
                    value: value.unwrap_or_default(),
                    note: cause,
                }
            }
            _ => Completion::done(value),
        }
    }
}

/// The length at which a response is whole, unless trailers are to follow it.
fn promised_length(headers: &HeaderMap) -> Option<usize> {
    let length = headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
    length.filter(|_| !headers.contains_key(TRAILER))
}
