//! Thread-locals of shuttle's threads. As in `std`, one with no destructor stays usable inside
//! the destructors of others.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::{mem, ptr};

use shuttle::thread::AccessError;

use crate::search::running;

/// A key's address, and a thread.
type Owner = (usize, usize);

thread_local! {
    static LASTING: RefCell<Vec<(Owner, Rc<dyn Any>)>> = RefCell::default();
}

pub(crate) fn forget_all() {
    LASTING.with_borrow_mut(Vec::clear);
}

pub struct LocalKey<T: 'static>(pub shuttle::thread::LocalKey<T>);

#[macro_export]
macro_rules! model_thread_local {
    ($(static $name:ident: $type:ty = $value:expr;)*) => {$(
        static $name: $crate::LocalKey<$type> = $crate::LocalKey($crate::shuttle::thread::LocalKey {
            init: || $value,
            _p: ::core::marker::PhantomData,
        });
    )*};
}

impl<T> LocalKey<T> {
    pub fn try_with<R>(&'static self, work: impl FnOnce(&T) -> R) -> Result<R, AccessError> {
        if mem::needs_drop::<T>() {
            return self.0.try_with(work);
        }
        let owner = (ptr::from_ref(self).addr(), running());
        let value = LASTING.with_borrow_mut(|values| {
            let found = values.iter().position(|(other, _)| *other == owner);
            let index = found.unwrap_or_else(|| {
                values.push((owner, Rc::new((self.0.init)())));
                values.len() - 1
            });
            values[index].1.clone()
        });
        Ok(work(value.downcast_ref().expect("a key has one type")))
    }

    pub fn with<R>(&'static self, work: impl FnOnce(&T) -> R) -> R {
        self.try_with(work).expect("the value is not yet dropped")
    }
}

impl<T: Copy> LocalKey<Cell<T>> {
    pub fn get(&'static self) -> T {
        self.with(Cell::get)
    }

    pub fn set(&'static self, value: T) {
        self.replace(value);
    }

    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}
