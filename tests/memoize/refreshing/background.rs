use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use futures_lite::future::block_on;
use memo_core::test_util::Sandbox;
use memo_core::{Cache, RefreshError, RefreshFailure, Status, memoize};

use crate::support::{Gate, Runs, on_threads, sleep_ms, wait_until};

const MINUTE: Duration = Duration::from_secs(60);

/// What has been reported of the function with this name.
fn reported(name: &str) -> Vec<RefreshFailure> {
    static ERRORS: Mutex<Vec<RefreshError>> = Mutex::new(Vec::new());
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        memo_core::on_refresh_error(|error| ERRORS.lock().unwrap().push(error.clone()))
    });
    let errors = ERRORS.lock().unwrap();
    let own = errors.iter().filter(|error| error.function == name);
    own.map(|error| error.cause).collect()
}

#[test]
fn no_caller_waits_and_one_refresh_runs() {
    static RUNS: Runs = Runs::new();
    static GATE: Gate = Gate::new();
    #[memoize(handle, refresh_after = "1m", ttl = "1h", background)]
    fn rate(currency: &str, market: Option<&str>) -> (String, usize) {
        let run = RUNS.tick();
        if run > 1 {
            GATE.pass();
        }
        (format!("{currency}{}", market.unwrap_or_default()), run)
    }
    let sandbox = Sandbox::new();
    let call = || rate::with_status(&String::from("EUR"), Some(&String::from("/spot")));
    assert_eq!(call(), (("EUR/spot".into(), 1), Status::Computed));
    sandbox.advance(MINUTE);
    on_threads(16, |_| {
        assert_eq!(sandbox.run(call), (("EUR/spot".into(), 1), Status::Hit))
    });
    GATE.open();
    wait_until(|| call().0 == ("EUR/spot".into(), 2));
    let stats = rate::stats();
    assert_eq!((RUNS.get(), stats.misses, stats.refreshes), (2, 1, 1));
}

#[tokio::test]
async fn an_async_function_refreshes_where_it_is_told() {
    static RUNS: Runs = Runs::new();
    #[memoize(refresh_after = "1m", background = tokio::spawn)]
    async fn rate(currency: &str) -> Result<usize, std::io::Error> {
        tokio::task::yield_now().await;
        Ok(RUNS.tick() * currency.len())
    }
    let sandbox = Sandbox::new();
    assert_eq!(tokio::spawn(rate("EUR")).await.unwrap().unwrap(), 3);
    sandbox.advance(MINUTE);
    assert_eq!(
        (
            rate("EUR").await.unwrap(),
            rate("EUR").await.unwrap(),
            RUNS.get()
        ),
        (3, 3, 1)
    );
    for _ in 0..10 {
        tokio::task::yield_now().await;
    }
    assert_eq!((rate("EUR").await.unwrap(), RUNS.get()), (6, 2));
}

#[test]
fn a_method_is_refreshed_on_a_clone() {
    #[derive(Clone)]
    struct Client {
        runs: Arc<Runs>,
        cache: Arc<Cache<u32, usize>>,
    }
    impl Client {
        #[memoize(cache = self.cache, background)]
        fn own(&self, id: u32) -> usize {
            self.runs.tick() + id as usize
        }
        #[memoize(skip(self), refresh_after = "1m", background = |task| std::thread::spawn(|| block_on(task)))]
        async fn shared(&self) -> usize {
            struct Inner(usize);
            impl Inner {
                fn get(&self) -> usize {
                    self.0
                }
            }
            Inner(self.runs.tick()).get()
        }
    }
    let sandbox = Sandbox::new();
    let (runs, cache) = (
        Arc::new(Runs::new()),
        Cache::builder().refresh_after(MINUTE).build().into(),
    );
    let client = Client { runs, cache };
    assert_eq!((client.own(10), block_on(client.shared())), (11, 2));
    sandbox.advance(MINUTE);
    assert_eq!(client.own(10), 11);
    wait_until(|| client.own(10) == 13);
    assert_eq!(block_on(client.shared()), 2);
    wait_until(|| block_on(client.shared()) == 4);
}

