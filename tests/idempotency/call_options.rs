//! Labels, optional keys, and knowing a replay.

use std::time::Duration;

use memo_core::idempotency::{Call, Error, Tickets};
use memo_core::idempotent;
use memo_core::store::Store;

use crate::support::*;

on_every_store!(
    a_label_stays_with_its_record,
    a_long_label_is_cut_between_characters
);

fn a_label_stays_with_its_record(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let text = "[3]5 € to 'ann'";
    let seen = |key| {
        let record = record(&store, key).unwrap();
        assert_eq!(record.label(), Some(text));
        record.cause().map(String::from)
    };
    let labelled = |key| call(&store, key).label(text);
    let paid = ledger.pay_during(labelled("a"), || assert_eq!(seen("a"), None));
    assert_eq!((paid, seen("a")), (Ok(1), None));
    assert_eq!(ledger.pay(call(&store, "a").label("another")), Ok(1));
    let own = record(&store, "a").unwrap();
    assert!(store.records().resolve_done(&own, &9).is_err());

    ledger.time_out(labelled("b")).unwrap_err();
    assert_eq!(seen("b").unwrap(), "the function failed: TimedOut");
    for value in [7, 8] {
        let record = record(&store, "b").unwrap();
        store.records().resolve_done(&record, &value).unwrap();
        assert_eq!(seen("b").unwrap(), "resolved as done");
        assert_eq!(ledger.pay(labelled("b")), Ok(value));
    }
}

fn a_long_label_is_cut_between_characters(place: &Place) {
    let store = place.open();
    let label = format!("\0\n{}", "€".repeat(1000));
    Ledger::default()
        .pay(call(&store, "a").label(label))
        .unwrap();
    let expected = format!("  {}", "€".repeat(340));
    assert_eq!(record(&store, "a").unwrap().label(), Some(&*expected));
}

#[idempotent(name = "pay", store = store, key = key, skip(ledger, replays), retry_if = |_| false,
             label = format_args!("{cents} cents"), on_replay = |_| *replays += 1)]
fn pay(
    store: &Store,
    ledger: &Ledger,
    replays: &mut u32,
    key: Option<&str>,
    cents: u32,
) -> Result<u32, Failure> {
    Ok(ledger.charge() * cents)
}

#[test]
fn without_a_key_the_body_just_runs() {
    let (store, ledger, mut replays) = (Place::memory().open(), Ledger::default(), 0);
    let keys = [None, None, Some("a"), Some("a")];
    let answers = keys.map(|key| pay(&store, &ledger, &mut replays, key, 10).unwrap());
    assert_eq!((answers, replays), ([10, 20, 30, 30], 1));
    assert_eq!(store.records().count(), Ok(1));
    assert_eq!(record(&store, "a").unwrap().label(), Some("10 cents"));
}

#[test]
fn tickets_refuse_a_call_without_a_key() {
    let tickets = Tickets::new(["a secret of some length"], Duration::from_secs(9)).unwrap();
    let call = Call::new(&Place::memory().open(), "pay", None::<u8>).tickets(&tickets);
    assert_eq!(Ledger::default().pay(call), refused(Error::InvalidTicket));
}

#[tokio::test]
async fn on_replay_can_mark_the_result() {
    #[idempotent(name = "pay", store = store, key = key, retry_if = |_| false,
                 on_replay = |receipt| receipt.1 = true)]
    async fn pay(store: &Store, key: &Option<String>) -> Result<(u32, bool), Error> {
        Ok((7, false))
    }

    let (store, key) = (Place::memory().open(), Some("a".into()));
    assert_eq!(pay(&store, &key).await, Ok((7, false)));
    assert_eq!(pay(&store, &key).await, Ok((7, true)));
}

#[cfg(feature = "sqlite")]
#[test]
fn a_transaction_without_a_key_still_undoes_a_failed_body() {
    #[idempotent(name = "order", store = store, transaction = tx, key = key, on_replay = |n| *n = 0)]
    fn order(
        store: &Store,
        tx: &rusqlite::Connection,
        key: Option<u8>,
        ok: bool,
    ) -> Result<i64, Failure> {
        tx.execute("INSERT INTO orders VALUES (1)", []).unwrap();
        ok.then(|| tx.last_insert_rowid()).ok_or(Failure::Declined)
    }

    let place = Place::sqlite();
    let (store, shop) = (
        place.open(),
        rusqlite::Connection::open(place.file()).unwrap(),
    );
    shop.execute("CREATE TABLE orders (n)", []).unwrap();
    assert_eq!(order(&store, &shop, None, false), Err(Failure::Declined));
    let answers =
        [None, None, Some(1), Some(1)].map(|key| order(&store, &shop, key, true).unwrap());
    assert_eq!(answers, [1, 2, 3, 0]);
}
