//! A repeat that reaches a later release, whose function or types have changed.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Debug;
use std::time::Duration;

use memo_core::idempotency::Error;
use memo_core::idempotent;
use memo_core::store::Store;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};

use crate::support::*;

on_every_store!(
    arguments_count_by_name,
    an_optional_argument_or_field_can_be_added,
    a_new_record_is_never_matched_by_position,
    an_unfinished_record_says_so_before_a_mismatch,
    a_renamed_field_of_a_result_is_an_error,
);

/// Declares `pay`, whose first run gives 1 and every later one 2.
macro_rules! release {
    ($($argument:ident: $type:ty),* $(; $($option:tt)*)?) => {{
        #[idempotent(name = "pay", store = store, key = "a", retry_if = |_| false, $($($option)*)?)]
        fn pay(store: &Store, $($argument: $type),*) -> Result<u32, Error> {
            let _ = ($($argument,)*);
            let runs = store.job("runs", 0)?;
            let is_first = !runs.is_finished();
            runs.finish().map(|()| if is_first { 1 } else { 2 })
        }
        pay
    }};
}

fn arguments_count_by_name(place: &Place) {
    let store = &place.open();
    assert_eq!(release!(from: u8, to: u8)(store, 1, 2), Ok(1));
    let swapped = release!(to: u8, from: u8);
    assert_eq!(swapped(store, 1, 2), Err(Error::Mismatch));
    assert_eq!(swapped(store, 2, 1), Ok(1));
    assert_eq!(release!(r#from: u8, _to: u8)(store, 1, 2), Ok(1));

    #[derive(Serialize)]
    struct Transfer {
        to: u8,
        from: u8,
    }
    let by_hand = call(store, "a").arguments(&Transfer { to: 2, from: 1 });
    assert_eq!(Ledger::default().pay(by_hand), Ok(1));
}

fn an_optional_argument_or_field_can_be_added(place: &Place) {
    #[derive(Serialize)]
    struct Before {
        cents: u8,
    }
    #[derive(Serialize)]
    struct After {
        note: Option<Option<u8>>,
        #[serde(flatten)]
        rest: Rest,
    }
    #[derive(Serialize)]
    struct Rest {
        cents: u8,
        tip: Option<u8>,
    }
    let after = |note, tip| After {
        note,
        rest: Rest { cents: 5, tip },
    };
    let (store, ledger) = (&place.open(), Ledger::default());

    assert_eq!(release!(order: Before)(store, Before { cents: 5 }), Ok(1));
    let later = release!(coupon: Option<u8>, order: After);
    assert_eq!(later(store, None, after(None, None)), Ok(1));
    for (coupon, note, tip) in [
        (Some(0), None, None),
        (None, Some(None), None),
        (None, None, Some(0)),
    ] {
        assert_eq!(later(store, coupon, after(note, tip)), Err(Error::Mismatch));
    }

    assert_eq!(
        ledger.pay(call(store, "b").arguments(&Before { cents: 5 })),
        Ok(1)
    );
    assert_eq!(
        ledger.pay(call(store, "b").arguments(&after(None, None))),
        Ok(1)
    );
}

fn a_new_record_is_never_matched_by_position(place: &Place) {
    let store = &place.open();
    let first = release!(from: u8, to: u8; fingerprint = (from, to));
    assert_eq!(first(store, 1, 2), Ok(1));
    assert_eq!(
        release!(to: u8, from: u8)(store, 1, 2),
        Err(Error::Mismatch)
    );
}

#[test]
fn a_list_of_sets_keeps_its_order() {
    let (store, pay) = (&Place::memory().open(), release!(groups: &[HashSet<u8>]));
    assert_eq!(pay(store, &[[1].into(), [2].into()]), Ok(1));
    assert_eq!(pay(store, &[[2].into(), [1].into()]), Err(Error::Mismatch));
}

fn an_unfinished_record_says_so_before_a_mismatch(place: &Place) {
    let (store, ledger) = (&place.open(), Ledger::default());
    let other = |key| call(store, key).arguments(&2);
    let running = ledger.pay_during(call(store, "a").arguments(&1), || {
        let answer = ledger.pay(other("a").max_wait(Duration::ZERO));
        assert_eq!(answer, refused(Error::InProgress));
    });
    assert_eq!(running, Ok(1));
    assert_eq!(ledger.pay(other("a")), refused(Error::Mismatch));

    assert!(ledger.time_out(call(store, "b").arguments(&1)).is_err());
    assert_eq!(ledger.pay(other("b")), refused(Error::OutcomeUnknown));
    assert_eq!(
        ledger.pay(other("b").rerun_unknown()),
        refused(Error::OutcomeUnknown)
    );
    assert_eq!(ledger.charges(), 2);
}

#[test]
fn a_map_that_holds_none_differs_from_one_without_the_entry() {
    let (store, change) = (
        &Place::memory().open(),
        release!(patch: BTreeMap<&str, Option<u8>>),
    );
    assert_eq!(change(store, [("email", None)].into()), Ok(1));
    assert_eq!(change(store, [].into()), Err(Error::Mismatch));
}

#[test]
fn a_fingerprint_takes_the_place_of_the_arguments() {
    struct Client;
    let store = &Place::memory().open();
    let pay =
        release!(client: Client, payee: &str, sent_at: u8; fingerprint = payee.to_lowercase());
    assert_eq!(pay(store, Client, "Ann", 1), Ok(1));
    assert_eq!(pay(store, Client, "ann", 2), Ok(1));
    assert_eq!(pay(store, Client, "Bob", 1), Err(Error::Mismatch));
}

#[test]
fn sets_of_other_kinds_count_in_any_order() {
    /// Written as the concurrent set of that name writes itself.
    struct DashSet(Vec<u8>);
    impl Serialize for DashSet {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            use serde::ser::SerializeSeq;
            let mut items = serializer.serialize_seq(Some(self.0.len()))?;
            self.0
                .iter()
                .try_for_each(|item| items.serialize_element(item))?;
            items.end()
        }
    }
    struct Tags(HashSet<u8>);
    impl Serialize for Tags {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_seq(self.0.iter().map(u8::to_string))
        }
    }
    let (store, pay) = (
        &Place::memory().open(),
        release!(ids: DashSet, tags: Tags, list: [u8; 2]),
    );
    let tags = || Tags((0..50).collect());
    assert_eq!(pay(store, DashSet(vec![1, 2]), tags(), [1, 2]), Ok(1));
    assert_eq!(pay(store, DashSet(vec![2, 1]), tags(), [1, 2]), Ok(1));
    assert_eq!(
        pay(store, DashSet(vec![1, 3]), tags(), [1, 2]),
        Err(Error::Mismatch)
    );
    assert_eq!(
        pay(store, DashSet(vec![1, 2]), tags(), [2, 1]),
        Err(Error::Mismatch)
    );
}

