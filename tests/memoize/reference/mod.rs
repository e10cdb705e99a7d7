//! Random operations on a cache and on a plain model of it. After each, they must agree on the
//! reply, the statistics, the values that were dropped and the causes that were reported.

use fastrand::Rng;
use memo_core::test_util::Sandbox;

use model::{Counts, Id, Model, NEVER, Operation, Options, Reply, Ttl};
use subjects::{EFFECTS, PLAIN, Subject, by_hand, functions, ticks};

mod interleaved;
mod model;
mod subjects;

fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Many have no times, weights or listener, since such caches take a shorter path.
fn options(random: &mut Rng, capacity: usize, slowness: u64) -> Options {
    if random.u8(..5) == 0 {
        return Options { capacity, ..PLAIN };
    }
    let mut span = |off| match random.u8(..16) {
        0..8 => off,
        8 => 0,
        _ => random.u64(1..40) * slowness,
    };
    let (ttl, idle, refresh_after) = (span(NEVER), span(NEVER), span(NEVER));
    let (stale_if_error, error_ttl) = (span(0), span(0));
    Options {
        capacity,
        max_weight: (random.u8(..3) == 0)
            .then(|| random.u64(..=capacity.min(2_000) as u64 * 8) * 1_000),
        lru: random.u8(..3) == 0,
        ttl: one_of(random, &[Ttl::Fixed(ttl), Ttl::Fixed(ttl), Ttl::ByValue]),
        idle,
        refresh_after,
        stale_if_error,
        error_ttl,
        filters: random.bool(),
        listens: random.bool(),
    }
}

/// Operations on the whole cache are rarer among more keys, so that it gets to fill.
fn operation(random: &mut Rng, keys: u32, id: Id) -> Operation {
    let among = one_of(random, &[keys.min(4), keys, keys, keys]);
    let key = random.u32(..among);
    let answer = one_of(random, &[Ok(id), Ok(id), Ok(id), Err(id)]);
    if random.u32(..10 + keys / 2) == 0 {
        return match random.u8(..8) {
            0 => Operation::Clear,
            1 => Operation::InvalidatePicked,
            2 | 3 => Operation::SetCapacity(random.usize(..keys as usize)),
            4 | 5 => Operation::Purge,
            _ => Operation::List,
        };
    }
    match random.u8(..20) {
        0..9 => Operation::Call(key, answer),
        9 => Operation::Refresh(key, answer),
        10..12 => Operation::Get(key),
        12 => Operation::Peek(key),
        13..16 => Operation::Insert(key, id),
        16 => Operation::Invalidate(key),
        _ => Operation::Advance(random.u64(..5)),
    }
}

/// Returns the last counts.
fn compare(subject: &Subject, seed: u64, keys: u32, steps: u64) -> Counts {
    let sandbox = Sandbox::new();
    let (mut random, mut model) = (Rng::with_seed(seed), Model::new(subject.options));
    EFFECTS.take();
    for step in 0..steps {
        let operation = operation(&mut random, keys, step);
        if let Operation::Advance(count) = operation {
            sandbox.advance(ticks(count));
        }
        let Some((reply, stats)) = (subject.apply)(operation) else {
            continue;
        };
        let mut effects = EFFECTS.take();
        let (mut expected_reply, mut expected) = model.apply(operation, &effects.dropped);
        if let (Reply::Answer(_, None), Reply::Answer(_, status)) = (&reply, &mut expected_reply) {
            *status = None;
        }
        for effects in [&mut effects, &mut expected] {
            effects.dropped.sort_unstable();
            effects.reported.sort_unstable_by_key(|&(_, id, _)| id);
        }
        let counts = Counts {
            hits: stats.hits,
            misses: stats.misses,
            refreshes: stats.refreshes,
            evictions: stats.evictions,
            expirations: stats.expirations,
            entries: stats.entries,
            weight: stats.weight,
        };
        assert_eq!(
            (reply, effects, counts),
            (expected_reply, expected, model.counts),
            "the cache and the model differ: seed {seed}, step {step}, {operation:?}, {:?}",
            subject.options,
        );
    }
    model.counts
}

/// Agreement would prove little if entries never hit, never filled the cache or never expired.
fn assert_all_happened(counts: impl Iterator<Item = Counts>) {
    let totals = counts.fold([0; 3], |[hits, evictions, expirations], counts| {
        [
            hits + counts.hits,
            evictions + counts.evictions,
            expirations + counts.expirations,
        ]
    });
    assert!(totals.iter().all(|&total| total > 1_000), "{totals:?}");
}

#[test]
fn small_caches_follow_the_model() {
    assert_all_happened((0..300).map(|seed| {
        let random = &mut Rng::with_seed(!seed);
        let capacity = one_of(random, &[0, 1, 2, 3, 8, 8, 20, 20, usize::MAX]);
        let keys = 3 + 2 * capacity.min(20) as u32;
        compare(&by_hand(options(random, capacity, 1)), seed, keys, 500)
    }));
}

#[test]
fn caches_of_several_shards_follow_the_model() {
    assert_all_happened((0..12).map(|seed| {
        let random = &mut Rng::with_seed(!seed);
        let capacity = one_of(random, &[1_024, 2_048, usize::MAX]);
        let options = Options {
            lru: false,
            ..options(random, capacity, 40)
        };
        // Among few keys `set_capacity` leaves some shards empty, which must take room from others.
        let keys = one_of(random, &[12, 3_000]);
        compare(&by_hand(options), seed, keys, 6_000)
    }));
}

#[test]
fn memoized_functions_follow_the_model() {
    let functions = functions();
    let runs = |function| (0..20).map(move |seed| compare(function, seed, 30, 500));
    assert_all_happened(functions.iter().flat_map(runs));
}
