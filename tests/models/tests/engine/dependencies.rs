//! A change to a source, beside the runs and other changes that depend on it.

use memo_models::Cache;
use memo_shim::check;

use crate::support::{Numbers, Shared, race};

/// Three caches, each of which reads the one below.
struct Chain {
    truth: Shared,
    caches: [Numbers; 3],
}

impl Chain {
    fn new() -> Self {
        Self {
            truth: Shared::default(),
            caches: [(); 3].map(|()| Cache::new(8)),
        }
    }

    fn get(&self, level: usize) -> u32 {
        self.caches[level].get_or_insert_with(&0, || match level {
            0 => self.truth.get(),
            _ => self.get(level - 1),
        })
    }

    fn change(&self) -> u32 {
        let now = self.truth.raise();
        self.caches[0].invalidate(&0);
        now
    }
}

#[test]
fn an_invalidation_beats_a_dependents_run() {
    check(|| {
        let chain = &Chain::new();
        chain.get(0);
        race(&[&|| _ = chain.get(1), &|| _ = chain.change()]);
        assert_ne!(chain.caches[1].peek(&0), Some(0));
    });
}

#[test]
fn a_run_that_reads_a_dependent_as_it_goes_is_beaten_too() {
    check(|| {
        let chain = &Chain::new();
        chain.get(1);
        race(&[&|| _ = chain.get(2), &|| _ = chain.change()]);
        assert_ne!(chain.caches[2].peek(&0), Some(0));
    });
}

#[test]
fn neither_of_two_invalidations_returns_before_the_dependents_are_gone() {
    check(|| {
        let chain = &Chain::new();
        chain.get(2);
        let change = || {
            chain.change();
            assert_eq!(chain.caches[2].peek(&0), None);
        };
        race(&[&change, &change]);
    });
}