/// What a release with the type `New` gets for a call, and for a step, that gave `first`.
fn replayed<New>(
    store: &Store,
    first: impl Clone + Debug + Serialize + DeserializeOwned,
) -> Option<New>
where
    New: Debug + PartialEq + Serialize + DeserializeOwned,
{
    let key = fastrand::u64(..);
    let job = store.job("mail", key).unwrap();
    let first = || Ok::<_, Error>(first.clone());
    call(store, key).run(|_| false, first).unwrap();
    job.step("a", first).unwrap();
    let again = || -> Result<New, Error> { panic!("it ran again") };
    let answer = call(store, key).run(|_| false, again);
    assert_eq!(answer, job.step("a", again));
    answer
        .inspect_err(|error| {
            let names_it =
                matches!(error, Error::ResultUnavailable(cause) if cause.contains("\"fee\""));
            assert!(names_it, "{error}");
        })
        .ok()
}

/// Declares the result's type in each release.
macro_rules! shapes {
    ($($name:ident { $($fields:tt)* })*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        struct $name { id: u8, $($fields)* }
    )*};
}

shapes! {
    First { fee: Option<u8> }
    Renamed { charge: Option<u8> }
    Sparse { #[serde(skip_serializing_if = "Option::is_none")] charge: Option<u8> }
    Defaulted { #[serde(default)] charge: u8 }
    Aliased { #[serde(alias = "fee")] charge: Option<u8> }
    Added { fee: Option<u8>, tip: Option<u8> }
    Removed {}
    Outer { fee: Option<u8>, inner: Removed }
    Moved { inner: First }
    Taxed { charge: Option<u8>, #[serde(default)] tax: u8 }
    Plain { fee: u8 }
    Listed { fee: Option<Vec<u8>> }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged<T> {
    Paid(T),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Flattened<T> {
    #[serde(flatten)]
    receipt: T,
}

fn a_renamed_field_of_a_result_is_an_error(place: &Place) {
    let (store, id, fee) = (&place.open(), 7, Some(30));
    let first = || First { id, fee };
    assert_eq!(replayed::<Renamed>(store, first()), None);
    assert_eq!(replayed::<Sparse>(store, first()), None);
    assert_eq!(replayed::<Defaulted>(store, first()), None);
    assert_eq!(replayed::<Vec<Renamed>>(store, vec![first()]), None);
    assert_eq!(
        replayed::<Tagged<Sparse>>(store, Tagged::Paid(first())),
        None
    );
    assert_eq!(replayed::<Flattened<Renamed>>(store, first()), None);
    let inner = Removed { id };
    assert_eq!(replayed::<Moved>(store, Outer { id, fee, inner }), None);
    assert_eq!(replayed::<Taxed>(store, First { id, fee: Some(0) }), None);
    assert_eq!(replayed::<Defaulted>(store, Plain { id, fee: 0 }), None);
    assert_eq!(
        replayed::<Renamed>(
            store,
            Listed {
                id,
                fee: Some(vec![])
            }
        ),
        None
    );

    let (charge, tip) = (fee, None);
    assert_eq!(replayed(store, first()), Some(Aliased { id, charge }));
    assert_eq!(
        replayed(store, Tagged::Paid(first())),
        Some(Tagged::Paid(Aliased { id, charge }))
    );
    assert_eq!(replayed(store, first()), Some(Added { id, fee, tip }));
    assert_eq!(replayed(store, first()), Some(Removed { id }));
    assert_eq!(replayed(store, First::default()), Some(Renamed::default()));
}

#[test]
fn a_variant_that_is_gone_or_a_narrower_float_is_an_error() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Status {
        Settled,
        #[serde(other)]
        Other,
    }
    let store = &Place::memory().open();
    let later = |key, status: &str, rate: f64| {
        let first = || Ok::<_, Error>((status.to_owned(), rate));
        call(store, key).run(|_| false, first).unwrap();
        let again = || -> Result<(Status, f32), Error> { panic!("it ran again") };
        call(store, key).run(|_| false, again).ok()
    };
    assert_eq!(later("a", "Other", 0.5), Some((Status::Other, 0.5)));
    assert_eq!(later("b", "Paid", 0.5), None);
    assert_eq!(later("c", "Settled", 0.1), None);
}
