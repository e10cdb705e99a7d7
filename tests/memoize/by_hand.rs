//! `Cache`, against a plain map.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures_lite::future::block_on;
use memo_core::{Cache, Cause, Policy, Status};

#[test]
fn keys_may_be_borrowed_and_may_hold_floats() {
    let names = Cache::<Arc<str>, u8>::new(4);
    names.insert("a".into(), 1);
    assert_eq!((names.get("a"), names.get("b")), (Some(1), None));

    let vectors = Cache::<Vec<f64>, u8>::new(4);
    assert_eq!(vectors.get_or_insert_with(&[0.0, f64::NAN][..], || 1), 1);
    assert_eq!(
        (
            vectors.get(&vec![0.0, f64::NAN]),
            vectors.get(&[-0.0, f64::NAN][..])
        ),
        (Some(1), None)
    );
}

#[test]
fn errors_are_returned_and_not_kept() {
    let cache = Cache::<String, u8>::default();
    assert_eq!(
        cache.try_get_or_insert_with("a", || Err("down")),
        Err("down")
    );
    assert_eq!(
        block_on(cache.try_get_or_insert_with_async("a", || async { Err(1) })),
        Err(1)
    );
    assert_eq!(
        block_on(cache.try_get_or_insert_with_async("a", || async { Ok::<_, ()>(2) })),
        Ok(2)
    );
    assert_eq!(cache.with_status("a", || 3), (2, Status::Hit));
}

/// The model learns of evictions from the listener, so it must match the cache exactly.
#[test]
fn random_operations_agree_with_a_map() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let left = Arc::new(Mutex::new(Vec::new()));
        let (log, max_weight) = (left.clone(), if seed % 3 == 0 { 300 } else { u64::MAX });
        let mut capacity = [5, 60, 5000][seed as usize / 4];
        let cache = Cache::builder()
            .capacity(capacity)
            .policy(if seed % 4 == 0 {
                Policy::Lru
            } else {
                Policy::Adaptive
            })
            .max_weight(max_weight, |_, value: &u64| value % 20 + 1)
            .on_evict(move |key: &u32, value, cause| {
                log.lock().unwrap().push((*key, *value, cause))
            })
            .build();
        let mut model = HashMap::new();
        for value in 0..4000 {
            let key = random.u32(..150);
            let old = model.get(&key).copied();
            let (cause, stored) = match random.u32(..200) {
                0..80 => {
                    assert_eq!(
                        cache.get_or_insert_with(&key, || value),
                        old.unwrap_or(value)
                    );
                    (Cause::Evicted, old.is_none())
                }
                80..110 => (Cause::Replaced, {
                    cache.insert(key, value);
                    true
                }),
                110..120 => (Cause::Replaced, cache.refresh(&key, || value) == value),
                120..170 => (Cause::Evicted, {
                    assert_eq!(cache.get(&key), old);
                    false
                }),
                170..196 => (Cause::Invalidated, {
                    assert_eq!(cache.invalidate(&key), old.is_some());
                    false
                }),
                196 => {
                    let picked = model.keys().filter(|other| *other % 7 == key % 7).count();
                    assert_eq!(cache.invalidate_if(|other, _| other % 7 == key % 7), picked);
                    (Cause::Invalidated, false)
                }
                197 => (Cause::Cleared, {
                    cache.clear();
                    false
                }),
                _ => {
                    capacity = random.usize(1..120);
                    cache.set_capacity(capacity);
                    (Cause::Evicted, false)
                }
            };
            let (was_full, was_heavy) = (model.len() >= capacity, max_weight != u64::MAX);
            for (key, value, reported) in left.lock().unwrap().drain(..) {
                assert_eq!(model.remove(&key), Some(value));
                assert!(if reported == Cause::Evicted {
                    was_full || was_heavy
                } else {
                    reported == cause
                });
            }
            if stored {
                assert_eq!(model.insert(key, value), None);
            }
            let weight: u64 = model.values().map(|value| value % 20 + 1).sum();
            assert_eq!((cache.len(), cache.stats().weight), (model.len(), weight));
            assert!(model.len() <= capacity && weight <= max_weight);
        }
        assert_eq!(cache.iter().collect::<HashMap<_, _>>(), model);
    }
}
