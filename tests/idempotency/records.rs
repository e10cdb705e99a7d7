//! Listing and resolving records.

use std::collections::BTreeSet;
use std::time::Duration;

use memo_core::idempotency::Call;
use memo_core::store::{ErrorKind, Kind, State};

use crate::support::*;

on_every_store![
    records_are_counted_and_filtered,
    pages_hold_every_record_while_they_are_resolved,
    a_record_resolved_as_done_replays_the_given_value,
    a_resolution_applies_only_to_the_listed_attempt,
];

fn records_are_counted_and_filtered(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    ledger.pay(call(&store, "a")).unwrap();
    ledger.pay(Call::new(&store, "pay-out", "a")).unwrap();
    ledger.time_out(call(&store, "b").scope("ann")).unwrap_err();
    let count = |state| store.records().state(state).count().unwrap();
    let counts = || {
        assert_eq!(
            [State::Running, State::Done, State::Unknown].map(count),
            [1, 2, 1]
        )
    };
    ledger.pay_during(call(&store, "c"), counts).unwrap();

    assert_eq!(store.records().name("pay").count(), Ok(3));
    let older_than = |age| store.records().older_than(age).count().unwrap();
    eventually(|| older_than(Duration::from_millis(20)) == 4);
    assert_eq!(older_than(Duration::from_secs(3600)), 0);

    let unknown = store
        .records()
        .get("pay", Some("ann"), "b")
        .unwrap()
        .unwrap();
    let id = unknown.id();
    assert_eq!((id.name(), id.scope(), id.key()), ("pay", Some("ann"), "b"));
    let this_process = format!("{}-", std::process::id());
    assert!(unknown.owner().to_string().starts_with(&this_process));
    assert!(unknown.started_at().elapsed().unwrap_or_default() < PATIENCE);
}

fn pages_hold_every_record_while_they_are_resolved(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let keys: BTreeSet<_> = (0..1100).map(|key| key.to_string()).collect();
    for key in &keys {
        ledger.time_out(call(&store, key)).unwrap_err();
    }
    let (unknown, mut listed) = (store.records().state(State::Unknown), BTreeSet::new());
    for page in unknown.pages(300).map(Result::unwrap) {
        assert!((1..=300).contains(&page.len()));
        for record in page {
            if listed.insert(record.id().key().to_owned()) {
                unknown.resolve_not_done(&record).unwrap();
            }
        }
    }
    assert_eq!((listed, unknown.count()), (keys, Ok(0)));
}

fn a_record_resolved_as_done_replays_the_given_value(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    for (key, retain) in [("long", PATIENCE), ("brief", Duration::from_millis(30))] {
        ledger
            .time_out(call(&store, key).retain(retain))
            .unwrap_err();
        let unknown = record(&store, key).unwrap();
        store.records().resolve_done(&unknown, &77).unwrap();
    }
    assert_eq!(ledger.pay(call(&store, "long")), Ok(77));
    eventually(|| state(&store, "brief").is_none());
}

fn a_resolution_applies_only_to_the_listed_attempt(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let records = store.records();
    let assert_left_alone = |record| {
        for refusal in [
            records.resolve_done(&record, &9),
            records.resolve_not_done(&record),
        ] {
            assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Changed);
        }
    };
    ledger.time_out(call(&store, "a")).unwrap_err();
    let first = record(&store, "a").unwrap();
    records.resolve_not_done(&first).unwrap();
    assert_eq!(ledger.time_out(call(&store, "a")), Err(Failure::TimedOut));
    assert_left_alone(first);
    assert_eq!(state(&store, "a"), Some(State::Unknown));

    let as_it_is_now = || assert_left_alone(record(&store, "b").unwrap());
    ledger.pay_during(call(&store, "b"), as_it_is_now).unwrap();
    as_it_is_now();
}

#[test]
fn a_record_that_stands_for_no_effect_is_not_resolved() {
    let store = Place::memory().open();
    let _lock = store.lock("account", PATIENCE).unwrap();
    let locks = store.records().kind(Kind::Lock);
    let held = &locks.pages(1).next().unwrap().unwrap()[0];
    for refusal in [locks.resolve_done(held, &1), locks.resolve_not_done(held)] {
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}
