//! Random graphs of results, whose sources change at random, against the same functions with no cache.
//!
//! A node is one key of one function, and reads only earlier nodes. The functions are dealt out at
//! random, so they call themselves and each other in cycles. `MEMO_GRAPH_SEEDS=100000` tries more.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{array, env, thread};

use fastrand::Rng;
use futures_lite::future::block_on;
use memo_core::test_util::Sandbox;
use memo_core::{Cache, depends_on, invalidate_tag, memoize};

const SEEDS: u64 = 1000;
const STEPS: usize = 150;
const TOPICS: usize = 3;
/// In seconds, as all times here are.
const LIFETIME: u64 = 8;

type Answer = Result<u64, u64>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Ordinary,
    NoHandle,
    Choosy,
    KeepsErrors,
    Local,
    Async,
    AsyncRecursive,
    Recursive,
    Split,
    Expiring,
    Refreshed,
    ByHand,
    /// An entry of a `Cache` that nothing computes, and that may be absent.
    Row,
}
use Kind::*;

const KINDS: [Kind; 13] = [
    Ordinary,
    NoHandle,
    Choosy,
    KeepsErrors,
    Local,
    Async,
    AsyncRecursive,
    Recursive,
    Split,
    Expiring,
    Refreshed,
    ByHand,
    Row,
];

impl Kind {
    fn has_lifetime(self) -> bool {
        matches!(self, Expiring | Refreshed)
    }
}

#[derive(Debug)]
struct Node {
    kind: Kind,
    reads: Vec<usize>,
    /// Shared data that it reads under a tag.
    topic: Option<usize>,
    /// It or something below it has a lifetime.
    is_timed: bool,
    /// Its own data. A row is absent while this is even.
    version: AtomicU64,
    /// When its newest result ends. Time alone changes its data no sooner.
    due: AtomicU64,
}

struct World {
    nodes: Vec<Node>,
    topics: [AtomicU64; TOPICS],
    now: AtomicU64,
    runs: AtomicU64,
    by_hand: Cache<usize, Answer>,
    rows: Cache<usize, u64>,
}

/// A body in progress, which leaves the calls to its owner so that a recursion can name itself.
struct Body<'a> {
    node: &'a Node,
    unread: &'a [usize],
    digest: u64,
}

impl Body<'_> {
    fn next_read(&mut self) -> Option<usize> {
        // What a body reads depends on what it has read, so links come and go.
        let skipped = usize::from(self.digest.is_multiple_of(5));
        let (next, rest) = self.unread.get(skipped..)?.split_first()?;
        self.unread = rest;
        Some(*next)
    }

    fn add(&mut self, answer: Answer) {
        self.digest = Rng::with_seed(self.digest ^ answer.unwrap_or_else(|error| !error)).u64(..);
    }

    fn answer(self) -> Answer {
        // A refresh that fails serves the old value, which the plain function would not.
        match self.node.kind != Refreshed && self.digest.is_multiple_of(7) {
            true => Err(self.digest),
            false => Ok(self.digest),
        }
    }

    fn finish(mut self, read: impl Fn(usize) -> Answer) -> Answer {
        while let Some(next) = self.next_read() {
            self.add(read(next));
        }
        self.answer()
    }
}

#[memoize(handle, skip(world), tags = [format!("node:{id}")])]
fn ordinary(world: &World, id: usize) -> Answer {
    world.compute(id)
}

#[memoize(skip(world), capacity = 3)]
fn no_handle(world: &World, id: usize) -> Answer {
    world.compute(id)
}

#[memoize(handle, skip(world), policy = lru, cache_if = |value| value.is_multiple_of(2))]
fn choosy(world: &World, id: usize) -> Answer {
    world.compute(id)
}

#[memoize(handle, skip(world), error_ttl = "20s")]
fn keeps_errors(world: &World, id: usize) -> Answer {
    world.compute(id)
}

#[memoize(handle, skip(world), thread_local, tags = [format!("node:{id}")])]
fn local(world: &World, id: usize) -> Answer {
    world.compute(id)
}

#[memoize(handle, skip(world), tags = [format!("node:{id}")])]
async fn in_task(world: &World, id: usize) -> Answer {
    let mut body = world.start(id);
    while let Some(next) = body.next_read() {
        body.add(Box::pin(world.call_async(next)).await);
    }
    body.answer()
}

