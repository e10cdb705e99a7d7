//! The layer's own responses, as problem details (RFC 9457).

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, LINK, RETRY_AFTER};
use axum::http::{HeaderValue, Response, StatusCode};
use axum::response::IntoResponse;

use super::{Body, Outcome};
use crate::idempotency::Error;

/// Why the handler was not run.
pub(super) enum Problem {
    /// With where it was looked for.
    MissingKey(String),
    InvalidKey(String),
    NoIdentity(String),
    BodyTooLarge {
        limit: usize,
    },
    BodyBroken,
    Overloaded,
    Refused(Error),
}

#[derive(miniserde::Serialize)]
struct ProblemDetails<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    title: Option<&'a str>,
    status: u16,
    code: &'a str,
    detail: String,
}

impl From<Error> for Problem {
    fn from(error: Error) -> Problem {
        Problem::Refused(error)
    }
}

impl Problem {
    /// What metrics call this refusal.
    pub(super) fn outcome(&self) -> &'static str {
        match self {
            Problem::Refused(error) => error.outcome(),
            Problem::Overloaded => "overloaded",
            _ => "invalid",
        }
    }

    #[cold]
    pub(super) fn into_response(
        self,
        documentation: Option<&(String, HeaderValue)>,
        outcome: Outcome,
    ) -> Response<Body> {
        let description = match self {
            Problem::MissingKey(source) => (400, "key_missing", format!("{source} is missing")),
            Problem::InvalidKey(cause) => (400, "key_invalid", cause),
            Problem::NoIdentity(cause) => (400, "caller_unknown", cause),
            Problem::BodyBroken => (400, "body_broken", "the body could not be read".into()),
            Problem::BodyTooLarge { limit } => (
                413,
                "body_too_large",
                format!("the body is larger than {limit} bytes"),
            ),
            Problem::Overloaded => (503, "overloaded", "too many requests are running".into()),
            Problem::Refused(error) => describe(error),
        };
        respond(description, documentation, outcome)
    }
}

/// The response that the layer gives for the same refusal. The call had no effect, but its handler
/// may have had one before it, so to a layer this is [`Outcome::Unknown`].
impl IntoResponse for Error {
    fn into_response(self) -> Response<Body> {
        respond(describe(self), None, Outcome::Unknown)
    }
}

/// The status, a code for programs and a detail for people.
type Description = (u16, &'static str, String);

/// What the store said is left out, since it is no business of a client's.
fn describe(error: Error) -> Description {
    let (status, code, detail) = match error {
        Error::InvalidTicket => return (400, "ticket_invalid", error.to_string()),
        Error::TicketExpired => return (400, "ticket_expired", error.to_string()),
        Error::InProgress => (
            409,
            "in_progress",
            "a request with this key is still running",
        ),
        Error::Mismatch => (422, "key_reused", "this key was used for another request"),
        Error::OutcomeUnknown => (
            500,
            "outcome_unknown",
            "the first request with this key was cut short and may have taken effect",
        ),
        Error::ResultUnavailable(_) => (
            500,
            "response_unavailable",
            "the first request with this key was carried out, but its response cannot be replayed",
        ),
        Error::InvalidKey(cause) => return (400, "key_invalid", cause),
        Error::InvalidCall(cause) => return (400, "request_invalid", cause),
        _ => (503, "store_unavailable", "keys cannot be checked now"),
    };
    (status, code, detail.into())
}

fn respond(
    (status, code, detail): Description,
    documentation: Option<&(String, HeaderValue)>,
    outcome: Outcome,
) -> Response<Body> {
    let status = StatusCode::from_u16(status).expect("a status from the list above");
    let details = ProblemDetails {
        kind: documentation.map_or("about:blank", |(url, _)| url),
        title: status.canonical_reason(),
        status: status.as_u16(),
        code,
        detail,
    };
    let mut response = Response::new(Body::from(miniserde::json::to_string(&details)));
    *response.status_mut() = status;
    let (headers, text) = (response.headers_mut(), HeaderValue::from_static);
    headers.insert(CONTENT_TYPE, text("application/problem+json"));
    headers.insert(CACHE_CONTROL, text("no-store"));
    headers.extend(documentation.map(|(_, link)| (LINK, link.clone())));
    if matches!(
        status,
        StatusCode::CONFLICT | StatusCode::SERVICE_UNAVAILABLE
    ) {
        headers.insert(RETRY_AFTER, text("1"));
    }
    response.extensions_mut().insert(outcome);
    response
}
