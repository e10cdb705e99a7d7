//! Keys that the server hands out.

use std::time::Duration;

use memo_core::idempotency::{Call, Error, Tickets};
use memo_core::idempotent;
use memo_core::store::{Kind, State, Store};

use crate::support::*;

const SECRET: &str = "a secret of enough bytes";

on_every_store!(
    a_ticket_is_spent_once_on_one_operation,
    an_expired_ticket_replays_and_starts_nothing,
);

fn tickets() -> Tickets {
    Tickets::new([SECRET], PATIENCE * 10).unwrap()
}

fn expired(scope: &str) -> String {
    let ticket = Tickets::new([SECRET], Duration::from_millis(1))
        .unwrap()
        .issue(scope);
    std::thread::sleep(Duration::from_millis(5));
    ticket.unwrap()
}

#[idempotent(name = "pay", store = store, tickets = tickets, key = ticket, scope = user,
             skip(ledger), retry_if = Failure::is_declined)]
fn pay(
    store: &Store,
    tickets: &Tickets,
    ledger: &Ledger,
    user: &str,
    ticket: &str,
) -> Result<u32, Failure> {
    Ok(ledger.charge())
}

fn a_ticket_is_spent_once_on_one_operation(place: &Place) {
    let (store, tickets, ledger) = (place.open(), tickets(), Ledger::default());
    let [first, second] = [(); 2].map(|()| tickets.issue("ann").unwrap());
    assert_eq!(store.records().kind(Kind::Ticket).count(), Ok(0));
    let pay = |ticket| pay(&store, &tickets, &ledger, "ann", ticket);
    assert_eq!(
        [&first, &first, &second].map(|ticket| pay(ticket)),
        [Ok(1), Ok(1), Ok(2)]
    );
    let refund = Call::new(&store, "refund", &first)
        .scope("ann")
        .tickets(&tickets);
    assert_eq!(ledger.pay(refund), refused(Error::Mismatch));
    assert_eq!((ledger.charges(), store.records().count()), (2, Ok(2)));
}

fn an_expired_ticket_replays_and_starts_nothing(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let [spent, failed, unspent] = [(); 3].map(|()| expired(""));
    // Made without the check, these are the records that the tickets left while they were valid.
    ledger.pay(call(&store, &spent)).unwrap();
    ledger.time_out(call(&store, &failed)).unwrap_err();
    let pay = |ticket| ledger.pay(call(&store, ticket).tickets(&tickets()).rerun_unknown());
    assert_eq!(pay(&spent), Ok(1));
    assert_eq!(pay(&failed), refused(Error::OutcomeUnknown));
    assert_eq!(pay(&unspent), refused(Error::TicketExpired));
    assert_eq!(
        [&failed, &unspent].map(|key| state(&store, key)),
        [Some(State::Unknown), None]
    );
    assert_eq!(ledger.charges(), 2);
}

#[test]
fn a_record_outlives_its_ticket() {
    let (store, tickets, ledger) = (Place::memory().open(), tickets(), Ledger::default());
    let ticket = tickets.issue("").unwrap();
    let pay = || {
        ledger.pay(
            call(&store, &ticket)
                .tickets(&tickets)
                .retain(Duration::ZERO),
        )
    };
    assert_eq!(pay(), Ok(1));
    std::thread::sleep(Duration::from_millis(60));
    assert_eq!(pay(), Ok(1));
}

#[test]
fn a_declined_call_leaves_its_ticket_good_for_a_retry() {
    let (store, tickets) = (Place::memory().open(), tickets());
    let ticket = tickets.issue("").unwrap();
    let pay = |outcome| {
        call(&store, &ticket)
            .tickets(&tickets)
            .run(Failure::is_declined, || outcome)
    };
    assert_eq!(pay(Err(Failure::Declined)), Err(Failure::Declined));
    assert_eq!(pay(Ok(7)), Ok(7));
}

