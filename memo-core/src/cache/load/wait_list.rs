//! Where callers wait for a load. Threads and tasks run the same polling code.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;

use super::cycles::Edges;
use super::id::{LoadId, WaiterId, new_id};
use super::stack;
use super::timer::Timer;
use crate::raw;

/// Nobody waits longer than this for one call, however many loads it sees.
const LONGEST_WAIT: u64 = 60_000_000_000;
/// Waiters ask again how patient to be at least this long apart, since other runs may have changed it.
const LEAST_NAP: u64 = 25_000_000;
/// The same among the tasks of a recursion, of which there may be millions.
const LEAST_NAP_IN_RECURSION: u64 = 2_000_000_000;

/// How a load ended, for those who waited.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Served,
    /// There is a result, but not one to share. Waiting again would queue through failures.
    NotKept,
    /// It failed, and the key has a last good value.
    FellBack,
    /// The runner panicked or was cancelled.
    Abandoned,
    /// The key was invalidated or overwritten.
    Invalidated,
}

/// When waiters stop waiting and run the body too.
#[derive(Clone, Copy)]
pub enum Patience {
    /// Each one after this long.
    Fixed(u64),
    /// One after `interval`, and more at doubling intervals.
    Doubling {
        interval: u64,
        /// A count that changes while a recursion that the load may be part of goes on.
        progress: Option<u64>,
    },
}

struct WaitState {
    /// When the first caller began to wait, or last saw progress.
    opened_at: u64,
    progress: Option<u64>,
    ending: Option<Ending>,
    /// How many waiters have left to compute as well.
    helpers: u32,
    wakers: Wakers,
}

/// Most loads have one waiter at most, which needs no allocation.
#[derive(Default)]
struct Wakers {
    first: Option<(WaiterId, Waker)>,
    others: BTreeMap<WaiterId, Waker>,
}

impl Wakers {
    fn replace(&mut self, id: WaiterId, waker: Waker) -> Option<Waker> {
        let replaced = self.remove(id);
        match self.first {
            None => self.first = Some((id, waker)),
            Some(_) => _ = self.others.insert(id, waker),
        }
        replaced
    }

    fn remove(&mut self, id: WaiterId) -> Option<Waker> {
        let first = self.first.take_if(|(first, _)| *first == id);
        (first.map(|(_, waker)| waker)).or_else(|| self.others.remove(&id))
    }

    fn wake(self) {
        (self.first.into_iter().chain(self.others)).for_each(|(_, waker)| waker.wake());
    }
}

/// The load's side. Dropping it wakes everyone, so it is never dropped under a lock.
pub struct WaitList {
    state: Arc<Mutex<WaitState>>,
    pub ending: Ending,
    _runner: Option<Edges>,
}

impl WaitList {
    /// A load that is on no stack names the thread that it runs on.
    pub fn new(load: LoadId, runner: Option<LoadId>) -> Self {
        let state = Arc::new(Mutex::new(WaitState {
            opened_at: raw::now(),
            progress: None,
            ending: None,
            helpers: 0,
            wakers: Wakers::default(),
        }));
        Self {
            state,
            ending: Ending::Invalidated,
            _runner: runner.map(|runner| Edges::link(new_id(), vec![load], runner)),
        }
    }

    /// Adds a waiter, unless that would close a cycle. `since` is when its call first had to wait.
    pub fn join(&self, load: LoadId, since: u64) -> Option<Waiter> {
        let id = new_id();
        Some(Waiter {
            _edges: Edges::add(id, stack::loads(), load)?,
            state: self.state.clone(),
            id,
            since,
            timer: None,
        })
    }
}

impl Drop for WaitList {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        state.ending = Some(self.ending);
        let wakers = mem::take(&mut state.wakers);
        drop(state);
        wakers.wake();
    }
}

pub struct Waiter {
    state: Arc<Mutex<WaitState>>,
    id: WaiterId,
    pub since: u64,
    timer: Option<Timer>,
    _edges: Edges,
}

/// What a waiter does next.
pub enum Turn {
    Ended(Ending),
    /// It has waited long enough.
    Compute,
    /// Poll again when woken, or at this time.
    Sleep(u64),
}

impl Waiter {
    pub fn has_ended(&self) -> bool {
        self.state.lock().ending.is_some()
    }

    pub fn poll(&self, waker: &Waker, patience: Patience) -> Turn {
        let _replaced;
        let mut state = self.state.lock();
        if let Some(ending) = state.ending {
            return Turn::Ended(ending);
        }
        let now = raw::now();
        let wake_at = match patience {
            Patience::Fixed(limit) => self.since.saturating_add(limit),
            Patience::Doubling { interval, progress } => {
                if mem::replace(&mut state.progress, progress) != progress {
                    state.opened_at = now;
                }
                let intervals = (2_u64 << state.helpers.min(32)) - 1;
                let least_nap = progress.map_or(LEAST_NAP, |_| LEAST_NAP_IN_RECURSION);
                let wait = interval.max(least_nap).saturating_mul(intervals);
                let helper_at = state.opened_at.saturating_add(wait);
                state.helpers += u32::from(now >= helper_at);
                (self.since + LONGEST_WAIT)
                    .min(helper_at)
                    .min(now + least_nap.max((now - self.since) / 4))
            }
        };
        if now >= wake_at {
            return Turn::Compute;
        }
        _replaced = state.wakers.replace(self.id, waker.clone());
        Turn::Sleep(wake_at)
    }

    /// Has a task woken at this time. Says whether it could.
    pub fn set_timer(&mut self, time: u64, waker: &Waker) -> bool {
        self.timer = Timer::set(self.timer.take(), time, self.id, waker);
        self.timer.is_some()
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let waker = self.state.lock().wakers.remove(self.id);
        drop(waker);
    }
}
