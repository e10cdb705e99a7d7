//! Each way to change a source, and each way to read one.

use std::panic::catch_unwind;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use futures_lite::future::{block_on, yield_now};
use memo_core::{Cache, Cause, memoize};

use crate::support::Runs;

#[test]
fn every_change_to_a_source_removes_its_dependents_to_any_depth() {
    static FEE: AtomicU64 = AtomicU64::new(0);
    #[memoize(handle)]
    fn fee(id: u64) -> u64 {
        id + FEE.load(SeqCst)
    }
    #[memoize]
    fn price(id: u64, amount: u64) -> u64 {
        fee(id) * amount
    }
    #[memoize(handle)]
    fn invoice(id: u64) -> u64 {
        price(id, 2) + price(id, 3)
    }
    let changes: [(fn(), bool); 5] = [
        (|| _ = fee::invalidate(1), true),
        (|| _ = fee::invalidate_if(|&id, _| id == 1), true),
        (|| fee::insert(1, fee::uncached(1)), true),
        (|| _ = fee::refresh(1), true),
        (fee::clear, false),
    ];
    for (change, spares_others) in changes {
        // One finds its source in the cache, and the other computes it.
        fee(1);
        let (_, other) = (invoice(1), invoice(7));
        let now = FEE.fetch_add(10, SeqCst) + 10;
        change();
        assert_eq!(invoice::peek(1), None);
        assert_eq!(invoice::peek(7), spares_others.then_some(other));
        assert_eq!(invoice(1), (1 + now) * 5);
    }
}

#[test]
fn eviction_changes_nothing_and_loses_no_link() {
    #[memoize(handle, capacity = 1)]
    fn fee(id: u64) -> u64 {
        id
    }
    #[memoize(capacity = 0)]
    fn price(id: u64) -> u64 {
        fee(id)
    }
    #[memoize(handle)]
    fn invoice(id: u64) -> u64 {
        price(id)
    }
    (1..=3).for_each(|id| _ = invoice(id));
    assert_eq!((fee::len(), invoice::len()), (1, 3));
    fee::invalidate(1);
    assert_eq!((invoice::peek(1), invoice::len()), (None, 2));
    let kept = (1..=3).find_map(fee::peek).unwrap();
    fee::invalidate_if(|_, _| false);
    assert_eq!((invoice::len(), invoice::peek(kept)), (1, Some(kept)));
}

#[test]
fn every_read_of_a_cache_counts_whether_or_not_it_finds_a_value() {
    static RATES: Cache<u8, u32> = Cache::new(10);
    let reads: [fn() -> u32; 4] = [
        || RATES.get(&1).unwrap_or(0),
        || RATES.peek(&1).unwrap_or(0),
        || RATES.get_or_insert_with(&1, || 0),
        || RATES.iter().map(|(_, rate)| rate).sum(),
    ];
    for read in reads {
        let derived = Cache::new(10);
        RATES.clear();
        assert_eq!(derived.get_or_insert_with(&(), read), 0);
        for rate in [5, 6] {
            RATES.insert(1, rate);
            assert_eq!(derived.get_or_insert_with(&(), read), rate);
            assert_eq!(derived.get(&()), Some(rate));
        }
    }
}

#[test]
fn what_a_failed_call_read_passes_to_its_caller() {
    static LIMIT: Cache<(), u32> = Cache::new(1);
    #[memoize]
    fn check(amount: u32, panics: bool) -> Result<u32, ()> {
        let is_allowed = LIMIT.get(&()).is_some_and(|limit| amount <= limit);
        if panics && !is_allowed {
            std::panic::resume_unwind(Box::new(()));
        }
        is_allowed.then_some(amount).ok_or(())
    }
    #[memoize]
    fn allowed(amount: u32, panics: bool) -> bool {
        matches!(catch_unwind(|| check(amount, panics)), Ok(Ok(_)))
    }
    assert!(!allowed(5, false) && !allowed(5, true));
    LIMIT.insert((), 9);
    assert!(allowed(5, false) && allowed(5, true));
}

