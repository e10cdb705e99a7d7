//! The end of a run: store its result or do not, and tell the waiters.

use std::any::Any;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::admit::Admission;
use super::commit::{KeyOrigin, serve};
use super::extra::Extra;
use super::links::ChangeGuard;
use super::lookup::Purpose;
use super::miss::Frame;
use super::removed::Removed;
use super::{Engine, Miss};
use crate::cache::counts::Counts;
use crate::cache::dependency::Sources;
use crate::cache::dependency::registry::Selection;
use crate::cache::erased::{NewValue, Receiver};
use crate::cache::expiry::Times;
use crate::cache::load::Ending;
use crate::cache::outcome::{Absence, Answer, SharedError};
use crate::cache::telemetry::event;
use crate::cache::{Cause, heap};
use crate::raw::ThreadSlot;

impl Miss<'_> {
    /// What the result of a body that has just returned asks of the cache.
    #[inline(always)]
    fn conclude<'s>(&self, engine: &Engine) -> Admission<'s> {
        let frame = self.frame;
        let (nanos, misses, hits) = engine.counters.count(
            #[inline(always)]
            |counts| {
                let nanos = (frame == Frame::Root).then(|| counts.stop()).flatten();
                (nanos, counts.misses.get(), counts.take_hits(frame))
            },
        );
        if let Some(nanos) = nanos {
            engine.run_time.record(nanos);
            engine.counters.telemetry.record_run(nanos);
        }
        if engine.is_sweep_due(misses) {
            engine.sweep();
        }
        let mut admission = Admission::new(nanos.unwrap_or(0), true);
        if let Frame::Item { .. } = frame {
            // To load it alone would take about as long as its batch did.
            admission.nanos = engine.run_time.typical();
        }
        admission.hits = hits.or_else(|| engine.recurses_in_tasks().then_some(0));
        admission.is_grouped = admission.hits.is_some() || engine.group.is_split.load(Relaxed);
        admission
    }

    /// Says whether the body's value is to be kept. If not, the run has ended.
    #[inline(always)]
    pub(super) fn accepts(&mut self, value: &mut dyn NewValue) -> bool {
        let is_untested = |engine: &Engine| engine.hooks.cache_if.get().is_none();
        self.is_reserved && self.engine.is_some_and(is_untested) || self.test(value)
    }

    #[inline(never)]
    fn test(&mut self, value: &mut dyn NewValue) -> bool {
        let Some(engine) = self.engine else {
            return false;
        };
        if self.is_reserved
            && engine
                .hooks
                .cache_if
                .get()
                .is_none_or(|test| test(value.get()))
        {
            return true;
        }
        let admission = &mut self.conclude(engine);
        let sources = self.sources_of_unkept(engine, admission, Some(value.get()));
        let is_replaced = self.is_reserved && !self.keeps_old();
        let _changing = is_replaced.then(|| self.changing(engine));
        if is_replaced {
            // The old value is known to be out of date, though the new one is not kept.
            self.remove_older(engine);
        }
        self.share(engine, &sources, || Some(Answer::Value(value)));
        self.end(engine);
        engine.pass_on(&sources);
        false
    }

    /// See [`CallMode::Renew`](super::CallMode::Renew).
    pub(crate) fn keeps_old(&self) -> bool {
        self.extra.as_ref().is_some_and(|extra| extra.keeps_old)
    }

    /// Leaves the load, and gives its waiters a result that is not kept, if there is one to share.
    fn share<'v>(
        &mut self,
        engine: &Engine,
        sources: &Sources,
        answer: impl FnOnce() -> Option<Answer<&'v mut dyn NewValue>>,
    ) {
        let ending = if sources.is_changed() {
            Ending::Invalidated
        } else {
            Ending::Served
        };
        if self.is_reserved
            && let Some((mut callers, slots)) = self.give_up(engine, ending)
        {
            match answer() {
                Some(answer) => serve(callers, slots, answer, sources.clone()),
                None => drop(callers.dismiss(Ending::NotKept)),
            }
        }
    }

    fn remove_older(&self, engine: &Engine) {
        let (load, mut removed) = (self.load(), Removed::new(engine));
        if let Some(mut shard) = engine.write_load(load)
            && let Some(slot) = engine.find_beside(&shard, load.slot).entry
        {
            removed.supersede(&mut shard, slot, Cause::Replaced);
        }
    }

    /// For an explicit refresh, which is a change to its key.
    pub(super) fn changing<'e>(&self, engine: &'e Engine) -> Option<ChangeGuard<'e>> {
        self.extra.as_ref().filter(|extra| extra.is_forced)?;
        Some(engine.changing(Selection::One(self.hash(engine)?.leaf())))
    }

    /// Its caller's result lasts no longer than this one would have.
    fn sources_of_unkept(
        &mut self,
        engine: &Engine,
        admission: &mut Admission,
        value: Option<&dyn Any>,
    ) -> Sources {
        if !self.has_links(engine) {
            return Sources::NONE;
        }
        let settings = &engine.settings;
        match value {
            Some(value) => _ = engine.set_times_of(admission, value),
            None if engine.times_need_a_value() => {
                engine.set_times(admission, settings.error_ttl, &settings.lifetimes);
            }
            None => engine.set_times(admission, settings.ttl, &settings.lifetimes),
        }
        self.take_sources(engine, admission)
    }

    #[inline(always)]
    pub(super) fn may_keep_at_once(&self) -> bool {
        let is_plain = |engine: &Engine| {
            !engine.checks_hits
                && engine.hooks.cache_if.get().is_none()
                && engine.is_in_plain_run()
                && !engine.group.has_sources()
        };
        matches!(self.frame, Frame::Inner) && self.engine.is_some_and(is_plain)
    }

    /// Says whether it could. If so, the run has ended.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn keep_at_once(&mut self, value: &mut dyn NewValue, owns_memory: bool) -> bool {
        let Some(engine) = self.engine else {
            return false;
        };
        let heap = if owns_memory {
            engine.heap_of(value.get())
        } else {
            0
        };
        // Its hits are credited when a shard runs out.
        let is_kept =
            engine.commit_at_once(self.load(), (u64::from(self.key_bytes) + heap, 0), value);
        if is_kept {
            self.engine = None;
        }
        is_kept
    }

    /// The call must be a runner of a load.
    pub(super) fn keep(&mut self, value: &mut dyn NewValue) {
        let Some(engine) = self.engine else { return };
        let admission = &mut self.conclude(engine);
        let is_plain = !engine.checks_hits && self.extra.is_none();
        if !is_plain {
            self.ask_hooks(engine, value.get(), admission);
        }
        admission.heap = self.key_bytes.into();
        if admission.hits.is_some() && engine.values_own_memory {
            admission.heap += engine.heap_of(value.get());
        }
        // A refresh is a change, and a tier asks whether the run was part of a group.
        let needs_sources = |extra: &Extra| extra.is_forced || engine.group.exists();
        if self.extra.as_deref().is_some_and(needs_sources) || self.has_links(engine) {
            return self.keep_linked(engine, admission, value);
        }
        let at_once = |hits| engine.commit_at_once(self.load(), (admission.heap, hits), value);
        let is_in_time = is_plain && admission.hits.is_some_and(at_once)
            || engine.commit(
                KeyOrigin::Load(self.load()),
                admission,
                Answer::Value(value),
            );
        self.end_after_commit(engine, is_in_time);
    }

    #[inline(never)]
    fn keep_linked(
        &mut self,
        engine: &Engine,
        admission: &mut Admission,
        value: &mut dyn NewValue,
    ) {
        let mut changing = self.changing(engine);
        // Afterwards, the change would take the new value with the rest of its group.
        if changing.is_some() && admission.is_grouped && engine.group.exists() {
            self.remove_older(engine);
            changing = None;
        }
        let sources = self.take_sources(engine, admission);
        let admission = &mut mem::replace(admission, Admission::new(0, true));
        admission.sources = Some(&sources);
        let is_in_time = engine.commit_rarely(
            KeyOrigin::Load(self.load()),
            admission,
            Answer::Value(value),
        );
        self.end_after_commit(engine, is_in_time);
        drop(changing);
        engine.pass_on(&sources);
        if let Some(extra) = &mut *self.extra {
            extra.sources = Some(sources);
        }
    }

    #[inline(always)]
    fn end_after_commit(&mut self, engine: &Engine, is_in_time: bool) {
        if !is_in_time {
            engine.counters.count(Counts::note_wasted_run);
        }
        self.is_reserved = false;
        self.end(engine);
    }

    fn ask_hooks(&mut self, engine: &Engine, value: &dyn Any, admission: &mut Admission) {
        let ttl = engine.set_times_of(admission, value);
        if let Some(extra) = &mut *self.extra {
            extra.accepted_ttl = Some(ttl);
            if let Some(key) = &extra.key_to_weigh {
                admission.weight = engine.weigh(key.get(), value);
            }
        }
    }

    /// Gives `stale` the last good value, if that may take the error's place.
    pub(super) fn fail(
        &mut self,
        error: &dyn Fn() -> Option<SharedError>,
        keeps_errors: bool,
        stale: &mut dyn Receiver,
    ) {
        let Some(engine) = self.engine else { return };
        let (mut admission, settings) = (self.conclude(engine), &engine.settings);
        let mut of_stale = Sources::NONE;
        let backs_off = settings.error_ttl > 0
            && (keeps_errors || settings.lifetimes.stale_if_error > 0 || self.is_in_background());
        let mut has_good =
            self.is_reserved && self.fall_back(engine, backs_off, stale, &mut of_stale);
        let mut _changing = None;
        if has_good && engine.rejects(stale) {
            _changing =
                (self.hash(engine)).map(|hash| engine.changing(Selection::One(hash.leaf())));
            self.remove_older(engine);
            (has_good, of_stale) = (false, Sources::NONE);
        }
        let keeps = self.is_reserved && keeps_errors && backs_off && !has_good;
        if let Some(error) = keeps.then(error).flatten() {
            return self.keep_error(engine, admission, error, settings.error_ttl);
        }
        let sources = self.sources_of_unkept(engine, &mut admission, None);
        match has_good && !sources.is_changed() {
            true => drop(self.give_up(engine, Ending::FellBack)),
            false => self.share(engine, &sources, || error().map(Answer::Error)),
        }
        self.end(engine);
        engine.pass_on(&sources);
        engine.pass_on(&of_stale);
    }

    fn is_in_background(&self) -> bool {
        self.extra
            .as_ref()
            .is_some_and(|extra| extra.is_refresh && !extra.is_forced)
    }

    /// Ends the load of a key that a batch has left out, with an entry that has no value.
    pub(super) fn keep_absence(&mut self) {
        let Some(engine) = self.engine else { return };
        let (admission, settings) = (self.conclude(engine), &engine.settings);
        let ttl = if engine.times_need_a_value() {
            0
        } else {
            settings.ttl.min(settings.lifetimes.refresh_after)
        };
        match self.is_reserved {
            true => self.keep_error(engine, admission, SharedError::new(Absence), ttl),
            false => self.end(engine),
        }
    }

    fn keep_error(&mut self, engine: &Engine, admission: Admission, error: SharedError, ttl: u64) {
        let admission = &mut { admission };
        admission.hits = None;
        admission.set_times(Times::of_error(engine.clock.now(), ttl));
        let sources = self.take_sources(engine, admission);
        admission.sources = Some(&sources);
        let changing = self.changing(engine);
        engine.commit_rarely(
            KeyOrigin::Load(self.load()),
            admission,
            Answer::Error(error),
        );
        self.is_reserved = false;
        drop(changing);
        self.end(engine);
        engine.pass_on(&sources);
    }

    /// Says whether the key has a last good value, which then stays.
    fn fall_back(
        &self,
        engine: &Engine,
        backs_off: bool,
        stale: &mut dyn Receiver,
        sources: &mut Sources,
    ) -> bool {
        let (load, _thread_slot) = (self.load(), ThreadSlot::new());
        let Some(shard) = engine.read_load(load) else {
            return false;
        };
        let found = engine.find_beside(&shard, load.slot);
        let status = engine.status_of(&shard, found, Purpose::Fallback);
        let (Some(slot), Some(_)) = (found.entry, status) else {
            return false;
        };
        if let Some(times) = shard.table.times(slot).filter(|_| backs_off) {
            times.back_off_until(engine.clock.now().saturating_add(engine.settings.error_ttl));
        }
        // An explicit refresh wants its own result, unless the function has asked for old values.
        let is_forced = self.extra.as_ref().is_some_and(|extra| extra.is_forced);
        if (!is_forced || (self.keeps_old() && engine.settings.lifetimes.stale_if_error > 0))
            && let Some(value) = shard.table.slots.value(slot)
        {
            engine.record_use(&shard, slot, Purpose::Fallback);
            *sources = engine.sources_of(&shard, slot);
            sources.inherited = sources.deadline;
            stale.receive(value);
            drop(shard);
            event!(
                debug,
                engine.counters.telemetry,
                "served the last good value for an error"
            );
        }
        true
    }
}

impl Engine {
    fn heap_of(&self, value: &dyn Any) -> u64 {
        match &self.hooks.heap {
            Some(heap) => heap(value) as u64,
            None => heap::guess_any(value) as u64,
        }
    }
}
