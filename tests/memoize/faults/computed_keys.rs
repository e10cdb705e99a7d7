//! `invalidate_if` gets a computed key with the type that the attribute states. tests/ui has the errors.

use memo_core::memoize;

#[test]
fn a_stated_type_reaches_the_predicate() {
    #[memoize(handle, key = name.to_lowercase() as String)]
    fn owned(name: &str) -> usize {
        name.len()
    }
    assert_eq!(["Ann", "Bo"].map(owned), [3, 2]);
    assert_eq!(owned::invalidate_if(|name, _| name == "ann"), 1);
    assert_eq!(["ANN", "BO"].map(owned::peek), [None, Some(2)]);
}

#[test]
fn a_borrowed_part_comes_in_its_owned_form() {
    #[memoize(handle, key = (tenant, name.trim() as &str))]
    fn parts(tenant: u32, name: &str) -> usize {
        name.trim().len() + tenant as usize
    }
    assert_eq!([1, 20].map(|tenant| parts(tenant, " a")), [2, 21]);
    let picked = (20, String::from("a"));
    assert_eq!(parts::invalidate_if(|key, _| *key == picked), 1);
    assert_eq!(parts::len(), 1);
}
