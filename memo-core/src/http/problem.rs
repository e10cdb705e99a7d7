//! The layer's own responses, as problem details (RFC 9457).

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, LINK, RETRY_AFTER};
use axum::http::{HeaderValue, Response, StatusCode};

use super::layer::Settings;
use super::{Body, Outcome};
use crate::idempotency::Error;

/// Why the handler was not run.
pub(super) enum Problem {
    MissingKey,
    InvalidKey(String),
    NoIdentity(String),
    BodyTooLarge,
    BodyBroken,
    Overloaded,
    Refused(Error),
}

#[derive(miniserde::Serialize)]
struct Details<'a> {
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
    /// The status, a code for programs and a detail for people. What the store said is left out,
    /// since it is no business of a client's.
    fn describe(self, settings: &Settings) -> (u16, &'static str, String) {
        let error = match self {
            Problem::MissingKey => {
                return (400, "key_missing", format!("{} is missing", settings.key));
            }
            Problem::InvalidKey(cause) => return (400, "key_invalid", cause),
            Problem::NoIdentity(cause) => return (400, "caller_unknown", cause),
            Problem::BodyBroken => {
                return (400, "body_broken", "the body could not be read".into());
            }
            Problem::BodyTooLarge => {
                let detail = format!(
                    "the body is larger than {} bytes",
                    settings.max_request_bytes
                );
                return (413, "body_too_large", detail);
            }
            Problem::Overloaded => {
                return (503, "overloaded", "too many requests are running".into());
            }
            Problem::Refused(error) => error,
        };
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
            Error::InvalidCall(cause) => return (400, "request_invalid", cause),
            _ => (
                503,
                "store_unavailable",
                "keys cannot be checked now, so nothing was done",
            ),
        };
        (status, code, detail.into())
    }

    #[cold]
    pub(super) fn into_response(self, settings: &Settings) -> Response<Body> {
        let (status, code, detail) = self.describe(settings);
        let status = StatusCode::from_u16(status).expect("a status from the list above");
        let documentation = settings.documentation.as_ref();
        let details = Details {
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
        // So that another layer around this one does not record the refusal.
        response.extensions_mut().insert(Outcome::NotDone);
        response
    }
}
