//! Batches beside `DataLoader` with its cache. The source answers at once, so only overhead is timed.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_graphql::dataloader::{DataLoader, HashMapCache, Loader};
use memo_core::memoize;
use tokio::runtime::{Builder, Runtime};

use memo_bench_support::race::{Track, ours, peer};

const ROUNDS: u64 = 21;
const KEYS_IN_A_ROUND: usize = 20_000;

fn load(ids: &[u64]) -> HashMap<u64, u64> {
    ids.iter().map(|&id| (id, id + 1)).collect()
}

struct Source;

impl Loader<u64> for Source {
    type Value = u64;
    type Error = Infallible;

    async fn load(&self, ids: &[u64]) -> Result<HashMap<u64, u64>, Infallible> {
        Ok(load(ids))
    }
}

fn data_loader(max_batch: usize) -> DataLoader<Source, HashMapCache> {
    DataLoader::with_cache(Source, tokio::spawn, HashMapCache::default()).max_batch_size(max_batch)
}

fn new_ids(count: usize) -> impl Iterator<Item = u64> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    (NEXT.fetch_add(count as u64, Relaxed)..).take(count)
}

fn one_thread() -> Runtime {
    Builder::new_current_thread().build().unwrap()
}

#[memoize(batch = ids, handle, unbounded)]
async fn users(ids: &[u64]) -> HashMap<u64, u64> {
    load(ids)
}

pub fn beside_data_loader() {
    let (runtime, mut track) = (one_thread(), Track::new(String::new(), ROUNDS));
    // With a batch size of one, it loads at once and never sleeps for its delay.
    let loader = data_loader(1);
    let theirs = |ids: &Vec<u64>| {
        runtime
            .block_on(loader.load_many(ids.iter().copied()))
            .unwrap()
    };
    let contenders = [
        ours(|ids: &Vec<u64>| runtime.block_on(users(ids))),
        peer("DataLoader", theirs),
    ];
    for size in [10, 100, 10_000] {
        for (share, cached) in [("none", 0), ("half", size / 2), ("all", size)] {
            let batches = |_| {
                // Like the peer's `clear`, and unlike ours, this keeps the table's memory.
                users::invalidate_if(|_, _| true);
                loader.clear::<u64>();
                let batch = |_| {
                    let ids: Vec<_> = new_ids(size).collect();
                    let known = ids[..cached].to_vec();
                    assert_eq!(runtime.block_on(users(&known)), theirs(&known));
                    ids
                };
                (0..KEYS_IN_A_ROUND / size).map(batch).collect()
            };
            track.race(
                &format!("{size} keys, {share} cached"),
                1,
                batches,
                &contenders,
            );
        }
    }
    track.report("Batches");
}

#[memoize(batch = ids, handle, unbounded, gather = "1ms", max_batch = 1000)]
async fn gathered(ids: &[u64]) -> HashMap<u64, u64> {
    load(ids)
}

fn in_tasks<F>(runtime: &Runtime, ids: &[u64], call: impl Fn(u64) -> F)
where
    F: Future<Output = Option<u64>> + Send + 'static,
{
    let tasks: Vec<_> = ids.iter().map(|&id| runtime.spawn(call(id))).collect();
    runtime.block_on(async {
        for (id, task) in ids.iter().zip(tasks) {
            assert_eq!(task.await.unwrap(), Some(id + 1));
        }
    });
}

pub fn one_for_each_task() {
    let mut track = Track::new(String::new(), ROUNDS);
    for (name, runtime) in [
        ("one thread", one_thread()),
        ("all cores", Runtime::new().unwrap()),
    ] {
        let loader = Arc::new(data_loader(1000).delay(Duration::from_millis(1)));
        let load_one = |id| {
            let loader = loader.clone();
            async move { loader.load_one(id).await.unwrap() }
        };
        let contenders = [
            ours(|ids: &Vec<u64>| in_tasks(&runtime, ids, gathered::one)),
            peer("DataLoader", |ids: &Vec<u64>| {
                in_tasks(&runtime, ids, load_one)
            }),
            memo_bench_support::race::reference("the tasks alone", |ids: &Vec<u64>| {
                in_tasks(&runtime, ids, |id| async move { Some(id + 1) })
            }),
        ];
        for (share, is_cached) in [("none", false), ("all", true)] {
            let batches = |_| {
                gathered::invalidate_if(|_, _| true);
                loader.clear::<u64>();
                let batches: Vec<Vec<_>> = (0..10).map(|_| new_ids(1000).collect()).collect();
                for ids in batches.iter().filter(|_| is_cached) {
                    runtime.block_on(gathered(ids));
                    runtime.block_on(loader.feed_many(load(ids)));
                }
                batches
            };
            track.race(
                &format!("1,000 tasks, {share} cached, {name}"),
                1,
                batches,
                &contenders,
            );
        }
    }
    track.report("One item for each task");
}

#[memoize(batch = ids)]
fn many(ids: &[u64]) -> HashMap<u64, u64> {
    load(ids)
}

#[memoize]
fn single(id: u64) -> Option<u64> {
    Some(id + 1)
}

pub fn beside_single_hits() {
    let mut track = Track::new(String::new(), ROUNDS);
    let by_hand = |ids: &Vec<u64>| {
        let mut users = HashMap::with_capacity(ids.len());
        users.extend(ids.iter().filter_map(|&id| Some((id, single(id)?))));
        users
    };
    let contenders = [
        ours(|ids: &Vec<u64>| many(ids)),
        peer("single hits into a map", by_hand),
    ];
    for size in [10, 100, 5000] {
        let batches = |_| vec![Vec::from_iter(0..size); 10 * KEYS_IN_A_ROUND / size as usize];
        track.race(&format!("{size} hits"), 1, batches, &contenders);
    }
    track.report("A batch of hits");
}
