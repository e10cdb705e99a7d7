//! A covered request: claim its key, then replay, refuse, or run the handler and record.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use axum::BoxError;
use axum::body::Bytes;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Request, Response, StatusCode};
use tokio::runtime::Handle;
use tower_service::Service;

use super::body::{self, Feed, Gathered, Stop};
use super::builder::Settings;
use super::problem::Problem;
use super::runs::{self, Admission, ToTheEnd};
use super::{Body, IdempotencyKey, Outcome, recorded};
use crate::idempotency::Error;
use crate::idempotency::terms::require_answer;
use crate::store::backend::RecordId;
use crate::store::lease::{Attempt, Ending, Lease};
use crate::store::{self, ErrorKind, EventKind, Kind, Owner};

/// What the search for a key gave, unless it has to wait for the body.
type Search = Option<Result<Option<String>, Problem>>;

enum Decision {
    PassOn,
    Replay(Response<Body>),
    Run(Run),
}

/// A handler that holds its key.
struct Run {
    // Dropped first, so that a drain which sees no runs finds this one's ending in the backlog.
    lease: Lease,
    admission: Admission,
}

pub(super) async fn answer<S, Out>(
    settings: Arc<Settings>,
    mut inner: S,
    mut head: Parts,
    mut body: Body,
    search: Search,
) -> Result<Response<Body>, S::Error>
where
    S: Service<Request<Body>, Response = Response<Out>> + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let mut gathered = Gathered::default();
    let run = match decide(&settings, &mut head, &mut body, &mut gathered, search).await {
        Err(problem) => return Ok(problem.into_response(&settings)),
        Ok(Decision::Replay(response)) => return Ok(response),
        Ok(Decision::PassOn) => None,
        Ok(Decision::Run(run)) => Some(run),
    };
    let handler = inner.call(Request::from_parts(head, gathered.into_body()));
    let Some(mut run) = run else {
        return Ok(Box::pin(handler).await?.map(Body::new));
    };
    ToTheEnd::new(async move {
        match handler.await.map(|response| response.map(Body::new)) {
            Ok(response) => Ok(run.record(response).await),
            Err(error) => {
                run.lease
                    .end(Ending::unknown("the service failed without a response"))
                    .await;
                Err(error)
            }
        }
    })
    .await
}

async fn decide(
    settings: &Arc<Settings>,
    head: &mut Parts,
    body: &mut Body,
    gathered: &mut Gathered,
    search: Search,
) -> Result<Decision, Problem> {
    // A fault in the head is refused before the body is read.
    let (key, id) = match search {
        Some(search) => {
            let key = search?.ok_or(Problem::MissingKey)?;
            let id = record_id(settings, head, &key)?;
            read_request(settings, body, gathered).await?;
            (key, id)
        }
        None => {
            read_request(settings, body, gathered).await?;
            let key = match settings.key.find(head, gathered.bytes())? {
                None if !settings.requires_key => return Ok(Decision::PassOn),
                key => key.ok_or(Problem::MissingKey)?,
            };
            let id = record_id(settings, head, &key)?;
            (key, id)
        }
    };
    let fingerprint = (settings.fingerprint)(head, gathered.bytes());
    let attempt = Attempt {
        fingerprint: fingerprint.map_err(|error| Error::InvalidCall(error.to_string()))?,
        retain: settings.retain,
        ..Attempt::new(id, Owner::unique().map_err(Error::Store)?, settings.lease)
    };
    let mut lease = Lease::new(settings.store.clone(), attempt);
    match settings.terms.claim(&mut lease).await {
        Ok(None) => {}
        Ok(Some(record)) => {
            require_answer(&lease.attempt, &record)?;
            return Ok(Decision::Replay(recorded::replay(record.value)?));
        }
        Err(error) => {
            if let Error::Store(cause) = &error {
                let cause = format_args!("the request was refused: {cause}");
                lease
                    .store
                    .report(EventKind::WriteFailed, &lease.attempt.id, cause);
            }
            return Err(error.into());
        }
    }
    let Some(admission) = Admission::new(settings) else {
        lease.end(Ending::Released).await;
        return Err(Problem::Overloaded);
    };
    head.extensions.insert(IdempotencyKey(key));
    Ok(Decision::Run(Run { lease, admission }))
}

