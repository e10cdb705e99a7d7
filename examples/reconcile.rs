//! Three charges time out. When they are retried, `recover` asks the gateway what became of each: one
//! was charged, one was not, and about the third it cannot say, so an operator resolves that.
//!
//! `cargo run --example reconcile --features sqlite [-- --store URL]`

mod support;

use clap::Parser;
use memo_core::idempotency::Recovery;
use memo_core::idempotent;
use memo_core::store::{State, Store};
use support::Failure;

enum Network {
    Fine,
    LosesRequest,
    LosesReply,
}

struct Gateway {
    /// The orders that it has charged. A receipt is a line number.
    statement: Vec<String>,
    answers_questions: bool,
}

impl Gateway {
    fn receipt(&self, order: &str) -> Option<usize> {
        let line = self.statement.iter().position(|charged| charged == order);
        line.map(|line| line + 1)
    }

    /// A real gateway must also cancel the order before this says `NotDone`, since the first request
    /// may still be on its way.
    fn ask(&self, order: &str) -> Recovery<usize> {
        match self.receipt(order) {
            _ if !self.answers_questions => Recovery::Unknown,
            Some(receipt) => Recovery::Done(receipt),
            None => Recovery::NotDone,
        }
    }
}

#[idempotent(name = "reconcile_example", store = store, key = order, skip(gateway, network),
             label = format!("{cents} cents"), retry_if = |_| false,
             recover = |order| gateway.ask(order))]
fn charge(
    store: &Store,
    gateway: &mut Gateway,
    network: Network,
    order: &str,
    cents: u64,
) -> Result<usize, Failure> {
    if !matches!(network, Network::LosesRequest) {
        gateway.statement.push(order.to_owned());
    }
    match network {
        Network::Fine => Ok(gateway.statement.len()),
        _ => Err("the gateway timed out".into()),
    }
}

/// What an operator does with `memo records list` and `memo records resolve`.
fn reconcile(store: &Store, gateway: &Gateway) -> Result<(), Failure> {
    let unknown = store
        .records()
        .name("reconcile_example")
        .state(State::Unknown);
    for page in unknown.pages(100) {
        for record in page? {
            let (order, label) = (record.id().key(), record.label().unwrap_or_default());
            println!("resolving {order} ({label}) from the gateway's statement");
            match gateway.receipt(order) {
                Some(receipt) => unknown.resolve_done(&record, &receipt)?,
                None => unknown.resolve_not_done(&record)?,
            }
        }
    }
    Ok(())
}

fn main() -> Result<(), Failure> {
    let setting = support::StoreOption::parse().open();
    let store = &setting.store;
    let mut gateway = Gateway {
        statement: Vec::new(),
        answers_questions: true,
    };
    let attempt = |what, gateway: &mut Gateway, network, order: &str| match charge(
        store, gateway, network, order, 2500,
    ) {
        Ok(receipt) => println!("{what} {order}: receipt {receipt}"),
        Err(error) => println!("{what} {order}: {error}"),
    };
    let orders = [(); 3].map(|()| support::new_id("order"));
    let faults = [
        (Network::LosesReply, true),
        (Network::LosesRequest, true),
        (Network::LosesReply, false),
    ];
    for (order, (fault, answers_questions)) in orders.iter().zip(faults) {
        gateway.answers_questions = answers_questions;
        attempt("charge", &mut gateway, fault, order);
        attempt("retry", &mut gateway, Network::Fine, order);
    }
    reconcile(store, &gateway)?;
    attempt("retry", &mut gateway, Network::Fine, &orders[2]);
    assert_eq!(gateway.statement, orders);
    println!("Each order was charged once.");
    Ok(())
}
