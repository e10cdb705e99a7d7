use memo_core::memoize;

#[memoize(capacity)]
fn no_value() {}

#[memoize(unbounded = true)]
fn needless_value() {}

#[memoize(capacity = 1 ttl = "1s")]
fn no_comma() {}

#[memoize(capacity = 1, capacity = 2)]
fn twice() {}

#[memoize(capacity = "10")]
fn wrong_type() {}

#[memoize(skip(loger))]
fn unknown_argument(_id: u8, logger: u8) -> u8 {
    logger
}

#[memoize(policy = fifo)]
fn unknown_policy() {}

#[memoize(capacity = limit * 2)]
fn names_an_argument(limit: usize) -> usize {
    limit
}

fn main() {}
