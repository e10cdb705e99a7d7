//! What the engine needs from `memo-core/src/raw`. The real lock has models of its own, so here a
//! plain one takes its place, in far fewer steps.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use memo_shim::shuttle::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use memo_shim::shuttle::{current, thread};

#[path = "../../../memo-core/src/raw/paths.rs"]
mod paths;

#[path = "../../../memo-core/src/raw/slab.rs"]
mod slab;

pub(crate) use paths::spell_paths_alike;
pub(crate) use slab::{Destination, Filled, Head, Slab, SlotMut, wrong_type};

thread_local! {
    static HOLDS_A_LOCK: Cell<bool> = const { Cell::new(false) };
}

pub const HAS_CLOCK: bool = true;

/// Time stands still, so that no waiter gets out by losing patience.
pub fn now() -> u64 {
    0
}
pub use now as coarse_now;

#[derive(Default)]
pub struct Backoff(());

impl Backoff {
    pub fn is_spinning(&self) -> bool {
        false
    }

    pub fn pause(&mut self) {
        thread::yield_now();
    }
}

pub struct ThreadSlot;

impl ThreadSlot {
    pub fn is_taken() -> bool {
        true
    }

    pub fn new() -> Self {
        Self
    }

    pub fn index(&self) -> usize {
        current::me().into()
    }

    pub fn current_index() -> usize {
        Self.index()
    }

    pub fn holds_a_lock(&self) -> bool {
        HOLDS_A_LOCK.get()
    }

    pub fn assert_holds_no_lock(&self) {
        assert!(!self.holds_a_lock());
    }
}

#[derive(Clone, Copy)]
pub enum Intent {
    Optional,
    Required,
    Reset,
}

pub struct Lock<T: ?Sized>(RwLock<T>);
pub struct Guard<G>(G);
pub type ReadGuard<'a, T> = Guard<RwLockReadGuard<'a, T>>;
pub type WriteGuard<'a, T> = Guard<RwLockWriteGuard<'a, T>>;

impl<T> Lock<T> {
    pub fn new(data: T) -> Self {
        Self(RwLock::new(data))
    }
}

impl<T: ?Sized> Lock<T> {
    pub fn read(&self) -> Option<Guard<RwLockReadGuard<'_, T>>> {
        let lock = || Guard(self.0.read().unwrap_or_else(PoisonError::into_inner));
        (!HOLDS_A_LOCK.replace(true)).then(lock)
    }

    pub fn is_poisoned(&self) -> bool {
        false
    }

    /// No reader blocks here, so no writer gives up.
    pub fn write(&self, _: Intent, _: impl FnOnce() -> u32) -> Option<WriteGuard<'_, T>> {
        assert!(!HOLDS_A_LOCK.replace(true), "a thread took a second lock");
        Some(Guard(
            self.0.write().unwrap_or_else(PoisonError::into_inner),
        ))
    }
}

impl<G> Guard<G> {
    pub fn thread(&self) -> usize {
        ThreadSlot.index()
    }
}

impl<G: Deref> Deref for Guard<G> {
    type Target = G::Target;

    fn deref(&self) -> &G::Target {
        &self.0
    }
}

impl<G: DerefMut> DerefMut for Guard<G> {
    fn deref_mut(&mut self) -> &mut G::Target {
        &mut self.0
    }
}

impl<G> Drop for Guard<G> {
    fn drop(&mut self) {
        HOLDS_A_LOCK.set(false);
    }
}
