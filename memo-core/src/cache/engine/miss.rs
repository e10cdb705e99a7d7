//! A call that the cache could not answer: its hold on a slot, and its place on the thread's stack.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::mem::{self, ManuallyDrop};
use std::sync::atomic::Ordering::Relaxed;

use super::extra::Extra;
use super::removed::Removed;
use super::shard::{Reservation, Shard};
use super::{CallMode, Engine};
use crate::cache::counts::Counts;
use crate::cache::erased::{NewKey, Same};
use crate::cache::expiry::Age;
use crate::cache::hash::Hash;
use crate::cache::load::stack::{self, CurrentRun};
use crate::cache::load::{Callers, Ending, LoadId};
use crate::cache::table::{Found, SlotKind, Slots};
use crate::cache::telemetry::EnteredSpan;
use crate::cache::{Cause, budget};
use crate::key::passed;
use crate::raw::{ThreadSlot, WriteGuard};

/// With this many loads in one shard, the cache is crowded.
const CROWD: u32 = 128;

/// Where a run stands on the thread's stack.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Frame {
    Off,
    /// No other run of its cache encloses it.
    Root,
    Nested,
    /// Nested in a run that blocks the thread too. It is not on the stack: its load has the thread's
    /// number for a mark, and whoever waits for it waits for that thread.
    Inner,
    /// An item of a batch whose body has ended. It has no time and no calls of its own.
    Item {
        is_recursive: bool,
    },
}

/// It no longer borrows the arguments, so the body can have them. A recursion keeps one on the stack
/// for each level.
pub struct Miss<'a> {
    /// `None` if the call has nothing, or nothing more, to do with the cache.
    pub(super) engine: Option<&'a Engine>,
    /// Only `clean_up` drops it, which keeps that code out of the user's function.
    pub(super) extra: ManuallyDrop<Option<Box<Extra>>>,
    shard: u8,
    slot: u32,
    id: u32,
    /// The bytes that the key owns.
    pub(super) key_bytes: u32,
    pub(super) is_reserved: bool,
    /// Its references are on the thread's list, for nested calls to recognise.
    pub(super) passes_inputs: bool,
    pub(super) frame: Frame,
}

/// What a call brings to its miss, besides the key.
pub(super) struct Request {
    pub mode: CallMode,
    pub same: Same,
    pub key_bytes: usize,
    pub key_to_weigh: Option<Box<dyn NewKey>>,
    pub passes_inputs: bool,
}

impl<'a> Miss<'a> {
    /// A call that runs its body and leaves the cache alone.
    #[inline]
    pub fn bypass() -> Self {
        Self {
            engine: None,
            extra: ManuallyDrop::new(None),
            shard: 0,
            slot: 0,
            id: 0,
            key_bytes: 0,
            is_reserved: false,
            passes_inputs: false,
            frame: Frame::Off,
        }
    }

    #[inline]
    pub(super) fn new(engine: &'a Engine, key_bytes: usize) -> Self {
        let mut miss = Self::bypass();
        (miss.engine, miss.key_bytes) = (Some(engine), key_bytes.min(u32::MAX as usize) as u32);
        miss
    }

