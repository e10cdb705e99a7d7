use memo_core::memoize;

#[memoize(persist)]
fn in_a_file(id: u64) -> u64 {
    id
}

#[memoize(persist = "redis://x", version = 1)]
fn in_a_store(id: u64) -> u64 {
    id
}

fn main() {
    in_a_file(in_a_store(1));
}
