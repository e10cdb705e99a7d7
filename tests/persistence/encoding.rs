//! Never a wrong value: what tells results apart, and what survives the store.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Once};

use memo_core::Status::{Computed, Hit, Stored};
use memo_core::memoize;
use serde::{Deserialize, Serialize};

use crate::{STORE, restart};

/// What `on_error` has been told about a function.
fn reports(function: &str) -> impl Fn() -> Vec<String> {
    static REPORTS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    static HOOK: Once = Once::new();
    HOOK.call_once(|| memo_core::on_error(|error| REPORTS.lock().unwrap().push(error.to_string())));
    move || {
        let mut reports = REPORTS.lock().unwrap().clone();
        reports.retain(|report| report.contains(&format!("{function}`")));
        reports
    }
}

#[test]
fn functions_with_one_name_in_two_modules_are_two() {
    macro_rules! modules {
        ($($name:ident)*) => {$(mod $name {
            #[memo_core::memoize(persist = crate::STORE, version = 1)]
            pub fn get(id: u32) -> String { format!("{} {id}", stringify!($name)) }
        })*};
    }
    modules!(orders users);
    assert_eq!([orders::get(1), users::get(1)], ["orders 1", "users 1"]);
}

#[test]
fn functions_with_one_path_are_two() {
    let reports = reports("one_path_are_two::get");
    let first = {
        #[memoize(persist = STORE, version = 1)]
        fn get() -> u8 {
            1
        }
        get()
    };
    let second = {
        #[memoize(persist = STORE, version = 1)]
        fn get() -> u8 {
            2
        }
        get()
    };
    assert_eq!([first, second], [1, 2]);
    assert!(reports()[0].contains("give one of them a `name`"));
}

#[test]
fn random_keys_are_told_apart_and_found_again() {
    type Arguments = (
        String,
        String,
        Option<Option<()>>,
        Vec<Vec<u8>>,
        f64,
        BTreeMap<u8, i8>,
    );
    #[memoize(persist = STORE, version = 1, capacity = 0, handle)]
    fn describe(arguments: &Arguments, set: &HashSet<u8>) -> String {
        let set: std::collections::BTreeSet<_> = set.iter().collect();
        format!("{arguments:?} {set:?}")
    }
    let (mut random, mut seen) = (fastrand::Rng::with_seed(7), HashSet::new());
    for _ in 0..3000 {
        let (split, end) = (random.usize(..3), random.usize(2..4));
        let arguments = (
            "abc"[..split].into(),
            "abc"[split..end].into(),
            [None, Some(None), Some(Some(()))][random.usize(..3)],
            vec![vec![0xFD; random.usize(..2)]; random.usize(..3)],
            [0.0, -0.0, f64::NAN][random.usize(..3)],
            (0..random.u8(..2)).map(|key| (key, -1)).collect(),
        );
        let set = (0..random.u8(..2) * 9).collect();
        let expected = describe::uncached(&arguments, &set);
        let status = if seen.insert(expected.clone()) {
            Computed
        } else {
            Stored
        };
        assert_eq!(describe::with_status(&arguments, &set), (expected, status));
    }
}

#[test]
fn keys_that_serde_cannot_tell_apart_stay_in_memory() {
    #[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
    struct User(u32, #[serde(skip)] u32);
    #[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Id {
        Order(u32),
        Refund(u32),
    }
    #[memoize(persist = STORE, version = 1, handle)]
    fn doubtful(user: User, id: Id) -> (u32, bool) {
        (user.1, matches!(id, Id::Refund(_)))
    }
    let reports = reports("doubtful");
    let call = |tenant, id: fn(u32) -> Id| doubtful::with_status(User(1, tenant), id(1));
    assert_eq!(call(0, Id::Order), ((0, false), Computed));
    assert_eq!(call(5, Id::Order), ((5, false), Computed));
    assert_eq!(call(0, Id::Refund), ((0, true), Computed));
    assert_eq!(call(5, Id::Order), ((5, false), Hit));
    assert_eq!((doubtful::stats().store_errors, reports().len()), (2, 1));
    assert!(reports()[0].contains("does not decode back to itself"));
    assert_eq!(doubtful::invalidate(User(1, 5), Id::Order(1)), Ok(true));
    restart("doubtful");
    assert_eq!(call(0, Id::Order), ((0, false), Stored));
    assert_eq!(call(0, Id::Refund), ((0, true), Computed));
}

#[test]
fn paths_are_keys_by_their_bytes() {
    #[memoize(persist = STORE, version = 1, capacity = 0, handle)]
    fn alone(path: &Path) -> usize {
        path.as_os_str().len()
    }
    #[memoize(persist = STORE, version = 1, capacity = 0, handle)]
    fn among_others(paths: Option<Vec<PathBuf>>, text: &str) -> usize {
        paths.into_iter().count() + text.len()
    }
    assert_eq!(["a/", "a"].map(|path| alone(path.as_ref())), [2, 1]);
    assert_eq!(alone::invalidate("./a".as_ref()), Ok(false));
    assert_eq!(alone::invalidate("a/".as_ref()), Ok(true));
    let status = |path: &str| among_others::with_status(Some(vec![path.into()]), "c").1;
    assert_eq!(
        ["a/b", "a/b/", "a/b"].map(status),
        [Computed, Computed, Stored]
    );
    assert_eq!(among_others::stats().store_errors, 0);
}

