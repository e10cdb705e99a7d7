//! The form in which a response is recorded.

use std::fmt;

use axum::body::Bytes;
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::{Response, StatusCode};
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde::ser::{Serialize, Serializer};

use super::Body;
use super::body::Buffered;
use crate::idempotency;
use crate::store::Error;
use crate::store::codec::{self, Blob};

const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// A response in the form that records hold, to resolve or recover an unknown request with.
///
/// ```
/// use axum::http::Response;
/// use memo_core::http::Recorded;
/// use memo_core::store::{Kind, State, Store};
///
/// # let store = Store::open("memory://")?;
/// let unknown = store.records().kind(Kind::Request).state(State::Unknown);
/// for page in unknown.pages(100) {
///     for record in page? {
///         let response = Response::builder().status(201).body("ordered")?;
///         unknown.resolve_done(&record, &Recorded::from(response))?;
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Recorded {
    status: StatusCode,
    headers: HeaderMap,
    body: Buffered,
}

impl<B: Into<Bytes>> From<Response<B>> for Recorded {
    fn from(response: Response<B>) -> Recorded {
        let (head, body) = response.into_parts();
        Recorded {
            status: head.status,
            headers: head.headers,
            body: Buffered::whole(body.into(), None),
        }
    }
}

/// Without its trailers.
impl From<Recorded> for Response<Bytes> {
    fn from(recorded: Recorded) -> Response<Bytes> {
        recorded.into_response(Buffered::into_bytes)
    }
}

impl Recorded {
    fn new(
        (status, HttpFields(headers), body, trailers): StoredForm<Bytes>,
    ) -> Result<Recorded, &'static str> {
        Ok(Recorded {
            status: StatusCode::from_u16(status).map_err(|_| "it has no valid status")?,
            headers,
            body: Buffered::whole(body, trailers.map(|HttpFields(fields)| fields)),
        })
    }

    fn into_response<B>(self, body: impl FnOnce(Buffered) -> B) -> Response<B> {
        let mut response = Response::new(body(self.body));
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers;
        response
    }
}

type StoredForm<B> = (u16, HttpFields<HeaderMap>, B, Option<HttpFields<HeaderMap>>);

/// The response in a record's value, which then serves as its body without a copy.
pub(super) fn replay(value: Bytes) -> Result<Response<Body>, idempotency::Error> {
    let (status, headers, body, trailers): StoredForm<&[u8]> =
        codec::decode_own(&value).map_err(idempotency::Error::result_unavailable)?;
    let mut recorded = Recorded::new((status, headers, value.slice_ref(body), trailers))
        .map_err(|cause| idempotency::Error::ResultUnavailable(cause.into()))?;
    let replayed = HeaderValue::from_static("true");
    recorded.headers.insert(REPLAYED, replayed);
    Ok(recorded.into_response(Buffered::into_body))
}

/// What [`Recorded`] encodes as, from a response that goes on to its caller.
pub(super) fn encode(
    status: StatusCode,
    headers: &HeaderMap,
    body: &Buffered,
) -> Result<Vec<u8>, Error> {
    codec::encode(&stored_form(status, headers, body))
}

fn stored_form<'a>(
    status: StatusCode,
    headers: &'a HeaderMap,
    body: &'a Buffered,
) -> impl Serialize + 'a {
    let trailers = body.trailers.as_deref().map(HttpFields);
    (
        status.as_u16(),
        HttpFields(headers),
        Blob(body.bytes()),
        trailers,
    )
}

impl Serialize for Recorded {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        stored_form(self.status, &self.headers, &self.body).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Recorded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Recorded, D::Error> {
        let (status, headers, Blob(body), trailers) =
            StoredForm::<Blob<Vec<u8>>>::deserialize(deserializer)?;
        Recorded::new((status, headers, body.into(), trailers)).map_err(de::Error::custom)
    }
}

impl fmt::Debug for Recorded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recorded").field(&self.status).finish()
    }
}

/// Headers or trailers, as a map from text to bytes in which a name may repeat.
struct HttpFields<M>(M);

impl Serialize for HttpFields<&HeaderMap> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let connection = self.0.get_all(header::CONNECTION);
        let is_for_this_hop = |name: &str| {
            let mut listed = connection
                .iter()
                .flat_map(|list| list.as_bytes().split(|&b| b == b','));
            listed.any(|listed| listed.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
        };
        let fields = self
            .0
            .iter()
            .map(|(name, value)| (name.as_str(), Blob(value)));
        serializer.collect_map(fields.filter(|(name, _)| is_kept(name) && !is_for_this_hop(name)))
    }
}

/// A cookie is a secret, and the rest describe one message on one connection.
fn is_kept(name: &str) -> bool {
    !matches!(
        name,
        "set-cookie"
            | "date"
            | "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

impl<'de> Deserialize<'de> for HttpFields<HeaderMap> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(HttpFields(HeaderMap::new()))
    }
}

impl<'de> Visitor<'de> for HttpFields<HeaderMap> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HTTP fields")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = fields.next_entry::<&str, &[u8]>()? {
            let name = HeaderName::try_from(name).map_err(de::Error::custom)?;
            let value = HeaderValue::from_bytes(value).map_err(de::Error::custom)?;
            self.0.try_append(name, value).map_err(de::Error::custom)?;
        }
        Ok(self)
    }
}