    /// For another caller, which must [`attach`](Self::attach) it. It must not have been entered.
    pub(super) fn detach(mut self) -> Miss<'static> {
        self.engine = None;
        self.move_to(None)
    }

    pub(super) fn attach<'b>(mut self, engine: &'b Engine) -> Miss<'b> {
        self.move_to(Some(engine))
    }

    fn move_to<'b>(&mut self, engine: Option<&'b Engine>) -> Miss<'b> {
        let extra = ManuallyDrop::new(self.extra.take());
        let Self {
            shard,
            slot,
            id,
            key_bytes,
            is_reserved,
            passes_inputs,
            frame,
            ..
        } = *self;
        Miss {
            engine,
            extra,
            shard,
            slot,
            id,
            key_bytes,
            is_reserved,
            passes_inputs,
            frame,
        }
    }

    pub(super) fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    #[inline(always)]
    pub(super) fn load(&self) -> Reservation {
        let Self {
            shard, slot, id, ..
        } = *self;
        Reservation { shard, slot, id }
    }

    #[inline(always)]
    pub(super) fn set_load(&mut self, Reservation { shard, slot, id }: Reservation) {
        (self.shard, self.slot, self.id, self.is_reserved) = (shard, slot, id, true);
    }

    #[inline]
    pub(super) fn is_entered(&self) -> bool {
        self.frame != Frame::Off
    }

    #[inline(always)]
    pub(super) fn close_inputs(&mut self) {
        if self.passes_inputs {
            self.passes_inputs = false;
            passed::pop();
        }
    }

    /// What [`begin`](Self::begin) comes to for most of a recursion's calls: the key has no slot, and
    /// no option is involved. Otherwise this does nothing.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn begin_at_once(
        engine: &'a Engine,
        hash: Hash,
        key: &mut dyn NewKey,
        key_bytes: usize,
    ) -> Option<Self> {
        let thread = ThreadSlot::current_index();
        let counts = engine.counters.existing_counts(thread)?;
        let mark = u8::try_from(thread + 1).ok()?;
        if !counts.blocks_its_thread()
            || !engine.is_in_plain_run()
            || engine.hooks.weigh.is_some()
            || engine.is_stuck()
        {
            return None;
        }
        let mut shard = engine.write(engine.shards[engine.shard_of(hash)].get()?)?;
        if !shard.table.rules_out(hash.in_shard()) {
            return None;
        }
        let load = shard.reserve(hash, key, SlotKind::Load, mark);
        drop(shard);
        counts.misses.add(1);
        let mut miss = Self::new(engine, key_bytes);
        miss.set_load(load);
        miss.frame = Frame::Inner;
        Some(miss)
    }

    /// A call that is waiting or ready to run. On a thread, a run is entered too.
    ///
    /// The usual miss is built in its return place, since moving freshly written fields stalls the processor.
    pub(super) fn begin(
        engine: &'a Engine,
        hash: Hash,
        key: &mut dyn NewKey,
        request: Request,
    ) -> Self {
        if matches!(request.mode, CallMode::Wait | CallMode::WaitOnThread)
            && request.key_to_weigh.is_none()
            && !engine.is_stuck()
            && let Some(mut shard) = engine.write(engine.shard(engine.shard_of(hash)))
            && shard.table.rules_out(hash.in_shard())
        {
            let load = shard.reserve(hash, key, SlotKind::Load, 0);
            engine.note_loads(shard.loads);
            drop(shard);
            return Self {
                frame: match request.mode {
                    CallMode::Wait => Frame::Off,
                    _ => engine.enter(engine.load_id(load), true, true, false),
                },
                engine: Some(engine),
                extra: ManuallyDrop::new(None),
                shard: load.shard,
                slot: load.slot,
                id: load.id,
                key_bytes: request.key_bytes.min(u32::MAX as usize) as u32,
                is_reserved: true,
                passes_inputs: request.passes_inputs,
            };
        }
        Self::begin_fully(engine, hash, key, request)
    }

    #[inline(never)]
    fn begin_fully(engine: &'a Engine, hash: Hash, key: &mut dyn NewKey, request: Request) -> Self {
        let mut miss = Self::new(engine, request.key_bytes);
        miss.passes_inputs = request.passes_inputs;
        if request.key_to_weigh.is_some() {
            miss.extra().key_to_weigh = request.key_to_weigh;
        }
        if request.mode.is_refresh() {
            let extra = miss.extra();
            (extra.is_refresh, extra.keeps_old) = (true, request.mode == CallMode::Renew);
        }
        let runs = miss.find_or_reserve(hash, key, request.same, request.mode);
        if runs && request.mode == CallMode::WaitOnThread {
            miss.enter(true, true);
        }
        miss
    }

    /// Says whether the call is to run the body. If not, it has a [`Wait`].
    #[inline(always)]
    pub(super) fn find_or_reserve(
        &mut self,
        hash: Hash,
        key: &mut dyn NewKey,
        same: Same,
        mode: CallMode,
    ) -> bool {
        let Some(engine) = self.engine else {
            return true;
        };
        if engine.is_stuck() {
            engine.recover();
        }
        let Some(mut shard) = engine.write(engine.shard(engine.shard_of(hash))) else {
            return true;
        };
        if !shard.table.rules_out(hash.in_shard()) || mode.is_forced() {
            return self.search(engine, shard, hash, key, same, mode);
        }
        self.set_load(shard.reserve(hash, key, SlotKind::Load, 0));
        engine.note_loads(shard.loads);
        true
    }

    /// The rest of `find_or_reserve`, for a key that may have an entry or a load.
    #[inline(never)]
    fn search(
        &mut self,
        engine: &Engine,
        shard: WriteGuard<'_, Shard>,
        hash: Hash,
        key: &mut dyn NewKey,
        same: Same,
        mode: CallMode,
    ) -> bool {
        let mut removed = Removed::new(engine);
        let mut shard = shard;
        let found = (shard.table).find(hash.in_shard(), &|stored| same(key.get(), stored));
        if found.entry.is_some() || found.load.is_some() {
            engine.same.get_or_init(|| Box::new(same));
        }
        if mode.is_forced() {
            self.extra().is_forced = true;
            if let Some(slot) = found.load {
                removed.remove(&mut shard, slot, Cause::Replaced);
            }
        } else if let Some(runs) =
            self.join_existing(engine, &mut shard, (hash, key, same), found, mode)
        {
            return runs;
        }
        let kind = found.entry.map_or(SlotKind::Load, |_| SlotKind::SharedLoad);
        self.set_load(shard.reserve(hash, key, kind, 0));
        engine.note_loads(shard.loads);
        true
    }

    /// Puts the run on the thread's stack, before its body runs or is polled.
    #[inline(always)]
    pub(super) fn enter(&mut self, is_first: bool, blocks_thread: bool) {
        let Some(engine) = self.engine else { return };
        let load = match self.is_reserved {
            true => engine.load_id(self.load()),
            false => (0, 0),
        };
        let is_refresh = is_first && self.extra.as_ref().is_some_and(|extra| extra.is_refresh);
        self.frame = engine.enter(load, is_first, blocks_thread, is_refresh);
    }

    #[inline(always)]
    pub(super) fn enter_span(&self) -> Option<EnteredSpan> {
        Some(self.engine?.counters.telemetry.span().enter())
    }

    /// Takes the run off the thread's stack, and says whether it was the outermost.
    #[inline(always)]
    pub(super) fn leave(&mut self, engine: &Engine) -> bool {
        let frame = mem::replace(&mut self.frame, Frame::Off);
        if frame == Frame::Root {
            engine.counters.count(Counts::leave);
        }
        if let Frame::Root | Frame::Nested | Frame::Item { .. } = frame
            && let Some(node) = stack::pop()
        {
            engine.pass_on_unfinished(node);
        }
        frame == Frame::Root
    }

    /// Leaves the thread and the cache in order, however the call ends.
    #[inline(always)]
    pub(super) fn end(&mut self, engine: &Engine) {
        self.engine = None;
        let was_root = self.leave(engine);
        self.close_inputs();
        if self.is_reserved {
            self.give_up(engine, Ending::Abandoned);
        }
        if was_root && engine.counters.bounds.overflow.holds_bytes() {
            budget::trim();
        }
        if was_root && engine.group.exists() {
            engine.review_group();
        }
    }

    #[inline(never)]
    fn clean_up(&mut self) {
        let _extra = self.extra.take();
        if let Some(engine) = self.engine {
            self.end(engine);
        }
    }

    /// Stops being a runner, with no result to store. See [`Engine::leave_load`].
    #[cold]
    pub(super) fn give_up(&mut self, engine: &Engine, ending: Ending) -> Option<(Callers, Slots)> {
        self.is_reserved = false;
        engine.leave_load(self.load(), ending)
    }
}

