//! A reader-writer lock whose readers write only to their own cache line.
//!
//! A reader announces the lock's address in its thread's record, then loads the state word. A writer
//! sets `LOCKED`, then waits for announcements to clear. One of them must see the other's store:
//!
//! 1. A reader whose group is marked absent clears the mark with a compare-and-swap. The next writer
//!    acquires that, so it sees the announcement. Only writers set marks, after the readers have
//!    left, so a writer need not look at absent groups.
//! 2. While `FENCED` is set, both sides put a `SeqCst` fence between their store and their load.
//! 3. Otherwise readers use a compiler fence alone, and a writer that finds other readers present
//!    has the kernel run the fence on their behalf, then sets `FENCED`.
//!
//! `FENCED` is cleared after thousands of reads with no such write, which pay for the system call.
//!
//! A reader may be inside user code that waits for the writer, so a writer gives up in the end. One
//! whose change cannot be skipped *condemns* the data: nobody reads or writes it until it is reset.
//!
//! Nobody but its holder changes a locked state word. A thread holds at most one lock at a time, so
//! these locks cannot deadlock each other.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::reader::{BUSY, GROUPS, Lease, NOTHING, Reader};
use super::shim::{
    AtomicU64, Backoff, READS_PER_CHECK, barrier, barrier_is_ready, compiler_fence, fence,
};

pub const LOCKED: u64 = 1 << 63;
pub const FENCED: u64 = 1 << 62;
/// No writer has met another thread's reads since a reader last checked.
const QUIET: u64 = 1 << 61;
/// A writer gave up on a change that had to be made, so nobody may rely on the data.
pub const CONDEMNED: u64 = 1 << 60;
const ALL_ABSENT: u64 = (1 << GROUPS) - 1;

/// Why a writer wants the lock.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    /// For a change that can be skipped.
    Optional,
    /// For one that cannot. If it gives up, the data is condemned.
    Required,
    /// To reset condemned data. It fails on any other.
    Reset,
}

#[repr(C, align(64))]
pub struct Lock<T: ?Sized> {
    state: AtomicU64,
    data: UnsafeCell<T>,
}

// SAFETY: as for any reader-writer lock: readers share `&T`, and writers on any thread get `&mut T`.
unsafe impl<T: Send + Sync + ?Sized> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub fn new(data: T) -> Self {
        Self {
            state: AtomicU64::new(FENCED | ALL_ABSENT),
            data: UnsafeCell::new(data),
        }
    }
}

impl<T: ?Sized> Lock<T> {
    /// Starts a read, unless this thread has no [`Lease`] yet or already holds a lock, or the
    /// data is condemned.
    #[inline]
    pub fn read(&self) -> Option<ReadGuard<'_, T>> {
        let (guard, admitted) = self.announce()?;
        (admitted || read_slowly(&self.state, guard.reader)).then_some(guard)
    }

    /// Like `read`, but it also gives up where that would take a fence or a wait.
    #[inline(always)]
    pub fn read_at_once(&self) -> Option<ReadGuard<'_, T>> {
        self.announce()
            .and_then(|(guard, admitted)| admitted.then_some(guard))
    }

    /// The guard must not be used until the reader is admitted.
    #[inline(always)]
    fn announce(&self) -> Option<(ReadGuard<'_, T>, bool)> {
        let reader = Reader::current();
        if reader.holding.load(Relaxed) != NOTHING {
            return None;
        }
        // Release: a writer may see this store in place of the one that ended the previous read.
        reader.holding.store(address(&self.state), Release);
        compiler_fence(SeqCst);
        // Acquire pairs with the store that ends a write.
        let admitted = self.state.load(Acquire) & reader.detour == 0;
        Some((
            ReadGuard {
                lock: self,
                reader,
                stays_on_thread: PhantomData,
            },
            admitted,
        ))
    }

    /// Gives up after `patience` pauses for one other thread.
    ///
    /// # Panics
    /// If this thread already holds a lock.
    #[inline(always)]
    pub fn write(&self, intent: Intent, patience: u32) -> Option<WriteGuard<'_, T>> {
        let lease = Lease::new();
        let unlocked = lock(&self.state, &lease, intent, patience)?;
        lease.reader.holding.store(BUSY, Release);
        Some(WriteGuard {
            lock: self,
            unlocked,
            lease,
        })
    }

    pub fn is_condemned(&self) -> bool {
        self.state.load(Relaxed) & CONDEMNED != 0
    }
}

#[inline]
fn address(state: &AtomicU64) -> usize {
    ptr::from_ref(state).addr()
}

#[cold]
#[inline(never)]
fn read_slowly(state: &AtomicU64, reader: &Reader) -> bool {
    let mut backoff = Backoff::default();
    loop {
        let seen = state.load(Relaxed);
        if seen & CONDEMNED != 0 {
            return false;
        } else if seen & LOCKED != 0 {
            reader.holding.store(NOTHING, Release);
            while state.load(Relaxed) & LOCKED != 0 {
                backoff.pause();
            }
            reader.holding.store(address(state), Release);
        } else if seen & reader.group_bit() != 0 {
            if state
                .compare_exchange(seen, seen & !reader.group_bit(), AcqRel, Relaxed)
                .is_ok()
            {
                count_fenced_read(state, seen & !reader.group_bit(), reader);
                return true;
            }
        } else {
            // Pairs with the fence in `wait_for_readers`.
            fence(SeqCst);
            let seen = state.load(Acquire);
            if seen & (LOCKED | CONDEMNED | reader.group_bit()) == 0 {
                count_fenced_read(state, seen, reader);
                return true;
            }
        }
    }
}

