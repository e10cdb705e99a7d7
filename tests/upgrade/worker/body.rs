//! The body of every call, request and step, and the ways in which it can end.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::mpsc::Sender;
use std::time::Duration;

use memo_core::idempotency;
use serde::{Deserialize, Serialize};

static RUNS: AtomicU32 = AtomicU32::new(0);

thread_local!(static ON_STALL: OnceCell<Sender<String>> = const { OnceCell::new() });

/// It has a value of each sort that the encoding tells apart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    by: String,
    amounts: (u8, u64, i32, f32, f64),
    flags: (bool, bool, (), char),
    notes: [Option<Option<u8>>; 3],
    entries: Vec<Entry>,
    taxes: BTreeMap<u8, u16>,
    unstorable: Option<Unstorable>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Entry {
    Void,
    Debit(u8),
    Split { parts: u8 },
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Unstorable;

impl Serialize for Unstorable {
    fn serialize<S: serde::Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        Err(serde::ser::Error::custom("it cannot be stored"))
    }
}

impl Receipt {
    pub fn by(by: String) -> Receipt {
        Receipt {
            by,
            amounts: (7, u64::MAX, -300, 0.5, -0.1),
            flags: (true, false, (), 'é'),
            notes: [None, Some(None), Some(Some(1))],
            entries: vec![Entry::Void, Entry::Debit(5), Entry::Split { parts: 2 }],
            taxes: [(1, 300)].into(),
            unstorable: None,
        }
    }

    /// Short, unless the receipt has come back changed.
    pub fn summary(self) -> String {
        match self == Receipt::by(self.by.clone()) {
            true => format!("by {}", self.by),
            false if self.unstorable.is_some() => "unstorable".into(),
            false => format!("changed to {self:?}"),
        }
    }
}

#[derive(Debug)]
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
        matches!(self, Failure::Declined)
    }
}

/// Leaves out an error's message, which a release may reword.
pub fn describe(result: Result<String, impl Into<Failure>>) -> String {
    result.unwrap_or_else(|failure| match failure.into() {
        Failure::Refused(idempotency::Error::Store(error)) => format!("Store {:?}", error.kind()),
        Failure::Refused(error) => format!("{error:?}").split('(').next().unwrap().into(),
        failure => format!("{failure:?}"),
    })
}

pub fn on_stall(answer: Sender<String>) {
    ON_STALL.with(|cell| cell.set(answer)).unwrap();
}

pub fn count_run() {
    RUNS.fetch_add(1, SeqCst);
}

pub fn take_runs() -> u32 {
    RUNS.swap(0, SeqCst)
}

/// Once its process is killed, a body that is to `lapse` soon turns unknown.
pub fn lease(ending: &str) -> Duration {
    match ending {
        "lapse" => Duration::from_millis(300),
        _ => Duration::from_secs(3600),
    }
}

pub fn run(ending: &str) -> Result<Receipt, Failure> {
    count_run();
    let receipt = Receipt::by(crate::name());
    match ending {
        "succeed" => Ok(receipt),
        "lose-result" => Ok(Receipt {
            unstorable: Some(Unstorable),
            ..receipt
        }),
        "decline" => Err(Failure::Declined),
        "fail" => Err(Failure::TimedOut),
        "stall" | "lapse" => {
            ON_STALL.with(|answer| answer.get().unwrap().send("stalled".into()).unwrap());
            loop {
                std::thread::park();
            }
        }
        _ => panic!("no such ending: {ending}"),
    }
}
