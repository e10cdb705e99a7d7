//! Recording what runs read, and telling them of changes. See [`dependency`](crate::cache::dependency).

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::admit::Admission;
use super::miss::Frame;
use super::removed::Removed;
use super::shard::Shard;
use super::{Engine, Miss};
use crate::cache::Cause;
use crate::cache::counts::Counts;
use crate::cache::dependency::registry::{ANY, Selection};
use crate::cache::dependency::{LeafKind, Node, Registry, Sources, Target};
use crate::cache::expiry::{Age, Lifetimes, NEVER, Times};
use crate::cache::hash::Hash;
use crate::cache::load::stack::{self, CurrentRun};
use crate::cache::table::Mark;
use crate::raw::{Lock, ThreadSlot};

impl Engine {
    pub(crate) fn keys(&self) -> &Arc<Registry> {
        self.keys.get_or_init(|| Registry::new(LeafKind::Keys))
    }

    pub(crate) fn shared_keys(&self) -> Option<&Arc<Registry>> {
        self.keys.get().filter(|_| self.shares_keys)
    }

    /// Tells the dependents of these keys when it is dropped.
    #[inline(always)]
    pub(super) fn changing(&self, selection: Selection) -> ChangeGuard<'_> {
        ChangeGuard(self, selection)
    }

    /// Whether the thread's innermost run is one of this cache's.
    #[inline(always)]
    pub(crate) fn is_in_own_run(&self) -> bool {
        stack::current_run().cache() == self.identity()
    }

    /// Whether that run has read nothing changeable, apart from this cache.
    #[inline(always)]
    pub(super) fn is_in_plain_run(&self) -> bool {
        stack::current_run() == CurrentRun::of(self.identity())
    }

    /// Precedes each read of a key, so that no change comes between the two. Returns the marks that
    /// take a hit off its shortest path.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn before_read(&self, hash: Hash) -> u8 {
        let run = stack::current_run();
        match run.is_some() && self.is_changeable && !self.group.links(run) {
            true => self.link_key(hash),
            false => run.marks(),
        }
    }

    #[cold]
    #[inline(never)]
    fn link_key(&self, hash: Hash) -> u8 {
        if self.is_in_own_run() {
            self.link_self_calls();
        } else if !stack::is_covered(Arc::as_ptr(self.keys()).addr()) {
            self.link_leaf(hash.leaf());
            // Only its lock orders the link with a change.
            self.shard(self.shard_of(hash));
        }
        Mark::UNUSED | Mark::CHECKED | Mark::LINKED | Mark::GROUPED
    }

    /// Precedes a read of all keys.
    pub(super) fn before_listing(&self) {
        if stack::current_run().is_some() {
            self.link_leaf(ANY);
            (0..self.shard_count()).for_each(|number| _ = self.shard(number));
        }
    }

    fn link_leaf(&self, id: u64) {
        let Some(run) = (!self.settings.is_untracked).then(stack::node).flatten() else {
            return;
        };
        let keys = self.keys();
        if let Some(name) = self.counters.telemetry.name() {
            keys.name.get_or_init(|| name.into());
        }
        if run.link_leaf(keys, id) {
            stack::set_covered(Arc::as_ptr(keys).addr());
        }
        // Another thread has told the dependents of a change that this engine has yet to hear of.
        if self.shares_keys && self.control.upgrade().is_some_and(|it| it.is_behind()) {
            run.set_changed();
        }
    }

    /// A call to the run's own cache that the counts do not show.
    #[inline]
    pub(super) fn note_uncounted_read(&self) {
        if self.is_in_own_run() {
            self.counters.count(Counts::note_self_call);
        }
    }

    /// Makes the thread's innermost run, if there is one, depend on an entry that it has read.
    #[inline]
    pub(super) fn after_read(&self, shard: &Shard, slot: u32) {
        if stack::current_run().is_some() {
            self.link_entry(shard, slot);
        }
    }

    /// [`after_read`](Self::after_read) for the full lookup, which gets every read of a slow entry.
    #[inline]
    pub(super) fn after_full_read(&self, shard: &Shard, slot: u32) {
        if self.group.is_split.load(Relaxed) {
            let mark = shard.table.mark(slot);
            if mark.has(Mark::SLOW) && !mark.has(Mark::GROUPED) {
                self.share_read(&self.sources_of(shard, slot));
            }
        }
        self.after_read(shard, slot);
    }

    fn link_entry(&self, shard: &Shard, slot: u32) {
        let marks = match self.is_in_own_run() {
            true => Mark::LINKED | Mark::CHECKED,
            false => Mark::LINKED | Mark::CHECKED | Mark::GROUPED,
        };
        if shard.table.mark(slot).has(marks) {
            self.pass_on(&self.sources_of(shard, slot));
        }
    }

    pub(super) fn sources_of(&self, shard: &Shard, slot: u32) -> Sources {
        let mut sources = Sources::NONE;
        sources.node = shard.table.node(slot).cloned();
        if shard.table.mark(slot).has(Mark::GROUPED) {
            sources.group = self.group.node();
        }
        if let Some(times) = shard.table.times(slot) {
            self.take_deadlines(&mut sources, times);
            let lifetimes = &self.settings.lifetimes;
            if lifetimes.stale_if_error > 0 && self.age(shard, slot) == Age::Stale {
                sources.stale_until = sources.deadline;
            }
        }
        sources
    }

    pub(super) fn take_deadlines(&self, sources: &mut Sources, times: &Times) {
        sources.deadline = times.next_run(&self.settings.lifetimes);
        if !self.states_ttl() {
            // A recursion's inner values lie idle while its outer ones are in use.
            let lifetimes = Lifetimes {
                idle: NEVER,
                ..self.settings.lifetimes
            };
            sources.inherited = times.next_run(&lifetimes);
        }
    }

    /// For those who waited for a run, whose own caller may have needed none.
    pub(super) fn sources_for_waiters(&self, admission: &Admission<'_>) -> Sources {
        admission.sources.cloned().unwrap_or_else(|| {
            let mut sources = Sources::NONE;
            sources.group = self.group.node().filter(|_| admission.is_grouped);
            admission
                .times
                .iter()
                .for_each(|times| self.take_deadlines(&mut sources, times));
            sources
        })
    }

    /// Removes the entries of a shard whose files have changed.
    pub(super) fn check_files(&self, lock: &Lock<Shard>) {
        let mut nodes = Vec::new();
        if let Some(shard) = lock.read() {
            nodes.extend(shard.table.nodes().filter(|node| node.has_files()).cloned());
        }
        nodes.iter().for_each(|node| _ = node.check_files());
    }

    pub(crate) fn pass_on(&self, sources: &Sources) {
        let to_own_cache = self.is_in_own_run();
        if to_own_cache || !self.settings.is_untracked {
            sources.pass_on(to_own_cache);
        }
    }

    /// A caller may outlive a run that panics or is dropped, and act on that.
    #[cold]
    pub(super) fn pass_on_unfinished(&self, node: Arc<Node>) {
        let (deadline, mut sources) = (node.summary().deadline, Sources::NONE);
        (sources.node, sources.deadline, sources.inherited) = (Some(node), deadline, deadline);
        self.pass_on(&sources);
    }

    pub(super) fn states_ttl(&self) -> bool {
        self.settings.ttl != NEVER || self.hooks.ttl_of.is_some()
    }

    /// Makes a change to `node` remove the entry with this hash.
    pub(super) fn set_target_of(&self, node: &Node, hash: Hash) {
        node.set_target(Target::Entry(self.control.clone(), hash));
    }

    pub(super) fn remove_changed(&self, hash: Hash, cause: Cause) {
        let (mut removed, mut count) = (Removed::new(self), 0);
        if let Some(mut shard) = self.write_or_poison(self.shard(self.shard_of(hash))) {
            while let Some(slot) = shard.table.find_changed(hash.in_shard()) {
                count += u64::from(removed.supersede(&mut shard, slot, cause));
            }
        }
        self.counters.count_removals(cause, count);
    }
}

