//! Small and large caches, and short and long keys, through `Cache`.

use memo_core::Cache;

use super::{CALLS, LockedLru, Quick, body, fresh};
use memo_bench_support::race::{Track, ours, peer, reference};

fn uniform(distinct: usize, calls: usize) -> impl Fn(u64) -> Vec<u64> {
    move |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..calls).map(|_| random.u64(..distinct as u64)).collect()
    }
}

pub fn run(track: &mut Track) {
    for capacity in [16, 1000, 100_000, 10_000_000] {
        let [hit, miss] = ["hit", "all misses"].map(|work| format!("{work}, capacity {capacity}"));
        if !track.wants(&hit) && !track.wants(&miss) {
            continue;
        }
        let (cache, quick, lru) = (
            Cache::new(capacity),
            Quick::new(capacity),
            LockedLru::new(capacity),
        );
        let memo = |key: &u64| cache.get_or_insert_with(key, || body(*key));
        let locked = |key: &u64| lru.call(key, || body(*key));
        let fill = |keys: std::ops::Range<u64>| {
            keys.for_each(|key| _ = (memo(&key), locked(&key), quick.call(&key, || body(key))))
        };
        // Half full, since some of a peer's shards overflow before the whole is full.
        fill(0..capacity as u64 / 2);
        let hits = [
            ours(memo),
            peer("quick_cache", |key| quick.call(key, || body(*key))),
            peer("Mutex<LruCache>", locked),
        ];
        track.race(&hit, 1, uniform(capacity / 2, CALLS), &hits);

        fill(0..capacity as u64 * 11 / 10);
        let quick = peer("quick_cache", |key| quick.single_flight(key, || body(*key)));
        let misses = [ours(memo), quick, reference("Mutex<LruCache>", locked)];
        for threads in [1, 2] {
            track.race(&miss, threads, fresh(CALLS / 3), &misses);
        }
    }

    for bytes in [8, 64, 512, 4096] {
        let texts: Vec<_> = (0..256).map(|n| format!("{n:0bytes$}")).collect();
        let (cache, quick, lru) = (Cache::new(1024), Quick::new(1024), LockedLru::new(1024));
        let contenders = [
            ours(|text: &&str| cache.get_or_insert_with(*text, || 1)),
            peer("quick_cache", |text: &&str| quick.call(*text, || 1)),
            peer("Mutex<LruCache>", |text: &&str| lru.call(*text, || 1)),
        ];
        let keys = |seed| {
            uniform(256, CALLS / 3)(seed)
                .iter()
                .map(|&n| &*texts[n as usize])
                .collect()
        };
        track.race(&format!("hit, key of {bytes} bytes"), 1, keys, &contenders);
    }
}
