//! Keeping a failing store from slowing calls down, and telling someone about it.

use std::collections::BTreeSet;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::store::background::within;
use crate::store::{Error, ErrorKind};

/// How long a call waits for one answer from the store.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
pub(super) const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

type Hook = Arc<dyn Fn(&PersistError) + Send + Sync>;
static HOOK: Mutex<Option<Hook>> = Mutex::new(None);

/// Why a function with `persist` went on without its store; see [`on_error`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PersistError {
    /// The function's `name`, or else its path.
    pub function: String,
    /// What went wrong.
    pub cause: Error,
}

impl fmt::Display for PersistError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { function, cause } = self;
        write!(f, "`{function}` went on without its store: {cause}")
    }
}

impl std::error::Error for PersistError {}

/// Sends the failures of functions with `persist` to `hook`, on any thread, in place of one line on
/// standard error for each function.
///
/// A function reports a failure, and then no more until it has stored a result again.
/// [`Stats::store_errors`](crate::Stats::store_errors) counts them all.
///
/// ```
/// memo_core::on_error(|error| eprintln!("cache of {}: {}", error.function, error.cause));
/// ```
pub fn on_error(hook: impl Fn(&PersistError) + Send + Sync + 'static) {
    let replaced = HOOK.lock().replace(Arc::new(hook));
    drop(replaced);
}

pub(super) fn announce(error: &PersistError) {
    static PRINTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let hook = HOOK.lock().clone();
    // A panic here must not take the place of a call's result.
    let _ = catch_unwind(AssertUnwindSafe(|| match hook {
        Some(hook) => hook(error),
        None if PRINTED.lock().insert(error.function.clone()) => eprintln!("memo: {error}"),
        None => {}
    }));
}

pub(super) async fn in_time<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    within(PATIENCE, work).await.unwrap_or_else(|| Err(late()))
}

pub(super) fn late() -> Error {
    let message = format_args!("the store did not answer within {PATIENCE:?}");
    Error::new(ErrorKind::NoReply, message)
}

/// After a failure, lets one call in at a time, and pauses twice as long each time that one fails.
pub(super) struct Breaker(Mutex<Option<Outage>>);

struct Outage {
    cause: Error,
    tripped_at: Instant,
    pause: Duration,
    next_try: Instant,
}

impl Breaker {
    pub const fn new() -> Breaker {
        Breaker(Mutex::new(None))
    }

    pub fn admit(&self) -> Result<(), Error> {
        let Some(outage) = &mut *self.0.lock() else {
            return Ok(());
        };
        let now = Instant::now();
        if now < outage.next_try {
            return Err(outage.cause.clone());
        }
        outage.next_try = now + PATIENCE;
        Ok(())
    }

    pub fn trip(&self, cause: &Error) {
        // These are about one key, and come without delay.
        if matches!(
            cause.kind(),
            ErrorKind::InvalidInput | ErrorKind::Unreadable
        ) {
            return;
        }
        let (mut outage, now) = (self.0.lock(), Instant::now());
        let pause = match &*outage {
            None => FIRST_PAUSE,
            // Calls that were under way together fail together.
            Some(outage) if now < outage.tripped_at + outage.pause => return,
            Some(outage) => LONGEST_PAUSE.min(outage.pause * 2),
        };
        *outage = Some(Outage {
            cause: cause.clone(),
            tripped_at: now,
            pause,
            next_try: now + pause,
        });
    }

    /// Part of a call succeeded, so the next may try too. If the rest fails, pauses go on growing.
    pub fn relax(&self) {
        if let Some(outage) = &mut *self.0.lock() {
            outage.next_try = outage.tripped_at + outage.pause;
        }
    }

    pub fn reset(&self) {
        *self.0.lock() = None;
    }
}