/// Tells dependents of a change as it is dropped, so also after a listener's panic. No lock may be
/// held then.
pub(super) struct ChangeGuard<'a>(&'a Engine, Selection);

impl Drop for ChangeGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(keys) = self.0.keys.get().filter(|keys| keys.is_used()) {
            keys.change(self.1, None);
        }
    }
}

impl Miss<'_> {
    /// Whether the run that is ending has read anything, or has a caller.
    #[inline(always)]
    pub(super) fn has_links(&self, engine: &Engine) -> bool {
        stack::current_run().has_node()
            || engine.group.is_in_use()
            || (engine.values_expire && stack::has_other_caller())
    }

    /// Takes what the run has read, and limits its result's life by that.
    #[inline(never)]
    pub(super) fn take_sources(
        &mut self,
        engine: &Engine,
        admission: &mut Admission<'_>,
    ) -> Sources {
        let mut sources = Sources::NONE;
        let own = stack::take_node();
        sources.node = engine.share_link(own.clone(), admission);
        if let Some(own) = own.as_ref().filter(|own| own.is_changed()) {
            sources.node = Some(own.clone());
        }
        let mut deadline = NEVER;
        let shared = sources
            .node
            .iter()
            .filter(|_| engine.group.is_split.load(Relaxed));
        for summary in own.iter().chain(shared).map(|node| node.summary()) {
            deadline = deadline.min(summary.stale_until);
            if !engine.states_ttl() {
                deadline = deadline.min(summary.deadline);
            }
        }
        if deadline != NEVER {
            self.end_by(engine, deadline, admission, &mut sources);
        }
        if let Some(times) = &admission.times {
            engine.take_deadlines(&mut sources, times);
        }
        if admission.is_grouped {
            sources.group = engine.group.node();
        }
        let is_grouped_node = |node: &&Arc<Node>| {
            sources
                .group
                .as_ref()
                .is_some_and(|it| Arc::ptr_eq(it, node))
        };
        let own_node = sources.node.as_ref().filter(|node| !is_grouped_node(node));
        if own_node.is_some() || sources.group.is_some() {
            match (self.hash(engine), own_node) {
                (Some(hash), Some(node)) => engine.set_target_of(node, hash),
                // Only its load would have shown that the group has changed since its calls to itself.
                (None, _) if sources.group.is_some() && self.is_reserved => {
                    let changed = Node::new(None);
                    changed.set_changed();
                    sources.group = Some(changed);
                }
                _ => {}
            }
        }
        sources
    }

    fn end_by(
        &mut self,
        engine: &Engine,
        deadline: u64,
        admission: &mut Admission<'_>,
        sources: &mut Sources,
    ) {
        let now = engine.clock.now();
        if let Some(ttl) = self
            .extra
            .as_mut()
            .and_then(|extra| extra.accepted_ttl.as_mut())
        {
            *ttl = (*ttl).min(deadline.saturating_sub(now));
        }
        // A recursion needs even such values, so they stay until its outermost run ends.
        if deadline <= now && matches!(self.frame, Frame::Nested | Frame::Inner) {
            let node = Node::new(None);
            sources.node.iter().for_each(|source| node.link(source));
            node.end_by(deadline, deadline);
            sources.node = Some(node);
            return engine.end_group_with_root();
        }
        let lifetimes = &engine.settings.lifetimes;
        let mut times =
            (admission.times.take()).unwrap_or_else(|| Times::of_value(now, NEVER, lifetimes));
        times.end_by(deadline);
        admission.set_times(times);
    }

    /// The hash of the run's key, unless its load has been cancelled.
    pub(super) fn hash(&self, engine: &Engine) -> Option<Hash> {
        let (load, _thread_slot) = (self.is_reserved.then(|| self.load())?, ThreadSlot::new());
        let hash = engine.read_load(load)?.table.hash(load.slot);
        Some(Hash::of(load.shard, hash))
    }
}
