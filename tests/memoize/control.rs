//! `handle`, `cache = EXPR`, `on_evict` and the registry.

use std::hash::Hash;
use std::panic::catch_unwind;
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;

use futures_lite::future::block_on;
use memo_core::{Cache, Cause, Status, memoize};

use crate::support::{Gate, Runs};

mod fees {
    use crate::support::Runs;

    pub type Outcome = Result<usize, String>;

    #[memo_core::memoize(handle, skip(runs))]
    pub fn get_fee(runs: &Runs, region: &str, mut product: u64) -> Outcome {
        product %= 1000;
        if product == 0 {
            Err(region.into())
        } else {
            Ok(runs.tick())
        }
    }
}

#[test]
fn one_import_brings_the_function_and_its_handle() {
    use fees::get_fee;
    let runs = &Runs::new();
    assert_eq!((get_fee::peek("eu", 1), get_fee::is_empty()), (None, true));
    assert_eq!(
        get_fee::with_status(runs, "eu", 1),
        (Ok(1), Status::Computed)
    );
    assert_eq!(get_fee::with_status(runs, "eu", 1), (Ok(1), Status::Hit));
    assert_eq!(
        (get_fee::uncached(runs, "eu", 1), get_fee::peek("eu", 1)),
        (Ok(2), Some(1))
    );
    assert_eq!(
        (get_fee::refresh(runs, "eu", 1), get_fee(runs, "eu", 1)),
        (Ok(3), Ok(3))
    );
    assert_eq!(
        [get_fee::invalidate("eu", 1), get_fee::invalidate("eu", 1)],
        [true, false]
    );

    get_fee::insert("us", 0, 50);
    assert_eq!(get_fee::refresh(runs, "us", 0), Err("us".into()));
    assert_eq!(
        get_fee(runs, "us", 0),
        Ok(50),
        "a failed refresh keeps the old value"
    );

    (1..=10).for_each(|product| get_fee::insert("eu", product, product as usize));
    assert_eq!(
        get_fee::invalidate_if(|(region, _), fee| region == "eu" && *fee > 6),
        4
    );
    assert_eq!(get_fee::len(), 7);
    get_fee::set_capacity(2);
    assert_eq!(get_fee::len(), 2);
    get_fee::clear();
    assert_eq!(get_fee::len(), 0);
}

#[test]
fn handles_of_async_generic_and_renamed_functions() {
    #[memoize(handle = Lengths)]
    async fn length<T>(items: &[T]) -> Result<usize, &str>
    where
        T: Clone + Eq + Hash + Send + Sync + 'static,
    {
        Ok(items.len())
    }
    #[memoize(handle)]
    fn parse<T: std::str::FromStr + Clone + Send + Sync + 'static>(
        text: &str,
    ) -> Result<T, T::Err> {
        text.parse()
    }
    Lengths::set_capacity(1);
    Lengths::insert(&[1_u8], 9);
    assert_eq!(
        [block_on(length(&[1_u8])), block_on(length(&[1_u16]))],
        [Ok(9), Ok(1)]
    );
    assert_eq!(block_on(Lengths::refresh(&[1_u8])), Ok(1));
    assert_eq!(
        (
            block_on(Lengths::uncached(&[1, 2])),
            block_on(length(&[2_u16]))
        ),
        (Ok(2), Ok(1))
    );
    assert_eq!(
        Lengths::len(),
        2,
        "a capacity set early applies to each instantiation"
    );
    assert_eq!(Lengths::invalidate_if::<u8>(|_, _| true), 1);
    assert!(memo_core::caches().find("length<u8>").is_some());

    assert_eq!(
        (
            parse::<u8>("7"),
            parse::peek::<u8>("7"),
            parse::peek::<i8>("7")
        ),
        (Ok(7), Some(7), None)
    );
}

#[test]
fn options_are_evaluated_once() {
    static EVALUATIONS: Runs = Runs::new();
    #[memoize(handle, capacity = EVALUATIONS.tick() + 1, cache_if = { let least = EVALUATIONS.tick(); move |value| matches!(value, n if usize::from(*n) >= least) })]
    fn echo(n: u8) -> u8 {
        n
    }
    echo::insert(0, 0);
    assert_eq!((echo(1), echo::peek(1)), (1, None));
    (0..9).for_each(|n| _ = echo(n));
    assert_eq!((echo::len(), EVALUATIONS.get()), (2, 2));
}

#[test]
fn on_evict_gives_the_cause_and_may_use_the_function() {
    static LEFT: Mutex<Vec<(u8, u8, Cause, Option<u8>)>> = Mutex::new(Vec::new());
    #[memoize(handle, capacity = 1, on_evict = |key, value, cause| {
        assert!(!echo::invalidate(0));
        LEFT.lock().unwrap().push((*key, *value, cause, echo::peek(*key)));
    })]
    fn echo(key: u8) -> u8 {
        key
    }
    echo(1);
    echo(2);
    echo::insert(2, 20);
    echo::invalidate(2);
    echo(3);
    echo::clear();
    let expected = [
        (1, 1, Cause::Evicted, None),
        (2, 2, Cause::Replaced, Some(20)),
        (2, 20, Cause::Invalidated, None),
        (3, 3, Cause::Cleared, None),
    ];
    assert_eq!(*LEFT.lock().unwrap(), expected);
}

