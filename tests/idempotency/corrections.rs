//! Resolving a record again.

use memo_core::idempotency::Error;
use memo_core::store::{ErrorKind, Store};

use crate::support::*;

on_every_store!(
    a_value_of_the_wrong_shape_can_be_corrected,
    a_resolution_can_be_taken_back,
    a_call_that_succeeded_can_only_be_given_a_missing_result,
);

fn resolved_wrongly(store: &Store, ledger: &Ledger) {
    assert!(ledger.time_out(call(store, "a")).is_err());
    let unknown = record(store, "a").unwrap();
    store.records().resolve_done(&unknown, "seven").unwrap();
    let answer = ledger.pay(call(store, "a"));
    assert!(matches!(
        answer,
        Err(Failure::Refused(Error::ResultUnavailable(_)))
    ));
}

fn a_value_of_the_wrong_shape_can_be_corrected(place: &Place) {
    let (store, ledger) = (&place.open(), Ledger::default());
    resolved_wrongly(store, &ledger);
    let listed = store.records().pages(1).next().unwrap().unwrap().remove(0);
    store.records().resolve_done(&listed, &7).unwrap();
    let rival = store.records().resolve_done(&listed, &8);
    assert_eq!(rival.unwrap_err().kind(), ErrorKind::Changed);
    assert_eq!((ledger.pay(call(store, "a")), ledger.charges()), (Ok(7), 1));
}

fn a_resolution_can_be_taken_back(place: &Place) {
    let (store, ledger) = (&place.open(), Ledger::default());
    resolved_wrongly(store, &ledger);
    let resolved = record(store, "a").unwrap();
    store.records().resolve_not_done(&resolved).unwrap();
    assert_eq!(ledger.pay(call(store, "a")), Ok(2));
    let own = store
        .records()
        .resolve_done(&record(store, "a").unwrap(), &9);
    assert_eq!(own.unwrap_err().kind(), ErrorKind::Changed);
}

fn a_call_that_succeeded_can_only_be_given_a_missing_result(place: &Place) {
    let store = &place.open();
    let export = || call(store, "a").run(|_| false, || Ok::<_, Error>("x".repeat(17 << 20)));
    assert!(export().is_ok());
    for link in ["a wrong link", "a link"] {
        let done = record(store, "a").unwrap();
        let freed = store.records().resolve_not_done(&done);
        assert_eq!(freed.unwrap_err().kind(), ErrorKind::Changed);
        store.records().resolve_done(&done, link).unwrap();
        assert_eq!(export().as_deref(), Ok(link));
    }
}
