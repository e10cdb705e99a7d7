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
//! A thread that keeps writing with nobody else present makes the lock `EXCLUSIVE`. It then announces
//! its writes as it does its reads, with no atomic operation. Any other thread ends that as in 3.
//!
//! A reader may be inside user code that waits for the writer, so a writer gives up in the end. One
//! whose change cannot be skipped *poisons* the data: nobody reads or writes it until it is reset.
//!
//! Nobody but its holder changes a locked state word. A thread holds at most one lock at a time, so
//! these locks cannot deadlock each other.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::lock_state::{EXCLUSIVE, FENCED, LOCKED, POISONED, QUIET, all_absent};
use super::reader::{BUSY, GROUPS, NOTHING, Reader, ThreadSlot};
use super::shim::{
    AtomicU64, Backoff, READS_PER_CHECK, barrier, barrier_is_ready, compiler_fence, fence,
    writes_before_exclusive,
};

const ALL_ABSENT: u64 = all_absent(GROUPS);
/// Added to an announced address for a write.
const WRITING: usize = 1;

#[inline]
fn group_bit(reader: &Reader) -> u64 {
    reader.slow_path_bits & ALL_ABSENT
}

/// Why a writer wants the lock.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    /// For a change that can be skipped.
    Optional,
    /// For one that cannot. If it gives up, the data is poisoned.
    Required,
    /// To reset poisoned data. It fails on any other.
    Reset,
}

#[repr(C, align(64))]
pub struct Lock<T> {
    state: AtomicU64,
    streak: Streak,
    data: UnsafeCell<T>,
}

/// Writes in a row by one thread, with no other thread between them. Used under `LOCKED`.
struct Streak {
    writer: AtomicU16,
    len: AtomicU16,
    /// How long a streak makes the lock exclusive. It grows each time, since ending that is slow.
    needed: AtomicU16,
}

impl Streak {
    /// Counts a write, and says whether the lock is to be exclusive after it.
    #[inline]
    fn extend(&self, writer: &Reader, is_alone: bool) -> bool {
        let goes_on = is_alone && usize::from(self.writer.load(Relaxed)) == writer.index;
        let len = if goes_on { self.len.load(Relaxed) } else { 0 } + 1;
        let needed = self.needed.load(Relaxed);
        self.writer.store(writer.index as u16, Relaxed);
        self.len.store(if len < needed { len } else { 0 }, Relaxed);
        if len < needed {
            return false;
        }
        self.needed.store((needed * 8).min(4096), Relaxed);
        writer.index < GROUPS && barrier_is_ready()
    }
}

// SAFETY: as for any reader-writer lock: readers share `&T`, and writers on any thread get `&mut T`.
unsafe impl<T: Send + Sync> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub fn new(data: T) -> Self {
        Self {
            state: AtomicU64::new(FENCED | ALL_ABSENT),
            streak: Streak {
                writer: AtomicU16::new(0),
                len: AtomicU16::new(0),
                needed: AtomicU16::new(writes_before_exclusive()),
            },
            data: UnsafeCell::new(data),
        }
    }

    /// Starts a read, unless this thread has no [`ThreadSlot`] yet or already holds a lock, or the
    /// data is poisoned.
    #[inline(always)]
    pub fn read(&self) -> Option<ReadGuard<'_, T>> {
        let reader = Reader::current();
        if reader.holding.load(Relaxed) != NOTHING {
            return None;
        }
        // Release: a writer may see this store in place of the one that ended the previous read.
        reader.holding.store(address(&self.state), Release);
        compiler_fence(SeqCst);
        // Acquire pairs with the store that ends a write.
        let is_admitted = self.state.load(Acquire) & reader.slow_path_bits == 0;
        let guard = ReadGuard {
            lock: self,
            reader,
            stays_on_thread: PhantomData,
        };
        (is_admitted || read_slowly(&self.state, reader)).then_some(guard)
    }

    /// Starts a write if the lock is exclusive to this thread.
    #[inline(always)]
    fn write_at_once(&self) -> Option<WriteGuard<'_, T>> {
        let writer = Reader::current();
        if writer.holding.load(Relaxed) != NOTHING {
            return None;
        }
        // The orderings are those of `read`.
        (writer.holding).store(address(&self.state) | WRITING, Release);
        compiler_fence(SeqCst);
        let guard = WriteGuard {
            lock: self,
            unlocked: None,
            thread_slot: ThreadSlot::of(writer),
        };
        (self.state.load(Acquire) == writer.exclusive_state).then_some(guard)
    }

    /// Gives up after `patience` pauses for one other thread.
    ///
    /// # Panics
    /// If this thread already holds a lock.
    #[inline(always)]
    pub fn write(
        &self,
        intent: Intent,
        patience: impl FnOnce() -> u32,
    ) -> Option<WriteGuard<'_, T>> {
        if intent != Intent::Reset
            && let Some(guard) = self.write_at_once()
        {
            return Some(guard);
        }
        let thread_slot = ThreadSlot::new();
        let unlocked = lock(&self.state, &self.streak, &thread_slot, intent, patience())?;
        thread_slot.reader.holding.store(BUSY, Release);
        Some(WriteGuard {
            lock: self,
            unlocked: Some(unlocked),
            thread_slot,
        })
    }

    pub fn is_poisoned(&self) -> bool {
        self.state.load(Relaxed) & POISONED != 0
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
        if seen & POISONED != 0 {
            return false;
        } else if seen & LOCKED != 0 {
            reader.holding.store(NOTHING, Release);
            while state.load(Relaxed) & LOCKED != 0 {
                backoff.pause();
            }
            reader.holding.store(address(state), Release);
        } else if seen & EXCLUSIVE != 0 {
            reader.holding.store(NOTHING, Release);
            end_exclusive(state, seen, reader);
            reader.holding.store(address(state), Release);
        } else if seen & group_bit(reader) != 0 {
            if state
                .compare_exchange(seen, seen & !group_bit(reader), AcqRel, Relaxed)
                .is_ok()
            {
                count_fenced_read(state, seen & !group_bit(reader), reader);
                return true;
            }
        } else {
            // Pairs with the fence in `wait_for_readers`.
            fence(SeqCst);
            let seen = state.load(Acquire);
            if seen & (LOCKED | POISONED | EXCLUSIVE | group_bit(reader)) == 0 {
                count_fenced_read(state, seen, reader);
                return true;
            }
        }
    }
}

