//! The bytes that all recursions in the process may hold outside their caches' bounds.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::bounds::USED;
use super::counters::Counters;
use super::engine::{Change, SharedControl};
use crate::raw::ThreadSlot;

static RUNNING: AtomicU64 = AtomicU64::new(1 << 30);
static KEPT: AtomicU64 = AtomicU64::new(256 << 20);
/// Orders the caches by when they last took bytes.
static CHARGES: AtomicU64 = AtomicU64::new(0);
/// The caches that have ever taken any.
static HOLDERS: Mutex<Vec<(Weak<Counters>, Weak<SharedControl>)>> = Mutex::new(Vec::new());

/// Sets how many bytes all recursions in the process may hold while they run, and between calls.
///
/// The defaults are 1 GiB and 256 MiB. They apply to the functions and caches that state no bound,
/// on top of the 10,000 entries of each. Past the budget the oldest results are evicted, so a
/// recursion that needs more repeats work. `kept` counts as half of `running` at most.
///
/// ```
/// #[memo_core::memoize(handle)]
/// fn paths(x: u32, y: u32) -> u64 {
///     if x == 0 || y == 0 { 1 } else { paths(x - 1, y).wrapping_add(paths(x, y - 1)) }
/// }
///
/// // Up to 64 MiB during a call, and nothing beyond the usual bound after it.
/// memo_core::set_recursion_budget(64 << 20, 0);
/// paths(200, 200);
/// assert_eq!(paths::stats().misses, 40_400);
/// assert!(paths::len() <= 10_000);
/// ```
pub fn set_recursion_budget(running: usize, kept: usize) {
    RUNNING.store(running as u64, Relaxed);
    // What is kept stays while another recursion runs, and must leave it room.
    KEPT.store(kept.min(running / 2) as u64, Relaxed);
    trim();
}

/// Takes bytes for a running recursion, if the budget has them.
pub(super) fn charge(counters: &Arc<Counters>, control: &Weak<SharedControl>, bytes: u64) -> bool {
    if USED.fetch_add(bytes, Relaxed) + bytes > RUNNING.load(Relaxed) {
        USED.fetch_sub(bytes, Relaxed);
        return false;
    }
    let account = &counters.bounds.overflow;
    account.bytes.fetch_add(bytes, Relaxed);
    account
        .last_charge
        .store(CHARGES.fetch_add(1, Relaxed), Relaxed);
    if account.lens.get().is_none() && account.lens.set(Box::default()).is_ok() {
        let mut holders = HOLDERS.lock();
        if holders.len() == holders.capacity() {
            holders.retain(|(_, control)| control.strong_count() > 0);
            // Bounds for as many again, so that this takes amortised constant time.
            let live = holders.len();
            holders.reserve(live);
        }
        holders.push((Arc::downgrade(counters), control.clone()));
    }
    true
}

/// Brings the caches in which no recursion runs under the budget for between calls. Those that grew
/// longest ago give way first.
#[inline]
pub(super) fn trim() {
    if USED.load(Relaxed) > KEPT.load(Relaxed) && !ThreadSlot::new().holds_a_lock() {
        trim_idle();
    }
}

#[cold]
fn trim_idle() {
    // Of two recursions that end together, one sees that the other has.
    fence(SeqCst);
    let idle = |(counters, control): &(Weak<Counters>, Weak<SharedControl>)| {
        let counters = counters.upgrade()?;
        let account = &counters.bounds.overflow;
        let bytes = account.bytes.load(Relaxed);
        (bytes > 0 && account.suspended.load(Relaxed) == 0 && !counters.is_running())
            .then(|| (account.last_charge.load(Relaxed), bytes, control.clone()))
    };
    let mut idle: Vec<_> = HOLDERS.lock().iter().filter_map(idle).collect();
    let (held, limit) = (
        idle.iter().map(|(_, bytes, _)| bytes).sum::<u64>(),
        KEPT.load(Relaxed),
    );
    if held <= limit {
        return;
    }
    // A quarter more, so that a loop of calls does not come here each time.
    let mut excess = held - (limit - limit / 4);
    idle.sort_unstable_by_key(|(last_charge, ..)| *last_charge);
    for (_, bytes, control) in idle {
        let taken = bytes.min(excess);
        if let Some(control) = control.upgrade().filter(|_| taken > 0) {
            control.apply(Change::ShrinkOverflow(bytes - taken));
        }
        excess -= taken;
    }
}
