//! Waiting for another thread that will not be long.

use std::time::Duration;
use std::{hint, thread};

/// Spins, then yields, then sleeps. Nobody has to wake a waiter, so unlocking is a plain store.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    /// The first pause is long enough for the holder to do several operations on a warm cache line.
    const SPINS: u32 = 4;

    pub fn is_spinning(&self) -> bool {
        self.0 < Self::SPINS
    }

    #[cold]
    pub fn pause(&mut self) {
        match self.0 {
            step @ 0..Self::SPINS => (0..16 << step).for_each(|_| hint::spin_loop()),
            Self::SPINS..32 => thread::yield_now(),
            step => thread::sleep(Duration::from_micros(u64::from(step.min(1000)))),
        }
        self.0 = self.0.saturating_add(1);
    }
}
