//! Many outermost calls that share states.

use super::Case;

recursion! {
    cached();
    by_hand(u64 = n);
    fn collatz(n: u64) -> u32 {
        match n {
            1 => 0,
            _ if n.is_multiple_of(2) => 1 + collatz(n / 2),
            _ => 1 + collatz(3 * n + 1),
        }
    }
    fn solve(last: &u64) -> u64 { (1..=*last).map(|n| u64::from(collatz(n))).sum() }
}

recursion! {
    cached(key = "(usize, u32)", convert = { (count, limit) });
    by_hand((usize, u32) = (count, limit));
    fn best_load(items: &[(u32, u32)], count: usize, limit: u32) -> u32 {
        let Some(last) = count.checked_sub(1) else { return 0 };
        let (weight, value) = items[last];
        let taken = limit.checked_sub(weight).map(|left| best_load(items, last, left) + value);
        best_load(items, last, limit).max(taken.unwrap_or(0))
    }
    fn solve(items: &Vec<(u32, u32)>) -> u64 {
        (1..=LIMITS).map(|limit| u64::from(best_load(items, items.len(), limit))).sum()
    }
}

const LIMITS: u32 = 500;

recursion! {
    cached();
    by_hand(u32 = amount);
    fn fewest_coins(amount: u32) -> u32 {
        let rests = [1, 7, 23, 59, 211].into_iter().filter_map(|coin| amount.checked_sub(coin));
        rests.map(|rest| fewest_coins(rest) + 1).min().unwrap_or(0)
    }
    fn solve(last: &u32) -> u64 { (0..=*last).map(|amount| u64::from(fewest_coins(amount))).sum() }
}

recursion! {
    cached();
    by_hand((u32, u32) = (n, k));
    fn stirling(n: u32, k: u32) -> u64 {
        if k == 0 || k >= n {
            return u64::from(k == n);
        }
        (u64::from(k) * stirling(n - 1, k) + stirling(n - 1, k - 1)) % 1_000_000_007
    }
    fn solve(rows: &u32) -> u64 {
        let cells = (0..*rows).flat_map(|n| (0..=n).map(move |k| (n, k)));
        cells.map(|(n, k)| stirling(n, k)).sum()
    }
}

pub fn cases() -> Vec<Case> {
    let mut random = fastrand::Rng::with_seed(2);
    let items: Vec<_> = (0..100)
        .map(|_| (random.u32(1..40), random.u32(1..100)))
        .collect();
    vec![
        Case::new("collatz: a loop of calls", collatz::solve, 200_000),
        Case::new(
            "best load: a list, a call for each limit",
            best_load::solve,
            items.clone(),
        )
        .borrowing(items, LIMITS as usize),
        Case::new("coins: bottom-up", fewest_coins::solve, 300_000),
        Case::new(
            "stirling: bottom-up in two dimensions",
            stirling::solve,
            800,
        ),
    ]
}
