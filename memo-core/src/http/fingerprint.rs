//! What a repeat must have in common with the first request.

use axum::extract::OriginalUri;
use axum::http::Uri;
use axum::http::request::Parts;
use serde::Serialize;

use crate::store::{self, codec};

type Fingerprint = Result<[u8; 16], store::Error>;
pub(super) type Source = dyn Fn(&Parts, &[u8]) -> Fingerprint + Send + Sync;

/// A nested router shows its services only the rest of the path.
fn whole_uri(request: &Parts) -> &Uri {
    let original = request.extensions.get::<OriginalUri>();
    original.map_or(&request.uri, |original| &original.0)
}

fn route(request: &Parts) -> (&str, &str) {
    (request.method.as_str(), whole_uri(request).path())
}

/// The order of differently named parameters does not count.
pub(super) fn standard(request: &Parts, body: &[u8]) -> Fingerprint {
    let query = request.uri.query().map(|query| query.split('&'));
    let mut pairs: Vec<_> = query
        .into_iter()
        .flatten()
        .filter(|pair| !pair.is_empty())
        .collect();
    pairs.sort_by_key(|pair| pair.split('=').next());
    let body = twox_hash::XxHash3_128::oneshot(body).to_be_bytes();
    codec::fingerprint(&(route(request), pairs, codec::Blob(body)))
}

/// With a user's description in place of the query and the body.
pub(super) fn described(request: &Parts, description: impl Serialize) -> Fingerprint {
    codec::fingerprint(&(route(request), description))
}
