//! The textbook recursion, in linear time. Without the attribute it would not finish.

use memo_core::memoize;

#[memoize(handle)]
fn fibonacci(n: u32) -> u128 {
    if n < 2 {
        n.into()
    } else {
        fibonacci(n - 1) + fibonacci(n - 2)
    }
}

fn main() {
    println!("fibonacci(180) = {}", fibonacci(180));
    println!("the body ran {} times", fibonacci::stats().misses);
}
