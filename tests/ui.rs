//! Each mistake gives one error, on the token at fault. `TRYBUILD=overwrite` renews the snapshots.

#[test]
fn memoize_errors() {
    trybuild::TestCases::new().compile_fail("tests/ui/memoize/*.rs");
}
