//! `persist` goes on any function, and raises no lint there.
#![deny(clippy::pedantic)]

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use futures_lite::future::block_on;
use memo_core::store::Store;
use memo_core::{Status, memoize};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::support::eventually;
use crate::{STORE, restart};

#[test]
fn methods_and_trait_defaults() {
    #[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
    struct Rate(u32);
    impl Rate {
        #[memoize(persist = STORE, version = 1, capacity = 0)]
        fn apply(&self, (low, high): (u32, u32)) -> u32 {
            RUNS.fetch_add(1, SeqCst);
            self.0 * (high - low)
        }
    }
    #[async_trait::async_trait]
    trait Named {
        const NAME: &str;
        #[memoize(persist = STORE, version = 1, capacity = 0)]
        async fn name() -> String {
            RUNS.fetch_add(1, SeqCst);
            Self::NAME.into()
        }
    }
    impl Named for u8 {
        const NAME: &str = "u8";
    }
    impl Named for i8 {
        const NAME: &str = "i8";
    }
    static RUNS: AtomicU32 = AtomicU32::new(0);
    for _ in 0..2 {
        assert_eq!([Rate(2).apply((1, 3)), Rate(3).apply((1, 3))], [4, 6]);
        assert_eq!([block_on(u8::name()), block_on(i8::name())], ["u8", "i8"]);
    }
    assert_eq!(RUNS.load(SeqCst), 4);
}

#[test]
fn a_generic_function_with_a_handle() {
    #[memoize(persist = STORE, version = 1, handle)]
    fn twice<T>(item: &T) -> Vec<T>
    where
        T: Clone + Eq + std::hash::Hash + Send + Sync + Serialize + DeserializeOwned + 'static,
    {
        vec![item.clone(); 2]
    }
    assert_eq!((twice(&1_u8), twice(&true)), (vec![1, 1], vec![true, true]));
    assert_eq!(twice::invalidate(&1_u8), Ok(true));
    assert_eq!(twice::with_status(&true).1, Status::Hit);
}

#[test]
fn an_invalidation_finds_borrowed_keys_in_the_memory_of_others() {
    #[memoize(persist = STORE, name = "borrowed", version = 1, handle)]
    fn reader(text: Option<&str>, words: &[&str], numbers: &[&u32], path: &std::path::Path) {
        let _ = (text, words, numbers, path);
    }
    #[memoize(persist = STORE, name = "borrowed", version = 1, handle)]
    fn owner(key: (Option<String>, Vec<String>, Vec<u32>, std::path::PathBuf)) {
        drop(key);
    }
    reader(Some("a"), &["b", "c"], &[&1, &2], "d".as_ref());
    reader(None, &[], &[], "d".as_ref());
    let key = (
        Some("a".into()),
        vec!["b".into(), "c".into()],
        vec![1, 2],
        "d".into(),
    );
    assert_eq!(owner::with_status(Clone::clone(&key)).1, Status::Stored);
    assert_eq!(owner::invalidate(key), Ok(true));
    eventually(|| reader::len() == 1);
}

#[test]
fn a_task_is_send_with_an_error_that_is_not() {
    #[memoize(persist = STORE, version = env!("CARGO_PKG_VERSION"), handle)]
    async fn parse(text: &str) -> Result<u8, Box<dyn std::error::Error>> {
        tokio::task::yield_now().await;
        Ok(text.parse()?)
    }
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let task = runtime.spawn(async {
        assert!(parse("x").await.is_err());
        assert_eq!(parse("7").await.ok(), Some(7));
        parse::insert("8", 9).await.unwrap();
        restart("parse");
        assert_eq!(parse::with_status("7").await.1, Status::Stored);
        assert_eq!(parse::invalidate("7").await, Ok(true));
        assert_eq!(parse::invalidate_if(|_, value| *value == 9).await, Ok(1));
        parse::clear().await.unwrap();
    });
    runtime.block_on(task).unwrap();
}

#[test]
fn a_large_body_is_held_once() {
    #[memoize(persist = STORE, version = 1, handle)]
    async fn bulky(at: usize) -> u8 {
        let buffer = std::hint::black_box([7; 10_000]);
        tokio::task::yield_now().await;
        buffer[at]
    }
    assert!(size_of_val(&bulky(0)) < size_of_val(&bulky::uncached(0)) + 1000);
}

#[test]
fn recursion_and_re_entry() {
    #[memoize(persist = STORE, version = 1)]
    fn stored_depth(n: u64) -> u64 {
        if n == 0 { 0 } else { stored_depth(n - 1) + 1 }
    }
    #[memoize(persist = STORE, version = 1)]
    async fn stored_later(n: u64) -> u64 {
        if n == 0 {
            0
        } else {
            Box::pin(stored_later(n - 1)).await + 1
        }
    }
    #[memoize(persist = STORE, version = 1, max_wait = "1h", skip(again))]
    fn reenter(again: bool) -> u8 {
        if again { reenter(false) + 1 } else { 0 }
    }
    let deep = || {
        (
            stored_depth(2000),
            block_on(stored_later(1000)),
            reenter(true),
        )
    };
    let thread = std::thread::Builder::new().stack_size(2 << 20).spawn(deep);
    assert_eq!(thread.unwrap().join().unwrap(), (2000, 1000, 1));
}

#[test]
fn a_store_may_be_given_in_many_forms() {
    static SHARED: LazyLock<Arc<Store>> = LazyLock::new(|| Arc::new(STORE.clone()));
    static FOLDER: LazyLock<tempfile::TempDir> =
        LazyLock::new(|| tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    macro_rules! each_stores {
        ($($function:ident: $store:expr),*) => {$(
            #[memoize(persist = $store, version = 1, capacity = 0, handle)]
            fn $function() {}
            $function();
            assert_eq!($function::with_status().1, Status::Stored);
        )*};
    }
    each_stores!(
        reference: &*STORE,
        arc: SHARED,
        result: Store::open("memory://"),
        option: Some(&*STORE),
        url: "memory://",
        path: FOLDER.path().join("a.db")
    );
}
