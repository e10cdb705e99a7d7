//! What a slower tier behind the cache needs: to answer a miss in place of its body, with a value
//! that has an age already. Times are nanoseconds.

use std::any::Any;
use std::mem;
use std::sync::Arc;

use super::admit::Admission;
use super::commit::KeyOrigin;
use super::{Engine, Miss};
use crate::cache::dependency::{Node, Sources};
use crate::cache::erased::{Copies, Same};
use crate::cache::expiry::{Age, Lifetimes, NEVER, ORIGIN, Times};
use crate::cache::load::stack;
use crate::cache::outcome::Answer;
use crate::raw::ThreadSlot;

/// The options that the tier follows too.
#[derive(Clone, Copy)]
pub(crate) struct TierOptions {
    /// No value is older than this, whatever time it was given when it was stored.
    pub longest_ttl: u64,
    pub lifetimes: Lifetimes,
    pub max_wait: Option<u64>,
}

/// Where a value stands in its life.
#[derive(Clone, Copy)]
pub(crate) struct Life {
    pub ttl: u64,
    pub age: u64,
    pub unused_for: u64,
}

impl Life {
    /// That of a value which is in use now.
    pub fn at_age(ttl: u64, age: u64) -> Life {
        let unused_for = 0;
        Life {
            ttl,
            age,
            unused_for,
        }
    }

    fn times(self, now: u64, lifetimes: &Lifetimes) -> Times {
        let times = Times::of_value(now.saturating_sub(self.age), self.ttl, lifetimes);
        times.touch(now.saturating_sub(self.unused_for), lifetimes);
        times
    }

    pub fn stage(self, lifetimes: &Lifetimes) -> Age {
        self.times(ORIGIN, lifetimes).age(ORIGIN, lifetimes)
    }

    /// How long the value can still be of use, if only in place of an error.
    pub fn remaining(self, lifetimes: &Lifetimes) -> u64 {
        let dead_at = self.times(ORIGIN, lifetimes).dead_at(lifetimes);
        dead_at.saturating_sub(ORIGIN)
    }
}

/// A value from the tier.
pub(crate) struct TierValue<V> {
    pub value: V,
    pub life: Life,
    /// If it is due for a refresh, none is tried for this long.
    pub backoff: u64,
    /// What it depends on.
    pub node: Option<Arc<Node>>,
}

impl Engine {
    /// Whether a read by the thread's innermost run gets a link to its key.
    pub(crate) fn links_each_key(&self) -> bool {
        !self.settings.is_untracked
            && !self.is_in_own_run()
            && !stack::is_covered(Arc::as_ptr(self.keys()).addr())
    }

    /// By what a stored value is judged, or `None` if `valid_if` refuses it. It is due for a refresh
    /// at the earliest age that memory could give it, so that memory never asks in vain.
    pub(crate) fn judge(&self, value: &dyn Any) -> Option<Lifetimes> {
        let is_valid = self.hooks.valid_if.as_ref().is_none_or(|test| test(value));
        is_valid.then(|| self.lifetimes_of(value, self.settings.jitter.into()))
    }

    /// Copies of the keys whose values were used in the last `span`, each with how long ago.
    pub(crate) fn keys_used_within(&self, span: u64) -> Vec<(Box<dyn Any>, u64)> {
        /// A use may be recorded a kernel tick early.
        const SLACK: u64 = 20_000_000;
        let (mut keys, now, _thread_slot) = (Vec::new(), self.clock.now(), ThreadSlot::new());
        for shard in self.used_shards().filter_map(|lock| lock.read()) {
            let used = |slot| {
                let ago = now.saturating_sub(shard.table.times(slot)?.last_used());
                let is_used =
                    shard.table.kind(slot).is_value() && ago <= span.saturating_add(SLACK);
                let key = shard.table.slots.key(slot).filter(|_| is_used)?;
                Some((self.copiers.get()?[0](key), ago))
            };
            keys.extend((0..shard.table.slots.len()).filter_map(used));
        }
        keys
    }

    pub(crate) fn tier_options(&self) -> TierOptions {
        let settings = &self.settings;
        TierOptions {
            longest_ttl: self.hooks.ttl_of.as_ref().map_or(settings.ttl, |_| NEVER),
            lifetimes: settings.lifetimes,
            max_wait: settings.max_wait,
        }
    }
}

