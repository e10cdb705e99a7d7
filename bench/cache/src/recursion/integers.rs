//! One outermost call, with integers for arguments.

use super::Case;

recursion! {
    cached();
    by_hand(u32 = n);
    fn fibonacci(n: u32) -> u128 {
        if n < 2 { n.into() } else { fibonacci(n - 1) + fibonacci(n - 2) }
    }
    fn solve(n: &u32) -> u64 { fibonacci(*n) as u64 }
}

recursion! {
    cached();
    by_hand((u32, u32) = (n, largest));
    fn partitions(n: u32, largest: u32) -> u64 {
        match (n, largest) {
            (0, _) => 1,
            (_, 0) => 0,
            _ if largest > n => partitions(n, n),
            _ => partitions(n, largest - 1) + partitions(n - largest, largest),
        }
    }
    fn solve(n: &u32) -> u64 { partitions(*n, *n) }
}

recursion! {
    cached();
    by_hand((u32, u32) = (items, room));
    fn knapsack(items: u32, room: u32) -> u32 {
        let Some(item) = items.checked_sub(1) else { return 0 };
        let taken = room.checked_sub(item * 37 % 89 + 3).map(|left| knapsack(item, left) + item % 50);
        knapsack(item, room).max(taken.unwrap_or(0))
    }
    fn solve(size: &(u32, u32)) -> u64 { knapsack(size.0, size.1).into() }
}

recursion! {
    cached();
    by_hand((u32, u32) = (n, k));
    fn binomial(n: u32, k: u32) -> u64 {
        if k == 0 || k == n {
            return 1;
        }
        (binomial(n - 1, k - 1) + binomial(n - 1, k)) % 1_000_000_007
    }
    fn solve(k: &u32) -> u64 { binomial(2 * k, *k) }
}

pub fn cases() -> Vec<Case> {
    vec![
        Case::new("fibonacci: one integer", fibonacci::solve, 99),
        Case::new("partitions: two integers", partitions::solve, 200),
        Case::new("knapsack: two integers", knapsack::solve, (280, 5000)),
        Case::new("binomial: two integers", binomial::solve, 3162),
    ]
}
