//! `policy = lru`. Readers share the shard, so the order has a lock of its own.

use foldhash::fast::FixedState;
use lru::LruCache;
use parking_lot::Mutex;

pub(crate) struct Lru(Mutex<LruCache<u32, (), FixedState>>);

impl Lru {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::unbounded_with_hasher(
            FixedState::default(),
        )))
    }

    pub fn hit(&self, slot: u32) {
        self.0.lock().promote(&slot);
    }

    pub fn insert(&mut self, slot: u32) {
        self.0.get_mut().put(slot, ());
    }

    pub fn remove(&mut self, slot: u32) {
        self.0.get_mut().pop(&slot);
    }

    /// There must be a slot in the order.
    pub fn evict(&mut self) -> u32 {
        self.0
            .get_mut()
            .pop_lru()
            .expect("the table is not empty")
            .0
    }
}
