//! The hash function's key.

use std::hash::{BuildHasher, RandomState};

use foldhash::SharedSeed;
use foldhash::fast::FoldHasher;
use once_cell::sync::Lazy;

/// Random for each process, so that nobody can choose keys that collide.
#[derive(Clone)]
pub struct Seed(u64, SharedSeed);

pub static SEED: Lazy<Seed> = Lazy::new(|| {
    let random = RandomState::new();
    Seed(random.hash_one(0), SharedSeed::from_u64(random.hash_one(1)))
});

impl Seed {
    #[inline(always)]
    pub fn hasher(&self) -> FoldHasher<'_> {
        FoldHasher::with_seed(self.0, &self.1)
    }
}
