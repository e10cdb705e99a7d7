//! Keeping a failing store from slowing calls down.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::store::background::{no_answer_within, within};
use crate::store::{Error, ErrorKind};

/// How long a call waits for one answer from the store.
pub(super) const TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) async fn in_time<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    within(TIMEOUT, work)
        .await
        .unwrap_or_else(|| Err(timed_out()))
}

pub(super) fn timed_out() -> Error {
    no_answer_within(TIMEOUT)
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

    pub fn is_healthy(&self) -> bool {
        self.0.lock().is_none()
    }

    pub fn admit(&self) -> Result<(), Error> {
        let Some(outage) = &mut *self.0.lock() else {
            return Ok(());
        };
        let now = Instant::now();
        if now < outage.next_try {
            return Err(outage.cause.clone());
        }
        outage.next_try = now + TIMEOUT;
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
