//! A covered request: claim its key, then replay, refuse, or run the handler.

use std::future::poll_fn;
use std::sync::Arc;

use axum::BoxError;
use axum::body::Bytes;
use axum::http::request::Parts;
use axum::http::{Request, Response};
use tower_service::Service;

use super::body::{Buffered, Stop};
use super::in_flight::{DetachOnDrop, Permit, is_in_first_poll};
use super::layer::LayerSettings;
use super::problem::Problem;
use super::recording::Recorder;
use super::{Body, IdempotencyKey, Outcome, fingerprint, recorded};
use crate::idempotency::Error;
use crate::idempotency::replay::require_result;
use crate::store::backend::{RecordId, Stored};
use crate::store::lease::{Attempt, Completion, Lease};
use crate::store::telemetry::{self, Span};
use crate::store::{self, EventKind, Kind, State, Store, codec};

/// A body this short is parsed in far less time than a store takes to say that it need not be.
const PARSED_UNSEEN_BYTES: usize = 4096;

/// What the search for a key gave, unless it has to wait for the body.
type Search = Option<Result<Option<String>, Problem>>;

#[allow(
    clippy::large_enum_variant,
    reason = "it is moved once, and a box would cost more"
)]
enum Decision {
    PassOn,
    Replay(Response<Body>),
    Run(Recorder),
}

pub(super) async fn answer<S, Out>(
    settings: Arc<LayerSettings>,
    mut inner: S,
    mut head: Parts,
    mut body: Body,
    search: Search,
) -> Result<Response<Body>, S::Error>
where
    S: Service<Request<Body>, Response = Response<Out>> + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    // What a refusal means to a layer further out. Unless that one has passed its own request
    // straight on, a handler in between may have had an effect.
    let if_refused = match head.extensions.get::<IdempotencyKey>() {
        Some(_) if is_in_first_poll() => Outcome::NotDone,
        _ => Outcome::Unknown,
    };
    let mut buffered = Buffered::default();
    let recorder = match decide(&settings, &mut head, &mut body, &mut buffered, search).await {
        Err(problem) => {
            telemetry::count_by_name(Kind::Request, &settings.name, problem.outcome());
            return Ok(problem.into_response(settings.documentation.as_ref(), if_refused));
        }
        Ok(Decision::Replay(response)) => {
            telemetry::count_by_name(Kind::Request, &settings.name, "replayed");
            return Ok(response);
        }
        Ok(Decision::PassOn) => None,
        Ok(Decision::Run(recorder)) => Some(recorder),
    };
    let handler = inner.call(Request::from_parts(head, buffered.into_body()));
    let Some(mut recorder) = recorder else {
        return Ok(Box::pin(handler).await?.map(Body::new));
    };
    let handler = Span::new(&recorder.lease.attempt.id).instrument(handler);
    DetachOnDrop::new(async move {
        match handler.await.map(|response| response.map(Body::new)) {
            Ok(response) => Ok(recorder.record(response).await),
            Err(error) => {
                recorder
                    .lease
                    .end(Completion::unknown("the service failed without a response"))
                    .await;
                Err(error)
            }
        }
    })
    .await
}

async fn decide(
    settings: &LayerSettings,
    head: &mut Parts,
    body: &mut Body,
    buffered: &mut Buffered,
    search: Search,
) -> Result<Decision, Problem> {
    // A fault in the head is refused before the body is read.
    let key_is_in_body = search.is_none();
    if key_is_in_body {
        read_request(settings, body, buffered).await?;
    }
    let key = match search.unwrap_or_else(|| settings.key.find(head, buffered.bytes()))? {
        None if !settings.requires_key => return Ok(Decision::PassOn),
        key => key.ok_or_else(|| Problem::MissingKey(settings.key.to_string()))?,
    };
    let id = record_id(settings, head, &key)?;
    if !key_is_in_body {
        read_request(settings, body, buffered).await?;
    }
    let owner = settings.store.new_owner().map_err(Error::Store)?;
    let attempt = Attempt {
        also_matches: |attempt, stored| fingerprint::share_a_half(&attempt.fingerprint, stored),
        retain: settings.retain,
        ..Attempt::new(id, owner, settings.lease)
    };
    let mut lease = Lease::new(settings.store.clone(), attempt);
    match claim(settings, &key, head, buffered.bytes(), &mut lease).await {
        Ok(None) => {}
        Ok(Some(value)) => return Ok(Decision::Replay(recorded::replay(value)?)),
        Err(error) => {
            if let Error::Store(cause) = &error {
                let cause = format_args!("the request was refused: {cause}");
                lease
                    .store
                    .report(EventKind::WriteFailed, &lease.attempt.id, cause);
            }
            return Err(error.into());
        }
    }
    let Some(permit) = Permit::new(&settings.in_flight) else {
        lease.write(Completion::Released).await;
        return Err(Problem::Overloaded);
    };
    head.extensions.insert(IdempotencyKey(key));
    Ok(Decision::Run(Recorder {
        lease,
        _permit: permit,
        max_response_bytes: settings.max_response_bytes,
    }))
}

