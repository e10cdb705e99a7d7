//! A server in this process, whose handlers know nothing of the layer.

use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::any;
use axum::{BoxError, Router};
use http_body_util::channel::{Channel, Sender};
use memo_core::http::{Builder, IdempotencyLayer};
use memo_core::store::{Record, Store};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;

use super::client::{Client, RUNTIME, wait};
use crate::support::{Ledger, Place, eventually};

pub type Shared = State<Arc<Effects>>;
pub type Routes = Router<Arc<Effects>>;
pub type Feed = Sender<Bytes, BoxError>;

pub struct Effects {
    pub ledger: Ledger,
    /// `/slow` takes a permit after its effect.
    pub gate: Semaphore,
    /// Where `/stream` leaves the other end of its body.
    feed: Mutex<Option<Feed>>,
}

pub struct App {
    pub client: Client,
    pub store: Store,
    pub layer: IdempotencyLayer,
    pub effects: Arc<Effects>,
    /// Dropping it shuts the server down gracefully.
    running: Option<(oneshot::Sender<()>, JoinHandle<std::io::Result<()>>)>,
}

pub fn by_user(store: &Store) -> Builder {
    IdempotencyLayer::builder(store, "api").scope_from_header("User")
}

pub fn routes() -> Routes {
    let pay =
        async |effects: Shared, body: String| format!("charge {}{body}", effects.ledger.charge());
    let status = async |effects: Shared, Path(code): Path<u16>| {
        let charge = effects.ledger.charge().to_string();
        (StatusCode::from_u16(code).unwrap(), charge)
    };
    let slow = async |effects: Shared| {
        let charge = effects.ledger.charge();
        effects.gate.acquire().await.unwrap().forget();
        format!("charge {charge}")
    };
    let stream = async |effects: Shared| {
        effects.ledger.charge();
        let (feed, body) = Channel::new(1);
        *effects.feed.lock().unwrap() = Some(feed);
        ([("trailer", "checksum")], Body::new(body))
    };
    Router::new()
        .route("/pay", any(pay))
        .route("/refund", any(pay))
        .route("/status/{code}", any(status))
        .route("/slow", any(slow))
        .route("/stream", any(stream))
}

impl App {
    pub fn start(place: &Place) -> App {
        App::with(place, by_user)
    }

    pub fn with(place: &Place, settings: impl FnOnce(&Store) -> Builder) -> App {
        App::serve(place, settings, |layer| routes().layer(layer))
    }

    pub fn serve(
        place: &Place,
        settings: impl FnOnce(&Store) -> Builder,
        routes: impl FnOnce(IdempotencyLayer) -> Routes,
    ) -> App {
        let store = place.open();
        let layer = settings(&store).build().unwrap();
        let effects = Arc::new(Effects {
            ledger: Ledger::default(),
            gate: Semaphore::new(0),
            feed: Mutex::default(),
        });
        let router = routes(layer.clone()).with_state(Arc::clone(&effects));
        let listener = wait(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let client = Client(listener.local_addr().unwrap());
        let (stop, stopped) = oneshot::channel();
        let server =
            axum::serve(listener, router).with_graceful_shutdown(async { drop(stopped.await) });
        let running = Some((stop, RUNTIME.spawn(server.into_future())));
        App {
            client,
            store,
            layer,
            effects,
            running,
        }
    }

    pub fn charges(&self) -> u32 {
        self.effects.ledger.charges()
    }

    pub fn record(&self, key: &str) -> Option<Record> {
        self.store.records().get("api", Some("ann"), key).unwrap()
    }

    pub fn feed(&self) -> Feed {
        self.effects.feed.lock().unwrap().take().unwrap()
    }

    /// Hangs up on `/slow` after its effect, and returns when the server has closed its end too.
    pub fn hang_up(&self, key: &str) {
        let charges = self.charges();
        let mut socket = self.client.open("/slow", key, "");
        eventually(|| self.charges() > charges);
        socket.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(std::io::read_to_string(&mut socket).unwrap(), "");
    }

    /// Returns when the server has no connections left.
    pub fn shut_down(&mut self) {
        let (stop, server) = self.running.take().unwrap();
        drop(stop);
        wait(server).unwrap().unwrap();
    }
}