fn record_id(settings: &Settings, head: &Parts, key: &str) -> Result<RecordId, Problem> {
    let id = RecordId::new(
        settings.store.namespace(),
        Kind::Request,
        &settings.name,
        key,
    );
    let mut id = id.map_err(|error| Problem::InvalidKey(error.to_string()))?;
    if let Some(scope) = settings.scope.find(head)? {
        id.set_scope(scope)
            .map_err(|error| Problem::NoIdentity(error.to_string()))?;
    }
    Ok(id)
}

async fn read_request(
    settings: &Settings,
    body: &mut Body,
    into: &mut Gathered,
) -> Result<(), Problem> {
    match poll_fn(|cx| into.poll_read(cx, body, settings.max_request_bytes)).await {
        Stop::Ended => Ok(()),
        Stop::TooLarge(_) => Err(Problem::BodyTooLarge),
        Stop::Failed(_) => Err(Problem::BodyBroken),
    }
}

impl Run {
    /// A response that is whole is recorded before it is sent. One that is still being made goes
    /// out as it comes, and only its end waits for the record.
    async fn record(mut self, response: Response<Body>) -> Response<Body> {
        let outcome = Outcome::of(&response);
        if outcome == Outcome::NotDone {
            self.lease.end(Ending::Released).await;
            return response;
        }
        let (head, mut body) = response.into_parts();
        let (mut gathered, limit) = (Gathered::default(), self.limit());
        let stop = match poll_fn(|cx| Poll::Ready(gathered.poll_read(cx, &mut body, limit))).await {
            Poll::Ready(Stop::Ended) => {
                let value = recorded::encode(head.status, &head.headers, &gathered);
                self.lease.end(ending(outcome, head.status, value)).await;
                return Response::from_parts(head, gathered.into_body());
            }
            // It said so itself and is untouched, so it keeps its known length.
            Poll::Ready(Stop::TooLarge(piece))
                if piece.is_empty() && gathered.bytes().is_empty() =>
            {
                self.lease
                    .end(ending(outcome, head.status, Err(too_large(limit))))
                    .await;
                return Response::from_parts(head, body);
            }
            Poll::Ready(stop) => Some(stop),
            Poll::Pending => None,
        };
        let (feed, relayed) = body::relay();
        let stream = Stream {
            outcome,
            status: head.status,
            headers: head.headers.clone(),
            body,
            gathered,
            feed,
        };
        runs::detach(Handle::try_current().ok(), self.record_stream(stream, stop));
        Response::from_parts(head, relayed)
    }

    async fn record_stream(mut self, stream: Stream, stop: Option<Stop>) {
        let (limit, mut sent) = (self.limit(), 0);
        let Stream {
            outcome,
            status,
            headers,
            mut body,
            mut gathered,
            feed,
        } = stream;
        let mut send_new = |gathered: &Gathered| {
            feed.data(Bytes::copy_from_slice(&gathered.bytes()[sent..]));
            sent = gathered.bytes().len();
        };
        let read = poll_fn(|cx| {
            let progress = gathered.poll_read(cx, &mut body, limit);
            if progress.is_pending() {
                send_new(&gathered);
            }
            progress
        });
        let stop = match stop {
            Some(stop) => stop,
            None => read.await,
        };
        let ending = match &stop {
            Stop::Ended => ending(
                outcome,
                status,
                recorded::encode(status, &headers, &gathered),
            ),
            Stop::TooLarge(_) => ending(outcome, status, Err(too_large(limit))),
            Stop::Failed(error) => Ending::unknown(&format!("the response's body failed: {error}")),
        };
        self.lease.end(ending).await;
        send_new(&gathered);
        match stop {
            Stop::Ended => feed.end(gathered.trailers),
            Stop::TooLarge(piece) => {
                feed.data(piece);
                feed.end_with(body);
            }
            Stop::Failed(error) => feed.fail(error),
        }
    }

    fn limit(&self) -> usize {
        self.admission.0.max_response_bytes
    }
}

/// A response on its way from the handler to both the client and the record.
struct Stream {
    outcome: Outcome,
    status: StatusCode,
    headers: HeaderMap,
    body: Body,
    gathered: Gathered,
    feed: Feed,
}

fn ending(outcome: Outcome, status: StatusCode, value: Result<Vec<u8>, store::Error>) -> Ending {
    match outcome {
        Outcome::Unknown => {
            let cause = format!("the handler answered {status}");
            Ending::unknown_with(value.unwrap_or_default(), cause)
        }
        _ => Ending::done(value),
    }
}

fn too_large(limit: usize) -> store::Error {
    let cause = format_args!("the response is larger than {limit} bytes");
    store::Error::new(ErrorKind::InvalidInput, cause)
}
