//! Recursions on a rayon pool. The map that is passed by hand is behind a mutex.

use std::hash::Hash;

use hashbrown::HashMap;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::Case;

type Table<K> = Mutex<HashMap<K, u64>>;

fn look_up<K: Eq + Hash>(table: &Table<K>, key: K, compute: impl FnOnce() -> u64) -> u64 {
    if let Some(&value) = table.lock().get(&key) {
        return value;
    }
    let value = compute();
    table.lock().insert(key, value);
    value
}

/// Each state forks.
mod join {
    use super::*;

    fn step(x: u32, y: u32, lattice: impl Fn(u32, u32) -> u64 + Sync) -> u64 {
        if x == 0 || y == 0 {
            return 1;
        }
        let (left, below) = rayon::join(|| lattice(x - 1, y), || lattice(x, y - 1));
        left.wrapping_add(below)
    }

    macro_rules! define {
        (#$attribute:tt, $first:block) => {
            #$attribute
            fn lattice(x: u32, y: u32) -> u64 {
                $first
                step(x, y, lattice)
            }

            fn solve(side: &u32) -> u64 {
                lattice(*side, *side)
            }
        };
    }
    with_memo!(define, u32);

    mod with_cached {
        #[cached::cached]
        fn lattice(x: u32, y: u32) -> u64 {
            super::step(x, y, lattice)
        }

        pub fn solve(side: &u32) -> u64 {
            let answer = lattice(*side, *side);
            cached::Cached::cache_reset(&mut *LATTICE.write());
            answer
        }
    }

    mod by_hand {
        use super::{Table, look_up, step};

        fn lattice(table: &Table<(u32, u32)>, x: u32, y: u32) -> u64 {
            look_up(table, (x, y), || step(x, y, |x, y| lattice(table, x, y)))
        }

        pub fn solve(side: &u32) -> u64 {
            lattice(&Table::default(), *side, *side)
        }
    }
}

/// The outermost calls are spread over the pool, and share states.
mod par_iter {
    use super::*;

    fn step(n: u64, collatz: impl Fn(u64) -> u64) -> u64 {
        match n {
            1 => 0,
            _ if n.is_multiple_of(2) => 1 + collatz(n / 2),
            _ => 1 + collatz(3 * n + 1),
        }
    }

    fn total(last: u64, collatz: impl Fn(u64) -> u64 + Send + Sync) -> u64 {
        (1..last + 1).into_par_iter().map(collatz).sum()
    }

    macro_rules! define {
        (#$attribute:tt, $first:block) => {
            #$attribute
            fn collatz(n: u64) -> u64 {
                $first
                step(n, collatz)
            }

            fn solve(last: &u64) -> u64 {
                total(*last, collatz)
            }
        };
    }
    with_memo!(define, u64);

    mod with_cached {
        #[cached::cached]
        fn collatz(n: u64) -> u64 {
            super::step(n, collatz)
        }

        pub fn solve(last: &u64) -> u64 {
            let answer = super::total(*last, collatz);
            cached::Cached::cache_reset(&mut *COLLATZ.write());
            answer
        }
    }

    mod by_hand {
        use super::{Table, look_up, step, total};

        fn collatz(table: &Table<u64>, n: u64) -> u64 {
            look_up(table, n, || step(n, |n| collatz(table, n)))
        }

        pub fn solve(last: &u64) -> u64 {
            let table = Table::default();
            total(*last, |n| collatz(&table, n))
        }
    }
}

pub fn cases() -> Vec<Case> {
    vec![
        Case::new("lattice: rayon join", join::solve, 400),
        Case::new("collatz: rayon par_iter", par_iter::solve, 200_000),
    ]
}
