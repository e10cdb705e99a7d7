//! Results that follow 100,000 sources, beside salsa and comemo on the same graphs.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::LazyLock;

use comemo::{Track as _, Tracked};
use memo_core::{Cache, memoize};
use salsa::{Database, DatabaseImpl, Setter};

use memo_bench_support::race::{Track, ours, peer};

const SOURCES: u32 = 100_000;

/// The sum of `width` sources from `first`. Past `fan_out` of them, it adds up that many smaller sums.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Span {
    first: u32,
    width: u32,
    fan_out: u32,
}

impl Span {
    fn sources(self) -> Range<u32> {
        let width = if self.width <= self.fan_out {
            self.width
        } else {
            0
        };
        self.first..self.first + width
    }

    fn parts(self) -> impl Iterator<Item = Span> {
        let width = (self.width / self.fan_out).max(self.fan_out);
        let firsts = self.sources().end..self.first + self.width;
        (firsts.step_by(width as usize)).map(move |first| Span {
            first,
            width,
            ..self
        })
    }
}

static VALUES: LazyLock<Cache<u32, u64>> = LazyLock::new(|| Cache::builder().unbounded().build());

#[memoize(capacity = 20_000)]
fn by_memo(span: Span) -> u64 {
    let sources = span.sources().filter_map(|id| VALUES.get(&id));
    sources.chain(span.parts().map(by_memo)).sum()
}

struct Values(Vec<u64>);

#[comemo::track]
impl Values {
    fn get(&self, id: u32) -> u64 {
        self.0[id as usize]
    }
}

#[comemo::memoize]
fn by_comemo(values: Tracked<Values>, span: Span) -> u64 {
    let sources = span.sources().map(|id| values.get(id));
    sources
        .chain(span.parts().map(|part| by_comemo(values, part)))
        .sum()
}

#[salsa::input]
struct Source {
    #[returns(copy)]
    value: u64,
}

/// A span as an input, which salsa finds with no hashing.
#[salsa::input]
struct Sum {
    #[returns(ref)]
    sources: Vec<Source>,
    #[returns(ref)]
    parts: Vec<Sum>,
}

#[salsa::tracked(returns(copy))]
fn by_salsa(db: &dyn Database, sum: Sum) -> u64 {
    let sources = sum.sources(db).iter().map(|source| source.value(db));
    sources
        .chain(sum.parts(db).iter().map(|&part| by_salsa(db, part)))
        .sum()
}

fn salsa_graph(db: &DatabaseImpl, all: &[Source], span: Span) -> Sum {
    let sources = span.sources().map(|id| all[id as usize]).collect();
    let parts = span
        .parts()
        .map(|part| salsa_graph(db, all, part))
        .collect();
    Sum::new(db, sources, parts)
}

// A round with one thread runs on the caller's, so the peers need no lock.
thread_local! {
    static DATABASE: RefCell<DatabaseImpl> = RefCell::default();
    static TRACKED: RefCell<Values> = const { RefCell::new(Values(Vec::new())) };
}

pub fn run(track: &mut Track) {
    for (name, fan_out) in [
        ("sums of 10", 10),
        ("sums of 100", 100),
        ("one sum", SOURCES),
    ] {
        graph(track, name, fan_out);
    }
    hits(track);
}

fn graph(track: &mut Track, name: &str, fan_out: u32) {
    let (first, width) = (0, SOURCES);
    let root = Span {
        first,
        width,
        fan_out,
    };
    (0..SOURCES).for_each(|id| VALUES.insert(id, 1));
    TRACKED.set(Values(vec![1; SOURCES as usize]));
    DATABASE.take();
    let (sources, sum) = DATABASE.with_borrow(|db| {
        let sources: Vec<_> = (0..SOURCES).map(|_| Source::new(db, 1)).collect();
        let sum = salsa_graph(db, &sources, root);
        (sources, sum)
    });
    let ask_salsa = || DATABASE.with_borrow(|db| by_salsa(db, sum));
    let ask_comemo = || TRACKED.with_borrow(|values| by_comemo(values.track(), root));
    let changes = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..20)
            .map(|_| (random.u32(..SOURCES), random.u64(..1 << 40)))
            .collect()
    };
    let change_ours = |&(id, value): &(u32, u64)| {
        VALUES.insert(id, value);
        by_memo(root)
    };
    let change_salsa = |&(id, value): &(u32, u64)| {
        DATABASE.with_borrow_mut(|db| sources[id as usize].set_value(db).to(value));
        ask_salsa()
    };
    let change_comemo = |&(id, value): &(u32, u64)| {
        TRACKED.with_borrow_mut(|values| values.0[id as usize] = value);
        ask_comemo()
    };
    let contenders = [
        ours(change_ours),
        peer("salsa", change_salsa),
        peer("comemo", change_comemo),
    ];
    track.race(
        &format!("{name}: change a source, ask for the root"),
        1,
        changes,
        &contenders,
    );
    assert_eq!([ask_salsa(), ask_comemo()], [by_memo(root); 2]);
    // comemo checks every source on a hit, so it gets a row with fewer calls.
    let contenders = [ours(|()| by_memo(root)), peer("salsa", |()| ask_salsa())];
    track.race(
        &format!("{name}: hit, salsa"),
        1,
        |_| vec![(); 500_000],
        &contenders,
    );
    let contenders = [ours(|()| by_memo(root)), peer("comemo", |()| ask_comemo())];
    track.race(
        &format!("{name}: hit, comemo"),
        1,
        |_| vec![(); 20],
        &contenders,
    );
}

fn hits(track: &mut Track) {
    #[memoize]
    fn plain(key: u32) -> u64 {
        key.into()
    }
    #[memoize(tags = (0..10).map(|tag| key + tag))]
    fn linked(key: u32) -> u64 {
        (0..100).filter_map(|id| VALUES.get(&(key + id))).sum()
    }
    #[memoize]
    fn of_file(key: u32) -> u64 {
        memo_core::depends_on_file(file!());
        key.into()
    }
    let keys = |count| move |_| (0..count).map(|key| key % 1000).collect();
    let contenders = [
        ours(|&key| linked(key)),
        peer("a plain hit", |&key| plain(key)),
    ];
    track.race(
        "hit with 100 dependencies and 10 tags",
        1,
        keys(500_000),
        &contenders,
    );
    let contenders = [
        ours(|&key| of_file(key)),
        peer("stat", |_| std::fs::metadata(file!()).is_ok()),
    ];
    track.race("hit with a file", 1, keys(20_000), &contenders);
}
