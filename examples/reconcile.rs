//! Two charges time out, one after the card was charged and one before. Neither is run again until
//! an operator has compared the unknown records with the gateway's statement.
//!
//! `cargo run --example reconcile --features sqlite [-- --store URL]`

mod support;

use clap::Parser;
use memo_core::idempotent;
use memo_core::store::{State, Store};
use support::Failure;

enum Network {
    Fine,
    LosesRequest,
    LosesReply,
}

/// The orders that the gateway has charged. A receipt is a line number.
type Statement = Vec<String>;

#[idempotent(name = "reconcile_example", store = store, key = order, skip(statement, network),
             retry_if = |_| false)]
fn charge(
    store: &Store,
    statement: &mut Statement,
    network: Network,
    order: &str,
) -> Result<usize, Failure> {
    if !matches!(network, Network::LosesRequest) {
        statement.push(order.to_owned());
    }
    match network {
        Network::Fine => Ok(statement.len()),
        _ => Err("the gateway timed out".into()),
    }
}

fn reconcile(store: &Store, statement: &Statement) -> Result<(), Failure> {
    let unknown = store
        .records()
        .name("reconcile_example")
        .state(State::Unknown);
    println!("{} unknown outcomes", unknown.count()?);
    for page in unknown.pages(100) {
        for record in page? {
            let (order, cause) = (record.id().key(), record.cause().unwrap_or_default());
            println!(
                "  {order}, {:?} old, by {}: {cause}",
                record.age(),
                record.owner()
            );
            if let Some(line) = statement.iter().position(|charged| charged == order) {
                println!("    on the statement: resolved as done");
                unknown.resolve_done(&record, &(line + 1))?;
            } else {
                println!("    not on the statement: resolved as not done");
                unknown.resolve_not_done(&record)?;
            }
        }
    }
    Ok(())
}

fn main() -> Result<(), Failure> {
    let setting = support::StoreOption::parse().open();
    let (store, mut statement) = (&setting.store, Statement::new());
    let orders = [support::new_id("order"), support::new_id("order")];

    for (order, fault) in orders
        .iter()
        .zip([Network::LosesReply, Network::LosesRequest])
    {
        for (attempt, network) in [("charge", fault), ("retry", Network::Fine)] {
            if let Err(error) = charge(store, &mut statement, network, order) {
                println!("{attempt} {order}: {error}");
            }
        }
    }
    reconcile(store, &statement)?;
    for order in &orders {
        let receipt = charge(store, &mut statement, Network::Fine, order)?;
        println!("retry {order}: receipt {receipt}");
    }
    assert_eq!(statement, orders);
    println!("Each order was charged once.");
    Ok(())
}
