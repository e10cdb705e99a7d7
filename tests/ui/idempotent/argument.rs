use memo_core::{idempotency::Error, idempotent, store::Store};

struct Client;

#[idempotent(name = "a", store = store, key = id, retry_if = |_| false)]
fn pay(store: &Store, id: u8, client: Client) -> Result<(), Error> {
    Ok(())
}

fn main() {}
