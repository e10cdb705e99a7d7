//! Emptying a generic function whose instantiations call each other leaves nothing old.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;

use memo_core::memoize;

use crate::support::finishes;

static SOURCE: AtomicU32 = AtomicU32::new(0);
static RACING: AtomicBool = AtomicBool::new(false);

/// The listener makes a call from another thread just as each instantiation is being emptied.
#[memoize(handle, on_evict = |_, _, _| race())]
fn version<const OUTER: bool>() -> u32 {
    if OUTER {
        version::<false>()
    } else {
        SOURCE.load(SeqCst)
    }
}

fn race() {
    if RACING.load(SeqCst) {
        thread::spawn(version::<true>).join().unwrap();
    }
}

#[test]
fn an_instantiation_is_not_refilled_from_one_that_is_yet_to_be_emptied() {
    let removals: [fn(); 2] = [version::clear, || {
        _ = version::invalidate_if(|(), old| *old < SOURCE.load(SeqCst))
    }];
    for remove in removals {
        version::<true>();
        let new = SOURCE.fetch_add(1, SeqCst) + 1;
        RACING.store(true, SeqCst);
        finishes(remove);
        RACING.store(false, SeqCst);
        assert_eq!([version::<true>(), version::<false>()], [new; 2]);
    }
}