/// Waits for the owner's write alone. A read of the owner's goes on, so it stays present.
fn end_exclusive(state: &AtomicU64, seen: u64, reader: &Reader) {
    if (state.compare_exchange(seen, seen | LOCKED, SeqCst, Relaxed)).is_ok() {
        let mode = wait_for_readers(state, seen, reader, 0, u32::MAX);
        state.store(mode.unwrap_or(seen), Release);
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
#[inline(never)]
fn lock(
    state: &AtomicU64,
    streak: &Streak,
    thread_slot: &ThreadSlot,
    intent: Intent,
    patience: u32,
) -> Option<u64> {
    thread_slot.assert_holds_no_lock();
    let writer = thread_slot.reader;
    let mut seen = state.load(Relaxed) & !LOCKED;
    if state
        .compare_exchange(seen, seen | LOCKED, SeqCst, Relaxed)
        .is_err()
    {
        // Only the holder can poison the data, and every holder lets go in the end.
        seen = lock_slowly(
            state,
            if intent == Intent::Required {
                u32::MAX
            } else {
                patience
            },
        )?;
    }
    if (seen & POISONED != 0) != (intent == Intent::Reset) {
        state.store(seen, Release);
        return None;
    }
    let own = group_bit(writer);
    let is_alone = (seen | own) & ALL_ABSENT == ALL_ABSENT;
    let mode = if is_alone && Reader::count() <= GROUPS {
        seen
    } else {
        let Some(mode) = wait_for_readers(state, seen, writer, WRITING, patience) else {
            // Readers are still inside, so none may be marked absent.
            state.store(
                seen | if intent == Intent::Required {
                    POISONED
                } else {
                    0
                },
                Release,
            );
            return None;
        };
        mode
    } & !(POISONED | EXCLUSIVE);
    if streak.extend(writer, is_alone) {
        return Some(writer.exclusive_state);
    }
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

/// Waits for those who announce the lock: for a write, or for anything if `ignored` is `WRITING`.
/// Returns the state with its mode as it should be afterwards.
#[inline(never)]
fn wait_for_readers(
    state: &AtomicU64,
    seen: u64,
    writer: &Reader,
    ignored: usize,
    patience: u32,
) -> Option<u64> {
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
            while reader.holding.load(Acquire) | ignored == address(state) | WRITING {
                pauses.next()?;
                backoff.pause();
            }
        }
    }
    Some(if met_a_reader {
        (seen | FENCED) & !(QUIET | EXCLUSIVE)
    } else {
        seen & !EXCLUSIVE
    })
}

pub struct ReadGuard<'a, T> {
    lock: &'a Lock<T>,
    reader: &'static Reader,
    stays_on_thread: PhantomData<*const ()>,
}

impl<T> ReadGuard<'_, T> {
    /// See [`ThreadSlot::index`].
    #[inline]
    pub fn thread(&self) -> usize {
        self.reader.index
    }
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the read is announced, so writers wait until this guard drops.
        unsafe { &*self.lock.data.get() }
    }
}

impl<T> Drop for ReadGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.reader.holding.store(NOTHING, Release);
    }
}

pub struct WriteGuard<'a, T> {
    lock: &'a Lock<T>,
    /// `None` if the lock is exclusive to this thread.
    unlocked: Option<u64>,
    thread_slot: ThreadSlot,
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `LOCKED` or the announcement keeps everyone else out, and earlier readers have left.
        unsafe { &*self.lock.data.get() }
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`, and the guard is borrowed uniquely.
        unsafe { &mut *self.lock.data.get() }
    }
}

impl<T> Drop for WriteGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(unlocked) = self.unlocked {
            self.lock.state.store(unlocked, Release);
        }
        self.thread_slot.reader.holding.store(NOTHING, Release);
    }
}
