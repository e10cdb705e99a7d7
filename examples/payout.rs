//! A payout's reply is lost and the client retries: the money moves once.
//!
//! `cargo run --example payout --features sqlite [-- --store URL]`

mod support;

use clap::Parser;
use memo_core::{idempotency, idempotent, store::Store};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Receipt {
    cents: u64,
    balance: u64,
}

#[derive(Debug, PartialEq)]
enum PayError {
    NoFunds,
    Idempotency(idempotency::Error),
}

impl From<idempotency::Error> for PayError {
    fn from(error: idempotency::Error) -> PayError {
        PayError::Idempotency(error)
    }
}

struct Bank {
    store: Store,
    balance: u64,
}

impl Bank {
    #[idempotent(name = "payout", store = self.store, key = transaction_id, scope = user_id,
                 retry_if = |e| matches!(e, PayError::NoFunds))]
    fn payout(
        &mut self,
        user_id: u64,
        transaction_id: &str,
        cents: u64,
    ) -> Result<Receipt, PayError> {
        let balance = self.balance.checked_sub(cents).ok_or(PayError::NoFunds)?;
        self.balance = balance;
        println!("  bank: sent {cents} cents to user {user_id}");
        Ok(Receipt { cents, balance })
    }
}

fn main() -> Result<(), PayError> {
    let setting = support::StoreOption::parse().open();
    let mut bank = Bank {
        store: setting.store.clone(),
        balance: 10_000,
    };

    let id = support::new_id("tx");
    println!("Payout {id}; its reply is lost on the way back");
    let lost = bank.payout(7, &id, 2_500)?;
    println!("The client retries {id}");
    let retried = bank.payout(7, &id, 2_500)?;
    println!("  {retried:?}");
    assert_eq!((retried, bank.balance), (lost, 7_500));

    println!("The same id with another amount");
    println!("  {:?}", bank.payout(7, &id, 9_000));

    let id = support::new_id("tx");
    println!("Payout {id} is more than the balance");
    println!("  {:?}", bank.payout(7, &id, 8_000));
    println!("Nothing happened, so after a deposit the same id may run");
    bank.balance += 1_000;
    println!("  {:?}", bank.payout(7, &id, 8_000)?);
    Ok(())
}
