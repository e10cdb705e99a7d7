//! Random calls on every kind of cache, each checked as it returns. The soak runs them too.

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use futures_lite::future::{block_on, poll_once, yield_now};
use memo_core::{Builder, Cache, Policy, memoize};

// Enough for a cache to have several shards.
pub const CAPACITY: usize = 2_048;
pub const MAX_WEIGHT: u64 = 20_000_000;

/// It lives on the heap and names its key, so a freed, torn or misplaced one shows.
#[derive(Clone)]
pub struct Value(Vec<u64>);

impl Value {
    pub fn of(key: u64) -> Self {
        Self(vec![key; 1 + key as usize % 32])
    }

    pub fn check(&self, key: u64) {
        assert_eq!(self.0, Self::of(key).0);
    }
}

/// A cache for each way in which entries come and go.
pub fn caches() -> Vec<Cache<String, Value>> {
    let ms = Duration::from_millis;
    let bounded = || Cache::builder().capacity(CAPACITY);
    let listener = |key: &String, value: &Value, _| value.check(key.parse().unwrap());
    [
        bounded(),
        bounded().policy(Policy::Lru).on_evict(listener),
        bounded().max_weight(MAX_WEIGHT, |_, value| 1_000 * value.0.len() as u64),
        bounded().ttl(ms(20)).idle(ms(10)).error_ttl(ms(2)),
        bounded()
            .ttl(ms(30))
            .refresh_after(ms(5))
            .stale_if_error(ms(20))
            .on_evict(listener),
        bounded()
            .max_wait(Duration::from_micros(50))
            .cache_if(|value| value.0.len() > 2),
    ]
    .map(Builder::build)
    .into()
}

/// Lets other threads meet the run, now and then.
fn compute(key: u64) -> Value {
    if key.is_multiple_of(8) {
        thread::yield_now();
    }
    Value::of(key)
}

async fn compute_later(key: u64) -> Value {
    yield_now().await;
    compute(key)
}

/// Half are among the first few, so that threads collide.
fn pick(random: &mut Rng, keys: &Range<u64>) -> u64 {
    match random.bool() {
        true => keys.start + random.u64(..8),
        false => random.u64(keys.clone()),
    }
}

/// One random operation on a cache. Returns how many calls it adds to the statistics.
pub fn use_cache(cache: &Cache<String, Value>, random: &mut Rng, keys: &Range<u64>) -> u64 {
    let number = pick(random, keys);
    let key = &number.to_string();
    let (value, calls) = match random.u8(..100) {
        0..20 => (cache.get(key), 1),
        20..60 => (Some(cache.get_or_insert_with(key, || compute(number))), 1),
        60..68 => {
            let fallible = || random.bool().then(|| compute(number)).ok_or(key.clone());
            let result = cache.try_get_or_insert_keeping_errors(key, fallible);
            (result.map_err(|error| assert_eq!(&error, key)).ok(), 1)
        }
        68..76 => {
            let call = cache.get_or_insert_with_async(key, || compute_later(number));
            (Some(block_on(call)), 1)
        }
        76..80 => (Some(cache.refresh(key, || compute(number))), 1),
        80..84 => (cache.peek(key), 0),
        84..92 => {
            cache.insert(key.clone(), Value::of(number));
            (None, 0)
        }
        92..99 => {
            cache.invalidate(key);
            (None, 0)
        }
        _ => {
            change_everything(cache, random);
            (None, 0)
        }
    };
    value.inspect(|value| value.check(number));
    let stats = cache.stats();
    assert!(stats.entries <= CAPACITY as u64 && stats.weight <= MAX_WEIGHT);
    calls
}

/// Mostly does nothing, so that the caches get to fill.
fn change_everything(cache: &Cache<String, Value>, random: &mut Rng) {
    match random.u8(..) {
        0 => cache.clear(),
        1 => _ = cache.invalidate_if(|_, value| value.0.len() == 1),
        2 => {
            cache.set_capacity(random.usize(..CAPACITY));
            cache.set_capacity(CAPACITY);
        }
        3..8 => _ = cache.purge_expired(),
        8..12 => cache
            .iter()
            .for_each(|(key, value)| value.check(key.parse().unwrap())),
        _ => {}
    }
}

/// A call that panics or is dropped half way, whether it was running or waiting.
pub fn give_up(cache: &Cache<String, Value>, random: &mut Rng, keys: &Range<u64>) {
    let number = pick(random, keys);
    let key = &number.to_string();
    let value = if random.bool() {
        let call = cache.get_or_insert_with_async(key, || compute_later(number));
        block_on(poll_once(call))
    } else {
        let call = || cache.get_or_insert_with(key, || panic::resume_unwind(Box::new(())));
        panic::catch_unwind(AssertUnwindSafe(call)).ok()
    };
    value.inspect(|value| value.check(number));
}

/// Recursive and with no stated bound, so it draws on the recursion budget.
#[memoize(handle)]
fn steps_to_round(number: u64) -> Box<u64> {
    match number % 16 {
        0 => Box::new(0),
        _ => Box::new(*steps_to_round(number - 1) + 1),
    }
}

#[memoize(handle, thread_local, capacity = 64)]
fn per_thread(key: u64) -> Rc<Value> {
    Rc::new(Value::of(key))
}

#[memoize(unbounded, ttl = "20ms")]
async fn expiring(key: u64) -> Value {
    compute_later(key).await
}

struct Instance(Cache<u64, Value>);

impl Instance {
    #[memoize(cache = self.0)]
    fn value(&self, key: u64) -> Value {
        Value::of(key)
    }
}

/// One random call of a memoized function.
pub fn call_function(random: &mut Rng, keys: &Range<u64>) {
    let key = pick(random, keys);
    match random.u8(..16) {
        0..5 => assert_eq!(*steps_to_round(key), key % 16),
        5..9 => per_thread(key).check(key),
        9..13 => block_on(expiring(key)).check(key),
        13 => Instance(Cache::new(4)).value(key).check(key),
        14 => _ = steps_to_round::invalidate(key),
        _ => _ = per_thread::invalidate(key),
    }
}

/// Runs `work` on new threads, each with a generator of its own, and waits until they have exited.
pub fn on_threads<T: Send>(count: u64, seed: u64, work: impl Fn(&mut Rng) -> T + Sync) -> Vec<T> {
    let work = &work;
    thread::scope(|scope| {
        let start = |number| scope.spawn(move || work(&mut Rng::with_seed(seed << 8 | number)));
        let threads: Vec<_> = (0..count).map(start).collect();
        let results = threads.into_iter().map(|thread| thread.join().unwrap());
        results.collect()
    })
}
