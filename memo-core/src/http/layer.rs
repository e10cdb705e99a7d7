//! The layer, and what its services share.

use std::fmt::{self, Debug};
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::request::Parts;
use axum::http::{HeaderValue, Method};

use super::fingerprint::FingerprintFn;
use super::in_flight::InFlight;
use super::key::{KeySource, ScopeSource};
use super::{IdempotencyKey, Recorded};
use crate::idempotency::Recovery;
use crate::idempotency::policy::ClaimPolicy;
use crate::store::{self, Store};

/// Gives a repeated request the first one's response, without running the handler again.
///
/// It follows the IETF `Idempotency-Key` draft, and works with axum and with plain hyper. Put it
/// inside the layers that authenticate and compress.
///
/// ```
/// use axum::{Router, http::Request, routing::post};
/// use memo_core::http::{Body, IdempotencyLayer};
/// use memo_core::store::Store;
/// use tower_service::Service;
///
/// #[derive(Clone)]
/// struct UserId(u64); // set by the layer that authenticates
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let layer = IdempotencyLayer::builder(&Store::open("memory://")?, "orders")
///     .scope(|request| request.extensions.get::<UserId>().map(|user| user.0))
///     .build()?;
/// let mut app = Router::new().route("/orders", post(async || "ordered")).layer(layer);
///
/// for is_replay in [false, true] {
///     let request = Request::post("/orders").header("idempotency-key", "a1");
///     let response = app.call(request.extension(UserId(7)).body(Body::empty())?).await?;
///     assert_eq!(response.headers().contains_key("idempotent-replayed"), is_replay);
/// }
/// # Ok(()) }
/// ```
///
/// | situation | response |
/// |---|---|
/// | a repeat | the first, with `Idempotent-Replayed: true` |
/// | a bad or missing key, or no identity | 400 |
/// | the first is still running | 409 with `Retry-After` |
/// | the body is over the limit | 413 |
/// | the same key with another request | 422 |
/// | the first was cut short, or its response could not be recorded | 500 |
/// | the store is down, or too many handlers are running | 503 with `Retry-After` |
///
/// [`Outcome`](super::Outcome) says which of the handler's responses are recorded.
#[derive(Clone)]
pub struct IdempotencyLayer(pub(super) Arc<LayerSettings>);

/// Gives the start of a request's notes.
type Describe = dyn Fn(&Parts, &[u8]) -> String + Send + Sync;
type Recover = dyn Fn(IdempotencyKey, &Parts) -> RecoveryFuture + Send + Sync;
type RecoveryFuture = Pin<Box<dyn Future<Output = Recovery<Recorded>> + Send>>;

pub(super) struct LayerSettings {
    pub store: Store,
    pub name: String,
    pub scope: ScopeSource,
    pub methods: Vec<Method>,
    pub key: KeySource,
    pub requires_key: bool,
    pub fingerprint: Box<FingerprintFn>,
    pub label: Box<Describe>,
    pub recover: Option<Box<Recover>>,
    pub max_request_bytes: usize,
    pub max_response_bytes: usize,
    pub lease: i64,
    pub retain: Option<i64>,
    pub policy: ClaimPolicy,
    /// The address of the API's own documentation, and a `Link` to it.
    pub documentation: Option<(String, HeaderValue)>,
    pub in_flight: Arc<InFlight>,
}

impl IdempotencyLayer {
    /// How many handlers are running under this layer, including those whose client has hung up.
    pub fn running(&self) -> usize {
        self.0.in_flight.count()
    }

    /// Waits until every handler has ended and is recorded. Call it when the server has stopped
    /// taking requests: the server's own shutdown does not know of clients that have hung up.
    ///
    /// # Errors
    ///
    /// Some are left after `timeout`. If the process ends now, their outcomes become unknown.
    pub async fn drain(&self, timeout: Duration) -> Result<(), store::Error> {
        let start = Instant::now();
        self.0.in_flight.drain(timeout).await?;
        let left = timeout.saturating_sub(start.elapsed());
        self.0.store.drain_async(left).await
    }
}

impl Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IdempotencyLayer")
            .field(&self.0.name)
            .finish()
    }
}
