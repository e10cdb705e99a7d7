//! A handle changes a computed key in every instantiation, whatever type the argument had.

use std::sync::Arc;

use futures_lite::future::block_on;
use memo_core::memoize;

use crate::support::Runs;

macro_rules! changes_reach_every_instantiation {
    ($($test:ident: $($option:ident)?;)*) => {$(
        #[test]
        fn $test() {
            static RUNS: Runs = Runs::new();
            #[memoize(handle, key = name.as_ref(), $($option)?)]
            fn resolve<S: AsRef<str>>(name: S) -> usize {
                assert_eq!(name.as_ref().len(), 1);
                RUNS.tick()
            }
            let owned = || (resolve(String::from("a")), resolve(Arc::<str>::from("a")));
            assert_eq!((owned(), resolve(String::from("b"))), ((1, 2), 3));

            assert!(resolve::invalidate("a"));
            assert!(!resolve::invalidate("a"));
            assert_eq!(owned(), (4, 5));

            resolve::insert("a", 100);
            assert_eq!((owned(), resolve("a")), ((6, 7), 100));

            assert_eq!(resolve::refresh("a"), 8);
            assert_eq!((owned(), resolve("a")), ((9, 10), 8));
            assert_eq!(resolve(String::from("b")), 3);
        }
    )*};
}

changes_reach_every_instantiation! {
    in_a_shared_cache: ;
    in_a_threads_cache: thread_local;
}

#[test]
fn an_async_refresh_reaches_them_too() {
    static RUNS: Runs = Runs::new();
    #[memoize(handle, key = name.as_ref())]
    async fn resolve<S: AsRef<str>>(name: S) -> usize {
        assert_eq!(name.as_ref().len(), 1);
        RUNS.tick()
    }
    assert_eq!(block_on(resolve("a")), 1);
    assert_eq!(block_on(resolve::refresh(String::from("a"))), 2);
    assert_eq!(block_on(resolve("a")), 3);
}

#[test]
fn an_instantiation_that_the_caller_names_is_changed_alone() {
    #[memoize(handle)]
    fn power<const N: u32>(base: u64) -> u64 {
        base.pow(N)
    }
    assert_eq!((power::<2>(3), power::<3>(3)), (9, 27));
    assert!(power::invalidate::<2>(3));
    assert_eq!((power::peek::<2>(3), power::peek::<3>(3)), (None, Some(27)));
}
