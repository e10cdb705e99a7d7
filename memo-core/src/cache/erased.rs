//! How keys and values cross between the typed shell and the engine, which is compiled once.

use std::any::Any;
use std::mem::needs_drop;

use super::table::Slots;
use crate::key::query::Query;
use crate::raw::{Destination, Filled, wrong_type};

/// Compares two stored keys.
pub(crate) type Same = fn(&dyn Any, &dyn Any) -> bool;

/// Copies a stored key or value into the form that the user's predicate takes.
pub(crate) type Copier = fn(&dyn Any) -> Box<dyn Any>;

/// For a key or value that came from a cache of this type.
#[inline(always)]
pub(crate) fn cast<T: 'static>(part: &dyn Any) -> &T {
    match part.downcast_ref() {
        Some(part) => part,
        None => wrong_type(),
    }
}

pub(crate) fn same<Q: Query>(a: &dyn Any, b: &dyn Any) -> bool {
    Q::same(cast(a), cast(b))
}

pub(crate) fn copy_key<Q: Query>(key: &dyn Any) -> Box<dyn Any> {
    Box::new(<Q as Query>::to_owned(cast(key)))
}

pub(crate) fn copy<T: Clone + 'static>(part: &dyn Any) -> Box<dyn Any> {
    Box::new(cast::<T>(part).clone())
}

#[cold]
fn was_taken() -> ! {
    unreachable!("it goes into one slot")
}

/// A key on its way into a slot. It is taken once.
pub(crate) trait NewKey: Send + Sync {
    fn get(&self) -> &dyn Any;
    fn put<'a>(&mut self, place: Destination<'a>) -> Filled<'a>;
    fn boxed(&mut self) -> Box<dyn NewKey>;
}

impl<K: Send + Sync + 'static> NewKey for Option<K> {
    fn get(&self) -> &dyn Any {
        match self {
            Some(key) => key,
            None => &(),
        }
    }

    fn put<'a>(&mut self, place: Destination<'a>) -> Filled<'a> {
        match self.take() {
            Some(key) => place.write(key),
            None => was_taken(),
        }
    }

    fn boxed(&mut self) -> Box<dyn NewKey> {
        Box::new(self.take())
    }
}

/// A value on its way into a slot.
pub(crate) trait NewValue {
    fn get(&self) -> &dyn Any;
    /// Runs no user code the first time.
    fn put<'a>(&mut self, place: Destination<'a>) -> Filled<'a>;
}

impl<V: 'static> NewValue for Option<V> {
    fn get(&self) -> &dyn Any {
        match self {
            Some(value) => value,
            None => &(),
        }
    }

    fn put<'a>(&mut self, place: Destination<'a>) -> Filled<'a> {
        match self.take() {
            Some(value) => place.write(value),
            None => was_taken(),
        }
    }
}

/// A value that its caller keeps. The first copy is made before any lock is taken.
pub(crate) struct Copies<'a, V> {
    pub original: &'a V,
    pub first: Option<V>,
}

impl<V: Clone + 'static> NewValue for Copies<'_, V> {
    fn get(&self) -> &dyn Any {
        match &self.first {
            Some(first) => first,
            None => self.original,
        }
    }

    fn put<'a>(&mut self, place: Destination<'a>) -> Filled<'a> {
        let value = match self.first.take() {
            Some(first) => first,
            None => self.original.clone(),
        };
        place.write(value)
    }
}

/// Takes a copy of a value that the engine has found.
pub(crate) trait Receiver {
    fn receive(&mut self, value: &dyn Any);
    /// Drops the value if it fails the test, and says whether it did.
    fn reject(&mut self, test: &dyn Fn(&dyn Any) -> bool) -> bool;
}

impl<V: Clone + 'static> Receiver for Option<V> {
    fn receive(&mut self, value: &dyn Any) {
        *self = Some(cast::<V>(value).clone());
    }

    fn reject(&mut self, test: &dyn Fn(&dyn Any) -> bool) -> bool {
        let fails = matches!(self, Some(value) if !test(value));
        if fails {
            *self = None;
        }
        fails
    }
}

/// What the engine has to know of a cache's types.
#[derive(Clone, Copy)]
pub(crate) struct Types {
    pub new_slots: fn() -> Slots,
    pub has_one_key: bool,
    pub values_own_memory: bool,
}

impl Types {
    pub const fn of<K: 'static, V: 'static>() -> Self {
        Self {
            new_slots: Slots::new::<K, V>,
            has_one_key: size_of::<K>() == 0,
            values_own_memory: needs_drop::<V>(),
        }
    }
}
