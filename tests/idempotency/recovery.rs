//! `recover` asks about an unknown record, one caller at a time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use memo_core::idempotency::{Error, Recovery, Tickets};
use memo_core::idempotent;
use memo_core::store::{State, Store};

use crate::support::*;

on_every_store!(
    a_recovered_result_is_recorded_and_can_be_corrected,
    not_done_runs_the_body_once_for_many_callers,
    a_declined_run_after_not_done_frees_the_key,
    no_answer_leaves_the_record_as_it_was,
    other_arguments_do_not_ask,
);

fn recovering(
    store: &Store,
    ledger: &Ledger,
    recover: impl FnOnce(&str) -> Recovery<u32>,
) -> Result<u32, Failure> {
    let call = call(store, "a").recover(recover);
    call.run(Failure::is_declined, || Ok(ledger.charge()))
}

fn timed_out(place: &Place) -> (Store, Ledger) {
    let (store, ledger) = (place.open(), Ledger::default());
    let first = ledger.time_out(call(&store, "a").label("first"));
    assert_eq!(first, Err(Failure::TimedOut));
    (store, ledger)
}

fn a_recovered_result_is_recorded_and_can_be_corrected(place: &Place) {
    let ((store, ledger), questions) = (timed_out(place), Ledger::default());
    let answers = together(8, || {
        recovering(&store, &ledger, |key| {
            assert_eq!(key, "a");
            Recovery::Done(70 + questions.charge())
        })
    });
    assert!(answers.iter().all(|answer| *answer == Ok(71)));
    assert_eq!((ledger.charges(), questions.charges()), (1, 1));
    let recovered = record(&store, "a").unwrap();
    assert_eq!(recovered.cause(), Some("recovered as done"));
    store.records().resolve_not_done(&recovered).unwrap();
    assert_eq!(ledger.pay(call(&store, "a")), Ok(2));
}

fn not_done_runs_the_body_once_for_many_callers(place: &Place) {
    let ((store, ledger), questions) = (timed_out(place), Ledger::default());
    let answers = together(8, || {
        recovering(&store, &ledger, |_| {
            questions.charge();
            Recovery::NotDone
        })
    });
    assert!(answers.iter().all(|answer| *answer == Ok(2)));
    assert_eq!((ledger.charges(), questions.charges()), (2, 1));
}

fn a_declined_run_after_not_done_frees_the_key(place: &Place) {
    let (store, _) = timed_out(place);
    let retry = call(&store, "a").recover(|_| Recovery::<u32>::NotDone);
    let declined = retry.run(Failure::is_declined, || Err(Failure::Declined));
    assert_eq!(
        (declined, state(&store, "a")),
        (Err(Failure::Declined), None)
    );
}

fn no_answer_leaves_the_record_as_it_was(place: &Place) {
    let (store, ledger) = timed_out(place);
    let before = record(&store, "a").unwrap();
    let is_as_before = || {
        let now = record(&store, "a").unwrap();
        (now.state(), now.owner(), now.cause(), now.label())
            == (
                State::Unknown,
                before.owner(),
                before.cause(),
                Some("first"),
            )
    };
    let unsure = recovering(&store, &ledger, |_| Recovery::Unknown);
    assert_eq!(unsure, refused(Error::OutcomeUnknown));
    assert!(is_as_before());

    let panicking = || recovering(&store, &ledger, |_| panic!("the gateway's client broke"));
    assert!(catch_unwind(AssertUnwindSafe(panicking)).is_err());
    eventually(is_as_before);

    let questions = Ledger::default();
    let hanging = call(&store, "a").recover_async(async |_| {
        questions.charge();
        std::future::pending().await
    });
    let body = async || Ok(ledger.charge());
    let mut hanging = Box::pin(hanging.run_async(Failure::is_declined, body));
    eventually(|| block_on(poll_once(&mut hanging)).is_none() && questions.charges() == 1);
    drop(hanging);
    eventually(is_as_before);
    assert_eq!(ledger.charges(), 1);
}

