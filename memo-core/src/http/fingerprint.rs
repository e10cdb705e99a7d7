//! What a repeat must have in common with the first request.
//!
//! A fingerprint is the first half of a digest of the request's bytes, and then a digest of their
//! meaning. A repeat needs only one of the two, so one with the same bytes is never parsed.

use axum::extract::OriginalUri;
use axum::http::Uri;
use axum::http::request::Parts;
use serde::Serialize;

use super::content::{Content, pair};
use crate::store::Error;
use crate::store::codec::Blob;
use crate::store::codec::fingerprint::{self, Digest};

pub(super) type FingerprintFn = dyn Fn(&Parts, &[u8]) -> Result<Fingerprint, Error> + Send + Sync;

pub(super) struct Fingerprint {
    digest: Digest,
    /// If the second half is yet to be worked out, what the body claims to be.
    unparsed: Option<Content>,
}

impl Fingerprint {
    pub(super) fn needs_parsing(&self) -> bool {
        self.unparsed.is_some()
    }

    pub(super) fn has_the_bytes_of(&self, stored: &Digest) -> bool {
        self.digest[..8] == stored[..8]
    }

    pub(super) fn complete(mut self, request: &Parts, body: &[u8]) -> Result<Digest, Error> {
        if let Some(meaning) = self.unparsed.and_then(|content| content.digest(body)) {
            let head = fingerprint::exact(&(route(request), query(request)))?;
            let meaning = pair(u128::from_be_bytes(head) as u64, meaning);
            self.digest[8..].copy_from_slice(&meaning.to_be_bytes());
        }
        Ok(self.digest)
    }
}

pub(super) fn share_a_half(one: &Digest, other: &Digest) -> bool {
    one[..8] == other[..8] || one[8..] == other[8..]
}

pub(super) fn standard(request: &Parts, body: &[u8]) -> Result<Fingerprint, Error> {
    let bytes = Blob(twox_hash::XxHash3_128::oneshot(body).to_be_bytes());
    Ok(Fingerprint {
        digest: fingerprint::exact(&(route(request), query(request), bytes))?,
        unparsed: Content::of(&request.headers),
    })
}

/// With a user's description in place of the query and the body.
pub(super) fn described(
    request: &Parts,
    description: impl Serialize,
) -> Result<Fingerprint, Error> {
    let digests = fingerprint::of_value(&(route(request), description), true)?;
    let mut digest = digests.current;
    digest[..8].copy_from_slice(&digests.of_format_1[..8]);
    let unparsed = None;
    Ok(Fingerprint { digest, unparsed })
}

/// A nested router shows its services only the rest of the path.
fn whole_uri(request: &Parts) -> &Uri {
    let original = request.extensions.get::<OriginalUri>();
    original.map_or(&request.uri, |original| &original.0)
}

pub(super) fn route(request: &Parts) -> (&str, &str) {
    (request.method.as_str(), whole_uri(request).path())
}

/// The order of differently named parameters does not count.
fn query(request: &Parts) -> Vec<&str> {
    let pairs = request
        .uri
        .query()
        .into_iter()
        .flat_map(|query| query.split('&'));
    let mut pairs: Vec<_> = pairs.filter(|pair| !pair.is_empty()).collect();
    pairs.sort_by_key(|pair| pair.split('=').next());
    pairs
}
