//! Stands in for both `std` and `parking_lot`, with shuttle deciding which thread runs next.

pub use std::*;

pub use local::LocalKey;
pub use mutex::{Condvar, Mutex, MutexGuard};
pub use search::check;
pub use shuttle;

mod atomics;
mod local;
mod mutex;
mod search;

pub mod sync {
    pub use std::sync::{Arc, Weak};

    pub mod atomic {
        pub use std::sync::atomic::{Ordering, compiler_fence, fence};

        pub use crate::atomics::*;
    }
}

pub mod thread {
    pub use std::thread::panicking;

    /// The cache starts a thread only to ring alarms. None may ring here: an alarm would rescue a
    /// waiter whose wake-up was lost.
    #[derive(Default)]
    pub struct Builder;

    impl Builder {
        pub fn new() -> Self {
            Self
        }

        pub fn name(self, _: String) -> Self {
            self
        }

        pub fn spawn(self, _: impl FnOnce()) -> std::io::Result<()> {
            Ok(())
        }
    }
}

pub mod hash {
    pub use std::hash::*;

    /// Not random, so that keys fall in the same shards on every run.
    #[derive(Default)]
    pub struct RandomState(BuildHasherDefault<DefaultHasher>);

    impl RandomState {
        pub fn new() -> Self {
            Self::default()
        }
    }

    impl BuildHasher for RandomState {
        type Hasher = DefaultHasher;

        fn build_hasher(&self) -> DefaultHasher {
            self.0.build_hasher()
        }
    }
}
