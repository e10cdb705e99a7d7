//! Reading a body up to a limit, and making a body of what was read.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::Bytes;
use axum::http::HeaderMap;
use http_body::{Body as _, Frame};
use tokio::sync::mpsc;

use super::Body;

/// As much of a body as has been read.
#[derive(Default)]
pub(super) struct Buffered {
    /// Most bodies come in one piece, which is then not copied.
    first: Bytes,
    /// All the pieces, once there is a second.
    joined: Vec<u8>,
    pub trailers: Option<Box<HeaderMap>>,
}

/// Why reading stopped.
pub(super) enum Stop {
    Ended,
    /// With the piece that did not fit, if it was read.
    TooLarge(Bytes),
    Failed(axum::Error),
}

impl Buffered {
    pub(super) fn whole(bytes: Bytes, trailers: Option<HeaderMap>) -> Buffered {
        Buffered {
            first: bytes,
            joined: Vec::new(),
            trailers: trailers.map(Box::new),
        }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        match self.joined.is_empty() {
            true => &self.first,
            false => &self.joined,
        }
    }

    /// Reads what is ready. A body that says it is too large is not read at all.
    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut Body,
        limit: usize,
    ) -> Poll<Stop> {
        while !body.is_end_stream() {
            let remaining = limit - self.bytes().len();
            if body.size_hint().lower() > remaining as u64 {
                return Poll::Ready(Stop::TooLarge(Bytes::new()));
            }
            let frame = match ready!(Pin::new(&mut *body).poll_frame(cx)) {
                None => break,
                Some(Ok(frame)) => frame,
                Some(Err(error)) => return Poll::Ready(Stop::Failed(error)),
            };
            match frame.into_data() {
                Ok(piece) if piece.len() > remaining => return Poll::Ready(Stop::TooLarge(piece)),
                Ok(piece) => self.append(piece),
                Err(frame) => self.trailers = frame.into_trailers().ok().map(Box::new),
            }
        }
        Poll::Ready(Stop::Ended)
    }

    fn append(&mut self, piece: Bytes) {
        if self.bytes().is_empty() {
            self.first = piece;
        } else {
            self.joined
                .extend_from_slice(&std::mem::take(&mut self.first));
            self.joined.extend_from_slice(&piece);
        }
    }

    pub(super) fn into_bytes(self) -> Bytes {
        match self.joined.is_empty() {
            true => self.first,
            false => self.joined.into(),
        }
    }

    pub(super) fn into_body(mut self) -> Body {
        let (trailers, bytes) = (self.trailers.take(), self.into_bytes());
        let Some(trailers) = trailers else {
            return bytes.into();
        };
        let (feed, body) = relay();
        feed.data(bytes);
        feed.end(Some(trailers));
        body
    }
}

/// A body that gives what it is fed. It has no back pressure, so what is fed must be bounded.
pub(super) fn relay() -> (Feed, Body) {
    let (sender, pieces) = mpsc::unbounded_channel();
    (Feed(sender), Body::new(Relay { pieces, rest: None }))
}

/// Feeding a body that has been dropped does nothing.
pub(super) struct Feed(mpsc::UnboundedSender<Piece>);

enum Piece {
    Data(Bytes),
    Trailers(Box<HeaderMap>),
    Failure(axum::Error),
    Rest(Body),
}

impl Feed {
    pub(super) fn data(&self, bytes: Bytes) {
        if !bytes.is_empty() {
            self.send(Piece::Data(bytes));
        }
    }

    pub(super) fn end(self, trailers: Option<Box<HeaderMap>>) {
        if let Some(trailers) = trailers {
            self.send(Piece::Trailers(trailers));
        }
        self.end_with(Body::empty());
    }

    /// From here on `rest` is read at the client's pace.
    pub(super) fn end_with(self, rest: Body) {
        self.send(Piece::Rest(rest));
    }

    pub(super) fn fail(self, error: axum::Error) {
        self.send(Piece::Failure(error));
    }

    fn send(&self, piece: Piece) {
        let _ = self.0.send(piece);
    }
}

struct Relay {
    pieces: mpsc::UnboundedReceiver<Piece>,
    rest: Option<Body>,
}

impl http_body::Body for Relay {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if let Some(rest) = &mut self.rest {
            return Pin::new(rest).poll_frame(cx);
        }
        Poll::Ready(Some(match ready!(self.pieces.poll_recv(cx)) {
            Some(Piece::Data(bytes)) => Ok(Frame::data(bytes)),
            Some(Piece::Trailers(trailers)) => Ok(Frame::trailers(*trailers)),
            Some(Piece::Failure(error)) => Err(error),
            Some(Piece::Rest(rest)) => return Pin::new(self.rest.insert(rest)).poll_frame(cx),
            // Half a response must not pass for a whole one.
            None => Err(axum::Error::new("the response was cut short")),
        }))
    }
}
