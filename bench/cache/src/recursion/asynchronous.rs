//! An async recursion on one task: the paths across a square lattice.

use futures_lite::future::block_on;

use super::Case;

macro_rules! define {
    (#$attribute:tt, $first:block) => {
        #$attribute
        async fn lattice(x: u32, y: u32) -> u64 {
            $first
            if x == 0 || y == 0 {
                return 1;
            }
            let left = Box::pin(lattice(x - 1, y)).await;
            left.wrapping_add(Box::pin(lattice(x, y - 1)).await)
        }

        fn solve(side: &u32) -> u64 {
            block_on(lattice(*side, *side))
        }
    };
}
with_memo!(define, u32);

mod with_cached {
    use super::block_on;

    #[cached::cached]
    async fn lattice(x: u32, y: u32) -> u64 {
        if x == 0 || y == 0 {
            return 1;
        }
        let left = Box::pin(lattice(x - 1, y)).await;
        left.wrapping_add(Box::pin(lattice(x, y - 1)).await)
    }

    pub fn solve(side: &u32) -> u64 {
        let answer = block_on(lattice(*side, *side));
        cached::Cached::cache_reset(&mut *block_on(LATTICE.write()));
        answer
    }
}

mod by_hand {
    use hashbrown::HashMap;

    use super::block_on;

    async fn lattice(table: &mut HashMap<(u32, u32), u64>, x: u32, y: u32) -> u64 {
        if let Some(&value) = table.get(&(x, y)) {
            return value;
        }
        let value = if x == 0 || y == 0 {
            1
        } else {
            let left = Box::pin(lattice(table, x - 1, y)).await;
            left.wrapping_add(Box::pin(lattice(table, x, y - 1)).await)
        };
        table.insert((x, y), value);
        value
    }

    pub fn solve(side: &u32) -> u64 {
        block_on(lattice(&mut HashMap::new(), *side, *side))
    }
}

pub fn cases() -> Vec<Case> {
    vec![Case::new("lattice: async", solve, 400)]
}
