//! A call for many items, each of which is an entry with a load of its own.
//!
//! A batch never waits for a load while it holds one: it runs the body for the items that it has reserved,
//! and only then waits for those that others are loading. So overlapping batches cannot deadlock.
//!
//! Threads and tasks go round the same loop:
//!
//! ```text
//! loop {
//!     if let Some(done) = batch.advance(outcome, key) { return done }
//!     batch.gather(other_arguments);
//!     if let Some(done) = batch.wait(outcome) { return done }
//!     if let Some(items) = batch.items() {
//!         let ran = batch.run(|| BODY);
//!         if let Some(done) = batch.finish(outcome, ran) { return done }
//!     }
//! }
//! ```
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::borrow::Cow;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::{CallMode, Engine, Miss, NoHit, Start};
use crate::cache::dependency::Node;
use crate::cache::hash::Hash;
use crate::cache::items::{BatchResult, Item, ItemMap};
use crate::cache::outcome::{Outcome, Status};
use crate::key::query::Query;
use gathering::Gathering;
#[cfg(feature = "store")]
pub use run::Ran;

mod gather;
mod gathering;
mod run;

/// What the cache makes of one item.
pub type ItemResult<R> = Result<Option<<R as BatchResult>::Value>, <R as BatchResult>::Error>;
/// `Some` ends the call.
type Finished<R> = Option<(R, Status)>;

/// An item that the cache could not answer. It is owned if another caller has handed it over.
pub(crate) struct Missing<'a, 'i, T: Clone> {
    item: Cow<'i, T>,
    hash: Hash,
    pub miss: Miss<'a>,
    /// What it depends on by the function's attribute.
    node: Option<Arc<Node>>,
}

impl<'a, 'i, T: Clone> Missing<'a, 'i, T> {
    fn new(item: Cow<'i, T>, hash: Hash, miss: Miss<'a>) -> Self {
        let node = None;
        Self {
            item,
            hash,
            miss,
            node,
        }
    }
}

/// `M` is the map that the call returns. It never holds an error, which need not be `Send`.
pub struct Batch<'a, 'i, T: Clone, M> {
    engine: &'a Engine,
    mode: CallMode,
    /// The items that have yet to be looked up.
    unseen: std::vec::IntoIter<&'i T>,
    /// Those that were not hits, so that each is loaded once.
    missed: HashTable<(Hash, &'i T)>,
    /// Those that were handed to another caller, and have yet to wait for it.
    handed_over: Vec<&'i T>,
    waiting: VecDeque<Missing<'a, 'i, T>>,
    /// The items of the next load.
    pub(crate) running: Vec<Missing<'a, 'i, T>>,
    gathering: Option<Gathering<'a, T>>,
    /// How often it has had to take over from another caller.
    takeovers: u32,
    /// The next load has been through all the steps before its body.
    is_ready: bool,
    found: M,
    status: Status,
}

impl<'a, 'i, T: Item<M::Key>, M: ItemMap> Batch<'a, 'i, T, M> {
    #[inline]
    pub fn new(engine: &'a Engine, items: impl IntoIterator<Item = &'i T>, mode: CallMode) -> Self {
        let unseen = Vec::from_iter(items).into_iter();
        Self {
            engine,
            mode,
            found: M::with_capacity(unseen.len()),
            unseen,
            missed: HashTable::new(),
            handed_over: Vec::new(),
            waiting: VecDeque::new(),
            running: Vec::new(),
            gathering: None,
            takeovers: 0,
            is_ready: false,
            status: Status::Hit,
        }
    }