#[test]
fn a_result_that_would_lose_a_renamed_field_is_a_miss() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Before {
        fee: Option<u8>,
    }
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct After {
        charge: Option<u8>,
    }
    #[memoize(persist = STORE, version = 1, name = "renamed field")]
    fn before() -> Before {
        Before { fee: Some(30) }
    }
    #[memoize(persist = STORE, version = 1, name = "renamed field")]
    fn after() -> After {
        After { charge: Some(31) }
    }
    assert_eq!((before().fee, after().charge), (Some(30), Some(31)));
}

#[test]
fn a_result_that_does_not_decode_is_reported_at_the_first_call() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Vec::is_empty")]
        lines: Vec<u8>,
    }
    #[memoize(persist = STORE, version = 1, handle)]
    fn sparse() -> Sparse {
        Sparse { lines: vec![] }
    }
    sparse();
    assert_eq!(sparse::stats().store_errors, 1);
}

#[test]
fn instantiations_are_told_apart_and_one_with_a_closure_stays_in_memory() {
    #[memoize(persist = STORE, version = 1, capacity = 0, handle)]
    fn size<T, const N: usize>() -> usize {
        size_of::<T>() * N
    }
    #[memoize(persist = STORE, version = 1, skip(function))]
    fn apply(function: impl Fn(u8) -> u8, to: u8) -> u8 {
        function(to)
    }
    for status in [Computed, Stored] {
        assert_eq!(size::with_status::<u8, 3>(), (3, status));
        assert_eq!(size::with_status::<u8, 5>(), (5, status));
        assert_eq!(size::with_status::<u16, 3>(), (6, status));
    }
    size::clear().unwrap();
    assert_eq!(size::with_status::<u16, 3>(), (6, Computed));

    let reports = reports("apply");
    assert_eq!([apply(|n| n + 1, 5), apply(|n| n * 2, 5)], [6, 10]);
    assert!(reports()[0].contains("closure"));
}

#[test]
fn values_come_back_whole() {
    type Awkward = (
        f64,
        u128,
        i128,
        HashMap<(u8, char), ()>,
        Option<Option<u8>>,
        Arc<str>,
    );
    #[memoize(persist = STORE, version = 1, capacity = 0, handle)]
    fn awkward() -> Awkward {
        let (nan, map) = (f64::from_bits(u64::MAX), [((1, 'é'), ())].into());
        (nan, u128::MAX, i128::MIN, map, Some(None), "\0".into())
    }
    let ((first, _), (second, status)) = (awkward::with_status(), awkward::with_status());
    assert_eq!((second.0.to_bits(), status), (u64::MAX, Stored));
    assert_eq!(format!("{first:?}"), format!("{second:?}"));
}

#[test]
fn a_value_that_would_not_come_back_whole_stays_in_memory() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Quote(String, #[serde(skip)] u32);
    #[memoize(persist = STORE, version = 1, capacity = 0, handle)]
    fn quote(length: usize, hidden: u32) -> Quote {
        Quote("x".repeat(length), hidden)
    }
    let reports = reports("quote");
    for (length, hidden) in [(1, 7), (17 << 20, 0)] {
        for _ in 0..2 {
            let (value, status) = quote::with_status(length, hidden);
            assert_eq!((value.0.len(), value.1, status), (length, hidden, Computed));
        }
    }
    assert_eq!((quote::stats().store_errors, reports().len()), (4, 1));

    quote(1, 0);
    assert!(quote::insert(1, 0, Quote("new".into(), 7)).is_err());
    assert_eq!(quote::with_status(1, 0).1, Computed);
}

#[test]
fn a_changed_type_gives_right_values_or_a_miss_and_a_new_version_a_miss() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Before {
        low: u8,
        high: u8,
    }
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Reordered {
        high: u8,
        low: u8,
    }
    #[memoize(persist = STORE, name = "range", version = 1)]
    fn before() -> Before {
        Before { low: 1, high: 9 }
    }
    #[memoize(persist = STORE, name = "range", version = "1")]
    fn reordered() -> Reordered {
        unreachable!("the result is stored")
    }
    #[memoize(persist = STORE, name = "range", version = 2)]
    fn next_version() -> Before {
        Before { low: 2, high: 8 }
    }
    #[memoize(persist = STORE, name = "range", version = 1, capacity = 0, handle)]
    fn retyped() -> String {
        "1 to 9".into()
    }
    let reports = reports("range");
    assert_eq!((before().low, reordered().low, reordered().high), (1, 1, 9));
    assert_eq!(next_version().low, 2);
    assert_eq!(
        [(); 2].map(|()| retyped::with_status().1),
        [Computed, Stored]
    );
    assert!(reports()[0].contains("cannot decode"));
}
