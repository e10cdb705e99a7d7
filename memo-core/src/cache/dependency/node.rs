//! A vertex of the dependency graph.

use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Weak};

use foldhash::fast::RandomState;
use hashbrown::HashSet;
use parking_lot::Mutex;

use super::registry::{ANY, LeafTable};
use super::{File, LeafKind};
use crate::cache::engine::SharedControl;
use crate::cache::expiry::NEVER;
use crate::cache::hash::Hash;

/// A result that reads more keys of one cache than this depends on the whole cache.
const MAX_KEYS: usize = 512;
/// Up to this many sources are searched one by one.
const MAX_UNINDEXED: usize = 16;

pub(crate) type Registry = LeafTable<Node>;
pub(super) type Set<T> = HashSet<T, RandomState>;

/// A result, a cache's group of results, or a leaf: a key or a tag.
pub(crate) struct Node {
    pub leaf: Option<(Arc<Registry>, u64)>,
    /// Something that it read has changed. A leaf can change any number of times, and never has this.
    is_changed: AtomicBool,
    /// It or one of its sources depends on a file.
    has_files: AtomicBool,
    pub(super) state: Mutex<Links>,
}

/// What goes when a node has changed.
#[derive(Clone)]
pub(crate) enum Target {
    Entry(Weak<SharedControl>, Hash),
    Group(Weak<SharedControl>),
}

pub(super) struct Links {
    pub dependents: Vec<Weak<Node>>,
    pub sources: Vec<Arc<Node>>,
    /// `None` while the run goes on.
    pub target: Option<Target>,
    /// The first time at which something that it read stops being fresh.
    pub deadline: u64,
    /// The same for what was stale already, which no `ttl` overrules.
    pub stale_until: u64,
    /// The length of the longest chain of results below it.
    depth: u32,
    pub extra: Option<Box<NodeExtra>>,
}

/// What few nodes have.
#[derive(Default)]
pub(super) struct NodeExtra {
    pub files: Vec<Arc<File>>,
    /// The addresses of the first sources, and the digests of the first files.
    index: Set<u64>,
    indexed_sources: usize,
    /// How many of those sources are keys of each cache.
    keys: Vec<(usize, usize)>,
    /// All that is below it, as a store keeps it.
    #[cfg(feature = "store")]
    pub stored: Option<Arc<dyn std::any::Any + Send + Sync>>,
}

pub(super) fn address<T>(shared: &Arc<T>) -> usize {
    Arc::as_ptr(shared).addr()
}

impl Links {
    fn index(&mut self) -> &mut NodeExtra {
        let extra = self.extra.get_or_insert_default();
        for source in &self.sources[mem::replace(&mut extra.indexed_sources, self.sources.len())..]
        {
            extra.index.insert(address(source) as u64);
            let Some((registry, id)) = source
                .leaf
                .as_ref()
                .filter(|(it, _)| it.kind != LeafKind::Tags)
            else {
                continue;
            };
            let (registry, count) = (address(registry), if *id == ANY { MAX_KEYS } else { 1 });
            match extra.keys.iter_mut().find(|(other, _)| *other == registry) {
                Some((_, keys)) => *keys += count,
                None => extra.keys.push((registry, count)),
            }
        }
        extra
    }

    fn has(&mut self, source: &Arc<Node>) -> bool {
        match self.sources.len() <= MAX_UNINDEXED {
            true => self.sources.iter().any(|it| Arc::ptr_eq(it, source)),
            false => self.index().index.contains(&(address(source) as u64)),
        }
    }

    fn has_many_keys(&mut self, registry: &Arc<Registry>) -> bool {
        let is_full = |&(other, keys): &(_, _)| other == address(registry) && keys >= MAX_KEYS;
        self.sources.len() > MAX_UNINDEXED && self.index().keys.iter().any(is_full)
    }
}

impl Node {
    pub fn new(leaf: Option<(Arc<Registry>, u64)>) -> Arc<Self> {
        Arc::new(Self {
            leaf,
            is_changed: AtomicBool::new(false),
            has_files: AtomicBool::new(false),
            state: Mutex::new(Links {
                dependents: Vec::new(),
                sources: Vec::new(),
                target: None,
                deadline: NEVER,
                stale_until: NEVER,
                depth: 0,
                extra: None,
            }),
        })
    }

    #[inline]
    pub fn is_changed(&self) -> bool {
        self.is_changed.load(SeqCst)
    }

    pub fn set_changed(&self) {
        self.is_changed.store(true, SeqCst);
    }

    #[inline]
    pub fn has_files(&self) -> bool {
        self.has_files.load(Relaxed)
    }

    /// Depends on a key or tag, which must be read after this. Says whether it now depends on every key.
    pub fn link_leaf(self: &Arc<Self>, registry: &Arc<Registry>, id: u64) -> bool {
        let id = if self.state.lock().has_many_keys(registry) {
            ANY
        } else {
            id
        };
        self.attach(&registry.leaf(id, || Self::new(Some((registry.clone(), id)))));
        id == ANY
    }

    /// Depends on a result, which may have changed since it was read.
    pub fn link(self: &Arc<Self>, source: &Arc<Node>) {
        self.attach(source);
        // A change sets this before it looks for dependents.
        if source.is_changed() {
            self.set_changed();
        }
    }