impl Drop for Miss<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.engine.is_some() || self.extra.is_some() {
            self.clean_up();
        }
    }
}

impl Engine {
    #[inline(always)]
    fn enter(&self, load: LoadId, is_first: bool, blocks_thread: bool, is_refresh: bool) -> Frame {
        stack::push(CurrentRun::of(self.identity()), load, blocks_thread);
        let frame = self.counters.count(
            #[inline(always)]
            |counts| {
                if is_refresh {
                    counts.refreshes.add(1);
                }
                counts.enter(is_first, blocks_thread)
            },
        );
        if self.group.is_split.load(Relaxed) {
            self.link_split_calls(is_first && frame == Frame::Root);
        }
        frame
    }

    pub(super) fn is_called_under_a_lock() -> bool {
        ThreadSlot::new().holds_a_lock()
    }

    #[inline]
    pub(super) fn load_id(&self, load: Reservation) -> LoadId {
        // An engine is larger than its number of shards, so this sum is no other engine's.
        (self.identity() + usize::from(load.shard), load.id)
    }

    /// The slots of a load's key. The shard must hold the load.
    #[inline(always)]
    pub(super) fn find_beside(&self, shard: &Shard, slot: u32) -> Found {
        let (table, entry, load) = (&shard.table, None, Some(slot));
        if table.kind(slot) == SlotKind::SharedLoad
            && let (Some(key), Some(same)) = (table.slots.key(slot), self.same.get())
        {
            return table.find(table.hash(slot), &|stored| same(key, stored));
        }
        Found { entry, load }
    }

