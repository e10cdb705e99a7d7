//! The tower service: decides from a request's head whether it is covered.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::BoxError;
use axum::body::Bytes;
use axum::http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use super::{Body, IdempotencyLayer, exchange};

/// A service behind an [`IdempotencyLayer`].
#[derive(Clone, Debug)]
pub struct Idempotency<S> {
    inner: S,
    layer: IdempotencyLayer,
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = Idempotency<S>;

    fn layer(&self, inner: S) -> Idempotency<S> {
        let layer = self.clone();
        Idempotency { inner, layer }
    }
}

impl<S, In, Out> Service<Request<In>> for Idempotency<S>
where
    S: Service<Request<Body>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    In: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (settings, mut request) = (&self.layer.0, request.map(Body::new));
        if settings.methods.contains(request.method()) {
            let (head, body) = request.into_parts();
            let key = match settings.key.needs_body() {
                true => None,
                false => Some(settings.key.find(&head, &[])),
            };
            if settings.requires_key || !matches!(key, Some(Ok(None))) {
                // The one that was polled ready goes with the request.
                let clone = self.inner.clone();
                let inner = std::mem::replace(&mut self.inner, clone);
                let answer = exchange::answer(Arc::clone(settings), inner, head, body, key);
                let answer = Box::pin(answer);
                return ResponseFuture {
                    route: Route::Covered { answer },
                };
            }
            request = Request::from_parts(head, body);
        }
        let answer = self.inner.call(request);
        ResponseFuture {
            route: Route::PassedOn { answer },
        }
    }
}

pin_project_lite::pin_project! {
    /// The response of an [`Idempotency`] service. Once the handler of a covered request has
    /// started, dropping this does not stop it.
    pub struct ResponseFuture<F, E> {
        #[pin]
        route: Route<F, E>,
    }
}

pin_project_lite::pin_project! {
    #[project = PinnedRoute]
    enum Route<F, E> {
        PassedOn { #[pin] answer: F },
        Covered { answer: Pin<Box<dyn Future<Output = Result<Response<Body>, E>> + Send>> },
    }
}

impl<F, E, Out> Future for ResponseFuture<F, E>
where
    F: Future<Output = Result<Response<Out>, E>>,
    Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<Body>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().route.project() {
            PinnedRoute::PassedOn { answer } => {
                answer.poll(cx).map_ok(|response| response.map(Body::new))
            }
            PinnedRoute::Covered { answer } => answer.as_mut().poll(cx),
        }
    }
}

impl<F, E> fmt::Debug for ResponseFuture<F, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
