//! Return types that name a lifetime, and whose kept part borrows nothing. tests/ui has the others.

use memo_core::memoize;

use crate::support::Runs;

#[derive(Clone, Debug, PartialEq)]
struct Help<'a>(&'a str);

#[test]
fn a_static_lifetime_is_kept() {
    static RUNS: Runs = Runs::new();
    #[memoize]
    fn help() -> Help<'static> {
        RUNS.tick();
        Help("usage")
    }
    assert_eq!([help(), help()], [Help("usage"), Help("usage")]);
    assert_eq!(RUNS.get(), 1);
}

#[test]
fn an_error_may_borrow_behind_an_alias() {
    type Parsed<'a> = Result<u32, Help<'a>>;
    static RUNS: Runs = Runs::new();
    #[memoize]
    fn parse(text: &str) -> Parsed<'_> {
        RUNS.tick();
        text.parse().map_err(|_| Help(text))
    }
    assert_eq!(["7", "7", "x"].map(parse), [Ok(7), Ok(7), Err(Help("x"))]);
    assert_eq!(RUNS.get(), 2);
}

#[test]
fn an_associated_type_may_ignore_its_lifetime() {
    trait Measure {
        type Size<'a>;
        fn measure(text: &str) -> Self::Size<'_>;
    }
    static RUNS: Runs = Runs::new();
    struct Bytes;
    impl Measure for Bytes {
        type Size<'a> = usize;
        #[memoize]
        fn measure(text: &str) -> Self::Size<'_> {
            RUNS.tick();
            text.len()
        }
    }
    assert_eq!((["ab", "ab"].map(Bytes::measure), RUNS.get()), ([2, 2], 1));
}
