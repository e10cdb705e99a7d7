//! The memory store beside the peers' own. Each round starts with an empty store.

use std::time::Duration;

use idempotency_kit::IdempotencyExecutor;
use idempotent::{CachedResponse, ExecutionOutcome, IdempotencyStore, Metadata};
use memo_core::idempotency::{Call, Error};
use memo_core::store::Store;

use crate::{CENTS, Timing, compare, pay, pay_async, time_twice};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub fn run() {
    let runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = { runtime }.enable_time().build().unwrap();
    let _entered = runtime.enter();
    let open = || Store::open("memory://").unwrap();

    let mut kit = |keys: &[String]| {
        let store = idempotency_kit::MemoryStore::new();
        time_async(&runtime, keys, async |key| {
            // It has no fingerprint, and this is the only way to make a key.
            let key = idempotency_kit::IdempotencyKey::derive("pay", key.as_bytes()).unwrap();
            let body = || async { Ok::<_, Error>(CENTS.to_le_bytes().to_vec()) };
            let answer = IdempotencyExecutor::execute(&store, &key, DAY, body).await;
            u64::from_le_bytes(answer.unwrap().try_into().unwrap())
        })
    };
    let mut idempotent = |keys: &[String]| {
        let store = idempotent::memory::MemoryStore::builder()
            .try_build()
            .unwrap();
        time_async(&runtime, keys, async |key| {
            let (key, cents) = (
                idempotent::IdempotencyKey::new(key).unwrap(),
                CENTS.to_le_bytes(),
            );
            let body = |_| async {
                Ok(CachedResponse::new(
                    200,
                    Metadata::new(),
                    cents.to_vec().into(),
                ))
            };
            let claim = store.claim(&key, DAY).fingerprint("pay", &cents);
            match claim.execute_or_replay(DAY, body).await.unwrap() {
                ExecutionOutcome::Executed(answer) | ExecutionOutcome::Replayed(answer) => {
                    u64::from_le_bytes(answer.body[..].try_into().unwrap())
                }
                _ => panic!("no answer"),
            }
        })
    };
    let mut plain = |keys: &[String]| {
        let store = open();
        time_plain(keys, |key| pay(&store, key, CENTS).unwrap())
    };
    let mut asynchronous = |keys: &[String]| {
        let store = open();
        time_async(&runtime, keys, async |key| {
            pay_async(&store, key, CENTS).await.unwrap()
        })
    };
    let mut by_hand = |keys: &[String]| {
        let store = open();
        time_plain(keys, |key| {
            let call = Call::new(&store, "pay", key).arguments(&CENTS);
            call.run(|_| false, || Ok::<_, Error>(CENTS)).unwrap()
        })
    };
    // idempotency-kit holds 65,536 keys by default.
    for (rounds, keys) in [(101, 1_000), (51, 10_000), (21, 60_000)] {
        compare(
            &format!("memory, {keys} keys"),
            rounds,
            keys,
            &mut [
                ("idempotency-kit", &mut kit),
                ("idempotent", &mut idempotent),
                ("#[idempotent] fn", &mut plain),
                ("#[idempotent] async fn", &mut asynchronous),
                ("Call::run", &mut by_hand),
            ],
        );
    }
}

fn time_plain(keys: &[String], call: impl Fn(&str) -> u64) -> Timing {
    time_twice(keys, || {
        keys.iter().for_each(|key| assert_eq!(call(key), CENTS))
    })
}

fn time_async(
    runtime: &tokio::runtime::Runtime,
    keys: &[String],
    call: impl AsyncFn(&str) -> u64,
) -> Timing {
    time_twice(keys, || {
        runtime.block_on(async {
            for key in keys {
                assert_eq!(call(key).await, CENTS);
            }
        });
    })
}
