//! The typed face of the engine. This is what each pair of types compiles, so it only hashes,
//! compares and clones.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::Any;
use std::mem::needs_drop;
use std::task::{Poll, Waker};

use super::lookup::{EntryDetails, Purpose, Verdict};
use super::miss::Request;
use super::{CallMode, Engine, Miss, NoHit, RefreshFailure, RefreshGuard};
use crate::cache::Entry;
use crate::cache::dependency::Sources;
use crate::cache::erased::{Copies, NewKey, Same, cast, same};
use crate::cache::hash::Hash;
use crate::cache::outcome::{Outcome, Status, deliver};
use crate::key::passed;
use crate::key::query::{Lookup, Query};

pub enum Start<'a, R> {
    Done((R, Status)),
    Miss(Miss<'a>),
}

#[inline(always)]
fn matcher<Q: Lookup>(query: &Q) -> impl Fn(&dyn Any) -> bool {
    move |key| query.matches(cast(key))
}

impl Engine {
    /// A value that has not expired, counted as a hit or a miss.
    #[inline(always)]
    pub(crate) fn get<Q: Lookup, V: Clone + 'static>(&self, query: &Q) -> Option<V> {
        let value = match self.try_hit::<true, Q, V>(query) {
            Ok(value) => return Some(value),
            Err(no_hit) => self.value(no_hit, query, Purpose::Get),
        };
        if value.is_none() {
            self.count_empty_get();
        }
        value
    }

    /// A value that has not expired. Looking does not count as a use.
    #[inline]
    pub(crate) fn peek<Q: Lookup, V: Clone + 'static>(&self, query: &Q) -> Option<V> {
        self.note_uncounted_read();
        match self.try_hit::<false, Q, V>(query) {
            Ok(value) => Some(value),
            Err(no_hit) => self.value(no_hit, query, Purpose::Peek),
        }
    }

    pub(crate) fn peek_entry<Q: Lookup, V: Clone + 'static>(&self, query: &Q) -> Option<Entry<V>> {
        self.note_uncounted_read();
        let (hash, mut value) = (self.no_hit(query).hash, None);
        let details = &mut EntryDetails::default();
        self.read_valid(hash, &matcher(query), Purpose::Peek, &mut value, details)?;
        let (value, (age, time_left)) = (value?, details.times.unzip());
        Some(Entry {
            value,
            age,
            time_left: time_left.flatten(),
        })
    }

    /// Claims the key's background refresh, if it is due and nobody has it.
    pub(crate) fn claim(
        &self,
        query: &impl Lookup,
        report: &dyn Fn(RefreshFailure),
    ) -> Option<RefreshGuard> {
        self.claim_refresh(self.hash(query), &matcher(query), report)
    }

    /// Takes the place of the fast lookup, for a call that makes none.
    #[inline]
    pub(crate) fn no_hit(&self, query: &impl Lookup) -> NoHit {
        let (hash, is_absent) = (self.hash(query), false);
        self.before_read(hash);
        NoHit { hash, is_absent }
    }

    /// The fast lookup, if a call in this mode makes one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn try_hit_as<Q: Lookup, V: Clone + 'static>(
        &self,
        mode: CallMode,
        query: &Q,
    ) -> Result<V, NoHit> {
        match mode {
            CallMode::Wait | CallMode::ServeDue => self.try_hit::<true, Q, V>(query),
            CallMode::Bypass => Err(NoHit {
                hash: self.hash(query),
                is_absent: false,
            }),
            _ => Err(self.no_hit(query)),
        }
    }

    #[inline]
    fn value<Q: Lookup, V: Clone + 'static>(
        &self,
        no_hit: NoHit,
        query: &Q,
        purpose: Purpose,
    ) -> Option<V> {
        let mut value = None;
        if !no_hit.is_absent {
            self.lookup(no_hit.hash, &matcher(query), purpose, &mut value);
        }
        value
    }

    /// Says whether the key had a value.
    pub(crate) fn invalidate(&self, query: &impl Lookup) -> bool {
        self.invalidate_key(self.hash(query), &matcher(query))
    }

    pub(crate) fn insert<K: Send + Sync + 'static, V: 'static>(
        &self,
        hash: Hash,
        key: K,
        value: V,
        same: Same,
        sources: &Sources,
    ) {
        self.insert_entry(hash, &mut Some(key), same, &mut Some(value), sources);
    }

    /// Starts a run whatever the cache holds.
    pub(crate) fn start_refresh<R, Q: Query, O: Outcome<R>>(
        &self,
        query: &Q,
        outcome: &O,
    ) -> Start<'_, R> {
        self.start(CallMode::Supersede, self.no_hit(query), query, outcome)
    }

    /// [`start`](Self::start) for a function that calls itself on its own thread.
    #[inline(never)]
    pub(crate) fn start_nested<R, Q: Query, O: Outcome<R>>(
        &self,
        no_hit: NoHit,
        query: &Q,
        outcome: &O,
    ) -> Start<'_, R> {
        let mut key = None;
        if no_hit.is_absent && !query.brings_an_input() {
            key = Some(query.store());
            if let Some(miss) = Miss::begin_at_once(self, no_hit.hash, &mut key, query.heap()) {
                return Start::Miss(miss);
            }
        }
        self.start_with(CallMode::WaitOnThread, no_hit, query, outcome, key)
    }

    /// Goes on from a fast lookup that found nothing.
    #[inline(always)]
    pub(crate) fn start<R, Q: Query, O: Outcome<R>>(
        &self,
        mode: CallMode,
        no_hit: NoHit,
        query: &Q,
        outcome: &O,
    ) -> Start<'_, R> {
        self.start_with(mode, no_hit, query, outcome, None)
    }

    #[inline(never)]
    fn start_with<R, Q: Query, O: Outcome<R>>(
        &self,
        mode: CallMode,
        NoHit { hash, is_absent }: NoHit,
        query: &Q,
        outcome: &O,
        mut key: Option<Q::Stored>,
    ) -> Start<'_, R> {
        if !is_absent || self.is_off() {
            let (mut value, error_type) = (None, outcome.error_type());
            match self.answer(mode, hash, &matcher(query), error_type, &mut value) {
                Verdict::Found(status, error) => {
                    return Start::Done((deliver(outcome, value, error), status));
                }
                Verdict::Bypass => return Start::Miss(Miss::bypass()),
                Verdict::Missing => {}
            }
        }
        if key.is_none() {
            key = Some(query.store());
        }
        let mut request = Request {
            mode,
            same: same::<Q>,
            key_bytes: query.heap(),
            key_to_weigh: None,
            passes_inputs: query.brings_an_input(),
        };
        if self.hooks.weigh.is_some() {
            request.key_to_weigh = Some(Some(query.store()).boxed());
        }
        if let (true, Some(stored)) = (request.passes_inputs, &key) {
            passed::open();
            query.pass_down(stored);
        }
        Start::Miss(Miss::begin(self, hash, &mut key, request))
    }
}

