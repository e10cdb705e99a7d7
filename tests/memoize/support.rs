//! Counting body runs, and steering threads into a chosen order.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Condvar, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// Far longer than any test needs. It turns a hang into a failure.
pub const HANG: Duration = Duration::from_secs(50);

/// A counter for a `static`.
pub struct Runs(AtomicUsize);

impl Runs {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Counts a run, and returns its number, from 1.
    pub fn tick(&self) -> usize {
        self.0.fetch_add(1, SeqCst) + 1
    }

    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }
}

/// Holds threads until it is opened.
pub struct Gate(Mutex<bool>, Condvar);

impl Gate {
    pub const fn new() -> Self {
        Self(Mutex::new(false), Condvar::new())
    }

    pub fn open(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_all();
    }

    pub fn pass(&self) {
        let (open, _) = self
            .1
            .wait_timeout_while(self.0.lock().unwrap(), HANG, |open| !*open)
            .unwrap();
        assert!(*open, "the gate was never opened");
    }
}

pub fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < HANG, "the condition never held");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `work` on this many threads, released together.
pub fn on_threads<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (barrier, work) = (&Barrier::new(count), &work);
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count)
            .map(|number| {
                scope.spawn(move || {
                    barrier.wait();
                    work(number)
                })
            })
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

/// Fails if `work` hangs.
pub fn finishes<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(work()));
    receiver.recv_timeout(HANG).expect("it hung or panicked")
}

pub fn sleep_ms(milliseconds: u64) {
    thread::sleep(Duration::from_millis(milliseconds));
}

/// Polls a future once. A call that has to wait is then waiting, with no race.
pub fn poll_once<F: Future + Unpin>(future: &mut F) -> Option<F::Output> {
    futures_lite::future::block_on(futures_lite::future::poll_once(future))
}