impl Miss<'_> {
    /// False for a call that is to leave the cache alone, as one that re-enters its own key is.
    pub(crate) fn is_reserved(&self) -> bool {
        self.is_reserved
    }

    /// A copy of the key, unless the load has been cancelled.
    pub(crate) fn copy_key(&self) -> Option<Box<dyn Any>> {
        let (engine, load, _thread_slot) = (
            self.engine.filter(|_| self.is_reserved)?,
            self.load(),
            ThreadSlot::new(),
        );
        let shard = engine.read_load(load)?;
        Some(engine.copiers.get()?[0](shard.table.slots.key(load.slot)?))
    }

    /// Makes [`accepted_ttl`](Self::accepted_ttl) work.
    pub(crate) fn note_verdict(&mut self) {
        self.extra();
    }

    /// The time to live of the value that the body gave, unless `cache_if` refused it. The tier uses
    /// these verdicts, since asking the hooks again might give others.
    pub(crate) fn accepted_ttl(&self) -> Option<u64> {
        self.extra.as_ref()?.accepted_ttl
    }

    /// What that value depends on.
    pub(crate) fn take_sources_of_run(&mut self) -> Sources {
        (self.extra.as_mut().and_then(|extra| extra.sources.take())).unwrap_or(Sources::NONE)
    }

    /// How long the call may wait for a run of its key in another process. One that runs beside
    /// another has had its wait.
    pub(crate) fn patience(&self) -> u64 {
        let Some(engine) = self.engine.filter(|_| self.is_reserved) else {
            return 0;
        };
        let load = self.load();
        if let Some(mut shard) = engine.write_load(load)
            && (shard.table.callers(load.slot)).is_some_and(|callers| callers.runners > 1)
        {
            return 0;
        }
        (engine.settings.max_wait).unwrap_or_else(|| engine.patience())
    }

    /// Ends the load with `stored` in place of a run. Returns the value, and whether the load had
    /// not been cancelled.
    pub(crate) fn answer_with<V: Clone + 'static>(
        &mut self,
        key: &dyn Any,
        stored: TierValue<V>,
    ) -> (V, bool) {
        let Some(engine) = self.engine else {
            return (stored.value, false);
        };
        let mut sources = Sources::NONE;
        let mut admission = self.admission(engine, key, &stored, &mut sources);
        let (_changing, original) = (self.changing(engine), &stored.value);
        let was_running = mem::take(&mut self.is_reserved)
            && engine.commit_rarely(
                KeyOrigin::Load(self.load()),
                &mut admission,
                Answer::Value(&mut Copies {
                    original,
                    first: Some(original.clone()),
                }),
            );
        if engine.must_share(&admission) {
            engine.share_read(&sources);
        }
        engine.note_uncounted_read();
        engine.pass_on(&sources);
        (stored.value, was_running)
    }

    /// Makes `stored` the entry that this call's run is to replace.
    pub(crate) fn hold_meanwhile<K: Send + Sync + 'static, V: 'static>(
        &mut self,
        key: K,
        same: Same,
        stored: TierValue<V>,
    ) {
        if let Some(engine) = self.engine.filter(|_| self.is_reserved) {
            let mut sources = Sources::NONE;
            let mut admission = self.admission(engine, &key, &stored, &mut sources);
            engine.same.get_or_init(|| Box::new(same));
            let (key, value) = (&mut Some(key), &mut Some(stored.value));
            let source = KeyOrigin::Beside(self.load(), key);
            engine.commit_rarely(source, &mut admission, Answer::Value(value));
        }
    }

    fn admission<'s, V: 'static>(
        &self,
        engine: &Engine,
        key: &dyn Any,
        stored: &TierValue<V>,
        sources: &'s mut Sources,
    ) -> Admission<'s> {
        let TierValue {
            value,
            life,
            backoff,
            node,
        } = stored;
        let mut admission = Admission::new(engine.run_time.typical(), true);
        admission.weight = engine.weigh(key, value);
        let lifetimes = &engine.lifetimes_of(value, engine.next_jitter());
        if lifetimes.limit(life.ttl) {
            let now = engine.clock.now();
            let times = life.times(now, lifetimes);
            times.back_off_until(now.saturating_add(*backoff));
            engine.take_deadlines(sources, &times);
            (admission.now, admission.times) = (Some(now), Some(times));
        }
        if let Some((node, hash)) = node
            .as_ref()
            .and_then(|node| Some((node, self.hash(engine)?)))
        {
            engine.set_target_of(node, hash);
        }
        sources.node.clone_from(node);
        admission.sources = Some(sources);
        admission
    }
}
