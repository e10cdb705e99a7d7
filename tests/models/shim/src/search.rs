//! Runs a model under every schedule that interrupts a running thread at most a few times.
//!
//! Most atomics in the cache are counters of one thread's own, and to interrupt a thread at those
//! shows nothing new. So an atomic is a scheduling point only if one made at the same place in the
//! source was written by one thread and used by another. The search repeats until it finds no more
//! such places.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use shuttle::scheduler::{Schedule, Scheduler, Task, TaskId};
use shuttle::{Config, FailurePersistence, MaxSteps, Runner};

use crate::local;

/// The model's first thread only sets up, starts the others and checks the outcome.
const MAIN: usize = 0;

static EXECUTION: AtomicU64 = AtomicU64::new(0);

thread_local! {
    // Shuttle runs all of a model's threads on one real thread.
    static CONTENDED: RefCell<HashSet<*const Location<'static>>> = RefCell::default();
    static RUNNING: Cell<usize> = const { Cell::new(MAIN) };
}

pub fn execution() -> u64 {
    EXECUTION.load(Relaxed)
}

pub fn running() -> usize {
    RUNNING.get()
}

/// Who has used an atomic.
pub struct Usage {
    made_at: &'static Location<'static>,
    threads: AtomicU64,
    written: AtomicBool,
}

impl Usage {
    #[track_caller]
    pub const fn new() -> Self {
        Self {
            made_at: Location::caller(),
            threads: AtomicU64::new(0),
            written: AtomicBool::new(false),
        }
    }

    pub fn reset(&self) {
        self.threads.store(0, Relaxed);
        self.written.store(false, Relaxed);
    }

    pub fn access(&self, writes: bool) {
        if RUNNING.get() == MAIN {
            return;
        }
        let own = 1 << RUNNING.get();
        let is_shared = self.threads.fetch_or(own, Relaxed) & !own != 0;
        let is_written = self.written.fetch_or(writes, Relaxed) || writes;
        let is_contended = CONTENDED.with_borrow_mut(|places| {
            if is_shared && is_written {
                places.insert(self.made_at);
            }
            places.contains(&(self.made_at as _))
        });
        if is_contended {
            shuttle::thread::sleep(Duration::ZERO);
        }
    }
}

/// A depth-first search over the choices of which thread runs next.
#[derive(Default)]
struct Search {
    most_preemptions: usize,
    /// For each choice so far: the option taken, and how many there were.
    path: Vec<(usize, usize)>,
    depth: usize,
    preemptions: usize,
    /// How many places were known to be contended when this pass began.
    known: Option<usize>,
}

impl Search {
    fn choose(&mut self, options: usize) -> usize {
        if self.depth == self.path.len() {
            self.path.push((0, options));
        }
        let (taken, before) = self.path[self.depth];
        self.depth += 1;
        if before == options {
            return taken;
        }
        assert!(self.has_learnt(), "the model is not deterministic");
        0
    }

    fn has_learnt(&self) -> bool {
        self.known != Some(CONTENDED.with_borrow(HashSet::len))
    }
}

impl Scheduler for Search {
    fn new_execution(&mut self) -> Option<Schedule> {
        if self.has_learnt() {
            self.known = Some(CONTENDED.with_borrow(HashSet::len));
            self.path.clear();
        } else {
            let last_open = self.path.iter().rposition(|(taken, of)| taken + 1 < *of)?;
            self.path.truncate(last_open + 1);
            self.path[last_open].0 += 1;
        }
        (self.depth, self.preemptions) = (0, 0);
        EXECUTION.fetch_add(1, Relaxed);
        RUNNING.set(MAIN);
        local::forget_all();
        Some(Schedule::new(0))
    }

    fn next_task(&mut self, tasks: &[&Task], _: Option<TaskId>, yields: bool) -> Option<TaskId> {
        let current = RUNNING.get();
        let runnable = tasks.iter().filter(|task| task.runnable());
        let mut ready: Vec<usize> = runnable.map(|task| task.id().into()).collect();
        // In turn, from the current thread on.
        ready.sort_by_key(|&thread| thread.wrapping_sub(current));
        let next = if ready[0] != current {
            self.choose(ready.len())
        } else if yields {
            // It spins until another thread has moved.
            1 % ready.len()
        } else if current == MAIN || self.preemptions == self.most_preemptions {
            0
        } else {
            let next = self.choose(ready.len());
            self.preemptions += usize::from(next != 0);
            next
        };
        RUNNING.set(ready[next]);
        Some(ready[next].into())
    }

    fn next_u64(&mut self) -> u64 {
        unreachable!("models use no random numbers")
    }
}

/// Panics if the model panics, deadlocks or spins for ever under some schedule.
pub fn check(model: impl Fn() + Send + Sync + 'static) {
    // The cache has statics, so models take turns.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);

    let most = std::env::var("MEMO_MODEL_PREEMPTIONS").map_or(Ok(2), |most| most.parse());
    let search = Search {
        most_preemptions: most.expect("MEMO_MODEL_PREEMPTIONS is a whole number"),
        ..Search::default()
    };
    let mut config = Config::new();
    config.failure_persistence = FailurePersistence::None;
    config.max_steps = MaxSteps::FailAfter(20_000);
    CONTENDED.take();
    let schedules = Runner::new(search, config).run(model);
    println!("{schedules} schedules");
}