#[test]
fn a_forged_ticket_is_refused() {
    let (store, tickets, ledger) = (Place::memory().open(), tickets(), Ledger::default());
    let ticket = tickets.issue("ann").unwrap();
    let stranger = Tickets::new(["another long secret"], PATIENCE).unwrap();
    let mut forgeries = vec![
        stranger.issue("ann").unwrap(),
        tickets.issue("bob").unwrap(),
        tickets.issue("").unwrap(),
        format!("{ticket}="),
        ticket[1..].into(),
    ];
    for (at, was) in ticket.char_indices() {
        let others = ('A'..='Z').chain('a'..='z').filter(|&other| other != was);
        forgeries
            .extend(others.map(|other| format!("{}{other}{}", &ticket[..at], &ticket[at + 1..])));
    }
    for forgery in forgeries {
        assert_eq!(
            pay(&store, &tickets, &ledger, "ann", &forgery),
            refused(Error::InvalidTicket)
        );
    }
    assert_eq!((ledger.charges(), store.records().count()), (0, Ok(0)));
}

#[test]
fn the_first_secret_signs_and_all_verify() {
    let (store, old, ledger) = (Place::memory().open(), tickets(), Ledger::default());
    let new = Tickets::new(["the secret that follows it", SECRET], PATIENCE).unwrap();
    let spend = |issuer: &Tickets, verifier| {
        pay(
            &store,
            verifier,
            &ledger,
            "ann",
            &issuer.issue("ann").unwrap(),
        )
    };
    assert_eq!([spend(&old, &new), spend(&new, &new)], [Ok(1), Ok(2)]);
    assert_eq!(spend(&new, &old), refused(Error::InvalidTicket));
    assert_eq!(format!("{new:?}"), "Tickets { ttl: 60s, .. }");
}

#[test]
fn unsafe_settings_are_refused() {
    let cases: [(&[&str], _, _); 3] = [
        (&[], PATIENCE, "tickets need a secret"),
        (
            &[SECRET, "short"],
            PATIENCE,
            "a secret for tickets needs at least 16 bytes",
        ),
        (
            &[SECRET],
            Duration::ZERO,
            "the tickets' time to live is zero",
        ),
    ];
    for (secrets, ttl, cause) in cases {
        assert_eq!(Tickets::new(secrets, ttl).unwrap_err().to_string(), cause);
    }
}

#[cfg(any(feature = "sqlite", feature = "postgres"))]
fn check_in_transaction(store: &Store, mut run: impl FnMut(Call, u32) -> Result<u32, Error>) {
    let (good, old) = (tickets().issue("").unwrap(), expired(""));
    let cases = [
        ("pay", &*good, Ok(0)),
        ("pay", &good, Ok(0)),
        ("refund", &good, Err(Error::Mismatch)),
        ("pay", &old, Err(Error::TicketExpired)),
        ("pay", "forged", Err(Error::InvalidTicket)),
    ];
    for ((name, ticket, expected), result) in cases.into_iter().zip(0..) {
        assert_eq!(
            run(Call::new(store, name, ticket).tickets(&tickets()), result),
            expected
        );
    }
    assert_eq!(store.records().count(), Ok(1));
}

#[cfg(feature = "sqlite")]
#[test]
fn tickets_work_in_a_sqlite_transaction() {
    let place = Place::sqlite();
    let (store, mut connection) = (
        place.open(),
        rusqlite::Connection::open(place.file()).unwrap(),
    );
    check_in_transaction(&store, |call, result| {
        let transaction = connection.transaction().unwrap();
        let answer = call.run_in(&transaction, |_| Ok(result));
        transaction.commit().unwrap();
        answer
    });
}

#[cfg(feature = "postgres")]
#[test]
fn tickets_work_in_a_postgres_transaction() {
    use sqlx::Connection;

    let (place, runtime) = (Place::postgres(), tokio::runtime::Runtime::new().unwrap());
    let mut connection = runtime
        .block_on(sqlx::PgConnection::connect(&place.address))
        .unwrap();
    check_in_transaction(&place.open(), |call, result| {
        runtime.block_on(async {
            let mut transaction = connection.begin().await.unwrap();
            let answer = call
                .run_in_async(&mut transaction, |_| Box::pin(async move { Ok(result) }))
                .await;
            transaction.commit().await.unwrap();
            answer
        })
    });
}
