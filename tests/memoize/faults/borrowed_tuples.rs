//! A `Cache` with a tuple for its key is searched without copying the parts.

use memo_core::{Cache, memoize};

#[test]
fn borrowed_parts_find_an_owned_tuple() {
    let rates = Cache::new(10);
    rates.insert((String::from("EUR"), String::from("USD")), 1.25);
    let from = String::from("EUR");
    assert_eq!(rates.get_by_parts(&(from.as_str(), "USD")), Some(1.25));
    assert_eq!(rates.get_by_parts(&(&from, "USD")), Some(1.25));
    assert_eq!(rates.peek_by_parts(&(from.clone(), "USD")), Some(1.25));
    assert_eq!(
        rates.peek_by_parts(&("EUR", String::from("USD"))),
        Some(1.25)
    );
    assert_eq!(rates.get_by_parts(&("EURU", "SD")), None);
    assert!(rates.invalidate_by_parts(&("EUR", "USD")));
    assert!(rates.is_empty());
}

#[test]
fn they_mix_with_integers_floats_and_slices() {
    let cache = Cache::new(10);
    cache.insert(
        (
            7_u8,
            String::from("a"),
            0.0_f64,
            vec![1_u32, 2],
            vec![0.5_f32],
        ),
        (),
    );
    let (integers, floats): (&[u32], &[f32]) = (&[1, 2], &[0.5]);
    assert_eq!(
        cache.get_by_parts(&(7, "a", 0.0, integers, floats)),
        Some(())
    );
    assert_eq!(cache.get_by_parts(&(7, "a", -0.0, integers, floats)), None);
    assert_eq!(cache.get_by_parts(&(8, "a", 0.0, integers, floats)), None);
}

#[test]
fn they_find_the_entries_of_a_function() {
    static JOINED: Cache<(String, String), String> = Cache::new(10);
    #[memoize(cache = JOINED)]
    fn join(a: &str, b: &str) -> String {
        format!("{a}{b}")
    }
    join("a", "b");
    assert_eq!(JOINED.get_by_parts(&("a", "b")).as_deref(), Some("ab"));
}

#[test]
fn a_key_may_hold_references_itself() {
    let cache = Cache::new(10);
    cache.insert(("a", String::from("b")), 2);
    assert_eq!(cache.get_by_parts(&("a", "b")), Some(2));
    assert_eq!(cache.get(&("a", "b".into())), Some(2));
}
