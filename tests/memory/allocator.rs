//! Counts the bytes on the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub const MIB: usize = 1 << 20;

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counter;

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(
            HELD.fetch_add(layout.size(), Relaxed) + layout.size(),
            Relaxed,
        );
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counter = Counter;

/// One test's turn. It starts with every function's cache empty, and counts from there.
pub struct Heap {
    start: usize,
    _turn: MutexGuard<'static, ()>,
}

impl Heap {
    pub fn measure() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        memo_core::clear_all();
        let start = HELD.load(Relaxed);
        PEAK.store(start, Relaxed);
        Self { start, _turn }
    }

    pub fn held(&self) -> usize {
        HELD.load(Relaxed).saturating_sub(self.start)
    }

    pub fn peak(&self) -> usize {
        PEAK.load(Relaxed) - self.start
    }
}
