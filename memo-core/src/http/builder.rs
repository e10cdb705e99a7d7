//! Building a layer.

use std::fmt::{self, Debug, Display};
use std::sync::Arc;
use std::time::Duration;

use axum::http::request::Parts;
use axum::http::{HeaderName, Method, Uri};
use serde::Serialize;

use super::in_flight::InFlight;
use super::key::{KeySource, ScopeSource};
use super::layer::{IdempotencyLayer, LayerSettings};
use super::{IdempotencyKey, Recorded, fingerprint};
use crate::idempotency::policy::{ClaimPolicy, DEFAULT_LEASE, DEFAULT_RETAIN, lease_millis};
use crate::idempotency::{Error, Recovery, Tickets};
use crate::store::backend::{RecordId, millis, note};
use crate::store::{Kind, Store};

const DEFAULT_MAX_BYTES: usize = 1 << 20;
/// Leaves room for the headers in a record of 16 MiB.
const MAX_RESPONSE_BYTES: usize = 15 << 20;

/// A layer that cannot be built until it is told whose keys it sees.
#[derive(Debug)]
#[must_use]
pub struct NeedsScope {
    store: Store,
    name: String,
}

/// The settings of an [`IdempotencyLayer`].
#[must_use]
pub struct Builder {
    settings: LayerSettings,
    lease: Duration,
    documentation: Option<String>,
    /// A name that `build` is to refuse.
    bad_header: Option<String>,
}

impl IdempotencyLayer {
    /// Starts a layer whose records are kept under `name`, of 1 to 255 bytes. The name must stay
    /// the same across releases and servers.
    pub fn builder(store: &Store, name: impl Into<String>) -> NeedsScope {
        let (store, name) = (store.clone(), name.into());
        NeedsScope { store, name }
    }
}

impl NeedsScope {
    /// Keeps each caller's keys apart. `identify` must give a stable identity, such as a user's id,
    /// and not a token that rotates. A request that has a key and gets `None` is refused.
    pub fn scope<S: Display>(
        self,
        identify: impl Fn(&Parts) -> Option<S> + Send + Sync + 'static,
    ) -> Builder {
        let as_text = move |request: &Parts| Some(identify(request)?.to_string());
        self.with(ScopeSource::Custom(Box::new(as_text)))
    }

    /// [`scope`](Self::scope) by a header that a trusted proxy sets.
    pub fn scope_from_header(self, name: impl AsRef<str>) -> Builder {
        let set = |settings: &mut LayerSettings, name| settings.scope = ScopeSource::Header(name);
        self.unscoped().with_header(name.as_ref(), set)
    }

    /// [`scope`](Self::scope) by a query parameter of a request that is authenticated otherwise.
    pub fn scope_from_query(self, name: impl Into<String>) -> Builder {
        self.with(ScopeSource::Query(name.into()))
    }

    /// Lets all callers share their keys, so whoever knows a key can have its response.
    pub fn unscoped(self) -> Builder {
        self.with(ScopeSource::None)
    }

    fn with(self, scope: ScopeSource) -> Builder {
        let settings = LayerSettings {
            store: self.store,
            name: self.name,
            scope,
            methods: vec![Method::POST, Method::PATCH],
            key: KeySource::Header(HeaderName::from_static("idempotency-key")),
            requires_key: false,
            fingerprint: Box::new(fingerprint::standard),
            label: Box::new(|request, _| {
                let (method, path) = fingerprint::route(request);
                note::label(format_args!("{method} {path}"))
            }),
            recover: None,
            max_request_bytes: DEFAULT_MAX_BYTES,
            max_response_bytes: DEFAULT_MAX_BYTES,
            lease: 0,
            retain: Some(millis(DEFAULT_RETAIN)),
            policy: ClaimPolicy {
                max_wait: Duration::ZERO,
                ..ClaimPolicy::default()
            },
            documentation: None,
            in_flight: InFlight::new(10_000),
        };
        Builder {
            settings,
            lease: DEFAULT_LEASE,
            documentation: None,
            bad_header: None,
        }
    }
}

impl Builder {
    /// The methods to cover, in place of POST and PATCH. Others are passed on untouched. GET brings
    /// HEAD with it, because routers give both to one handler.
    pub fn methods(mut self, methods: impl IntoIterator<Item = Method>) -> Builder {
        self.settings.methods = methods.into_iter().collect();
        if self.settings.methods.contains(&Method::GET) {
            self.settings.methods.push(Method::HEAD);
        }
        self
    }

    /// Takes the key from this header, in place of `Idempotency-Key`.
    pub fn key_from_header(self, name: impl AsRef<str>) -> Builder {
        self.with_header(name.as_ref(), |settings, name| {
            settings.key = KeySource::Header(name)
        })
    }

    fn with_header(
        mut self,
        name: &str,
        set: impl FnOnce(&mut LayerSettings, HeaderName),
    ) -> Builder {
        match name.trim().parse() {
            Ok(name) => set(&mut self.settings, name),
            Err(_) => self.bad_header = Some(name.into()),
        }
        self
    }

    /// Takes the key from this query parameter.
    pub fn key_from_query(mut self, name: impl Into<String>) -> Builder {
        self.settings.key = KeySource::Query(name.into());
        self
    }

    /// Takes the key from a request's head and body. Every request with a covered method is then
    /// buffered, and refused if its body is over the limit.
    pub fn key_from<K: Display>(
        mut self,
        find: impl Fn(&Parts, &[u8]) -> Option<K> + Send + Sync + 'static,
    ) -> Builder {
        let as_text = move |request: &Parts, body: &[u8]| Some(find(request, body)?.to_string());
        self.settings.key = KeySource::Custom(Box::new(as_text));
        self
    }