#[test]
fn an_invalidation_beats_a_refresh() {
    static RUNS: Runs = Runs::new();
    static GATE: Gate = Gate::new();
    #[memoize(handle, refresh_after = "1m", background, skip(alive))]
    fn rate(alive: Arc<()>) -> usize {
        let run = RUNS.tick();
        if run == 2 {
            GATE.pass();
        }
        drop(alive);
        run
    }
    let (sandbox, alive) = (Sandbox::new(), Arc::new(()));
    rate(Arc::default());
    sandbox.advance(MINUTE);
    assert_eq!(rate(alive.clone()), 1);
    wait_until(|| RUNS.get() == 2);
    rate::invalidate();
    assert_eq!(rate(Arc::default()), 3);
    GATE.open();
    wait_until(|| Arc::strong_count(&alive) == 1);
    sleep_ms(20);
    assert_eq!(rate::peek(), Some(3));
}

#[test]
fn an_error_or_a_panic_is_reported_and_the_value_stays_until_its_limit() {
    static RUNS: Runs = Runs::new();
    #[memoize(
        handle,
        name = "failing",
        refresh_after = "1m",
        ttl = "10m",
        error_ttl = "30s",
        background
    )]
    fn rate() -> Result<u32, ()> {
        match RUNS.tick() {
            1 => Ok(1),
            3 => panic!("broken"),
            _ => Err(()),
        }
    }
    let sandbox = Sandbox::new();
    assert_eq!((reported("failing"), rate()), (vec![], Ok(1)));
    for failures in 1..=2 {
        sandbox.advance(MINUTE);
        wait_until(|| rate() == Ok(1) && reported("failing").len() == failures);
        assert_eq!((rate(), RUNS.get()), (Ok(1), failures + 1));
    }
    assert_eq!(
        reported("failing"),
        [RefreshFailure::Failed, RefreshFailure::Panicked]
    );
    sandbox.advance(8 * MINUTE);
    assert_eq!((rate(), rate::stats().refresh_errors), (Err(()), 2));
}

#[test]
fn a_refresh_that_hangs_is_reported_and_replaced() {
    static RUNS: Runs = Runs::new();
    static GATE: Gate = Gate::new();
    #[memoize(name = "hanging", refresh_after = "1m", max_wait = "500ms", background)]
    fn rate() -> usize {
        let run = RUNS.tick();
        if run == 2 {
            GATE.pass();
        }
        run
    }
    let sandbox = Sandbox::new();
    assert_eq!((reported("hanging"), rate()), (vec![], 1));
    sandbox.advance(MINUTE);
    wait_until(|| rate() > 2);
    assert_eq!(reported("hanging"), [RefreshFailure::Overdue]);
    GATE.open();
}

#[test]
fn a_refresh_that_hangs_does_not_keep_the_value_alive() {
    static RUNS: Runs = Runs::new();
    static GATE: Gate = Gate::new();
    #[memoize(name = "outlasting", refresh_after = "1m", ttl = "2m", background)]
    fn rate() -> usize {
        let run = RUNS.tick();
        if run == 2 {
            GATE.pass();
        }
        run
    }
    let sandbox = Sandbox::new();
    assert_eq!((reported("outlasting"), rate()), (vec![], 1));
    sandbox.advance(MINUTE);
    wait_until(|| rate() == 1 && RUNS.get() == 2);
    sandbox.advance(MINUTE);
    assert_eq!(
        (rate(), reported("outlasting")),
        (3, vec![RefreshFailure::Overdue])
    );
    GATE.open();
}

#[test]
fn a_runtime_that_is_gone_is_reported() {
    static RUNS: Runs = Runs::new();
    #[memoize(handle, name = "homeless", refresh_after = "1m", ttl = "2m", background = tokio::spawn)]
    async fn rate() -> usize {
        RUNS.tick()
    }
    let sandbox = Sandbox::new();
    assert_eq!((reported("homeless"), block_on(rate())), (vec![], 1));
    sandbox.advance(MINUTE);
    assert_eq!(block_on(rate()), 1);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    assert_eq!(runtime.block_on(rate()), 1);
    drop(runtime);
    assert_eq!(
        (reported("homeless"), rate::stats().refresh_errors),
        (vec![RefreshFailure::Dropped], 2)
    );
    sandbox.advance(MINUTE);
    assert_eq!(block_on(rate()), 2);
}
