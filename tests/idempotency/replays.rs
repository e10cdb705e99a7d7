//! A replay equals the first result or is an error, whatever serde loses on the way.

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;

use memo_core::idempotency::Error;
use memo_core::idempotent;
use memo_core::store::{EventKind, Store};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::support::{Place, call};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Receipt {
    rate: f64,
    #[serde(skip)]
    voucher: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Entry {
    Debit(u32),
    Credit(u32),
}

/// Has `Debug`, and no `PartialEq`.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Statement {
    entries: HashMap<u32, Entry>,
}

/// Its `Debug` hides what differs.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
enum Reply {
    Accepted { id: u32 },
    Held { id: u32, reason: String },
}

impl Debug for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Reply")
    }
}

/// Whether the repeat of a function that returns this value gets a value too.
macro_rules! is_replayed {
    ($type:ty, $value:expr) => {{
        #[idempotent(name = "pay", store = store, key = "a", skip(value), retry_if = |_| true)]
        fn pay(store: &Store, value: &mut Option<$type>) -> Result<$type, Error> {
            Ok(value.take().expect("it ran again"))
        }
        let mut value = Some($value);
        is_replayed(|store| pay(store, &mut value))
    }};
}

#[track_caller]
fn is_replayed<T>(mut pay: impl FnMut(&Store) -> Result<T, Error>) -> bool {
    let place = Place::memory();
    let store = place.open();
    assert!(pay(&store).is_ok(), "the first caller gets its value");
    match pay(&store).err() {
        None => assert_eq!(place.events(), []),
        Some(error) => {
            assert!(matches!(error, Error::ResultUnavailable(_)), "{error}");
            assert_eq!(place.events(), [EventKind::ResultNotStored]);
        }
    }
    place.events().is_empty()
}

fn is_replayed_by_hand<T: Clone + Debug + Serialize + DeserializeOwned>(value: T) -> bool {
    let as_call = is_replayed(|store| call(store, "a").run(|_| true, || Ok(value.clone())));
    let as_step = is_replayed(|store| store.job("mail", 1)?.step("a", || Ok(value.clone())));
    assert_eq!(as_call, as_step);
    as_call
}

#[test]
fn a_skipped_field_is_not_replayed_as_its_default() {
    for rate in [0.5, f64::NAN] {
        assert!(is_replayed!(Receipt, Receipt { rate, voucher: 0 }));
        assert!(!is_replayed!(Receipt, Receipt { rate, voucher: 7 }));
        assert!(is_replayed_by_hand(Receipt { rate, voucher: 0 }));
        assert!(!is_replayed_by_hand(Receipt { rate, voucher: 7 }));
    }
}

#[test]
fn an_untagged_variant_is_not_replayed_as_another() {
    assert!(is_replayed!(Vec<Entry>, vec![Entry::Debit(5)]));
    assert!(!is_replayed!(Vec<Entry>, vec![Entry::Credit(5)]));
    assert!(is_replayed_by_hand(Entry::Debit(5)));
    assert!(!is_replayed_by_hand(Entry::Credit(5)));
    assert!(!is_replayed_by_hand(vec![Entry::Credit(5)]));
}

#[test]
fn a_nan_does_not_hide_a_skipped_field_in_a_type_with_only_equality() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Rate(f64, #[serde(skip)] u32);
    assert!(is_replayed!(Rate, Rate(0.5, 0)));
    assert!(!is_replayed!(Rate, Rate(f64::NAN, 7)));
}

#[test]
fn a_result_that_does_not_decode_is_reported_at_the_first_call() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Vec::is_empty")]
        lines: Vec<u8>,
    }
    #[derive(Clone, Debug, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Wide {
        Sum { total: i128 },
    }
    assert!(is_replayed!(Sparse, Sparse { lines: vec![1] }));
    assert!(!is_replayed!(Sparse, Sparse { lines: vec![] }));
    assert!(!is_replayed_by_hand(Wide::Sum { total: i128::MAX }));
}

#[test]
#[cfg(feature = "tower")]
fn raw_json_comes_back_as_it_was_written() {
    use serde_json::value::RawValue;
    let (store, text) = (Place::memory().open(), r#"{"b": 1.50, "a":[]}"#);
    for raw in [text, "0"].map(|text| RawValue::from_string(text.into()).unwrap()) {
        let answer = call(&store, "a").run(|_| false, || Ok::<_, Error>((1, raw)));
        assert_eq!(answer.unwrap().1.get(), text);
    }
    assert!(is_replayed!(Box<RawValue>, RawValue::NULL.to_owned()));
}

#[test]
fn a_type_without_equality_is_compared_by_its_debug_text() {
    let statement = |last| {
        let debits = (0..50).map(|n| (n, Entry::Debit(n)));
        let entries = debits.chain([(50, last)]).collect();
        Statement { entries }
    };
    assert!(is_replayed!(Statement, statement(Entry::Debit(5))));
    assert!(!is_replayed!(Statement, statement(Entry::Credit(5))));
}

#[test]
fn what_a_debug_text_hides_is_compared_by_what_it_serialises() {
    let (id, reason) = (1, "fraud".into());
    let held = vec![Reply::Held { id, reason }];
    assert!(is_replayed!(Vec<Reply>, vec![Reply::Accepted { id }]));
    assert!(!is_replayed!(Vec<Reply>, held.clone()));
    assert!(!is_replayed_by_hand(held));
    assert!(is_replayed_by_hand(HashSet::<u32>::from_iter(0..500)));
}

#[test]
fn a_types_own_equality_decides() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Traced(u32, #[serde(skip)] u32);
    impl PartialEq for Traced {
        fn eq(&self, other: &Traced) -> bool {
            self.0 == other.0
        }
    }
    let traced = Traced(1, 2);
    assert_ne!(traced.1, u32::default());
    assert!(is_replayed!(Traced, traced));
}

#[test]
fn an_async_function_is_checked_too() {
    #[idempotent(name = "pay", store = store, key = "a", retry_if = |_| true)]
    async fn pay(store: &Store) -> Result<Vec<Entry>, Error> {
        Ok(vec![Entry::Credit(5)])
    }
    let pay = |store: &Store| futures_lite::future::block_on(pay(store));
    assert!(!is_replayed(pay));
}

#[test]
#[cfg(feature = "sqlite")]
fn so_is_one_in_a_transaction() {
    #[idempotent(name = "pay", store = store, key = "a", transaction = tx)]
    fn pay(store: &Store, tx: &rusqlite::Connection) -> Result<Vec<Entry>, Error> {
        Ok(vec![Entry::Credit(5)])
    }
    let place = Place::sqlite();
    let (store, tx) = (place.open(), rusqlite::Connection::open(place.file()));
    let [first, repeat] = [(); 2].map(|()| pay(&store, tx.as_ref().unwrap()));
    assert_eq!(first, Ok(vec![Entry::Credit(5)]));
    assert!(matches!(repeat, Err(Error::ResultUnavailable(_))));

    let by_hand = || call(&store, "b").run_in(tx.as_ref().unwrap(), |_| first.clone());
    assert_eq!(by_hand(), first);
    assert!(matches!(by_hand(), Err(Error::ResultUnavailable(_))));
}
