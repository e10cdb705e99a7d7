//! Random interleavings of batches, background refreshes and invalidations, on one thread.
//!
//! Each body stops until the test ends it. The model knows which runs may still store each item, and
//! so what the cache must hold after every step.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use memo_core::memoize;
use memo_core::test_util::Sandbox;

use crate::support::poll_once;

const KEYS: usize = 6;

/// Each value is the number of the run that made it. Runs are numbered as they begin.
type Reply = Result<BTreeMap<usize, usize>, ()>;
type Future = Pin<Box<dyn std::future::Future<Output = Option<Reply>>>>;

#[derive(Default)]
struct Bodies {
    /// The items of each run, and whether it is to succeed, once that is decided.
    runs: Vec<(Vec<usize>, Option<bool>)>,
    spawned: Vec<Future>,
}

thread_local! {
    static BODIES: RefCell<Bodies> = RefCell::default();
}

fn spawn(refresh: impl std::future::Future<Output = ()> + 'static) {
    let task = async {
        refresh.await;
        None
    };
    BODIES.with_borrow_mut(|bodies| bodies.spawned.push(Box::pin(task)));
}

#[memoize(batch = keys, handle, max_batch = 3, refresh_after = "1s", background = spawn, max_wait = "1h")]
async fn lookup(keys: &[usize]) -> Reply {
    let run = BODIES.with_borrow_mut(|bodies| {
        bodies.runs.push((keys.to_vec(), None));
        bodies.runs.len() - 1
    });
    let verdict = || BODIES.with_borrow(|bodies| bodies.runs[run].1);
    let succeeds = poll_fn(|_| verdict().map_or(Poll::Pending, Poll::Ready)).await;
    succeeds
        .then(|| keys.iter().map(|&key| (key, run)).collect())
        .ok_or(())
}

#[derive(Clone, Default)]
struct Key {
    value: Option<usize>,
    is_due: bool,
    /// The runs that may still store it.
    runs: BTreeSet<usize>,
    /// No call that begins now may get the value of an earlier run.
    oldest: usize,
    invalidations: usize,
}

struct Call {
    future: Future,
    /// Its keys as they were when it began. A refresh has none.
    asked: BTreeMap<usize, Key>,
    run: Option<usize>,
}

#[derive(Default)]
struct World {
    keys: [Key; KEYS],
    calls: Vec<Call>,
    runs: usize,
    /// How often a value was refreshed, a run was beaten, and a call got another call's value.
    counts: [usize; 3],
}

impl World {
    fn start(&mut self, keys: Vec<usize>) {
        let asked = keys
            .iter()
            .map(|&key| (key, self.keys[key].clone()))
            .collect();
        let future = Box::pin(async move { Some(lookup(&keys).await) });
        self.calls.push(Call {
            future,
            asked,
            run: None,
        });
        self.poll(self.calls.len() - 1);
    }

    fn poll(&mut self, index: usize) {
        let reply = poll_once(&mut self.calls[index].future);
        for future in BODIES.with_borrow_mut(|bodies| std::mem::take(&mut bodies.spawned)) {
            let asked = BTreeMap::new();
            self.calls.push(Call {
                future,
                asked,
                run: None,
            });
        }
        if let Some(keys) = BODIES.with_borrow(|bodies| Some(bodies.runs.get(self.runs)?.0.clone()))
        {
            self.begin_run(index, &keys);
        }
        if let Some(reply) = reply
            && let (Call { asked, .. }, Some(Ok(values))) = (self.calls.remove(index), reply)
        {
            assert!(values.keys().eq(asked.keys()));
            assert!(values.iter().all(|(key, &run)| run >= asked[key].oldest));
            let is_joined = |(key, run): (_, &usize)| asked[key].runs.contains(run);
            self.counts[2] += values.iter().filter(|&pair| is_joined(pair)).count();
        }
    }

    fn begin_run(&mut self, index: usize, keys: &[usize]) {
        let call = &mut self.calls[index];
        assert!((1..=3).contains(&keys.len()));
        for number in keys {
            let (key, asked) = (&mut self.keys[*number], call.asked.get(number));
            let is_refresh = call.asked.is_empty();
            assert!(
                key.value.is_none() || (key.is_due && is_refresh),
                "a needless load"
            );
            // A call that has waited through two invalidations stops waiting.
            let has_waited = asked.map_or(0, |asked| asked.invalidations) + 2 <= key.invalidations;
            assert!(key.runs.is_empty() || has_waited, "a second load");
            assert!(key.runs.insert(self.runs), "an item was listed twice");
        }
        call.run = Some(self.runs);
        self.runs += 1;
    }

    /// Without a verdict, the call is cancelled.
    fn end_run(&mut self, index: usize, succeeds: Option<bool>) {
        if let Some(run) = self.calls[index].run.take() {
            let keys = BODIES.with_borrow_mut(|bodies| {
                bodies.runs[run].1 = succeeds;
                bodies.runs[run].0.clone()
            });
            for key in keys {
                let key = &mut self.keys[key];
                let is_in_time = key.runs.remove(&run);
                if is_in_time && succeeds == Some(true) {
                    self.counts[0] += usize::from(key.value.is_some());
                    (key.value, key.is_due, key.runs) = (Some(run), false, BTreeSet::new());
                }
                self.counts[1] += usize::from(!is_in_time);
            }
        }
        match succeeds {
            Some(_) => self.poll(index),
            None => drop(self.calls.remove(index)),
        }
    }

    fn invalidate(&mut self, number: usize) {
        let key = &mut self.keys[number];
        assert_eq!(lookup::invalidate(number), key.value.is_some());
        let (oldest, invalidations) = (self.runs, key.invalidations + 1);
        *key = Key {
            oldest,
            invalidations,
            ..Key::default()
        };
    }
}

fn compare(seed: u64) -> [usize; 3] {
    let (sandbox, mut random, mut world) = (Sandbox::new(), Rng::with_seed(seed), World::default());
    BODIES.take();
    for step in 0..400 {
        let call = random.choice(0..world.calls.len());
        match (random.u8(..20), call) {
            (0..3, _) => world.invalidate(random.usize(..KEYS)),
            (3, _) => {
                sandbox.advance(Duration::from_secs(1));
                world.keys.iter_mut().for_each(|key| key.is_due = true);
            }
            (4..9, _) | (_, None) => {
                world.start((0..random.u8(..6)).map(|_| random.usize(..KEYS)).collect());
            }
            (9, Some(call)) => world.end_run(call, None),
            (choice, Some(call)) => world.end_run(call, Some(choice != 10)),
        }
        let held = Vec::from_iter((0..KEYS).map(|key| lookup::peek(key).flatten()));
        assert_eq!(
            held,
            world.keys.each_ref().map(|key| key.value),
            "seed {seed}, step {step}"
        );
    }
    for _ in 0..10_000 {
        match random.choice(0..world.calls.len()) {
            Some(call) => world.end_run(call, Some(true)),
            None => return world.counts,
        }
    }
    panic!("some calls never end: seed {seed}");
}

#[test]
fn batches_and_refreshes_follow_the_model() {
    let add = |sums: [usize; 3], counts: [usize; 3]| [0, 1, 2].map(|at| sums[at] + counts[at]);
    let totals = (0..200).map(compare).fold([0; 3], add);
    assert!(totals.iter().all(|&total| total > 500), "{totals:?}");
}
