//! A handle changes a computed key in the stored results of every instantiation.

use futures_lite::future::block_on;
use memo_core::Status::{Computed, Stored};
use memo_core::memoize;

use crate::STORE;

#[test]
fn a_change_reaches_an_instantiation_that_is_only_in_the_store() {
    #[memoize(persist = STORE, version = 1, handle, capacity = 0, key = name.as_ref())]
    fn resolve<S: AsRef<str>>(name: S) -> usize {
        name.as_ref().len()
    }
    let status = |name| resolve::with_status(String::from(name)).1;
    assert_eq!(["a", "b", "a"].map(status), [Computed, Computed, Stored]);
    assert_eq!(resolve::invalidate("a"), Ok(true));
    assert_eq!(["a", "b"].map(status), [Computed, Stored]);
    resolve::insert("a", 7).unwrap();
    assert_eq!(
        (status("a"), resolve::with_status("a")),
        (Computed, (7, Stored))
    );
    assert_eq!(resolve::refresh("a"), Ok(1));
    assert_eq!(["a", "b"].map(status), [Computed, Stored]);
}

#[test]
fn it_reaches_the_memory_of_an_async_function() {
    #[memoize(persist = STORE, version = 1, handle, key = name.as_ref())]
    async fn locate<S: AsRef<str>>(name: S) -> usize {
        name.as_ref().len()
    }
    fn sendable<F: Send>(future: F) -> F {
        future
    }
    block_on(async {
        locate(String::from("a")).await;
        assert_eq!(sendable(locate::invalidate("a")).await, Ok(true));
        assert_eq!(locate::with_status(String::from("a")).await.1, Computed);
    });
}