    /// Looks items up until a load is full. `key` gives an item's key in the cache.
    #[inline]
    pub fn advance<R, O, Q>(&mut self, outcome: &O, key: impl Fn(&'i T) -> Q) -> Finished<R>
    where
        R: BatchResult<Map = M, Value = M::Value>,
        O: Outcome<ItemResult<R>>,
        Q: Query,
    {
        self.is_ready = false;
        let (engine, held) = (self.engine, self.running.len());
        for item in mem::take(&mut self.handed_over) {
            let query = &key(item);
            if let Err(error) = self.start(item, engine.no_hit(query), query, outcome) {
                return self.fail(error);
            }
        }
        self.takeovers += u32::from(self.running.len() > held);
        while self.running.len() < engine.settings.max_batch
            && let Some(item) = self.unseen.next()
        {
            let query = &key(item);
            let no_hit = match engine.try_hit_as(self.mode, query) {
                Ok(value) => {
                    if let Ok(Some(value)) = outcome.wrap(value) {
                        self.found.put(T::to_key(item).into_owned(), value);
                    }
                    continue;
                }
                Err(no_hit) => no_hit,
            };
            if is_first(&mut self.missed, no_hit.hash, item, self.unseen.len())
                && let Err(error) = self.start(item, no_hit, query, outcome)
            {
                return self.fail(error);
            }
        }
        (self.running.is_empty() && self.waiting.is_empty()).then(|| {
            let found = mem::replace(&mut self.found, M::with_capacity(0));
            (R::join(Ok(found)), self.status)
        })
    }

    #[inline(never)]
    fn start<E>(
        &mut self,
        item: &'i T,
        no_hit: NoHit,
        query: &impl Query,
        outcome: &impl Outcome<Result<Option<M::Value>, E>>,
    ) -> Result<(), E> {
        self.engine.note_batch();
        let (item, hash) = (Cow::Borrowed(item), no_hit.hash);
        match self.engine.start(self.mode, no_hit, query, outcome) {
            Start::Done(done) => return self.accept(&item, done),
            Start::Miss(miss) if miss.is_waiting() => {
                self.waiting.push_back(Missing::new(item, hash, miss));
            }
            Start::Miss(miss) => {
                if self.running.is_empty() {
                    self.running
                        .reserve((self.unseen.len() + 1).min(self.engine.settings.max_batch));
                }
                self.running.push(Missing::new(item, hash, miss));
            }
        }
        Ok(())
    }

    /// Takes an item's answer, if the item is this caller's own.
    #[expect(clippy::ptr_arg, reason = "it matters whether the item is borrowed")]
    fn accept<E>(
        &mut self,
        item: &Cow<'i, T>,
        (result, status): (Result<Option<M::Value>, E>, Status),
    ) -> Result<(), E> {
        let Cow::Borrowed(item) = item else {
            return Ok(());
        };
        self.note(status);
        if let Some(value) = result? {
            self.found.put(T::to_key(item).into_owned(), value);
        }
        Ok(())
    }

    /// A call has the status of the item that went furthest for its value.
    fn note(&mut self, status: Status) {
        let distance = |status| match status {
            Status::Hit => 0,
            Status::Stored => 1,
            Status::Joined => 2,
            Status::Computed => 3,
            Status::Stale => 4,
        };
        self.status = std::cmp::max_by_key(self.status, status, |&status| distance(status));
    }

    fn fail<R: BatchResult>(&self, error: R::Error) -> Finished<R> {
        Some((R::join(Err(error)), self.status))
    }

    /// Waits for other callers: for their items before a load that gathers, and for their loads when
    /// this one has nothing to run.
    pub fn wait<R, O>(&mut self, outcome: &O) -> Finished<R>
    where
        R: BatchResult<Map = M, Value = M::Value>,
        O: Outcome<ItemResult<R>>,
    {
        match self.poll_wait(outcome, None) {
            Poll::Ready(done) => done,
            Poll::Pending => unreachable!("with no waker it blocks"),
        }
    }

    pub fn wait_async<R, O>(&mut self, outcome: &O) -> impl Future<Output = Finished<R>>
    where
        R: BatchResult<Map = M, Value = M::Value>,
        O: Outcome<ItemResult<R>>,
    {
        poll_fn(move |context| self.poll_wait(outcome, Some(context.waker())))
    }

    fn poll_wait<R, O>(&mut self, outcome: &O, task: Option<&Waker>) -> Poll<Finished<R>>
    where
        R: BatchResult<Map = M, Value = M::Value>,
        O: Outcome<ItemResult<R>>,
    {
        if !self.handed_over.is_empty() {
            return Poll::Ready(None);
        }
        if !self.running.is_empty() {
            std::task::ready!(self.poll_gathering(task));
            self.is_ready = true;
            return Poll::Ready(None);
        }
        for _ in 0..self.waiting.len() {
            let holds_a_load = !self.running.is_empty();
            let task = if holds_a_load {
                Some(Waker::noop())
            } else {
                task
            };
            let joined = self.waiting[0].miss.join(outcome, task);
            if joined.is_pending() && !holds_a_load {
                return Poll::Pending;
            }
            let missing = self.waiting.pop_front().expect("they were counted");
            match joined {
                Poll::Pending => self.waiting.push_back(missing),
                Poll::Ready(None) => self.running.push(missing),
                Poll::Ready(Some(done)) => {
                    if let Err(error) = self.accept(&missing.item, done) {
                        return Poll::Ready(self.fail(error));
                    }
                }
            }
            if self.running.len() == self.engine.settings.max_batch {
                break;
            }
        }
        self.takeovers += u32::from(!self.running.is_empty());
        Poll::Ready(None)
    }

    /// The items for the body, each once, if it is to run now.
    pub fn items<List: FromIterator<T>>(&self) -> Option<List> {
        // Two callers may have handed over one item, with an invalidation between them.
        let is_gathered = matches!(self.running.last()?.item, Cow::Owned(_));
        if !self.is_ready {
            return None;
        }
        let (mut listed, count) = (HashTable::new(), self.running.len());
        let (running, copy) = (self.running.iter(), |it: &Missing<T>| T::clone(&it.item));
        Some(match is_gathered {
            true => (running.filter(|it| is_first(&mut listed, it.hash, &*it.item, count)))
                .map(copy)
                .collect(),
            // Without a filter, the list is allocated once.
            false => running.map(copy).collect(),
        })
    }

    /// Whether the body is to run now, unless a tier answers first.
    #[cfg(feature = "store")]
    pub(crate) fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// Lets a tier answer items in place of the body. It is asked about each in turn.
    #[cfg(feature = "store")]
    pub(crate) fn answer(
        &mut self,
        mut answer: impl FnMut(&mut Miss<'a>) -> Option<Option<M::Value>>,
    ) {
        for mut missing in mem::take(&mut self.running) {
            match answer(&mut missing.miss) {
                Some(value) => _ = self.accept::<()>(&missing.item, (Ok(value), Status::Stored)),
                None => self.running.push(missing),
            }
        }
    }
}

/// Adds an item to a set, and says whether it was new. At most `more` will follow.
fn is_first<'i, T: Eq>(
    set: &mut HashTable<(Hash, &'i T)>,
    hash: Hash,
    item: &'i T,
    more: usize,
) -> bool {
    // The low bits of a key's hash are its weakest.
    let spread = |hash: Hash| hash.0.rotate_left(32);
    if set.is_empty() {
        if more == 0 {
            return true;
        }
        set.reserve(more.min(1024) + 1, |&(hash, _)| spread(hash));
    }
    match set.entry(
        spread(hash),
        |&(_, other)| other == item,
        |&(hash, _)| spread(hash),
    ) {
        Entry::Occupied(_) => false,
        Entry::Vacant(place) => {
            place.insert((hash, item));
            true
        }
    }
}

impl Engine {
    /// Many loads at once would otherwise be taken for a recursion through spawned tasks.
    #[inline]
    fn note_batch(&self) {
        if !self.serves_batches.load(Relaxed) {
            self.serves_batches.store(true, Relaxed);
        }
    }
}
