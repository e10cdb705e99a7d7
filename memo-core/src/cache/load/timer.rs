//! Sleeping until woken or until a deadline: on the thread itself, or for a task on any runtime.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::id::WaiterId;
use crate::raw;

fn until(deadline: u64) -> Duration {
    Duration::from_nanos(deadline.saturating_sub(raw::now()))
}

/// Wakes a blocked thread. `thread::park` would swallow an `unpark` meant for the caller's own code.
#[derive(Default)]
pub struct Parker {
    is_woken: Mutex<bool>,
    woken: Condvar,
}

impl Parker {
    /// Says whether it could sleep, as `timer_wasm.rs` cannot.
    pub fn sleep_until(&self, deadline: u64) -> bool {
        let mut is_woken = self.is_woken.lock();
        if !*is_woken {
            self.woken.wait_for(&mut is_woken, until(deadline));
        }
        *is_woken = false;
        true
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        *self.is_woken.lock() = true;
        self.woken.notify_one();
    }
}

struct Timers {
    pending: BTreeMap<(u64, WaiterId), Waker>,
    thread_is_running: bool,
}

static TIMERS: Mutex<Timers> = Mutex::new(Timers {
    pending: BTreeMap::new(),
    thread_is_running: false,
});
static CHANGED: Condvar = Condvar::new();

/// Wakes a task at a deadline. One thread serves all timers, and ends when none is set for a while.
pub struct Timer((u64, WaiterId));

impl Timer {
    /// Replaces the waiter's previous timer. Fails where no thread can be started.
    pub fn set(
        previous: Option<Self>,
        deadline: u64,
        waiter: WaiterId,
        waker: &Waker,
    ) -> Option<Self> {
        // An old timer with the same deadline would cancel the new one as it drops.
        drop(previous);
        let mut timers = TIMERS.lock();
        if !timers.thread_is_running {
            thread::Builder::new()
                .name("memo-timers".into())
                .spawn(fire_timers)
                .ok()?;
            timers.thread_is_running = true;
        }
        let key = (deadline, waiter);
        if timers
            .pending
            .first_key_value()
            .is_none_or(|(first, _)| key < *first)
        {
            CHANGED.notify_one();
        }
        timers.pending.insert(key, waker.clone());
        Some(Self(key))
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let waker = TIMERS.lock().pending.remove(&self.0);
        drop(waker);
    }
}

fn fire_timers() {
    const LINGER: Duration = Duration::from_secs(1);
    let mut timers = TIMERS.lock();
    loop {
        match timers.pending.first_entry() {
            Some(first) if first.key().0 <= raw::now() => {
                let waker = first.remove();
                // One broken executor must not stop the timers of the others.
                let _ =
                    MutexGuard::unlocked(&mut timers, || std::panic::catch_unwind(|| waker.wake()));
            }
            Some(first) => {
                let wait = until(first.key().0);
                CHANGED.wait_for(&mut timers, wait);
            }
            None => {
                if CHANGED.wait_for(&mut timers, LINGER).timed_out() && timers.pending.is_empty() {
                    timers.thread_is_running = false;
                    return;
                }
            }
        }
    }
}