    /// Refuses a request that has a covered method and no key, which is otherwise passed on.
    pub fn require_key(mut self) -> Builder {
        self.settings.requires_key = true;
        self
    }

    /// Requires a key, and that it is a ticket which `tickets` issued for the caller's scope.
    pub fn tickets(mut self, tickets: &Tickets) -> Builder {
        self.settings.policy.tickets = Some(tickets.clone());
        self.require_key()
    }

    /// Compares a repeat with the first request by what `describe` gives, in place of the query and
    /// the body. The method and the path always count.
    pub fn fingerprint<T: Serialize>(
        mut self,
        describe: impl Fn(&Parts, &[u8]) -> T + Send + Sync + 'static,
    ) -> Builder {
        self.settings.fingerprint =
            Box::new(move |request, body| fingerprint::described(request, describe(request, body)));
        self
    }

    /// Tells an operator what a request was for, in place of its method and path. The first 1,024
    /// bytes are stored, with spaces for control characters.
    pub fn label<L: Display>(
        mut self,
        describe: impl Fn(&Parts, &[u8]) -> L + Send + Sync + 'static,
    ) -> Builder {
        self.settings.label = Box::new(move |request, body| note::label(describe(request, body)));
        self
    }

    /// When a repeat of the same request meets an unknown record, asks `recover` what became of the
    /// key. It gives a [`Recovery`] or a future of one, and one request asks at a time.
    ///
    /// ```
    /// use axum::http::Response;
    /// use memo_core::http::IdempotencyLayer;
    /// use memo_core::{idempotency::Recovery, store::Store};
    ///
    /// # async fn find_receipt(_: &str) -> Option<String> { None }
    /// let layer = IdempotencyLayer::builder(&Store::open("memory://")?, "orders")
    ///     .scope_from_header("x-user")
    ///     .recover(|key, _request| async move {
    ///         match find_receipt(key.as_str()).await {
    ///             Some(receipt) => Recovery::Done(Response::new(receipt).into()),
    ///             None => Recovery::Unknown,
    ///         }
    ///     })
    ///     .build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn recover<F>(
        mut self,
        recover: impl Fn(IdempotencyKey, &Parts) -> F + Send + Sync + 'static,
    ) -> Builder
    where
        F: IntoFuture<Output = Recovery<Recorded>, IntoFuture: Send + 'static>,
    {
        self.settings.recover = Some(Box::new(move |key, request| {
            Box::pin(recover(key, request).into_future())
        }));
        self
    }

    /// The largest body of a covered request. The default is 1 MiB.
    pub fn max_request_bytes(mut self, limit: usize) -> Builder {
        self.settings.max_request_bytes = limit;
        self
    }

    /// The largest response body that is recorded: 1 MiB by default, and 15 MiB at most. A larger
    /// one reaches its caller, and repeats get an error.
    pub fn max_response_bytes(mut self, limit: usize) -> Builder {
        self.settings.max_response_bytes = limit;
        self
    }

    /// How many handlers may run at once, including those whose client has hung up. Past that, new
    /// keys get 503 and replays go on. The default is 10,000.
    pub fn max_running(mut self, limit: usize) -> Builder {
        self.settings.in_flight = InFlight::new(limit);
        self
    }

    /// How long after the response a repeat is recognised. The default is 24 hours.
    pub fn retain(mut self, span: Duration) -> Builder {
        self.settings.retain = Some(millis(span));
        self
    }

    /// Keeps responses for good.
    pub fn retain_forever(mut self) -> Builder {
        self.settings.retain = None;
        self
    }

    /// How long after its server dies a request turns unknown. The default is 30 seconds.
    pub fn lease(mut self, span: Duration) -> Builder {
        self.lease = span;
        self
    }

    /// Lets a repeat wait this long for the first request's response before it gets 409. By default
    /// it does not wait, as the draft asks.
    pub fn max_wait(mut self, span: Duration) -> Builder {
        self.settings.policy.max_wait = span;
        self
    }

    /// Runs the handler again after an unknown outcome, such as its own 5xx. That is safe only if
    /// its effect is itself idempotent.
    pub fn rerun_unknown(mut self) -> Builder {
        self.settings.policy.rerun_unknown = true;
        self
    }

    /// The page that tells your clients how to use keys. Errors give it as their `type` and in a
    /// `Link` header.
    pub fn documentation(mut self, url: impl Into<String>) -> Builder {
        self.documentation = Some(url.into());
        self
    }

    /// Checks the settings.
    ///
    /// # Errors
    ///
    /// The name is empty or too long, the lease is zero, the limit on responses is over 15 MiB, a
    /// header's name is malformed, or the documentation's address is not a URL.
    pub fn build(self) -> Result<IdempotencyLayer, Error> {
        if let Some(name) = self.bad_header {
            return Err(Error::InvalidCall(format!(
                "{name:?} is not a header's name"
            )));
        }
        let mut settings = self.settings;
        RecordId::new("", Kind::Request, &settings.name, "key").map_err(Error::invalid_key)?;
        settings.lease = lease_millis(self.lease)?;
        if settings.max_response_bytes > MAX_RESPONSE_BYTES {
            let cause = "a response over 15 MiB cannot be recorded";
            return Err(Error::InvalidCall(cause.into()));
        }
        if let Some(url) = self.documentation {
            let link = format!("<{url}>; rel=\"describedby\"").parse().ok();
            let link = link.filter(|_| url.parse::<Uri>().is_ok());
            let link = link.ok_or_else(|| Error::InvalidCall(format!("{url:?} is not a URL")))?;
            settings.documentation = Some((url, link));
        }
        Ok(IdempotencyLayer(Arc::new(settings)))
    }
}

impl Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Builder").field(&self.settings.name).finish()
    }
}
