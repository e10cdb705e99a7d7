#![allow(unused_variables)]

use memo_core::{idempotency::Error, idempotent, store::Store};

#[idempotent(store = store, key = id, retry_if = |_| false)]
fn no_name(store: &Store, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(name = "a", store = store, retry_if = |_| false)]
fn no_key(store: &Store, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(name = "a", store = store, key = id)]
fn no_retry_if(store: &Store, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(name = "a", store = store, key = id, retry_if = |_| false, skip(client))]
fn skips_a_stranger(store: &Store, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(name = "a", store = store, key = id, retry_if = |_| false, lease = "0s")]
fn zero_lease(store: &Store, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(name = "a", store = store, key = id, transaction = tx, rerun_unknown)]
fn nothing_to_rerun(store: &Store, id: u8, tx: &u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(name = "a", store = store, key = id, transaction = tx)]
fn owns_the_transaction(store: &Store, id: u8, tx: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(name = "a", store = store, key = id, retry_if = |_| false)]
fn no_result(store: &Store, id: u8) {}

fn main() {}