fn other_arguments_do_not_ask(place: &Place) {
    let (store, ledger) = timed_out(place);
    let other = call(&store, "a").arguments(&5);
    let other = other.recover(|_| Recovery::NotDone);
    let answer = other.run(Failure::is_declined, || Ok(ledger.charge()));
    assert_eq!(answer, refused(Error::OutcomeUnknown));
}

#[test]
fn rerun_unknown_applies_when_recover_cannot_tell() {
    let (store, ledger) = timed_out(&Place::memory());
    let retry = call(&store, "a").rerun_unknown();
    let retry = retry.recover(|_| Recovery::Unknown);
    assert_eq!(
        retry.run(Failure::is_declined, || Ok(ledger.charge())),
        Ok(2)
    );
}

#[test]
fn an_expired_ticket_is_recovered_but_never_run() {
    let (store, ledger) = (Place::memory().open(), Ledger::default());
    let ttl = Duration::from_secs(1);
    let tickets = Tickets::new(["a secret of some length"], ttl).unwrap();
    let keys = [(); 2].map(|()| tickets.issue("").unwrap());
    for key in &keys {
        ledger
            .time_out(call(&store, key).tickets(&tickets))
            .unwrap_err();
    }
    std::thread::sleep(ttl + Duration::from_millis(5));
    let retry = |key, answer| {
        let retry = call(&store, key).tickets(&tickets).recover(move |_| answer);
        retry.run(Failure::is_declined, || Ok(ledger.charge()))
    };
    assert_eq!(retry(&keys[0], Recovery::Done(9)), Ok(9));
    assert_eq!(
        retry(&keys[1], Recovery::NotDone),
        refused(Error::TicketExpired)
    );
    assert_eq!(ledger.charges(), 2);
}

/// Charges, and loses every reply.
struct Shop {
    store: Store,
    charged: Vec<String>,
}

impl Shop {
    fn find(&self, key: &str) -> Recovery<usize> {
        let place = self.charged.iter().position(|charged| charged == key);
        place.map_or(Recovery::NotDone, Recovery::Done)
    }

    async fn find_async(&self, key: &str) -> Recovery<usize> {
        tokio::task::yield_now().await;
        self.find(key)
    }

    fn charge(&mut self, key: String) -> Result<usize, Failure> {
        self.charged.push(key);
        Err(Failure::TimedOut)
    }

    #[idempotent(name = "a", store = self.store, key = key, retry_if = |_| false,
                 recover = |key| self.find(key))]
    fn plain(&mut self, key: String) -> Result<usize, Failure> {
        self.charge(key)
    }

    #[idempotent(name = "b", store = self.store, key = key, retry_if = |_| false,
                 recover = |key| self.find(key))]
    async fn at_once(&mut self, key: String) -> Result<usize, Failure> {
        self.charge(key)
    }

    #[idempotent(name = "c", store = self.store, key = key, retry_if = |_| false,
                 recover = |key| self.find_async(key))]
    async fn by_future(&mut self, key: String) -> Result<usize, Failure> {
        self.charge(key)
    }

    #[idempotent(name = "d", store = self.store, key = key, retry_if = |_| false,
                 recover = async |key| self.find_async(key.trim()).await)]
    async fn by_async_closure(&mut self, key: String) -> Result<usize, Failure> {
        self.charge(key)
    }
}

#[tokio::test]
async fn the_attribute_takes_each_kind_of_closure_and_stays_send() {
    let (store, charged) = (Place::memory().open(), Vec::new());
    let mut shop = Shop { store, charged };
    let calls = async move {
        for expected in [|_| Err(Failure::TimedOut), Ok] {
            assert_eq!(shop.plain("a".into()), expected(0));
            assert_eq!(shop.at_once("b".into()).await, expected(1));
            assert_eq!(shop.by_future("c".into()).await, expected(2));
            assert_eq!(shop.by_async_closure("d".into()).await, expected(3));
            let by_hand =
                call(&shop.store, "d").recover_async(async |key| shop.find_async(key).await);
            let by_hand = by_hand.run_async(|_| false, async || Err(Failure::TimedOut));
            assert_eq!(by_hand.await, expected(3));
        }
        shop.charged
    };
    assert_eq!(tokio::spawn(calls).await.unwrap(), ["a", "b", "c", "d"]);
}
