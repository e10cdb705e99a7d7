//! The threads that run the background refreshes of functions that are not async.
//!
//! They start on demand, end when idle, and are never joined, so none keeps the process from exiting.

use std::collections::VecDeque;
use std::time::Duration;
use std::{mem, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};

const MAX_THREADS: usize = 8;
/// So that a source which hangs leaves threads for other caches.
const MAX_THREADS_PER_CACHE: usize = MAX_THREADS / 2;
const MAX_QUEUED: usize = 1024;
const LINGER: Duration = Duration::from_secs(10);

/// It must not panic.
pub type RefreshJob = Box<dyn FnOnce() + Send>;

struct RefreshPool {
    /// Each job with the address of its cache.
    queue: VecDeque<(usize, RefreshJob)>,
    /// The caches of the jobs that are running.
    running: Vec<usize>,
    threads: usize,
    idle: usize,
    /// The process that has those threads.
    process: u32,
}

static POOL: Mutex<RefreshPool> = Mutex::new(RefreshPool {
    queue: VecDeque::new(),
    running: Vec::new(),
    threads: 0,
    idle: 0,
    process: 0,
});
static QUEUED: Condvar = Condvar::new();

/// Drops the job if the queue is full, or if there is no thread and none can be started.
pub fn submit(cache: usize, job: RefreshJob) {
    let _inherited;
    let mut pool = POOL.lock();
    let process = if cfg!(unix) { std::process::id() } else { 0 };
    if mem::replace(&mut pool.process, process) != process {
        // The child of a fork has none of its parent's threads.
        (pool.threads, pool.idle, pool.running) = (0, 0, Vec::new());
        _inherited = mem::take(&mut pool.queue);
    }
    if pool.queue.len() >= pool.idle && pool.threads < MAX_THREADS {
        let started = thread::Builder::new()
            .name("memo-refresh".into())
            .spawn(work);
        pool.threads += usize::from(started.is_ok());
    }
    if pool.threads > 0 && pool.queue.len() < MAX_QUEUED {
        pool.queue.push_back((cache, job));
        QUEUED.notify_one();
    }
}

impl RefreshPool {
    /// The place of the first job whose cache may have another thread.
    fn next(&self) -> Option<usize> {
        let threads_of = |cache| self.running.iter().filter(|&other| other == cache).count();
        (self.queue.iter()).position(|(cache, _)| threads_of(cache) < MAX_THREADS_PER_CACHE)
    }
}

fn work() {
    let mut pool = POOL.lock();
    loop {
        if let Some((cache, job)) = pool.next().and_then(|at| pool.queue.remove(at)) {
            pool.running.push(cache);
            MutexGuard::unlocked(&mut pool, job);
            if let Some(at) = pool.running.iter().position(|&other| other == cache) {
                pool.running.swap_remove(at);
            }
            continue;
        }
        pool.idle += 1;
        let timed_out = QUEUED.wait_for(&mut pool, LINGER).timed_out();
        pool.idle -= 1;
        if timed_out && pool.next().is_none() {
            pool.threads -= 1;
            return;
        }
    }
}
