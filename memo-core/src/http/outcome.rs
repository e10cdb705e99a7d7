//! What a response shows about its request's effect.

use axum::http::{HeaderMap, HeaderName, Response};

static GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

/// Whether a request took effect. A handler that knows better than its status puts one in the
/// response's extensions; with axum, it returns `(Extension(Outcome::NotDone), response)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The response is replayed until its retention ends. The default for other statuses.
    Done,
    /// Nothing happened, so the key is free again. The default for 400, 401, 403, 404, 405, 411 to
    /// 415, 421, 422, 423, 425, 426, 428, 429 and 431.
    NotDone,
    /// The response is replayed, and listed as unknown, until someone resolves the record. The
    /// default for 408, 5xx and an [`idempotency::Error`](crate::idempotency::Error).
    Unknown,
}

impl Outcome {
    /// As far as the head shows. `None` leaves it to [`Outcome::by_trailers`].
    pub(super) fn by_head<B>(response: &Response<B>) -> Option<Outcome> {
        let stated = response.extensions().get().copied();
        stated.or_else(|| match response.status().as_u16() {
            400 | 401 | 403..=405 | 411..=415 | 421..=423 | 425 | 426 | 428 | 429 | 431 => {
                Some(Outcome::NotDone)
            }
            408 | 500.. => Some(Outcome::Unknown),
            _ => grpc_status(response.headers()).map(Outcome::by_grpc),
        })
    }

    /// The handler has sent messages by then, so no status shows that it did nothing.
    pub(super) fn by_trailers(trailers: Option<&HeaderMap>) -> Outcome {
        match trailers.and_then(grpc_status).map(Outcome::by_grpc) {
            Some(Outcome::Unknown) => Outcome::Unknown,
            _ => Outcome::Done,
        }
    }

    fn by_grpc(status: &str) -> Outcome {
        match status {
            // OK, ALREADY_EXISTS, FAILED_PRECONDITION, ABORTED and OUT_OF_RANGE.
            "0" | "6" | "9" | "10" | "11" => Outcome::Done,
            // INVALID_ARGUMENT, NOT_FOUND, PERMISSION_DENIED, UNIMPLEMENTED and UNAUTHENTICATED.
            "3" | "5" | "7" | "12" | "16" => Outcome::NotDone,
            // RESOURCE_EXHAUSTED among them, which is also what a reply that is too large gets.
            _ => Outcome::Unknown,
        }
    }
}

/// gRPC fails under the status 200, and says so in the trailers or, with no body, in the headers.
pub(super) fn grpc_status(fields: &HeaderMap) -> Option<&str> {
    fields.get(&GRPC_STATUS)?.to_str().ok()
}