#[memoize(handle, skip(world))]
async fn async_recursive(world: &World, id: usize) -> Answer {
    let mut body = world.start(id);
    while let Some(next) = body.next_read() {
        body.add(match world.nodes[next].kind {
            AsyncRecursive => Box::pin(async_recursive(world, next)).await,
            _ => Box::pin(world.call_async(next)).await,
        });
    }
    body.answer()
}

#[memoize(handle, skip(world))]
fn recursive(world: &World, id: usize) -> Answer {
    let mut body = world.start(id);
    while let Some(next) = body.next_read() {
        body.add(match world.nodes[next].kind {
            Recursive => recursive(world, next),
            _ => world.call(next),
        });
    }
    body.answer()
}

/// For all that the macro can tell, its closure runs on another thread.
#[memoize(handle, skip(world))]
fn split(world: &World, id: usize) -> Answer {
    world.start(id).finish(|next| match world.nodes[next].kind {
        Split => split(world, next),
        _ => world.call(next),
    })
}

#[memoize(handle, skip(world), ttl = Duration::from_secs(LIFETIME))]
fn expiring(world: &World, id: usize) -> Answer {
    world.compute(id)
}

#[memoize(handle, skip(world), refresh_after = Duration::from_secs(LIFETIME))]
fn refreshed(world: &World, id: usize) -> Answer {
    world.compute(id)
}

/// Evaluates `$sync` or `$task` with `$handle` as the name of a kind's handle, or else `$other`.
macro_rules! with_handle {
    ($kind:expr, $handle:ident => $both:expr, $other:expr) => {
        with_handle!($kind, $handle => $both, task: $both, $other)
    };
    ($kind:expr, $handle:ident => $sync:expr, task: $task:expr, $other:expr) => {
        match $kind {
            Ordinary => { use ordinary as $handle; _ = $sync }
            Choosy => { use choosy as $handle; _ = $sync }
            KeepsErrors => { use keeps_errors as $handle; _ = $sync }
            Local => { use local as $handle; _ = $sync }
            Recursive => { use recursive as $handle; _ = $sync }
            Split => { use split as $handle; _ = $sync }
            Expiring => { use expiring as $handle; _ = $sync }
            Refreshed => { use refreshed as $handle; _ = $sync }
            Async => { use in_task as $handle; _ = $task }
            AsyncRecursive => { use async_recursive as $handle; _ = $task }
            NoHandle | ByHand | Row => _ = $other,
        }
    };
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Invalidate(usize),
    InvalidateIf(usize),
    Insert(usize),
    Refresh(usize),
    Clear(Kind),
    OwnTag(usize),
    Topic(usize),
}

impl World {
    fn random(rng: &mut Rng) -> World {
        // With few functions, each meets itself and the others more often.
        let kinds: Vec<_> = (0..rng.usize(2..=8))
            .map(|_| rng.choice(KINDS).unwrap())
            .collect();
        let mut nodes = Vec::<Node>::new();
        for id in 0..rng.usize(3..=18) {
            let kind = *rng.choice(&kinds).unwrap();
            let count = if id == 0 || kind == Row {
                0
            } else {
                rng.usize(..=3)
            };
            let mut reads: Vec<_> = (0..count).map(|_| rng.usize(..id)).collect();
            // A stated `ttl` holds when a source expires, so it may rightly differ from the plain answer.
            reads.retain(|&read| kind != Expiring || !nodes[read].is_timed);
            nodes.push(Node {
                kind,
                topic: (kind != Row && rng.u8(..4) == 0).then(|| rng.usize(..TOPICS)),
                is_timed: kind.has_lifetime() || reads.iter().any(|&read| nodes[read].is_timed),
                reads,
                version: AtomicU64::new(0),
                due: AtomicU64::new(0),
            });
        }
        let mut capacity = || rng.choice([1, 2, 4, 100]).unwrap();
        for kind in KINDS {
            with_handle!(kind, handle => handle::set_capacity(capacity()), ());
        }
        World {
            rows: Cache::new(nodes.len()),
            by_hand: Cache::new(capacity()),
            nodes,
            topics: array::from_fn(|_| AtomicU64::new(0)),
            now: AtomicU64::new(0),
            runs: AtomicU64::new(0),
        }
    }

