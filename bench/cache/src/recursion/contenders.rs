//! Defines one recursion once for each contender, so that all run the same body.

use std::hash::{BuildHasher, Hash};
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use clap::ValueEnum;
use memo_core::FunctionCache;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Contender {
    /// The bare attribute.
    Memo,
    /// `#[cached]`, with a key that leaves the input out.
    Cached,
    /// A hashbrown map that is passed down.
    ByHand,
    /// The bare attribute, on a body that counts its runs.
    #[value(skip)]
    Counted,
    /// The same under `unbounded`.
    #[value(skip)]
    CountedUnbounded,
}

/// A recursion and its input.
pub struct Case {
    pub name: &'static str,
    /// Starts from an empty table and frees it at the end.
    pub solve: Box<dyn Fn(Contender) -> u64>,
    /// The work that telling inputs apart needs in a loop of calls, and that the peers leave out.
    pub check_input: Option<Box<dyn Fn()>>,
}

impl Case {
    pub fn new<I: 'static>(name: &'static str, solve: fn(Contender, &I) -> u64, input: I) -> Self {
        Self {
            name,
            solve: Box::new(move |contender| solve(contender, black_box(&input))),
            check_input: None,
        }
    }

    /// Notes that the case makes this many outermost calls that borrow `input`.
    pub fn borrowing<T: Clone + Eq + Hash + 'static>(mut self, input: T, calls: usize) -> Self {
        let (copy, hasher) = (input.clone(), hashbrown::DefaultHashBuilder::default());
        self.check_input = Some(Box::new(move || {
            for _ in 0..calls {
                let input = black_box(&input);
                black_box((hasher.hash_one(input), *input == copy));
            }
        }));
        self
    }
}

pub static RUNS: AtomicU64 = AtomicU64::new(0);

pub fn count_run() {
    RUNS.fetch_add(1, Relaxed);
}

pub fn caches_in(module: &str) -> Vec<FunctionCache> {
    let caches = memo_core::caches().into_iter();
    let found: Vec<_> = caches
        .filter(|cache| cache.name().contains(&format!("{module}::")))
        .collect();
    assert!(!found.is_empty(), "no memoized function ran in {module}");
    found
}

/// Defines `solve(contender, input)`, beside modules `with_cached` and `by_hand` that have their own
/// `solve(input)`. `$define!(attribute, first statement of the body)` must give the function and a
/// `solve(input)` that calls it.
macro_rules! with_memo {
    ($define:ident, $input:ty) => {
        with_memo!(@module bare, $define, $input, #[memo_core::memoize], {});
        with_memo!(@module counted, $define, $input, #[memo_core::memoize], {
            $crate::recursion::contenders::count_run()
        });
        with_memo!(@module unbounded, $define, $input, #[memo_core::memoize(unbounded)], {
            $crate::recursion::contenders::count_run()
        });

        pub fn solve(contender: $crate::recursion::Contender, input: &$input) -> u64 {
            use $crate::recursion::Contender;
            match contender {
                Contender::Memo => bare::solve_and_clear(input),
                Contender::Cached => with_cached::solve(input),
                Contender::ByHand => by_hand::solve(input),
                Contender::Counted => counted::solve_and_clear(input),
                Contender::CountedUnbounded => unbounded::solve_and_clear(input),
            }
        }
    };
    (@module $module:ident, $define:ident, $input:ty, #[$($attribute:tt)*], $first:block) => {
        mod $module {
            #[allow(unused_imports)]
            use super::*;

            $define!(#[$($attribute)*], $first);

            pub fn solve_and_clear(input: &$input) -> u64 {
                static CACHES: std::sync::LazyLock<Vec<memo_core::FunctionCache>> =
                    std::sync::LazyLock::new(|| {
                        $crate::recursion::contenders::caches_in(module_path!())
                    });
                let answer = solve(input);
                CACHES.iter().for_each(memo_core::FunctionCache::clear);
                answer
            }
        }
    };
}

/// Defines a module with `solve(contender, input)` for a free, synchronous function. The first two
/// lines are cached's options and the key of the map that is passed by hand.
macro_rules! recursion {
    (
        cached($($options:tt)*);
        by_hand($key_type:ty = $key:expr);
        fn $name:ident $(<$life:lifetime>)? ($($argument:ident: $type:ty),*) -> $value:ty {
            $($body:tt)*
        }
        fn solve($input:ident: &$input_type:ty) -> u64 { $($solve:tt)* }
    ) => {
        mod $name {
            #[allow(unused_imports)]
            use super::*;

            macro_rules! define {
                (#$attribute:tt, $first:block) => {
                    #$attribute
                    fn $name $(<$life>)? ($($argument: $type),*) -> $value {
                        $first
                        $($body)*
                    }

                    fn solve($input: &$input_type) -> u64 { $($solve)* }
                };
            }
            with_memo!(define, $input_type);

            mod with_cached {
                #[allow(unused_imports)]
                use super::*;

                #[cached::cached(name = "TABLE", $($options)*)]
                fn $name $(<$life>)? ($($argument: $type),*) -> $value { $($body)* }

                pub fn solve($input: &$input_type) -> u64 {
                    let answer = { $($solve)* };
                    cached::Cached::cache_reset(&mut *TABLE.write());
                    answer
                }
            }

            mod by_hand {
                #[allow(unused_imports)]
                use super::*;

                type Table $(<$life>)? = hashbrown::HashMap<$key_type, $value>;

                fn look_up $(<$life>)? (
                    table: &mut Table $(<$life>)?,
                    $($argument: $type),*
                ) -> $value {
                    if let Some(&value) = table.get(&$key) {
                        return value;
                    }
                    let value = compute(table, $($argument),*);
                    table.insert($key, value);
                    value
                }

                #[inline(always)]
                fn compute $(<$life>)? (
                    table: &mut Table $(<$life>)?,
                    $($argument: $type),*
                ) -> $value {
                    let mut $name = |$($argument),*| look_up(table, $($argument),*);
                    $($body)*
                }

                pub fn solve($input: &$input_type) -> u64 {
                    let mut table = Table::new();
                    let mut $name = |$($argument),*| look_up(&mut table, $($argument),*);
                    $($solve)*
                }
            }
        }
    };
}