/// This frame stays on the stack through a recursion, so it does little itself.
#[inline]
pub fn run<const RECURSES: bool, R, O: Outcome<R>>(
    miss: &mut Miss<'_>,
    outcome: &O,
    body: impl FnOnce() -> R,
) -> (R, Status) {
    if !miss.is_entered()
        && let Some(joined) = miss.join_or_enter(outcome)
    {
        return joined;
    }
    let _span = miss.enter_span();
    let result = body();
    match const { RECURSES } {
        true => miss.finish_nested(outcome, result),
        false => miss.finish(outcome, result),
    }
}

impl<R> Start<'_, R> {
    #[inline]
    pub(crate) fn or_run(
        mut self,
        outcome: &impl Outcome<R>,
        body: impl FnOnce() -> R,
    ) -> (R, Status) {
        match self {
            Self::Done(done) => done,
            Self::Miss(ref mut miss) => run::<false, _, _>(miss, outcome, body),
        }
    }
}

impl Miss<'_> {
    #[cold]
    #[inline(never)]
    fn join_or_enter<R, O: Outcome<R>>(&mut self, outcome: &O) -> Option<(R, Status)> {
        if let Poll::Ready(Some(joined)) = self.join(outcome, None) {
            return Some(joined);
        }
        self.enter(true, true);
        None
    }

    /// Ready with an answer, or with none when the call is to run the body. Without a task's waker it
    /// blocks.
    pub(crate) fn join<R, O: Outcome<R>>(
        &mut self,
        outcome: &O,
        task: Option<&Waker>,
    ) -> Poll<Option<(R, Status)>> {
        let mut value = None;
        match self.poll_wait(task, outcome.error_type(), &mut value) {
            Poll::Ready(Some((status, error))) => {
                Poll::Ready(Some((deliver(outcome, value, error), status)))
            }
            Poll::Ready(None) => Poll::Ready(None),
            Poll::Pending => Poll::Pending,
        }
    }

    #[inline(never)]
    fn finish_nested<R, O: Outcome<R>>(&mut self, outcome: &O, result: R) -> (R, Status) {
        let Some(original) = outcome.value(&result).filter(|_| self.may_keep_at_once()) else {
            return self.finish(outcome, result);
        };
        let mut first = Some(original.clone());
        if !self.keep_at_once(&mut first, needs_drop::<O::Value>()) {
            self.keep(&mut Copies { original, first });
        }
        (result, Status::Computed)
    }

    /// The run stays on the thread's stack meanwhile, so that a call back from `Clone` or a hook is
    /// seen as re-entry.
    #[inline(never)]
    pub(super) fn finish<R, O: Outcome<R>>(&mut self, outcome: &O, result: R) -> (R, Status) {
        match outcome.value(&result) {
            Some(original) => {
                let copies = &mut Copies {
                    original,
                    first: None,
                };
                if self.accepts(copies) {
                    copies.first = Some(original.clone());
                    self.keep(copies);
                }
            }
            None => {
                if let Some(stale) = self.fail_with(outcome, &result) {
                    return (stale, Status::Stale);
                }
            }
        }
        (result, Status::Computed)
    }

    /// Gives the last good value, if that takes the error's place.
    #[inline]
    pub(super) fn fail_with<R, O: Outcome<R>>(&mut self, outcome: &O, failure: &R) -> Option<R> {
        let mut stale = None;
        self.fail(
            &|| outcome.share_error(failure),
            outcome.keeps_errors(),
            &mut stale,
        );
        Some(outcome.wrap(stale?))
    }
}
