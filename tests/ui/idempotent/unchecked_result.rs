use memo_core::idempotency::Error;
use memo_core::{idempotent, store::Store};

#[derive(serde::Serialize, serde::Deserialize)]
struct Receipt {
    #[serde(skip)]
    fee: u32,
}

#[idempotent(name = "pay", store = store, key = id, retry_if = |_| false)]
fn pay(store: &Store, id: &str) -> Result<Receipt, Error> {
    Ok(Receipt { fee: 30 })
}

fn main() {}