fn count_fenced_read(state: &AtomicU64, seen: u64, reader: &Reader) {
    let reads = reader.fenced_reads.load(Relaxed) + 1;
    reader
        .fenced_reads
        .store(if reads < READS_PER_CHECK { reads } else { 0 }, Relaxed);
    if reads == READS_PER_CHECK {
        let unfence = seen & QUIET != 0 && barrier_is_ready();
        let next = if unfence {
            seen & !(FENCED | QUIET)
        } else {
            seen | QUIET
        };
        // Losing the race only delays the change.
        let _ = state.compare_exchange(seen, next, AcqRel, Relaxed);
    }
}

/// Takes the lock and waits out its readers. Returns the state to unlock with.
#[inline]
fn lock(state: &AtomicU64, lease: &Lease, intent: Intent, patience: u32) -> Option<u64> {
    lease.assert_holds_no_lock();
    let mut seen = state.load(Relaxed) & !LOCKED;
    if state
        .compare_exchange(seen, seen | LOCKED, SeqCst, Relaxed)
        .is_err()
    {
        // Only the holder can condemn the data, and every holder lets go in the end.
        seen = lock_slowly(
            state,
            if intent == Intent::Required {
                u32::MAX
            } else {
                patience
            },
        )?;
    }
    if (seen & CONDEMNED != 0) != (intent == Intent::Reset) {
        state.store(seen, Release);
        return None;
    }
    let own = lease.reader.group_bit();
    let alone = (seen | own) & ALL_ABSENT == ALL_ABSENT && Reader::count() <= GROUPS;
    let mode = if alone {
        seen
    } else {
        let Some(mode) = wait_for_readers(state, seen, lease.reader, patience) else {
            // Readers are still inside, so none may be marked absent.
            state.store(
                seen | if intent == Intent::Required {
                    CONDEMNED
                } else {
                    0
                },
                Release,
            );
            return None;
        };
        mode
    } & !CONDEMNED;
    // Marking itself absent spares the next writer a look at this thread's record. Without fences
    // it would cost this thread's next read more than that.
    Some(if mode & FENCED == 0 {
        (mode | ALL_ABSENT) & !own
    } else {
        mode | ALL_ABSENT
    })
}

#[cold]
fn lock_slowly(state: &AtomicU64, patience: u32) -> Option<u64> {
    let mut backoff = Backoff::default();
    for _ in 0..patience {
        backoff.pause();
        let seen = state.load(Relaxed);
        if seen & LOCKED == 0
            && state
                .compare_exchange(seen, seen | LOCKED, SeqCst, Relaxed)
                .is_ok()
        {
            return Some(seen);
        }
    }
    None
}

/// Returns the state with `FENCED` and `QUIET` as they should be after this write.
#[inline(never)]
fn wait_for_readers(state: &AtomicU64, seen: u64, writer: &Reader, patience: u32) -> Option<u64> {
    let mut present = !seen & ALL_ABSENT;
    let mut met_a_reader = false;
    while present != 0 {
        let group = present.trailing_zeros() as usize;
        present &= present - 1;
        for reader in Reader::in_group(group).filter(|reader| !ptr::eq(*reader, writer)) {
            if !met_a_reader {
                met_a_reader = true;
                fence(SeqCst);
                if seen & FENCED == 0 {
                    barrier();
                }
            }
            let (mut backoff, mut pauses) = (Backoff::default(), 0..patience);
            // Acquire pairs with the store that ends a read.
            while reader.holding.load(Acquire) == address(state) {
                pauses.next()?;
                backoff.pause();
            }
        }
    }
    Some(if met_a_reader {
        (seen | FENCED) & !QUIET
    } else {
        seen
    })
}

pub struct ReadGuard<'a, T: ?Sized> {
    lock: &'a Lock<T>,
    reader: &'static Reader,
    stays_on_thread: PhantomData<*const ()>,
}

impl<T: ?Sized> ReadGuard<'_, T> {
    /// See [`Lease::index`].
    #[inline]
    pub fn thread(&self) -> usize {
        self.reader.index
    }
}

impl<T: ?Sized> Deref for ReadGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the read is announced, so writers wait until this guard drops.
        unsafe { &*self.lock.data.get() }
    }
}

impl<T: ?Sized> Drop for ReadGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.reader.holding.store(NOTHING, Release);
    }
}

pub struct WriteGuard<'a, T: ?Sized> {
    lock: &'a Lock<T>,
    unlocked: u64,
    lease: Lease,
}

impl<T: ?Sized> Deref for WriteGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `LOCKED` keeps everyone else out, and earlier readers have left.
        unsafe { &*self.lock.data.get() }
    }
}

impl<T: ?Sized> DerefMut for WriteGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`, and the guard is borrowed uniquely.
        unsafe { &mut *self.lock.data.get() }
    }
}

impl<T: ?Sized> Drop for WriteGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.state.store(self.unlocked, Release);
        self.lease.reader.holding.store(NOTHING, Release);
    }
}