    /// Takes a runner off a load, which stays for as long as it has others.
    /// Waiters that are to be served are returned, with a slab for their value.
    pub(super) fn leave_load(&self, load: Reservation, ending: Ending) -> Option<(Callers, Slots)> {
        let mut removed = Removed::new(self);
        let Some(mut shard) = self.write(self.shard(load.shard.into())) else {
            self.orphan(load);
            return None;
        };
        if !shard.holds(load) {
            return None;
        }
        if ending == Ending::Abandoned {
            self.delay_refresh(&shard, shard.table.hash(load.slot));
        }
        if shard.table.runner(load.slot) == Some(ThreadSlot::current_index()) {
            shard.table.slots.slot_mut(load.slot).set_mark(0);
        }
        let (mut runners, mut to_serve) = (0, None);
        if let Some(callers) = shard.table.callers(load.slot) {
            callers.runners -= 1;
            runners = callers.runners;
            if ending == Ending::Served {
                to_serve = callers.split_off();
            } else if runners == 0 || ending != Ending::Abandoned {
                removed.wake(callers.dismiss(ending));
            }
        }
        if runners == 0 {
            removed.remove(&mut shard, load.slot, Cause::Invalidated);
        }
        to_serve.map(|callers| (callers, shard.table.slots.empty()))
    }

    /// Whether a run may be waiting for others of this cache that it has spawned.
    #[inline]
    pub(super) fn recurses_in_tasks(&self) -> bool {
        self.settings.recurses_in_tasks || self.is_crowded.load(Relaxed)
    }

    #[inline(always)]
    fn note_loads(&self, loads: u32) {
        if loads == 1 && self.is_crowded.load(Relaxed) {
            self.is_crowded.store(false, Relaxed);
        }
        // Loads that are nested on one thread's stack are known for what they are.
        if loads == CROWD
            && !self.serves_batches.load(Relaxed)
            && !self.counters.ask(Counts::is_inside)
        {
            self.is_crowded.store(true, Relaxed);
        }
    }

    /// Only the hash is compared, since all that is at stake is the time of a refresh.
    fn delay_refresh(&self, shard: &Shard, hash: u32) {
        if let Some(slot) = shard.table.find(hash, &|_| true).entry
            && self.age(shard, slot) == Age::Due
            && let Some(times) = shard.table.times(slot)
        {
            times.back_off_after_cancellation(self.clock.now());
        }
    }
}
