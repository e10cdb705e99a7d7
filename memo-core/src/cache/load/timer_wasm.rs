//! The services of `timer.rs` in WebAssembly, where no thread can be started or put to sleep.

use std::sync::Arc;
use std::task::Wake;

#[cfg(not(all(target_os = "unknown", feature = "js")))]
pub use polls::Timer;
#[cfg(all(target_os = "unknown", feature = "js"))]
pub use timers::Timer;

#[derive(Default)]
pub struct Parker(());

impl Parker {
    /// Always fails: the run that a blocking call would wait for needs this very thread.
    pub fn sleep_until(&self, _deadline: u64) -> bool {
        false
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {}
}

#[cfg(all(target_os = "unknown", feature = "js"))]
mod timers {
    use std::cell::RefCell;
    use std::collections::BTreeMap;
    use std::task::Waker;

    use gloo_timers::callback::Timeout;

    use crate::cache::load::id::WaiterId;
    use crate::raw;

    thread_local! {
        // A `Timeout` in the timer itself would keep a call's future from being `Send`.
        static TIMERS: RefCell<BTreeMap<WaiterId, Timeout>> = RefCell::default();
    }

    /// Wakes a task at a deadline, through `setTimeout`.
    pub struct Timer(WaiterId);

    impl Timer {
        pub fn set(
            previous: Option<Self>,
            deadline: u64,
            waiter: WaiterId,
            waker: &Waker,
        ) -> Option<Self> {
            drop(previous);
            let millis = deadline.saturating_sub(raw::now()).div_ceil(1_000_000);
            let waker = waker.clone();
            // JavaScript runs a timer at once if its delay overflows an `i32`.
            let timer = Timeout::new(millis.min(i32::MAX as u64) as u32, || waker.wake());
            TIMERS.with_borrow_mut(|timers| timers.insert(waiter, timer));
            Some(Self(waiter))
        }
    }

    impl Drop for Timer {
        fn drop(&mut self) {
            let timer = TIMERS.with_borrow_mut(|timers| timers.remove(&self.0));
            drop(timer);
        }
    }
}

#[cfg(not(all(target_os = "unknown", feature = "js")))]
mod polls {
    use std::task::Waker;

    use crate::cache::load::id::WaiterId;

    /// Few enough that a task which never lets the host's event loop turn does not stall it.
    const MOST_POLLS: u32 = 1000;

    /// With no timer to bound its wait, a task stays awake and counts its polls instead.
    pub struct Timer {
        polls: u32,
    }

    impl Timer {
        /// Fails when the waiter has used up its polls.
        pub fn set(
            previous: Option<Self>,
            _deadline: u64,
            _waiter: WaiterId,
            waker: &Waker,
        ) -> Option<Self> {
            let polls = previous.map_or(0, |timer| timer.polls) + 1;
            (polls <= MOST_POLLS).then(|| {
                waker.wake_by_ref();
                Self { polls }
            })
        }
    }
}
