//! Atomics at which another thread may be scheduled. Unlike shuttle's, one in a `static` starts
//! afresh in each execution.

use std::sync::atomic::{self, Ordering, Ordering::Relaxed};

use crate::search::{Usage, execution};

macro_rules! atomic {
    ($name:ident($type:ty): $($method:ident),*) => {
        pub struct $name {
            value: atomic::$name,
            initial: $type,
            execution: atomic::AtomicU64,
            usage: Usage,
        }

        impl Default for $name {
            #[track_caller]
            fn default() -> Self {
                Self::new(Default::default())
            }
        }

        impl $name {
            #[track_caller]
            pub const fn new(initial: $type) -> Self {
                Self {
                    value: atomic::$name::new(initial),
                    initial,
                    execution: atomic::AtomicU64::new(0),
                    usage: Usage::new(),
                }
            }

            fn forget_earlier_executions(&self) {
                if self.execution.swap(execution(), Relaxed) != execution() {
                    self.value.store(self.initial, Relaxed);
                    self.usage.reset();
                }
            }

            fn step(&self, writes: bool) -> &atomic::$name {
                self.forget_earlier_executions();
                self.usage.access(writes);
                &self.value
            }

            pub fn get_mut(&mut self) -> &mut $type {
                self.forget_earlier_executions();
                self.value.get_mut()
            }

            pub fn load(&self, order: Ordering) -> $type {
                self.step(false).load(order)
            }

            pub fn store(&self, value: $type, order: Ordering) {
                self.step(true).store(value, order);
            }

            pub fn compare_exchange(
                &self,
                old: $type,
                new: $type,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$type, $type> {
                self.step(true).compare_exchange(old, new, success, failure)
            }

            pub fn compare_exchange_weak(
                &self,
                old: $type,
                new: $type,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$type, $type> {
                self.compare_exchange(old, new, success, failure)
            }

            $(pub fn $method(&self, value: $type, order: Ordering) -> $type {
                self.step(true).$method(value, order)
            })*
        }
    };
    ($($name:ident($type:ty)),*) => {
        $(atomic!($name($type): swap, fetch_add, fetch_sub, fetch_and, fetch_or, fetch_max);)*
    };
}

atomic!(AtomicBool(bool): swap, fetch_and, fetch_or);
atomic!(
    AtomicU8(u8),
    AtomicU16(u16),
    AtomicU32(u32),
    AtomicU64(u64),
    AtomicUsize(usize)
);