    fn body(&self, id: usize) -> Body<'_> {
        let node = &self.nodes[id];
        let (unread, digest) = (&node.reads[..], id as u64);
        let mut body = Body {
            node,
            unread,
            digest,
        };
        body.add(Ok(node.version.load(SeqCst) << 8));
        if let Some(topic) = node.topic {
            body.add(Ok(self.topics[topic].load(SeqCst)));
        }
        body
    }

    fn row(&self, id: usize) -> Option<u64> {
        Some(self.nodes[id].version.load(SeqCst)).filter(|version| version % 2 == 1)
    }

    fn plain(&self, id: usize) -> Answer {
        match self.nodes[id].kind {
            Row => self.row(id).ok_or(0),
            _ => self.body(id).finish(|next| self.plain(next)),
        }
    }

    fn note_new_result(&self, id: usize) {
        (self.nodes[id].due).store(self.now.load(SeqCst) + LIFETIME, SeqCst);
    }

    fn start(&self, id: usize) -> Body<'_> {
        self.runs.fetch_add(1, SeqCst);
        self.note_new_result(id);
        if let Some(topic) = self.nodes[id].topic {
            depends_on(format_args!("topic:{topic}"));
        }
        self.body(id)
    }

    fn compute(&self, id: usize) -> Answer {
        self.start(id).finish(|next| self.call(next))
    }

    fn call(&self, id: usize) -> Answer {
        match self.nodes[id].kind {
            Ordinary => ordinary(self, id),
            NoHandle => no_handle(self, id),
            Choosy => choosy(self, id),
            KeepsErrors => keeps_errors(self, id),
            Local => local(self, id),
            Async | AsyncRecursive => block_on(self.call_async(id)),
            Recursive => recursive(self, id),
            Split => split(self, id),
            Expiring => expiring(self, id),
            Refreshed => refreshed(self, id),
            ByHand => self.by_hand.get_or_insert_with(&id, || self.compute(id)),
            Row => match id % 3 {
                0 => self.rows.get(&id),
                1 => self.rows.peek(&id),
                _ => (self.rows.iter()).find_map(|(key, row)| (key == id).then_some(row)),
            }
            .ok_or(0),
        }
    }

    async fn call_async(&self, id: usize) -> Answer {
        // The run is left and entered again between two reads.
        futures_lite::future::yield_now().await;
        match self.nodes[id].kind {
            Async => in_task(self, id).await,
            AsyncRecursive => async_recursive(self, id).await,
            _ => self.call(id),
        }
    }

    fn edit(&self, id: usize) {
        self.nodes[id].version.fetch_add(1, SeqCst);
    }

    /// Edits some data, and picks a way to announce that which suits it.
    fn edit_at_random(&self, rng: &mut Rng) -> Change {
        let id = rng.usize(..self.nodes.len());
        let Node {
            kind,
            ref reads,
            topic,
            ..
        } = self.nodes[id];
        let means = rng.u8(..12);
        if kind == NoHandle || means < 2 {
            let topic = topic.unwrap_or_else(|| rng.usize(..TOPICS));
            self.topics[topic].fetch_add(1, SeqCst);
            return Change::Topic(topic);
        }
        if means == 2 {
            (0..self.nodes.len())
                .filter(|&id| {
                    self.nodes[id].kind == kind && (kind != Row || self.row(id).is_some())
                })
                .for_each(|id| self.edit(id));
            return Change::Clear(kind);
        }
        self.edit(id);
        let is_ok = self.plain(id).is_ok();
        match means {
            _ if kind == Row && is_ok => Change::Insert(id),
            3 | 4 => Change::InvalidateIf(id),
            // An inserted value has read nothing, and a refresh that fails leaves the old one.
            5..=7 if is_ok && reads.is_empty() && topic.is_none() => Change::Insert(id),
            7 | 8 if is_ok => Change::Refresh(id),
            9 | 10 if matches!(kind, Ordinary | Local | Async) => Change::OwnTag(id),
            _ => Change::Invalidate(id),
        }
    }

    fn announce(&self, change: Change) {
        let (kind, rows, by_hand) = (|id: usize| self.nodes[id].kind, &self.rows, &self.by_hand);
        match change {
            Change::Invalidate(id) if kind(id) == Row => _ = rows.invalidate(&id),
            Change::Invalidate(id) => {
                with_handle!(kind(id), handle => handle::invalidate(id), by_hand.invalidate(&id));
            }
            Change::InvalidateIf(id) if kind(id) == Row => {
                _ = rows.invalidate_if(|key, _| *key == id)
            }
            Change::InvalidateIf(id) => with_handle!(
                kind(id),
                handle => handle::invalidate_if(|key, _| *key == id),
                by_hand.invalidate_if(|key, _| *key == id)
            ),
            Change::Insert(id) => {
                let value = self.plain(id).unwrap();
                self.note_new_result(id);
                with_handle!(kind(id), handle => handle::insert(id, value), match kind(id) {
                    Row => rows.insert(id, value),
                    _ => by_hand.insert(id, Ok(value)),
                });
            }
            Change::Refresh(id) => with_handle!(
                kind(id),
                handle => handle::refresh(self, id),
                task: block_on(handle::refresh(self, id)),
                by_hand.refresh(&id, || self.compute(id))
            ),
            Change::Clear(Row) => rows.clear(),
            Change::Clear(kind) => with_handle!(kind, handle => handle::clear(), by_hand.clear()),
            Change::OwnTag(id) => invalidate_tag(format_args!("node:{id}")).unwrap(),
            Change::Topic(topic) => invalidate_tag(format_args!("topic:{topic}")).unwrap(),
        }
    }

    /// Changes the data of the results that end meanwhile, and tells nobody.
    fn pass_time(&self, seconds: u64) {
        let now = self.now.fetch_add(seconds, SeqCst) + seconds;
        for (id, node) in self.nodes.iter().enumerate() {
            if node.kind.has_lifetime() && node.due.load(SeqCst) <= now {
                self.edit(id);
            }
        }
    }
}

