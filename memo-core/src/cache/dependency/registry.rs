//! The leaves that results depend on now, by number.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use foldhash::fast::RandomState;
use hashbrown::HashMap;
use once_cell::race::OnceBox;
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

/// The leaf that changes whenever another does.
pub(crate) const ANY: u64 = u64::MAX;
const STRIPES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LeafKind {
    Keys,
    Tags,
}

struct Listed<N> {
    node: Weak<N>,
    /// Its dependents may have read a value that the cache no longer has.
    was_removed: bool,
}

type Stripe<N> = Mutex<HashMap<u64, Listed<N>, RandomState>>;

/// Those of one function, of one `Cache`, or of all tags.
pub(crate) struct LeafTable<N> {
    pub kind: LeafKind,
    /// The cache's, for messages.
    pub name: OnceCell<Box<str>>,
    /// What a store knows of these leaves.
    #[cfg(feature = "store")]
    pub stored: OnceCell<Box<dyn std::any::Any + Send + Sync>>,
    /// It has had a leaf other than `ANY`.
    has_keys: AtomicBool,
    /// `was_removed`, for `ANY`.
    was_any_removed: AtomicBool,
    stripes: OnceBox<[Stripe<N>; STRIPES]>,
}

impl<N> LeafTable<N> {
    pub fn new(kind: LeafKind) -> Arc<Self> {
        Arc::new(Self {
            kind,
            name: OnceCell::new(),
            #[cfg(feature = "store")]
            stored: OnceCell::new(),
            has_keys: AtomicBool::new(false),
            was_any_removed: AtomicBool::new(false),
            stripes: OnceBox::new(),
        })
    }

    /// Whether anything has ever depended on one of its leaves.
    #[inline]
    pub fn is_used(&self) -> bool {
        self.stripes.get().is_some()
    }

    fn stripe(&self, id: u64) -> Option<&Stripe<N>> {
        Some(&self.stripes.get()?[id as usize % STRIPES])
    }

    pub(super) fn leaf(&self, id: u64, new: impl FnOnce() -> Arc<N>) -> Arc<N> {
        let mut stripe = self.stripes.get_or_init(Box::default)[id as usize % STRIPES].lock();
        let listed = stripe.entry(id).or_insert_with(|| Listed {
            node: Weak::new(),
            was_removed: false,
        });
        listed.node.upgrade().unwrap_or_else(|| {
            let node = new();
            (listed.node, listed.was_removed) = (Arc::downgrade(&node), false);
            match id {
                ANY => self.was_any_removed.store(false, Relaxed),
                _ if self.has_keys.load(Relaxed) => {}
                _ => self.has_keys.store(true, Relaxed),
            }
            node
        })
    }

    pub(super) fn forget(&self, id: u64) {
        let Some(mut stripe) = self.stripe(id).map(Mutex::lock) else {
            return;
        };
        if (stripe.get(&id)).is_some_and(|listed| listed.node.strong_count() == 0) {
            stripe.remove(&id);
        }
        if stripe.capacity() > stripe.len() * 8 + 32 {
            let room = stripe.len() * 2;
            stripe.shrink_to(room);
        }
    }

    /// The lock of the key's shard orders this with its readers.
    #[inline]
    pub fn note_removal(&self, id: u64) {
        if !self.was_any_removed.load(Relaxed) {
            self.was_any_removed.store(true, Relaxed);
        }
        if self.has_keys.load(Relaxed)
            && let Some(mut stripe) = self.stripe(id).map(Mutex::lock)
            && let Some(listed) = stripe.get_mut(&id)
        {
            listed.was_removed = true;
        }
    }

    /// The leaves that a change reaches.
    pub(super) fn select(&self, selection: Selection) -> Vec<Arc<N>> {
        let mut leaves = Vec::new();
        let one = |id| self.stripe(id)?.lock().get(&id)?.node.upgrade();
        if let Selection::One(id) = selection {
            leaves.extend(one(id));
        } else {
            for stripe in self.stripes.get().into_iter().flatten() {
                let stripe = stripe.lock();
                let picked = (stripe.values())
                    .filter(|listed| listed.was_removed || selection == Selection::All);
                leaves.extend(picked.filter_map(|listed| listed.node.upgrade()));
            }
        }
        if selection != Selection::Removed || self.was_any_removed.load(Relaxed) {
            leaves.extend(one(ANY));
        }
        leaves
    }
}

/// Which leaves have changed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Selection {
    One(u64),
    /// Those whose values have left the cache, for whatever cause.
    Removed,
    All,
}
