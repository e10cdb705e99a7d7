use memo_core::memoize;

struct Order {
    id: u64,
}

#[memoize]
fn total(rounding: u8, order: &Order) -> u64 {
    order.id + u64::from(rounding)
}

fn main() {}