#[test]
fn a_task_keeps_its_reads_between_polls_and_apart_from_its_siblings() {
    #[memoize(handle)]
    async fn fee(id: u64) -> u64 {
        yield_now().await;
        id
    }
    #[memoize(handle)]
    async fn total(id: u64) -> u64 {
        fee(id).await + fee(id + 1).await
    }
    block_on(futures_lite::future::zip(total(10), total(20)));
    fee::invalidate(10);
    assert_eq!((total::peek(10), total::peek(20)), (None, Some(41)));
    fee::invalidate(21);
    assert_eq!(total::peek(20), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tracker_carries_reads_from_a_spawned_task() {
    #[memoize(handle)]
    async fn fee(id: u64) -> u64 {
        id
    }
    #[memoize(handle)]
    async fn total(id: u64) -> u64 {
        let task = tokio::spawn(memo_core::tracker().wrap(fee(id)));
        task.await.unwrap()
    }
    assert_eq!((total(1).await, total(2).await), (1, 2));
    fee::invalidate(1);
    assert_eq!((total::peek(1), total::peek(2)), (None, Some(2)));
}

#[test]
fn callers_do_not_depend_on_an_untracked_function_but_it_depends_on_its_own_reads() {
    static SECRET: Cache<(), u64> = Cache::new(1);
    #[memoize(handle, untracked)]
    fn token() -> u64 {
        SECRET.get(&()).unwrap_or(0)
    }
    #[memoize(handle)]
    fn profile() -> u64 {
        token()
    }
    profile();
    SECRET.insert((), 1);
    assert_eq!((token::peek(), profile::peek()), (None, Some(0)));
    token::clear();
    assert_eq!(profile::peek(), Some(0));
}

#[test]
fn a_runs_own_writes_do_not_beat_it() {
    static NAMES: Cache<u8, u32> = Cache::new(10);
    #[memoize(handle)]
    fn name(id: u8) -> u32 {
        NAMES.get(&id).unwrap_or_else(|| {
            NAMES.insert(id, 7);
            7
        })
    }
    assert_eq!((name(1), name::peek(1)), (7, Some(7)));
    NAMES.insert(1, 8);
    assert_eq!(name(1), 8);
}

#[test]
fn thread_local_functions_are_sources_and_dependents_across_threads() {
    static FEE: AtomicU64 = AtomicU64::new(1);
    #[memoize(handle, thread_local)]
    fn fee() -> u64 {
        FEE.load(SeqCst)
    }
    #[memoize]
    fn shared() -> u64 {
        fee()
    }
    #[memoize(thread_local)]
    fn local() -> u64 {
        shared()
    }
    let changes: [fn(); 3] = [
        || _ = fee::invalidate(),
        fee::clear,
        || _ = fee::invalidate_if(|(), _| true),
    ];
    for change in changes {
        // The thread whose cache was read is gone.
        thread::spawn(shared).join().unwrap();
        let old = local();
        FEE.store(old + 1, SeqCst);
        thread::spawn(change).join().unwrap();
        assert_eq!(thread::spawn(shared).join().unwrap(), old + 1);
        assert_eq!(local(), old + 1);
    }
}

#[test]
fn a_result_that_reads_very_many_keys_still_follows_each() {
    static PRICES: Cache<u32, u32> = Cache::new(10_000);
    #[memoize]
    fn total(count: u32) -> u32 {
        (0..count).filter_map(|id| PRICES.get(&id)).sum()
    }
    for (changes, id) in (1..).zip([0, 600, 4999]) {
        assert_eq!(total(5000), changes - 1);
        PRICES.insert(id, 1);
    }
    assert_eq!(total(5000), 3);
}

#[test]
fn results_that_read_a_hundred_keys_go_only_with_those() {
    static PRICES: Cache<u32, u32> = Cache::new(10);
    #[memoize(handle)]
    fn total(group: u32) -> u32 {
        (0..100)
            .filter_map(|id| PRICES.get(&(group * 100 + id)))
            .sum()
    }
    (0..200).for_each(|group| _ = total(group));
    (0..20).for_each(|group| PRICES.insert(group * 100 + 50, 1));
    assert_eq!(total::len(), 180);
}

#[test]
fn a_removal_says_what_it_came_through() {
    static CAUSES: Mutex<Vec<(u8, Cause)>> = Mutex::new(Vec::new());
    #[memoize(handle, tags = ["a tag for causes"], on_evict = |(), _, cause| CAUSES.lock().unwrap().push((0, cause)))]
    fn source() -> u8 {
        0
    }
    #[memoize(handle, on_evict = |(), _, cause| CAUSES.lock().unwrap().push((1, cause)))]
    fn dependent() -> u8 {
        source()
    }
    dependent();
    super::tags::invalidate("a tag for causes");
    assert_eq!(
        *CAUSES.lock().unwrap(),
        [(0, Cause::Tag), (1, Cause::Dependency)]
    );
    let (source, dependent) = (source::stats(), dependent::stats());
    assert_eq!((source.tag_removals, source.dependency_removals), (1, 0));
    assert_eq!(
        (dependent.tag_removals, dependent.dependency_removals),
        (0, 1)
    );
}

#[test]
fn a_listeners_panic_spares_no_other_dependent() {
    static RUNS: Runs = Runs::new();
    #[memoize(handle)]
    fn source() -> usize {
        RUNS.tick()
    }
    #[memoize(handle, on_evict = |_, _, _| std::panic::resume_unwind(Box::new(())))]
    fn dependent(id: u8) -> usize {
        source() + usize::from(id)
    }
    (0..5).for_each(|id| _ = dependent(id));
    assert!(catch_unwind(source::invalidate).is_err());
    assert_eq!(dependent::len(), 0);
}
