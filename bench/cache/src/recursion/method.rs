//! A method, on the order of a chain of matrix products. Most of its calls are hits.

use super::Case;

type Sizes = Vec<u64>;

fn cheapest(
    sizes: &[u64],
    first: usize,
    last: usize,
    mut cost: impl FnMut(usize, usize) -> u64,
) -> u64 {
    let split = |at| cost(first, at) + cost(at, last) + sizes[first] * sizes[at] * sizes[last];
    (first + 1..last).map(split).min().unwrap_or(0)
}

macro_rules! define {
    (#$attribute:tt, $first:block) => {
        #[derive(Clone, PartialEq, Eq, Hash)]
        struct Chain {
            sizes: Sizes,
        }

        impl Chain {
            #$attribute
            fn cost(&self, first: usize, last: usize) -> u64 {
                $first
                cheapest(&self.sizes, first, last, |first, last| self.cost(first, last))
            }
        }

        fn solve(sizes: &Sizes) -> u64 {
            Chain { sizes: sizes.clone() }.cost(0, sizes.len() - 1)
        }
    };
}
with_memo!(define, Sizes);

/// A free function, since the table of a method under `in_impl` cannot be emptied between rounds.
mod with_cached {
    use super::{Sizes, cheapest};

    #[cached::cached(key = "(usize, usize)", convert = { (first, last) })]
    fn cost(sizes: &[u64], first: usize, last: usize) -> u64 {
        cheapest(sizes, first, last, |first, last| cost(sizes, first, last))
    }

    pub fn solve(sizes: &Sizes) -> u64 {
        let answer = cost(sizes, 0, sizes.len() - 1);
        cached::Cached::cache_reset(&mut *COST.write());
        answer
    }
}

mod by_hand {
    use hashbrown::HashMap;

    use super::{Sizes, cheapest};

    fn cost(
        table: &mut HashMap<(usize, usize), u64>,
        sizes: &[u64],
        first: usize,
        last: usize,
    ) -> u64 {
        if let Some(&value) = table.get(&(first, last)) {
            return value;
        }
        let value = cheapest(sizes, first, last, |first, last| {
            cost(table, sizes, first, last)
        });
        table.insert((first, last), value);
        value
    }

    pub fn solve(sizes: &Sizes) -> u64 {
        cost(&mut HashMap::new(), sizes, 0, sizes.len() - 1)
    }
}

pub fn cases() -> Vec<Case> {
    let mut random = fastrand::Rng::with_seed(3);
    let sizes = (0..150).map(|_| random.u64(2..100)).collect();
    vec![Case::new("matrix chain: a method", solve, sizes)]
}
