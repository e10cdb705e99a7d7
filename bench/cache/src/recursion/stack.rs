//! The stack that one level of a recursion takes. Each recursion returns its deepest address.

use std::hint::black_box;

use futures_lite::future::block_on;

use super::Contender;

#[inline(never)]
fn stack_address() -> u64 {
    let local = 0_u8;
    black_box(&raw const local).addr() as u64
}

recursion! {
    cached();
    by_hand(u32 = levels);
    fn integer(levels: u32) -> u64 {
        if levels == 0 { stack_address() } else { integer(levels - 1) }
    }
    fn solve(levels: &u32) -> u64 { integer(*levels) }
}

recursion! {
    cached(key = "(usize, usize)", convert = { (row, column) });
    by_hand((usize, usize) = (row, column));
    fn grid(cells: &[Vec<u8>], row: usize, column: usize) -> u64 {
        if cells[row].len() == column { stack_address() } else { grid(cells, row, column + 1) }
    }
    fn solve(levels: &u32) -> u64 { grid(&[vec![0; *levels as usize]], 0, 0) }
}

recursion! {
    cached(key = "String", convert = { text.to_owned() });
    by_hand(&'a str = text);
    fn suffix<'a>(text: &'a str) -> u64 {
        if text.is_empty() { stack_address() } else { suffix(&text[1..]) }
    }
    fn solve(levels: &u32) -> u64 {
        const TEXT: &[u8] = &[b'a'; DEEP as usize];
        suffix(str::from_utf8(&TEXT[..*levels as usize]).unwrap())
    }
}

mod future {
    use super::*;

    macro_rules! define {
        (#$attribute:tt, $first:block) => {
            #$attribute
            async fn descend(levels: u32) -> u64 {
                $first
                if levels == 0 { stack_address() } else { Box::pin(descend(levels - 1)).await }
            }

            fn solve(levels: &u32) -> u64 {
                block_on(descend(*levels))
            }
        };
    }
    with_memo!(define, u32);

    mod with_cached {
        use super::{block_on, stack_address};

        #[cached::cached]
        async fn descend(levels: u32) -> u64 {
            if levels == 0 {
                stack_address()
            } else {
                Box::pin(descend(levels - 1)).await
            }
        }

        pub fn solve(levels: &u32) -> u64 {
            let address = block_on(descend(*levels));
            cached::Cached::cache_reset(&mut *block_on(DESCEND.write()));
            address
        }
    }

    mod by_hand {
        use hashbrown::HashMap;

        use super::{block_on, stack_address};

        async fn descend(table: &mut HashMap<u32, u64>, levels: u32) -> u64 {
            if let Some(&address) = table.get(&levels) {
                return address;
            }
            let address = if levels == 0 {
                stack_address()
            } else {
                Box::pin(descend(table, levels - 1)).await
            };
            table.insert(levels, address);
            address
        }

        pub fn solve(levels: &u32) -> u64 {
            block_on(descend(&mut HashMap::new(), *levels))
        }
    }
}

/// Two depths, so that what only the first levels take cancels out.
const SHALLOW: u32 = 100;
const DEEP: u32 = 1100;

pub fn report() {
    let build = if cfg!(debug_assertions) {
        "debug"
    } else {
        "release"
    };
    println!("\n### Stack for each level, {build} build\n");
    println!("| arguments | memo, bytes | cached, bytes | by hand, bytes |\n|---|--:|--:|--:|");
    type Solve = fn(Contender, &u32) -> u64;
    let shapes: [(&str, Solve); 4] = [
        ("an integer", integer::solve),
        ("a grid and a position", grid::solve),
        ("a text's suffix", suffix::solve),
        ("an integer, async", future::solve),
    ];
    for (name, solve) in shapes {
        let [memo, cached, by_hand] = super::TIMED.map(|contender| {
            let [shallow, deep] = [SHALLOW, DEEP].map(|levels| solve(contender, &levels));
            shallow.abs_diff(deep) / u64::from(DEEP - SHALLOW)
        });
        println!("| {name} | {memo} | {cached} | {by_hand} |");
    }
}
