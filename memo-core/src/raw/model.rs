//! Model-checks `lock.rs` with loom, which tries the interleavings and the reorderings that the memory
//! model allows. The file is compiled here a second time, on the two modules below.

use std::cell::Cell;
use std::rc::Rc;

use loom::cell::UnsafeCell;

use super::lock_state;
use lock::{Intent, Lock};

#[path = "lock.rs"]
#[expect(
    clippy::duplicate_mod,
    dead_code,
    reason = "the real lock, on other atomics"
)]
mod lock;

const THREADS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Guard {
    Fence,
    Barrier,
}

std::thread_local! {
    static REMOVED: Cell<Option<Guard>> = const { Cell::new(None) };
static RECORDS_IN_USE: Cell<usize> = const { Cell::new(0) };
}

loom::thread_local! {
    static THREAD: Cell<usize> = Cell::new(0);
}

mod shim {
    use std::sync::atomic::Ordering::{self, AcqRel};

    pub use loom::sync::atomic::AtomicU64;

    use super::reader::{RECORDS, Reader};
    use super::{Guard, REMOVED};

    pub const READS_PER_CHECK: u32 = 2;

    pub fn writes_before_exclusive() -> u16 {
        3
    }

    pub fn fence(order: Ordering) {
        if REMOVED.get() != Some(Guard::Fence) {
            loom::sync::atomic::fence(order);
        }
    }

    /// Orders nothing by itself. A barrier falls before it or after it, as an interrupt would.
    pub fn compiler_fence(_: Ordering) {
        Reader::current().interrupts.fetch_add(0, AcqRel);
    }

    pub fn barrier() {
        if REMOVED.get() != Some(Guard::Barrier) {
            RECORDS
                .iter()
                .for_each(|reader| _ = reader.interrupts.fetch_add(1, AcqRel));
        }
    }

    pub fn barrier_is_ready() -> bool {
        true
    }

    #[derive(Default)]
    pub struct Backoff(u32);

    impl Backoff {
        pub fn pause(&mut self) {
            // Two waiters could take turns for ever, and learn nothing new by it.
            self.0 += 1;
            if self.0 > 1 {
                loom::skip_branch();
            }
            loom::thread::yield_now();
        }
    }
}

/// Fixed records. With two groups, threads 0 and 2 share a bit.
mod reader {
    use std::sync::atomic::AtomicU32;
    use std::sync::atomic::Ordering::Relaxed;

    use loom::sync::atomic::AtomicUsize;

    use super::lock_state::{exclusive_state, slow_path_bits};
    use super::{RECORDS_IN_USE, THREAD, THREADS};
    pub use crate::raw::reader::{BUSY, NOTHING};

    pub const GROUPS: usize = 2;

    pub struct Reader {
        pub holding: AtomicUsize,
        pub slow_path_bits: u64,
        pub exclusive_state: u64,
        pub index: usize,
        pub fenced_reads: AtomicU32,
        pub interrupts: AtomicUsize,
    }

    loom::lazy_static! {
        pub static ref RECORDS: [Reader; THREADS] = std::array::from_fn(|index| Reader {
            holding: AtomicUsize::new(NOTHING),
            slow_path_bits: slow_path_bits(index, GROUPS),
            exclusive_state: exclusive_state(index, GROUPS),
            index,
            fenced_reads: AtomicU32::new(0),
            interrupts: AtomicUsize::new(0),
        });
    }

    impl Reader {
        pub fn current() -> &'static Self {
            &RECORDS[THREAD.with(|index| index.get())]
        }

        pub fn count() -> usize {
            RECORDS_IN_USE.get()
        }

        pub fn in_group(group: usize) -> impl Iterator<Item = &'static Self> {
            RECORDS[..Self::count()].iter().skip(group).step_by(GROUPS)
        }
    }

    pub struct ThreadSlot {
        pub reader: &'static Reader,
    }

    impl ThreadSlot {
        pub fn new() -> Self {
            Self::of(Reader::current())
        }

        pub fn of(reader: &'static Reader) -> Self {
            Self { reader }
        }

        pub fn assert_holds_no_lock(&self) {
            assert_eq!(self.reader.holding.load(Relaxed), NOTHING);
        }
    }
}

/// Loom fails the model if two accesses to the cell, one of them a write, are not ordered.
type Guarded = Lock<UnsafeCell<()>>;

/// A thread's index, and what it does.
type Part = (usize, fn(&Guarded));

fn read(lock: &Guarded) {
    lock.read().expect("no lock is held").with(|_| ());
}

fn write(lock: &Guarded) {
    let guard = lock.write(Intent::Required, || u32::MAX);
    guard.expect("every reader leaves").with_mut(|_| ());
}

/// Thread 0 takes a step so many times, and then once more while each other thread does its part.
/// One read marks it present, four drop the fences, and three writes make the lock exclusive.
fn check((times, step): (usize, fn(&Guarded)), others: &'static [Part], removed: Option<Guard>) {
    REMOVED.set(removed);
    RECORDS_IN_USE.set(others.iter().map(|(index, _)| index + 1).max().unwrap_or(1));
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(if others.len() > 1 { 2 } else { 3 });
    model.check(move || {
        let lock = Rc::new(Lock::new(UnsafeCell::new(())));
        reader::Reader::current();
        (0..times).for_each(|_| step(&lock));
        let threads = others.iter().map(|&(index, part)| {
            let lock = lock.clone();
            loom::thread::spawn(move || {
                THREAD.with(|own| own.set(index));
                part(&lock);
            })
        });
        let threads: Vec<_> = threads.collect();
        step(&lock);
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn a_writer_excludes_a_reader_in_each_mode() {
    for earlier_reads in 0..=4 {
        check(
            (earlier_reads, read),
            &[(1, |lock| {
                [write, read, write].iter().for_each(|step| step(lock))
            })],
            None,
        );
        check(
            (earlier_reads, read),
            &[(2, |lock| [read, write].iter().for_each(|step| step(lock)))],
            None,
        );
    }
}

#[test]
fn writers_exclude_each_other_and_a_second_reader() {
    for earlier_reads in [1, 4] {
        check((earlier_reads, read), &[(1, write), (2, read)], None);
        check((earlier_reads, read), &[(1, write), (2, write)], None);
    }
}

#[test]
#[should_panic(expected = "Causality violation")]
fn without_the_fences_the_model_fails() {
    check((1, read), &[(1, write)], Some(Guard::Fence));
}

#[test]
#[should_panic(expected = "Causality violation")]
fn without_the_barrier_the_model_fails() {
    check((4, read), &[(1, write)], Some(Guard::Barrier));
}

#[test]
fn another_thread_ends_an_exclusive_lock() {
    let write_and_read: fn(&Guarded) = |lock| [write, read].iter().for_each(|step| step(lock));
    for first in [(2, write as fn(&Guarded)), (3, write), (3, write_and_read)] {
        const OTHERS: &[Part] = &[(1, read), (1, write), (2, read), (2, write)];
        OTHERS.chunks(1).for_each(|other| check(first, other, None));
    }
    check((3, write), &[(1, read), (2, write)], None);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn without_the_barrier_an_exclusive_write_is_missed() {
    check((3, write), &[(1, read)], Some(Guard::Barrier));
}
