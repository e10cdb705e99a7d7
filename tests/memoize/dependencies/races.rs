//! A change that overlaps a dependent's run.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use futures_lite::future::{block_on, yield_now};
use memo_core::memoize;

use crate::support::{on_threads, poll_once};

#[test]
fn a_change_beats_a_run_that_read_the_old_value_and_its_waiters_run_again() {
    static FEE: AtomicU64 = AtomicU64::new(1);
    #[memoize(handle)]
    fn fee() -> u64 {
        FEE.load(SeqCst)
    }
    #[memoize(handle)]
    async fn price() -> u64 {
        let fee = fee();
        yield_now().await;
        fee
    }
    let (mut early, mut late) = (pin!(price()), pin!(price()));
    assert_eq!(poll_once(&mut early), None);
    FEE.store(2, SeqCst);
    fee::invalidate();
    assert_eq!(poll_once(&mut late), None);
    assert_eq!((block_on(early), price::peek()), (1, None));
    assert_eq!((block_on(late), price::peek()), (2, Some(2)));
}

#[test]
fn a_run_that_waited_for_its_source_depends_on_what_that_read() {
    #[memoize(handle)]
    fn fee() {}
    #[memoize]
    async fn price() {
        fee();
        yield_now().await;
    }
    #[memoize(handle)]
    async fn invoice() {
        price().await;
    }
    let (mut leader, mut waiter) = (pin!(price()), pin!(invoice()));
    assert_eq!(
        (poll_once(&mut leader), poll_once(&mut waiter)),
        (None, None)
    );
    block_on(leader);
    block_on(waiter);
    assert_eq!(invoice::len(), 1);
    fee::invalidate();
    assert_eq!(invoice::len(), 0);
}

#[test]
fn no_call_after_an_invalidation_gets_an_older_value() {
    static FEE: AtomicU64 = AtomicU64::new(0);
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    #[memoize(handle, capacity = 2)]
    fn fee(_id: u8) -> u64 {
        FEE.load(SeqCst)
    }
    #[memoize(capacity = 3)]
    fn chain(depth: u8) -> u64 {
        if depth == 0 { fee(0) } else { chain(depth - 1) }
    }
    #[memoize]
    fn top(id: u8) -> u64 {
        chain(id % 5)
    }
    on_threads(4, |thread| {
        for round in (0_u32..).take_while(|_| !IS_DONE.load(SeqCst)) {
            let mut least = 0;
            if thread < 2 {
                least = FEE.fetch_add(1, SeqCst) + 1;
                fee::invalidate(0);
            }
            let got = top(round as u8 % 8);
            if got < least || (thread < 2 && round == 5000) {
                IS_DONE.store(true, SeqCst);
            }
            assert!(got >= least, "{got} is older than {least}");
        }
    });
}
