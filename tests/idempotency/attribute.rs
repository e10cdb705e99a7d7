//! `#[idempotent]` on each kind of function, with each option.

#![deny(warnings, clippy::pedantic)]
#![forbid(unsafe_code)]

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use memo_core::idempotency::Error;
use memo_core::idempotent;
use memo_core::store::Store;

use crate::support::{Failure, Ledger, Place, call, eventually, refused, state};

#[derive(Clone)]
struct Bank {
    store: Store,
    ledger: Arc<Ledger>,
}

impl Bank {
    fn new() -> Bank {
        let (store, ledger) = (Place::memory().open(), Arc::default());
        Bank { store, ledger }
    }

    #[idempotent(name = "pay", store = self.store, key = id, scope = user,
                 retry_if = |e| e.is_declined() && user != 0)]
    fn pay(&mut self, user: u64, id: &str, cents: u32) -> Result<u32, Failure> {
        if cents > 100 {
            return Err(Failure::Declined);
        }
        Ok(self.ledger.charge())
    }

    #[idempotent(name = "refund", store = &self.store, key = id, retry_if = |e| e.is_fatal())]
    async fn refund(self, id: String, cents: &str) -> Result<u32, Box<dyn Fault>> {
        tokio::task::yield_now().await;
        let cents: u32 = cents.parse().map_err(|_| Error::Mismatch)?;
        drop(id);
        Ok(cents + self.ledger.charge())
    }
}

trait Fault: std::fmt::Debug + Send {
    fn is_fatal(&self) -> bool {
        true
    }
}

impl Fault for Error {}

impl From<Error> for Box<dyn Fault> {
    fn from(error: Error) -> Self {
        Box::new(error)
    }
}

#[async_trait::async_trait]
trait Gateway {
    async fn capture(&self, id: u64, (cents, _): (u32, ())) -> Result<u32, Failure>;
}

#[async_trait::async_trait]
impl Gateway for Bank {
    #[idempotent(name = "capture", store = self.store, key = id, retry_if = Failure::is_declined)]
    async fn capture(&self, id: u64, (cents, ()): (u32, ())) -> Result<u32, Failure> {
        Ok(cents + self.ledger.charge())
    }
}

#[test]
fn a_method_tells_keys_scopes_and_arguments_apart() {
    let mut bank = Bank::new();
    assert_eq!(bank.pay(1, "a", 500), Err(Failure::Declined));
    assert_eq!([bank.pay(1, "a", 5), bank.pay(1, "a", 5)], [Ok(1), Ok(1)]);
    assert_eq!(bank.pay(2, "a", 5), Ok(2));
    assert_eq!(bank.pay(1, "a", 6), refused(Error::Mismatch));
}

#[tokio::test(flavor = "multi_thread")]
async fn async_methods_can_be_spawned() {
    let bank = Bank::new();
    for _ in 0..2 {
        let refund = tokio::spawn(bank.clone().refund("a".into(), "10"));
        assert_eq!(refund.await.unwrap().unwrap(), 11);
        assert_eq!(bank.capture(1, (20, ())).await, Ok(22));
    }
    assert_eq!(bank.capture(1, (21, ())).await, refused(Error::Mismatch));
}

#[tokio::test]
async fn a_function_may_return_its_future() {
    type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;

    #[idempotent(name = "boxed", store = bank.store, key = id, retry_if = Failure::is_declined)]
    fn boxed(bank: &Bank, id: u64) -> BoxFuture<'_, Result<u32, Failure>> {
        Box::pin(async move { Ok(bank.ledger.charge()) })
    }

    #[idempotent(name = "opaque", store = bank.store, key = id, retry_if = Failure::is_declined)]
    #[allow(clippy::manual_async_fn, reason = "this shape is under test")]
    fn opaque(bank: &Bank, id: u64) -> impl Future<Output = Result<u32, Failure>> + Send {
        async move { Ok(boxed(bank, id).await? + bank.ledger.charge()) }
    }

    let bank = Bank::new();
    for _ in 0..2 {
        assert_eq!(boxed(&bank, 1).await, Ok(1));
        assert_eq!(opaque(&bank, 1).await, Ok(3));
    }
}

#[test]
fn patterns_generics_and_sets_are_fingerprinted() {
    static STORE: LazyLock<Store> = LazyLock::new(|| Place::memory().open());
    type Answer<T> = Result<T, Error>;

    #[idempotent(name = "odd", store = STORE, key = call, skip(result), retry_if = |_| true)]
    fn odd<T: serde::Serialize>(
        call: u8,
        (r#type, mut count): (T, u8),
        _: fn(),
        #[cfg(false)] absent: u8,
        tags: &HashSet<u8>,
        result: &mut u8,
    ) -> Answer<u8> {
        count += 1;
        *result += count;
        Ok(*result)
    }

    let mut total = 0;
    let mut run = |kind| odd(1, (kind, 2), || (), &(0..99).collect(), &mut total);
    assert_eq!(
        [run("a"), run("a"), run("b")],
        [Ok(3), Ok(3), Err(Error::Mismatch)]
    );
}

#[test]
fn times_and_rerun_unknown_reach_the_call() {
    #[idempotent(name = "pay", store = bank.store, key = id, retry_if = |_| false, rerun_unknown,
                 retain = "20ms", lease = Duration::from_secs(9), max_wait = "0s", crate = memo_core)]
    fn brief(bank: &Bank, id: &str) -> Result<u32, Failure> {
        assert_eq!(brief(bank, id), refused(Error::InProgress));
        match bank.ledger.charge() {
            1 => Err(Failure::TimedOut),
            charge => Ok(charge),
        }
    }

    #[idempotent(name = "pay", store = store, key = "kept", retry_if = |_| false, retain = forever)]
    fn kept(store: &Store) -> Result<(), Error> {
        Ok(())
    }

    let bank = Bank::new();
    kept(&bank.store).unwrap();
    assert_eq!(
        [brief(&bank, "a"), brief(&bank, "a")],
        [Err(Failure::TimedOut), Ok(2)]
    );
    eventually(|| state(&bank.store, "a").is_none());
    assert!(state(&bank.store, "kept").is_some());
}

#[test]
fn a_set_that_is_serialised_through_its_iterator_has_no_order() {
    struct Tags(HashSet<u8>);
    impl serde::Serialize for Tags {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_seq(self.0.iter())
        }
    }
    let Bank { store, ledger } = Bank::new();
    let pay = |last| ledger.pay(call(&store, "a").arguments(&Tags((0..last).collect())));
    assert_eq!(
        [pay(99), pay(99), pay(98)],
        [Ok(1), Ok(1), refused(Error::Mismatch)]
    );
}
