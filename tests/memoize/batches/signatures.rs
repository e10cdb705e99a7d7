//! The functions that can take `batch`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::rc::Rc;

use futures_lite::future::{block_on, yield_now};
use memo_core::{Cache, memoize};

use super::{Loads, tens};
use crate::support::Runs;

#[test]
fn lists_and_maps_of_each_kind() {
    static RUNS: Runs = Runs::new();
    type Lengths = Result<BTreeMap<String, usize>, Box<dyn std::error::Error>>;
    #[memoize(batch = words, handle)]
    fn borrowed(words: &[&str]) -> Lengths {
        RUNS.tick();
        Ok(words
            .iter()
            .map(|&word| (word.into(), word.len()))
            .collect())
    }
    #[memoize(batch = words, handle)]
    fn owned(mut words: Vec<String>) -> HashMap<String, usize> {
        RUNS.tick();
        words
            .drain(..)
            .map(|word| (word.clone(), word.len()))
            .collect()
    }
    #[memoize(batch = ids, handle)]
    fn in_a_set(ids: &HashSet<u64>) -> HashMap<u64, u64> {
        RUNS.tick();
        tens(ids.iter().copied())
    }
    #[memoize(batch = pairs, handle)]
    fn ordered(pairs: BTreeSet<(u8, u8)>) -> BTreeMap<(u8, u8), u8> {
        RUNS.tick();
        pairs.into_iter().map(|(a, b)| ((a, b), a + b)).collect()
    }
    assert_eq!(borrowed(&["a", &String::from("bc")]).unwrap()["bc"], 2);
    assert_eq!(borrowed::one("bc").unwrap(), Some(2));
    assert_eq!(
        (owned(vec!["abc".into()])["abc"], owned::one("abc".into())),
        (3, Some(3))
    );
    assert_eq!(
        (in_a_set(&[1].into()), in_a_set::one(1)),
        (tens([1]), Some(10))
    );
    assert_eq!(
        (ordered([(1, 2)].into())[&(1, 2)], ordered::one((1, 2))),
        (3, Some(3))
    );
    assert_eq!(RUNS.get(), 4);
}

#[test]
fn a_generic_function() {
    #[memoize(batch = items, handle)]
    fn shown<T>(items: &[T]) -> HashMap<T, String>
    where
        T: Clone + Eq + Hash + ToString + Send + Sync + 'static,
    {
        items
            .iter()
            .map(|item| (item.clone(), item.to_string()))
            .collect()
    }
    assert_eq!(shown(&[1_u8])[&1], "1");
    assert_eq!((shown::one('x'), shown::len()), (Some("x".into()), 2));
}

#[test]
fn methods() {
    struct Repository {
        id: u32,
        loads: Loads,
        cache: Cache<u64, Option<u64>>,
    }
    impl Repository {
        #[memoize(batch = ids, cache = self.cache)]
        async fn own(&self, ids: &[u64]) -> HashMap<u64, u64> {
            self.loads.load(ids)
        }
        #[memoize(batch = ids, key = (self.id, ids))]
        fn by_id(&mut self, ids: &[u64]) -> HashMap<u64, u64> {
            self.loads.load(ids)
        }
        #[memoize(batch = ids, key = self.id.to_string())]
        fn by_name(&self, ids: &[u64]) -> HashMap<u64, u64> {
            self.loads.load(ids)
        }
    }
    for id in 0..2 {
        let (loads, cache) = (Loads::new(), Cache::builder().max_batch(1).build());
        let mut repository = Repository { id, loads, cache };
        for ids in [&[1, 2][..], &[1, 2, 3]] {
            let found = [
                block_on(repository.own(ids)),
                repository.by_id(ids),
                repository.by_name(ids),
            ];
            assert!(
                found
                    .iter()
                    .all(|found| *found == tens(ids.iter().copied()))
            );
        }
        assert_eq!(
            Vec::from_iter(repository.loads.take().iter().map(Vec::len)),
            [1, 1, 2, 2, 1, 1, 1]
        );
        assert_eq!(repository.cache.get(&3), Some(Some(30)));
    }
}

#[tokio::test]
async fn the_future_is_send_even_if_the_error_is_not() {
    #[memoize(batch = names, handle, skip(log))]
    async fn parsed(
        radix: u32,
        names: &[&str],
        log: &mut Vec<usize>,
    ) -> Result<HashMap<String, u64>, Rc<str>> {
        yield_now().await;
        log.push(names.len());
        let number = u64::from_str_radix(names[0], radix).map_err(|error| error.to_string())?;
        Ok([(names[0].to_owned(), number)].into())
    }
    let task = tokio::spawn(async {
        let mut log = Vec::new();
        let found = parsed::one(16, "ff", &mut log).await.ok();
        let failed = parsed(16, &["ff", "z"], &mut log).await.is_err();
        (found, failed, log)
    });
    assert_eq!(task.await.unwrap(), (Some(Some(255)), true, vec![1, 1]));
}

#[test]
fn under_async_trait() {
    #[async_trait::async_trait]
    trait Users {
        async fn users(&self, ids: &[u64]) -> HashMap<u64, u64>;
    }
    #[async_trait::async_trait]
    impl Users for Loads {
        #[memoize(batch = ids, skip(self))]
        async fn users(&self, ids: &[u64]) -> HashMap<u64, u64> {
            self.load(ids)
        }
    }
    let loads = Loads::new();
    assert_eq!(block_on(loads.users(&[1])), tens([1]));
    assert_eq!(block_on(loads.users(&[1, 2])), tens([1, 2]));
    assert_eq!(loads.take(), [[1], [2]]);
}

#[test]
fn for_each_thread() {
    #[memoize(batch = ids, thread_local, handle)]
    fn shared(ids: &[u64]) -> HashMap<u64, Rc<u64>> {
        ids.iter().map(|&id| (id, Rc::new(id))).collect()
    }
    assert!(Rc::ptr_eq(&shared(&[1, 2])[&2], &shared::one(2).unwrap()));
}
