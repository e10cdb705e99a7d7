//! Sleeping until woken or until a deadline: on the thread itself, or for a task on any runtime.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::WaiterId;
use crate::raw;

fn until(deadline: u64) -> Duration {
    Duration::from_nanos(deadline.saturating_sub(raw::now()))
}

/// Wakes a blocked thread. `thread::park` would swallow an `unpark` meant for the caller's own code.
#[derive(Default)]
pub struct Bell {
    rung: Mutex<bool>,
    ring: Condvar,
}

impl Bell {
    /// Says whether it could sleep, as `alarm_wasm.rs` cannot.
    pub fn sleep_until(&self, deadline: u64) -> bool {
        let mut rung = self.rung.lock();
        if !*rung {
            self.ring.wait_for(&mut rung, until(deadline));
        }
        *rung = false;
        true
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        *self.rung.lock() = true;
        self.ring.notify_one();
    }
}

struct Alarms {
    pending: BTreeMap<(u64, WaiterId), Waker>,
    thread_is_running: bool,
}

static ALARMS: Mutex<Alarms> = Mutex::new(Alarms {
    pending: BTreeMap::new(),
    thread_is_running: false,
});
static CHANGED: Condvar = Condvar::new();

/// Wakes a task at a deadline. One thread serves all alarms, and ends when none is set for a while.
pub struct Alarm((u64, WaiterId));

impl Alarm {
    /// Replaces the waiter's previous alarm. Fails where no thread can be started.
    pub fn set(
        previous: Option<Self>,
        deadline: u64,
        waiter: WaiterId,
        waker: &Waker,
    ) -> Option<Self> {
        // An old alarm with the same deadline would cancel the new one as it drops.
        drop(previous);
        let mut alarms = ALARMS.lock();
        if !alarms.thread_is_running {
            thread::Builder::new()
                .name("memo-alarms".into())
                .spawn(ring_alarms)
                .ok()?;
            alarms.thread_is_running = true;
        }
        let key = (deadline, waiter);
        if alarms
            .pending
            .first_key_value()
            .is_none_or(|(first, _)| key < *first)
        {
            CHANGED.notify_one();
        }
        alarms.pending.insert(key, waker.clone());
        Some(Self(key))
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let waker = ALARMS.lock().pending.remove(&self.0);
        drop(waker);
    }
}

fn ring_alarms() {
    const LINGER: Duration = Duration::from_secs(1);
    let mut alarms = ALARMS.lock();
    loop {
        match alarms.pending.first_entry() {
            Some(first) if first.key().0 <= raw::now() => {
                let waker = first.remove();
                // One broken executor must not stop the alarms of the others.
                let _ =
                    MutexGuard::unlocked(&mut alarms, || std::panic::catch_unwind(|| waker.wake()));
            }
            Some(first) => {
                let wait = until(first.key().0);
                CHANGED.wait_for(&mut alarms, wait);
            }
            None => {
                if CHANGED.wait_for(&mut alarms, LINGER).timed_out() && alarms.pending.is_empty() {
                    alarms.thread_is_running = false;
                    return;
                }
            }
        }
    }
}