#[test]
fn each_instance_may_own_a_cache() {
    struct Shop {
        markup: u32,
        prices: Cache<String, u32>,
        totals: Arc<Cache<(), u32>>,
    }
    impl Shop {
        #[memoize(cache = self.prices, name = "shop prices")]
        fn price(&self, item: &str) -> Result<u32, ()> {
            Ok(item.len() as u32 + self.markup)
        }
        #[memoize(cache = self.totals)]
        async fn raise(&mut self) -> u32 {
            self.markup += 1;
            self.markup
        }
    }
    let [mut a, b] = [10, 20].map(|markup| Shop {
        markup,
        prices: Cache::new(5),
        totals: Arc::default(),
    });
    assert_eq!(
        [a.price("tea"), b.price("tea"), a.price("tea")],
        [Ok(13), Ok(23), Ok(13)]
    );
    assert_eq!([block_on(a.raise()), block_on(a.raise())], [11, 11]);
    a.prices.invalidate("tea");
    assert_eq!((a.price("tea"), b.prices.peek("tea")), (Ok(14), Some(23)));

    drop(a);
    let stats = memo_core::caches().find("shop prices").unwrap().stats();
    assert_eq!((stats.hits, stats.misses, stats.entries), (1, 3, 1));
}

#[test]
fn a_static_cache_serves_one_function() {
    static CACHE: LazyLock<Cache<u8, u8>> = LazyLock::new(|| Cache::builder().capacity(5).build());
    #[memoize(cache = CACHE, handle)]
    fn times<const N: u8>(n: u8) -> u8 {
        n * N
    }
    #[memoize(cache = CACHE)]
    fn other(n: u8) -> u8 {
        n
    }
    assert_eq!(
        (times::<2>(4), CACHE.get(&4), times::len()),
        (8, Some(8), 1)
    );
    for intruder in [times::<3>, other] {
        let message = *catch_unwind(|| intruder(4))
            .unwrap_err()
            .downcast::<String>()
            .unwrap();
        assert!(
            message.contains("already serves") && message.contains("times<2>"),
            "{message}"
        );
    }
    assert_eq!(times::invalidate_if(|key, _| *key == 4), 1);
}

#[test]
fn the_registry_lists_functions_that_have_run() {
    #[memoize]
    fn listed<T: Default + ToString>(n: u8) -> String {
        T::default().to_string().repeat(n.into())
    }
    assert!(memo_core::caches().find("listed<u8>").is_none());
    (0..4).for_each(|n| _ = listed::<u8>(n % 3));

    let caches = memo_core::caches();
    let cache = caches.find("listed<u8>").unwrap();
    assert_eq!(
        cache.name(),
        concat!(
            module_path!(),
            "::the_registry_lists_functions_that_have_run::listed<u8>"
        )
    );
    let table = caches.to_string();
    let row = table
        .lines()
        .find(|line| line.starts_with(cache.name()))
        .unwrap();
    assert_eq!(
        row.split_whitespace().skip(1).take(5).collect::<Vec<_>>(),
        ["1", "3", "0", "25.0%", "3"]
    );
    assert_eq!(
        row.chars().count(),
        table.lines().next().unwrap().chars().count()
    );

    cache.set_capacity(2);
    assert_eq!((cache.len(), cache.purge_expired()), (2, 0));
    cache.clear();
    assert!(cache.is_empty());
}

#[test]
fn a_long_clear_or_invalidate_if_stalls_no_other_function() {
    static INSIDE: [Gate; 2] = [Gate::new(), Gate::new()];
    static RELEASE: [Gate; 2] = [Gate::new(), Gate::new()];
    fn pause(phase: usize) -> bool {
        INSIDE[phase].open();
        RELEASE[phase].pass();
        false
    }
    #[memoize(handle, on_evict = |_, _, _| _ = pause(1))]
    fn busy(n: u8) -> u8 {
        n
    }
    #[memoize(handle)]
    fn bystander(n: usize) -> usize {
        n
    }
    busy(1);
    let slow = thread::spawn(|| (busy::invalidate_if(|_, _| pause(0)), busy::clear()));
    for phase in 0..2 {
        INSIDE[phase].pass();
        assert_eq!([bystander(phase), bystander(phase)], [phase; 2]);
        assert!(memo_core::caches().to_string().contains("bystander"));
        RELEASE[phase].open();
    }
    slow.join().unwrap();
    assert_eq!(bystander::stats().hits, 2);
}

static PRICES: Cache<(u32, u32), u32> = Cache::new(10);

#[test]
fn self_stays_in_the_key_unless_the_cache_is_its_own() {
    trait Priced {
        fn price(self, base: u32) -> u32;
    }
    impl Priced for u32 {
        #[memoize(cache = self::PRICES, cache_if = |price| *price < 30)]
        fn price(self, base: u32) -> u32 {
            self + base
        }
    }
    assert_eq!(
        ([10, 20, 30].map(|markup| markup.price(1)), PRICES.len()),
        ([11, 21, 31], 2)
    );
}

#[test]
fn invalidate_if_removes_kept_errors() {
    #[memoize(handle, skip(result), error_ttl = "1h")]
    fn read(result: Result<u8, u8>) -> Result<u8, u8> {
        result
    }
    assert_eq!([read(Err(1)), read(Ok(2))], [Err(1); 2]);
    read::invalidate_if(|(), _| false);
    assert_eq!(read(Ok(2)), Ok(2));
}

#[test]
fn a_handle_may_hold_functions_and_ignore_arguments() {
    #[memoize(handle, key = prefix.split_once('@'))]
    fn matcher(prefix: &str, limit: usize) -> Arc<dyn Fn(&str) -> bool + Send + Sync> {
        let prefix = prefix.to_owned();
        Arc::new(move |text| text.starts_with(&prefix) && text.len() < limit)
    }
    assert!(matcher("a@b", 9)("a@bc"));
    assert!(matcher::peek("a@b", 0).is_some_and(|matches| matches("a@b")));
}
