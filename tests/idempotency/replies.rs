//! Round trips, and replies that never arrive.

use std::sync::atomic::Ordering::SeqCst;

use memo_core::store::{ErrorKind, EventKind};

use crate::support::proxy::{Proxy, WATCHED};
use crate::support::*;

on!([postgres: "postgres", redis: "redis"] [
    a_first_call_is_two_round_trips_and_a_replay_one,
    a_lost_reply_to_the_claim_is_no_conflict,
    a_lost_reply_to_the_completion_keeps_the_result,
    a_claim_that_is_never_confirmed_is_released,
]);

fn a_first_call_is_two_round_trips_and_a_replay_one(place: &Place) {
    let (proxy, place) = Proxy::before(place);
    let (store, ledger) = (place.open(), Ledger::default());
    let round_trips = |key| {
        let before = proxy.round_trips.load(SeqCst);
        ledger.pay(call(&store, key)).unwrap();
        proxy.round_trips.load(SeqCst) - before
    };
    // Connecting, preparing and the odd purge add to a few calls.
    let median = || {
        let mut counts: Vec<_> = (0..41).map(round_trips).collect();
        counts.sort_unstable();
        counts[20]
    };
    assert_eq!((median(), median()), (2, 1));
}

fn a_lost_reply_to_the_claim_is_no_conflict(place: &Place) {
    let (proxy, place) = Proxy::before(place);
    let (store, ledger) = (place.open(), Ledger::default());
    proxy.replies_to_lose.store(1, SeqCst);
    assert_eq!(ledger.pay(call(&store, WATCHED)), Ok(1));
    // The claim twice, the renewal that confirms it, and the completion.
    assert_eq!(proxy.requests.load(SeqCst), 4);
    assert_eq!(ledger.pay(call(&store, WATCHED)), Ok(1));
}

fn a_lost_reply_to_the_completion_keeps_the_result(place: &Place) {
    let (proxy, place) = Proxy::before(place);
    let (store, ledger) = (place.open(), Ledger::default());
    let lose_one = || proxy.replies_to_lose.store(1, SeqCst);
    assert_eq!(ledger.pay_and(call(&store, WATCHED), lose_one), Ok(1));
    store.drain(PATIENCE).unwrap();
    assert_eq!(ledger.pay(call(&store, WATCHED)), Ok(1));
    assert_eq!(place.events(), [EventKind::WriteFailed]);
}

fn a_claim_that_is_never_confirmed_is_released(place: &Place) {
    let (proxy, place) = Proxy::before(place);
    let (store, ledger) = (place.open(), Ledger::default());
    proxy.replies_to_lose.store(u32::MAX, SeqCst);
    let error = store_error(ledger.pay(call(&store, WATCHED)));
    assert_eq!((error.kind(), ledger.charges()), (ErrorKind::NoReply, 0));
    proxy.replies_to_lose.store(0, SeqCst);
    store.drain(PATIENCE).unwrap();
    assert_eq!(ledger.pay(call(&store, WATCHED)), Ok(1));
}