/// Gives the attempt its fingerprint, and takes the key or returns the recorded response.
async fn claim(
    settings: &LayerSettings,
    key: &str,
    head: &Parts,
    body: &[u8],
    lease: &mut Lease,
) -> Result<Option<Bytes>, Error> {
    let LayerSettings { store, policy, .. } = settings;
    let fingerprint = (settings.fingerprint)(head, body).map_err(Error::invalid_call)?;
    let is_slow_to_parse = fingerprint.needs_parsing() && body.len() > PARSED_UNSEEN_BYTES;
    let mut same_bytes = None;
    if is_slow_to_parse || !store.outlives_process() {
        policy.check_ticket(store, &mut lease.attempt)?;
        let found = read(store, &lease.attempt.id).await?;
        same_bytes = found.filter(|(record, _)| fingerprint.has_the_bytes_of(&record.fingerprint));
    }
    lease.attempt.fingerprint = match same_bytes {
        Some((record, value)) if record.state == State::Done && !value.is_empty() => {
            return Ok(Some(value));
        }
        Some((record, _)) => record.fingerprint,
        None => fingerprint
            .complete(head, body)
            .map_err(Error::invalid_call)?,
    };
    lease.attempt.label = (settings.label)(head, body);
    let found = match &settings.recover {
        None => policy.claim(lease).await?,
        Some(recover) => {
            let ask = |_| async {
                let answer = recover(IdempotencyKey(key.into()), head).await;
                answer.map(|response| codec::encode(&response))
            };
            Box::pin(policy.claim_or_recover(lease, ask)).await?
        }
    };
    let replay = |record| require_result(&lease.attempt, &record).map(|()| record.value.into());
    found.map(replay).transpose()
}

/// A record, and beside it its value as a body can hold it.
async fn read(store: &Store, id: &RecordId) -> Result<Option<(Stored, Bytes)>, store::Error> {
    if !store.outlives_process() {
        let found = store.backend().unmeasured.get_shared(id).await?;
        return Ok(found.map(|(record, value)| (record, Bytes::from_owner(value))));
    }
    Ok(Box::pin(store.get(id)).await?.map(|mut record| {
        let value = std::mem::take(&mut record.value);
        (record, value.into())
    }))
}

fn record_id(settings: &LayerSettings, head: &Parts, key: &str) -> Result<RecordId, Problem> {
    let id = RecordId::new(
        settings.store.namespace(),
        Kind::Request,
        &settings.name,
        key,
    );
    let mut id = id.map_err(|error| Problem::InvalidKey(error.to_string()))?;
    if let Some(scope) = settings.scope.find(head)? {
        id.set_scope(scope)
            .map_err(|error| Problem::NoIdentity(error.to_string()))?;
    }
    Ok(id)
}

async fn read_request(
    settings: &LayerSettings,
    body: &mut Body,
    into: &mut Buffered,
) -> Result<(), Problem> {
    let limit = settings.max_request_bytes;
    match poll_fn(|cx| into.poll_read(cx, body, limit)).await {
        Stop::Ended => Ok(()),
        Stop::TooLarge(_) => Err(Problem::BodyTooLarge { limit }),
        Stop::Failed(_) => Err(Problem::BodyBroken),
    }
}
