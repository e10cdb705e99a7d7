//! One copy of each input for all the keys that hold it, so that equal inputs have equal addresses.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::passed::AnyCopy;

type InternTable = BTreeMap<u64, Weak<dyn Any + Send + Sync>>;

/// By hash. Of two different inputs with one hash, the later is not shared, which only costs time.
static COPIES: [Mutex<InternTable>; 16] = [const { Mutex::new(BTreeMap::new()) }; 16];

fn copies(hash: u64) -> &'static Mutex<InternTable> {
    &COPIES[(hash >> 60) as usize]
}

pub struct Interned<T> {
    pub(super) value: T,
    pub(super) listing: Listing,
}

/// Holds the input's hash, and takes it off the list when the last key lets go.
pub(super) struct Listing(pub u64);

impl Drop for Listing {
    fn drop(&mut self) {
        let mut copies = copies(self.0).lock();
        if copies
            .get(&self.0)
            .is_some_and(|copy| copy.strong_count() == 0)
        {
            copies.remove(&self.0);
        }
    }
}

pub(super) fn find(hash: u64, is_equal: &dyn Fn(&AnyCopy) -> bool) -> Option<AnyCopy> {
    let copy = copies(hash).lock().get(&hash)?.upgrade();
    copy.filter(is_equal)
}

/// The copy of an input, and whether it is new. Both closures run with no lock held.
pub(super) fn intern(
    hash: u64,
    is_equal: &dyn Fn(&AnyCopy) -> bool,
    make: &dyn Fn() -> AnyCopy,
) -> (AnyCopy, bool) {
    if let Some(copy) = find(hash, is_equal) {
        return (copy, false);
    }
    let new = make();
    let mut copies = copies(hash).lock();
    let rival = copies.get(&hash).and_then(Weak::upgrade);
    if rival.is_none() {
        copies.insert(hash, Arc::downgrade(&new));
    }
    drop(copies);
    rival
        .filter(is_equal)
        .map_or((new, true), |rival| (rival, false))
}