    /// The same, for a caller that deals with a source that has changed.
    pub fn attach(self: &Arc<Self>, source: &Arc<Node>) {
        if Arc::ptr_eq(self, source) {
            return;
        }
        let mut state = self.state.lock();
        if source.has_files() {
            self.has_files.store(true, Relaxed);
        }
        if state.has(source) {
            return;
        }
        if state.sources.is_empty() {
            state.sources.reserve_exact(2);
        }
        state.sources.push(source.clone());
        // Groups may depend on each other, so two of these locks are never held together.
        drop(state);
        let (depth, stale_until) = source.add_dependent(self);
        if source.leaf.is_none() {
            let mut state = self.state.lock();
            state.depth = state.depth.max(depth.saturating_add(1));
            state.stale_until = state.stale_until.min(stale_until);
        }
    }

    fn add_dependent(&self, dependent: &Arc<Node>) -> (u32, u64) {
        let mut state = self.state.lock();
        let dependents = &mut state.dependents;
        if dependents.len() == dependents.capacity() {
            dependents.retain(|dependent| dependent.strong_count() > 0);
            // Bounds for as many again, so that this takes amortised constant time.
            dependents.shrink_to(dependents.len() * 2 + 1);
            dependents.reserve_exact(dependents.len().max(1));
        }
        dependents.push(Arc::downgrade(dependent));
        (state.depth, state.stale_until)
    }

    pub fn add_file(&self, file: Arc<File>) {
        self.has_files.store(true, Relaxed);
        let mut state = self.state.lock();
        let extra = state.extra.get_or_insert_default();
        if extra.index.insert(file.digest()) {
            extra.files.push(file);
        }
    }

    /// For a new node, and files of which no two are the same.
    #[cfg(feature = "store")]
    pub fn set_files(&self, files: Vec<Arc<File>>) {
        self.has_files.store(!files.is_empty(), Relaxed);
        self.state.lock().extra.get_or_insert_default().files = files;
    }

    /// Depends on all that `other` does, without keeping it.
    pub fn adopt(self: &Arc<Self>, other: &Arc<Node>) {
        // For a change that has passed its source, and has yet to reach `other`.
        other.add_dependent(self);
        self.adopt_sources(other);
    }

    pub fn adopt_sources(self: &Arc<Self>, other: &Node) {
        let (sources, files) = other.reads();
        for source in &sources {
            match &source.leaf {
                Some((registry, id)) => _ = self.link_leaf(registry, *id),
                None => self.attach(source),
            }
        }
        files.into_iter().for_each(|file| self.add_file(file));
    }

    pub fn drop_sources(&self) {
        let mut state = self.state.lock();
        let _dropped = (mem::take(&mut state.sources), state.extra.take());
        drop(state);
    }

    /// Its direct sources and files.
    pub fn reads(&self) -> (Vec<Arc<Node>>, Vec<Arc<File>>) {
        let state = self.state.lock();
        let files = state.extra.as_ref().map(|extra| extra.files.clone());
        (state.sources.clone(), files.unwrap_or_default())
    }

    pub fn end_by(&self, deadline: u64, stale_until: u64) {
        let mut state = self.state.lock();
        state.deadline = state.deadline.min(deadline);
        state.stale_until = state.stale_until.min(stale_until);
    }

    pub fn summary(&self) -> NodeSummary {
        let state = self.state.lock();
        NodeSummary {
            deadline: state.deadline,
            stale_until: state.stale_until,
            depth: state.depth,
            sources: state.sources.len(),
        }
    }

    /// Says what it stands for, and frees what only a run needs.
    pub fn set_target(&self, target: Target) {
        let mut state = self.state.lock();
        state.target = Some(target);
        state.sources.shrink_to_fit();
        if let Some(extra) = &mut state.extra {
            (extra.index, extra.keys, extra.indexed_sources) = Default::default();
            extra.files.shrink_to_fit();
        }
    }

    #[cfg(feature = "store")]
    pub fn stored(&self) -> Option<Arc<dyn std::any::Any + Send + Sync>> {
        self.state.lock().extra.as_ref()?.stored.clone()
    }

    #[cfg(feature = "store")]
    pub fn set_stored(&self, stored: Arc<dyn std::any::Any + Send + Sync>) {
        let mut state = self.state.lock();
        // A group goes on taking sources.
        if !matches!(state.target, Some(Target::Group(_))) {
            state.extra.get_or_insert_default().stored = Some(stored);
        }
    }
}

pub(crate) struct NodeSummary {
    pub deadline: u64,
    pub stale_until: u64,
    pub depth: u32,
    pub sources: usize,
}

impl Drop for Node {
    /// In a loop, since a chain may be longer than the stack is deep.
    fn drop(&mut self) {
        if let Some((registry, id)) = &self.leaf {
            registry.forget(*id);
        }
        let mut sources = mem::take(&mut self.state.get_mut().sources);
        while let Some(source) = sources.pop() {
            if source.leaf.is_none()
                && let Some(mut last) = Arc::into_inner(source)
            {
                sources.append(&mut last.state.get_mut().sources);
            }
        }
    }
}
