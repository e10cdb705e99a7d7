use memo_core::memoize;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Receipt {
    #[serde(skip)]
    fee: u32,
}

#[memoize(persist)]
fn receipt(fee: u32) -> Receipt {
    Receipt { fee }
}

fn main() {}
