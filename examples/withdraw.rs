//! A client gets a ticket, withdraws with it and retries: the balance drops once.
//!
//! `cargo run --example withdraw --features sqlite [-- --store URL]`

mod support;

use std::time::Duration;

use clap::Parser;
use memo_core::idempotency::{self, Tickets};
use memo_core::{idempotent, store::Store};

#[derive(Debug, PartialEq)]
enum WithdrawError {
    NoFunds,
    Idempotency(idempotency::Error),
}

impl From<idempotency::Error> for WithdrawError {
    fn from(error: idempotency::Error) -> WithdrawError {
        WithdrawError::Idempotency(error)
    }
}

struct Bank {
    store: Store,
    tickets: Tickets,
    balance: u64,
}

impl Bank {
    fn create_ticket(&self, account: u32) -> Result<String, WithdrawError> {
        Ok(self.tickets.issue(account)?)
    }

    /// Gives the new balance.
    #[idempotent(name = "withdraw", store = self.store, tickets = self.tickets, key = ticket,
                 scope = account, retry_if = |e| matches!(e, WithdrawError::NoFunds))]
    fn withdraw(&mut self, ticket: &str, account: u32, amount: u64) -> Result<u64, WithdrawError> {
        self.balance = self
            .balance
            .checked_sub(amount)
            .ok_or(WithdrawError::NoFunds)?;
        println!("  bank: paid out {amount} from account {account}");
        Ok(self.balance)
    }
}

fn main() -> Result<(), WithdrawError> {
    let setting = support::StoreOption::parse().open();
    let secret = "a real bank reads this from its configuration";
    let mut bank = Bank {
        store: setting.store.clone(),
        tickets: Tickets::new([secret], Duration::from_secs(10 * 60))?,
        balance: 100,
    };

    let ticket = bank.create_ticket(7)?;
    println!("The balance is {}, and the ticket {ticket}", bank.balance);
    let steps = [
        ("Withdraw 30", &*ticket, 7, 30),
        ("The reply was lost, so retry", &ticket, 7, 30),
        ("The same ticket for another amount", &ticket, 7, 50),
        ("The same ticket for another account", &ticket, 8, 30),
        ("A ticket that the bank never issued", "made-up", 7, 30),
    ];
    for (step, ticket, account, amount) in steps {
        println!("{step}");
        println!("  {:?}", bank.withdraw(ticket, account, amount));
    }
    println!("The balance is {}", bank.balance);
    assert_eq!(bank.balance, 70);
    Ok(())
}
