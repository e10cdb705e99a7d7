//! A caller's hold on the window that it has opened.

use std::any::Any;

use crate::cache::engine::{Engine, Hash, Miss};
use crate::cache::load::Waiter;
use crate::cache::load::windows::{WindowId, Windows};

/// An item and its load, which another caller has handed over.
pub(super) type Handed<'a, T> = (T, Hash, Miss<'a>);

pub(super) struct Gathering<'a, T> {
    engine: &'a Engine,
    id: WindowId,
    pub waiter: Waiter,
    /// Made where `T` is known to be `'static`.
    unpack: fn(Box<dyn Any + Send>) -> Vec<Handed<'static, T>>,
}

impl<'a, T> Gathering<'a, T> {
    pub fn new(engine: &'a Engine, id: WindowId, waiter: Waiter) -> Self
    where
        T: 'static,
    {
        Self {
            engine,
            id,
            waiter,
            unpack: |items| items.downcast().map_or_else(|_| Vec::new(), |items| *items),
        }
    }

    pub fn close(&self) -> Vec<Handed<'a, T>> {
        let window = self.engine.windows().lock().remove(&self.id);
        let items = window.map_or_else(Vec::new, |window| (self.unpack)(window.items));
        let attach = |(item, hash, miss): Handed<T>| (item, hash, miss.attach(self.engine));
        items.into_iter().map(attach).collect()
    }
}

impl<T> Drop for Gathering<'_, T> {
    /// Abandons the loads that were handed over, so that their callers take them back.
    fn drop(&mut self) {
        self.close();
    }
}

impl Engine {
    pub(super) fn windows(&self) -> &Windows {
        self.windows.get_or_init(Box::default)
    }
}
