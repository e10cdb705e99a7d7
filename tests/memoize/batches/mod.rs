//! `batch`, and `Cache::get_many_or_insert_with`.

use std::collections::HashMap;
use std::sync::Mutex;

mod by_hand;
mod dependencies;
#[cfg(feature = "test-util")]
mod expiry;
mod gathering;
mod items;
mod overlapping;
mod signatures;

/// The lists that a body has been given.
struct Loads(Mutex<Vec<Vec<u64>>>);

impl Loads {
    const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// Notes a list, and gives each id ten times itself. Multiples of seven are left out.
    fn load(&self, ids: &[u64]) -> HashMap<u64, u64> {
        self.0.lock().unwrap().push(ids.to_vec());
        tens(ids.iter().copied().filter(|id| id % 7 != 0))
    }

    /// The lists since the last time.
    fn take(&self) -> Vec<Vec<u64>> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

const NO_LOADS: [[u64; 0]; 0] = [];

fn tens(ids: impl IntoIterator<Item = u64>) -> HashMap<u64, u64> {
    ids.into_iter().map(|id| (id, id * 10)).collect()
}