/// Of the calls that could be hits, after something has changed.
#[derive(Debug, Default)]
struct Tally {
    calls: u64,
    hits: u64,
}

fn try_graph(seed: u64, tally: &mut Tally) {
    let (sandbox, mut rng) = (Sandbox::new(), Rng::with_seed(seed));
    let world = World::random(&mut rng);
    // All results of a split function share a link, so one that expires can beat an unrelated run.
    let keeps_all = !(world.nodes.iter()).any(|node| node.kind == Split && node.is_timed);
    let (mut steps, mut asked_since_change) = (Vec::new(), Vec::new());
    for _ in 0..STEPS {
        match rng.u8(..10) {
            0 | 1 => {
                let (change, is_elsewhere) = (world.edit_at_random(&mut rng), rng.u8(..8) == 0);
                steps.push(format!(
                    "{change:?}{}",
                    if is_elsewhere { " elsewhere" } else { "" }
                ));
                match is_elsewhere {
                    true => thread::scope(|scope| {
                        scope.spawn(|| sandbox.run(|| world.announce(change)));
                    }),
                    false => world.announce(change),
                }
                asked_since_change.clear();
            }
            2 => {
                let seconds = rng.u64(1..=LIFETIME);
                steps.push(format!("Wait({seconds})"));
                sandbox.advance(Duration::from_secs(seconds));
                world.pass_time(seconds);
            }
            _ => {
                let id = rng.usize(..world.nodes.len());
                steps.push(format!("Call({id})"));
                let (kind, expected) = (world.nodes[id].kind, world.plain(id));
                let story = || {
                    let nodes = world.nodes.iter().map(|it| (it.kind, &it.reads, it.topic));
                    let nodes: Vec<_> = nodes.enumerate().collect();
                    format!("seed {seed}\n{nodes:?}\n{}", steps.join(", "))
                };
                let is_hit = || {
                    let runs = world.runs.load(SeqCst);
                    assert_eq!(world.call(id), expected, "{}", story());
                    world.runs.load(SeqCst) == runs
                };
                let was_hit = is_hit();
                if expected.is_ok() && !matches!(kind, Choosy | Row) {
                    // Not always, since a hit changes what is evicted.
                    let is_kept = rng.bool() || is_hit();
                    assert!(is_kept || !keeps_all, "it was not kept: {}", story());
                    if !asked_since_change.contains(&id) {
                        asked_since_change.push(id);
                        tally.calls += 1;
                        tally.hits += u64::from(was_hit);
                    }
                }
            }
        }
    }
}

#[test]
fn every_answer_is_that_of_the_plain_functions() {
    let seeds = env::var("MEMO_GRAPH_SEEDS").map_or(SEEDS, |count| count.parse().unwrap());
    let mut tally = Tally::default();
    (0..seeds).for_each(|seed| try_graph(seed, &mut tally));
    // Forgetting everything at each change would give the right answers too.
    assert!(tally.hits * 4 > tally.calls, "{tally:?}");
}
