//! One record per thread, in which it announces the lock that it is reading.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, fence};

use super::lock_state::{exclusive_state, slow_path_bits};
use crate::directory::Directory;

/// Threads share the bits of a lock's state word: record `i` has bit `i % GROUPS`.
pub const GROUPS: usize = 59;

/// In `Reader::holding`: no lock is held.
pub const NOTHING: usize = 0;
/// In `Reader::holding`: no read may start. No lock has this address.
pub const BUSY: usize = 1;

#[repr(align(128))]
pub struct Reader {
    /// The address of the lock that it holds. Only the record's thread writes it.
    pub holding: AtomicUsize,
    /// See [`slow_path_bits`].
    pub slow_path_bits: u64,
    /// See [`exclusive_state`].
    pub exclusive_state: u64,
    /// Small, and unique among live threads.
    pub index: usize,
    pub fenced_reads: AtomicU32,
    is_taken: AtomicBool,
}

static RECORDS: Directory<Reader> = Directory::new();
static RECORD_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Stands in until a thread has a record. It looks busy, so one test covers both cases.
static NOBODY: Reader = Reader::new(usize::MAX, BUSY);

thread_local! {
    // Has no destructor, so it stays usable inside those of other thread-locals.
    static CURRENT: Cell<&'static Reader> = const { Cell::new(&NOBODY) };
    static UNTIL_EXIT: Cell<Option<ThreadSlot>> = const { Cell::new(None) };
}

impl Reader {
    const fn new(index: usize, holding: usize) -> Self {
        Self {
            holding: AtomicUsize::new(holding),
            slow_path_bits: slow_path_bits(index, GROUPS),
            exclusive_state: exclusive_state(index, GROUPS),
            index,
            fenced_reads: AtomicU32::new(0),
            is_taken: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn current() -> &'static Self {
        CURRENT.get()
    }

    /// How many records have ever been in use at once.
    #[inline]
    pub fn count() -> usize {
        // SeqCst here and on `is_taken` pairs with the fence in `ThreadSlot::acquire`: a writer that
        // misses a new thread has locked before that thread first looks at the lock.
        RECORD_COUNT.load(SeqCst)
    }

    /// The records in a group that belong to live threads.
    pub fn in_group(group: usize) -> impl Iterator<Item = &'static Self> {
        (group..Self::count())
            .step_by(GROUPS)
            .filter_map(|index| RECORDS.get(index))
            .filter(|reader| reader.is_taken.load(SeqCst))
    }
}

/// Proof that this thread has a record of its own for as long as this lives.
pub struct ThreadSlot {
    pub(super) reader: &'static Reader,
    gives_back: bool,
    stays_on_thread: PhantomData<*const ()>,
}

impl ThreadSlot {
    #[inline]
    pub fn new() -> Self {
        let reader = Reader::current();
        if ptr::eq(reader, &NOBODY) {
            Self::acquire()
        } else {
            Self::of(reader)
        }
    }

    /// For the record that this thread has.
    #[inline]
    pub(super) fn of(reader: &'static Reader) -> Self {
        Self::with_record(reader, false)
    }

    #[inline]
    fn with_record(reader: &'static Reader, gives_back: bool) -> Self {
        Self {
            reader,
            gives_back,
            stays_on_thread: PhantomData,
        }
    }

    #[cold]
    fn acquire() -> Self {
        let reader = (0..)
            .map(|index| RECORDS.get_or_init(index, || Reader::new(index, NOTHING)))
            .find(|reader| {
                reader
                    .is_taken
                    .compare_exchange(false, true, SeqCst, Relaxed)
                    .is_ok()
            })
            .expect("there are more indices than threads");
        RECORD_COUNT.fetch_max(reader.index + 1, SeqCst);
        fence(SeqCst);
        CURRENT.set(reader);
        // A thread that is already exiting has the record only until this is dropped.
        let kept = UNTIL_EXIT.try_with(|slot| slot.set(Some(Self::with_record(reader, true))));
        Self::with_record(reader, kept.is_err())
    }

    /// An index that no other live thread has.
    #[inline]
    pub fn index(&self) -> usize {
        self.reader.index
    }

    /// The same without a [`ThreadSlot`]. A thread that has no record gets a number that none has.
    #[inline(always)]
    pub fn current_index() -> usize {
        Reader::current().index
    }

    /// Whether this thread has a record now.
    #[inline(always)]
    pub fn is_taken() -> bool {
        !ptr::eq(Reader::current(), &NOBODY)
    }

    /// Whether this thread holds a lock, which means that user code called back from under it.
    #[inline]
    pub fn holds_a_lock(&self) -> bool {
        self.reader.holding.load(Relaxed) != NOTHING
    }

    #[inline]
    pub fn assert_holds_no_lock(&self) {
        assert!(
            !self.holds_a_lock(),
            "a cache was changed from inside a key's `Eq` or a value's `Clone`"
        );
    }
}

impl Drop for ThreadSlot {
    #[inline]
    fn drop(&mut self) {
        if self.gives_back {
            give_back(self.reader);
        }
    }
}

#[cold]
fn give_back(reader: &Reader) {
    CURRENT.set(&NOBODY);
    // A record that still announces a read is never reused.
    if reader.holding.load(Relaxed) == NOTHING {
        // Release: writers skip this record from now on, and its next thread inherits its counts.
        reader.is_taken.store(false, Release);
    }
}
