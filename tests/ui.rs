//! Each mistake gives one error, on the token at fault. `TRYBUILD=overwrite` renews the snapshots.

#[test]
fn memoize_errors() {
    trybuild::TestCases::new().compile_fail("tests/ui/memoize/*.rs");
}

#[test]
#[cfg(not(any(feature = "store", feature = "command")))]
fn a_missing_feature_is_named() {
    trybuild::TestCases::new().compile_fail("tests/ui/without_features/*.rs");
}
