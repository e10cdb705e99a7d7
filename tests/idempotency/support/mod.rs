//! Places to keep records, and a ledger of effects outside them.

#![allow(
    dead_code,
    unused_macros,
    reason = "what is used depends on the features"
)]

pub mod map;
#[cfg(feature = "postgres")]
pub mod postgres;
pub mod proxy;
pub mod server;

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use memo_core::idempotency::{self, Call};
use memo_core::store::{Builder, EventKind, Record, State, Store};
use tempfile::TempDir;

/// Longer than anything should take, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Makes a test of each function on each of the backends.
macro_rules! on {
    ([$($backend:ident: $feature:literal),*] $tests:tt) => {
        $(#[cfg(feature = $feature)] mod $backend { on!($backend $tests); })*
    };
    ($backend:ident [$($test:ident),* $(,)?]) => {
        $(#[test] fn $test() { super::$test(&$crate::support::Place::$backend()) })*
    };
}

macro_rules! on_every_store {
    ($($tests:tt)*) => {
        on!([memory: "store", sqlite: "sqlite", postgres: "postgres", redis: "redis"] [$($tests)*]);
    };
}

/// The stores that processes can share.
macro_rules! on_durable_stores {
    ($($tests:tt)*) => {
        on!([sqlite: "sqlite", postgres: "postgres", redis: "redis"] [$($tests)*]);
    };
}

/// Somewhere that no other test has records.
pub struct Place {
    /// Without the namespace.
    pub address: String,
    pub namespace: String,
    pub folder: TempDir,
    events: Arc<Mutex<Vec<EventKind>>>,
}

impl Place {
    pub fn at(address: &str) -> Place {
        Place {
            address: address.into(),
            namespace: format!("test{}", fastrand::u64(..)),
            folder: TempDir::new().unwrap(),
            events: Arc::default(),
        }
    }

    pub fn memory() -> Place {
        Place::at("memory://")
    }

    pub fn sqlite() -> Place {
        let mut place = Place::at("");
        place.address = format!("sqlite://{}", place.file().display());
        place
    }

    pub fn postgres() -> Place {
        Place::at(&server::shared("postgres"))
    }

    pub fn redis() -> Place {
        Place::at(&server::shared("redis"))
    }

    pub fn file(&self) -> std::path::PathBuf {
        self.folder.path().join("records.db")
    }

    /// Where worker processes note their effects, one to a line.
    pub fn ledger(&self) -> std::path::PathBuf {
        self.folder.path().join("ledger")
    }

    pub fn effects(&self) -> Vec<String> {
        let ledger = std::fs::read_to_string(self.ledger()).unwrap();
        ledger.lines().map(String::from).collect()
    }

    pub fn url(&self) -> String {
        let joiner = if self.address.contains('?') { '&' } else { '?' };
        format!("{}{joiner}namespace={}", self.address, self.namespace)
    }

    pub fn builder(&self) -> Builder {
        let events = Arc::clone(&self.events);
        Store::builder().on_event(move |event| events.lock().unwrap().push(event.kind))
    }

    pub fn open(&self) -> Store {
        self.builder().open(self.url()).unwrap()
    }

    pub fn events(&self) -> Vec<EventKind> {
        self.events.lock().unwrap().clone()
    }
}

#[derive(Debug, PartialEq)]
pub enum Failure {
    Declined,
    TimedOut,
    Refused(idempotency::Error),
}

impl From<idempotency::Error> for Failure {
    fn from(error: idempotency::Error) -> Failure {
        Failure::Refused(error)
    }
}

impl Failure {
    pub fn is_declined(&self) -> bool {
        *self == Failure::Declined
    }
}

pub fn refused<T>(error: idempotency::Error) -> Result<T, Failure> {
    Err(Failure::Refused(error))
}

#[track_caller]
pub fn store_error<T: std::fmt::Debug>(answer: Result<T, Failure>) -> memo_core::store::Error {
    match answer {
        Err(Failure::Refused(idempotency::Error::Store(error))) => error,
        other => panic!("expected the store to fail, got {other:?}"),
    }
}

pub fn call(store: &Store, key: impl std::fmt::Display) -> Call {
    Call::new(store, "pay", key).max_wait(PATIENCE)
}

#[derive(Default)]
pub struct Ledger(AtomicU32);

impl Ledger {
    /// Makes an effect, and gives its number.
    pub fn charge(&self) -> u32 {
        self.0.fetch_add(1, SeqCst) + 1
    }

    pub fn charges(&self) -> u32 {
        self.0.load(SeqCst)
    }

    pub fn pay(&self, call: Call) -> Result<u32, Failure> {
        self.pay_and(call, || ())
    }

    pub fn pay_and(&self, call: Call, afterwards: impl FnOnce()) -> Result<u32, Failure> {
        call.run(Failure::is_declined, || {
            let charge = self.charge();
            afterwards();
            Ok(charge)
        })
    }

    /// The gateway charges, and its reply times out.
    pub fn time_out(&self, call: Call) -> Result<u32, Failure> {
        call.run(Failure::is_declined, || {
            self.charge();
            Err(Failure::TimedOut)
        })
    }

    /// Runs `meanwhile` while `call` is in its body on another thread.
    pub fn pay_during(&self, call: Call, meanwhile: impl FnOnce()) -> Result<u32, Failure> {
        std::thread::scope(|scope| {
            let ((started, has_started), (finish, may_finish)) = (mpsc::channel(), mpsc::channel());
            let payer = scope.spawn(move || {
                self.pay_and(call, || {
                    started.send(()).unwrap();
                    may_finish.recv().unwrap()
                })
            });
            has_started.recv().unwrap();
            meanwhile();
            finish.send(()).unwrap();
            payer.join().unwrap()
        })
    }
}

pub fn record(store: &Store, key: &str) -> Option<Record> {
    store.records().get("pay", None, key).unwrap()
}

pub fn state(store: &Store, key: &str) -> Option<State> {
    record(store, key).map(|record| record.state())
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "waited in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The answers of `count` threads that start together.
pub fn together<T: Send>(count: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    let start = std::sync::Barrier::new(count);
    let racer = || {
        start.wait();
        work()
    };
    std::thread::scope(|scope| {
        let racers: Vec<_> = (0..count).map(|_| scope.spawn(racer)).collect();
        racers.into_iter().map(|r| r.join().unwrap()).collect()
    })
}
