//! The conformance suite's view of a backend written against the public API alone.

use memo_core::store::{Store, conformance};

use crate::support::map::Map;
use crate::support::{Ledger, call};

#[test]
fn a_sound_backend_passes_and_serves_calls() {
    let store = Store::builder().backend(Map::default()).unwrap();
    conformance::check(&store);
    let ledger = Ledger::default();
    assert_eq!(
        [(); 2].map(|()| ledger.pay(call(&store, "a"))),
        [Ok(1), Ok(1)]
    );
}

#[test]
#[should_panic = "a write must check owner and state"]
fn a_backend_that_ignores_owners_fails() {
    let careless = Map::ignoring_owners();
    conformance::check(&Store::builder().backend(careless).unwrap());
}
