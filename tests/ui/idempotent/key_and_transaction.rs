use memo_core::{idempotency::Error, idempotent, store::Store};

#[idempotent(name = "a", store = store, key = id, retry_if = |_| false)]
fn key_without_display(store: &Store, id: Vec<u8>) -> Result<(), Error> {
    Ok(())
}

#[idempotent(name = "a", store = store, key = id, transaction = tx, recover = |_| todo!())]
fn recovers_a_transaction(_store: &Store, _tx: &u8, _id: u8) -> Result<(), Error> {
    Ok(())
}

fn main() {}
