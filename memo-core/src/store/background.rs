//! The few threads that carry every store's connections and timers.
//!
//! Callers only wait for them, which any runtime can do, and so can a plain thread.

use std::cell::Cell;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::fork::PerProcess;
use super::{Error, ErrorKind};

/// The longest that one operation may take. Backends give up sooner, with a more exact cause.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_THREADS: usize = 4;

thread_local! {
    static IS_BACKGROUND: Cell<bool> = const { Cell::new(false) };
    static MAY_BLOCK: Cell<bool> = const { Cell::new(false) };
}

static RUNTIME: PerProcess<LazyLock<Runtime>> = PerProcess::new(|| LazyLock::new(start));

fn start() -> Runtime {
    let build = || {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Builder::new_multi_thread()
            .worker_threads(cores.min(MAX_THREADS))
            .thread_name("memo-store")
            .on_thread_start(|| IS_BACKGROUND.set(true))
            .enable_all()
            .build()
            .expect("failed to start the stores' threads")
    };
    match is_exiting() {
        true => std::thread::spawn(build)
            .join()
            .unwrap_or_else(|panic| resume_unwind(panic)),
        false => build(),
    }
}

/// Whether this thread has lost Tokio's thread-local state, as in a destructor or `atexit`. Tokio
/// then panics if the thread enters a runtime.
fn is_exiting() -> bool {
    Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed())
}

pub(super) fn is_current_thread() -> bool {
    IS_BACKGROUND.get()
}

pub(crate) fn spawn<F>(work: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    RUNTIME.spawn(work)
}

/// Boxed, because waiting is rare and a timer would double the size of every call's future.
pub(crate) fn sleep(span: Duration) -> Pin<Box<dyn Future<Output = ()> + Send + Sync>> {
    if is_exiting() {
        let timer = spawn(async move { tokio::time::sleep(span).await });
        return Box::pin(outcome(timer));
    }
    let _runtime = RUNTIME.enter();
    Box::pin(tokio::time::sleep(span))
}

/// `None` if `work` is not ready within `span`. Work that is ready at once sets no timer.
pub(crate) async fn within<T>(span: Duration, work: impl Future<Output = T>) -> Option<T> {
    let expiry = async {
        sleep(span).await;
        None
    };
    futures_lite::future::or(async { Some(work.await) }, expiry).await
}

pub(super) async fn in_time<T>(
    operation: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let answer = tokio::time::timeout(REPLY_TIMEOUT, operation).await;
    answer.unwrap_or_else(|_| Err(no_answer_within(REPLY_TIMEOUT)))
}

pub(crate) fn no_answer_within(span: Duration) -> Error {
    let message = format_args!("the store did not answer within {span:?}");
    Error::new(ErrorKind::NoReply, message)
}

/// Whatever goes wrong on the way to a connection, no request has been sent.
#[cfg(any(feature = "postgres", feature = "redis"))]
pub(super) async fn connect_in_time<T>(
    connect: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
    let cause = match within(CONNECT_TIMEOUT, connect).await {
        Some(Err(error)) if error.is_transient() => error.to_string(),
        Some(outcome) => return outcome,
        None => format!("no connection within {CONNECT_TIMEOUT:?}"),
    };
    Err(Error::new(ErrorKind::Unreachable, cause).context("cannot reach the server"))
}

/// Turns the one async implementation of each thing into its blocking twin.
#[inline]
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    // Inside a Tokio task that has used up its budget, a wait would otherwise never be woken.
    let mut work = std::pin::pin!(tokio::task::coop::unconstrained(work));
    // The memory store answers at once, and then there is nothing to park for.
    match work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(answer) => answer,
        Poll::Pending => park_until_ready(work),
    }
}

/// Keeps no parker in a thread-local, so it also works while the thread exits.
fn park_until_ready<T>(mut work: Pin<&mut impl Future<Output = T>>) -> T {
    let (parker, unparker) = parking::pair();
    let waker = Waker::from(unparker);
    loop {
        match work.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(answer) => return answer,
            Poll::Pending => parker.park(),
        }
    }
}

/// [`block_on`], where a backend may do its work on this thread instead of waking another.
pub(crate) fn block_here<T>(work: impl Future<Output = T>) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            MAY_BLOCK.set(self.0);
        }
    }
    let _restore = Restore(MAY_BLOCK.replace(true));
    block_on(work)
}

/// Whether this thread is in [`block_here`].
pub(crate) fn may_block() -> bool {
    MAY_BLOCK.get()
}

/// Runs `job` on a thread that may block: this one if it may, or else one of the stores'. Once
/// started, it runs to its end.
pub(crate) async fn unblock<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> T {
    if may_block() {
        return job();
    }
    // A burst of jobs must leave threads for `elsewhere`.
    static THREADS: PerProcess<Semaphore> = PerProcess::new(|| Semaphore::new(64));
    let in_turn = async {
        let _thread = THREADS.acquire().await;
        elsewhere(job).await
    };
    outcome(spawn(in_turn)).await
}

/// [`unblock`], never on this thread, so that the caller can stop waiting.
pub(crate) async fn elsewhere<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> T {
    outcome(RUNTIME.spawn_blocking(job)).await
}

async fn outcome<T>(task: JoinHandle<T>) -> T {
    let ended = task.await;
    ended.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}

/// Paces the repeats that get a request past a stale connection or a lost reply, while keeping the
/// error prompt when the store is down.
#[derive(Default)]
pub(crate) struct Retries {
    failures: u32,
    first_failure: Option<Instant>,
}

impl Retries {
    /// Waits before the next try, or gives the error back if there is to be none.
    pub(super) async fn after(&mut self, error: Error) -> Result<(), Error> {
        let failing_for = self
            .first_failure
            .get_or_insert_with(Instant::now)
            .elapsed();
        // A busy store has been waited for already.
        let may_retry = error.is_transient() && error.kind() != ErrorKind::Busy;
        if !may_retry || self.failures == 3 || failing_for > Duration::from_secs(1) {
            return Err(error);
        }
        sleep(Duration::from_millis(50) * self.failures).await;
        self.failures += 1;
        Ok(())
    }

    pub(crate) async fn run<T, F>(request: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut retries = Retries::default();
        loop {
            match request().await {
                Ok(answer) => return Ok(answer),
                Err(error) => retries.after(error).await?,
            }
        }
    }
}
