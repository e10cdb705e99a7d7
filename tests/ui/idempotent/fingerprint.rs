use memo_core::idempotency::Error;
use memo_core::{idempotent, store::Store};

#[idempotent(name = "pay", store = store, key = id, retry_if = |_| false, fingerprint = |id| id)]
fn closure(store: &Store, id: &str) -> Result<(), Error> {
    let _ = (store, id);
    Ok(())
}

fn main() {}
