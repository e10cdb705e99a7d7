use memo_core::memoize;

#[memoize(capacty = 10)]
fn double(n: u32) -> u32 {
    n * 2
}

fn main() {
    double(1);
}
