//! The `static` in a memoized function, which finds the cache for the instantiation that is running.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::{TypeId, type_name};
use std::sync::{Arc, Weak};

use once_cell::race::OnceRef;
use parking_lot::Mutex;

use super::registry::FunctionCache;
use crate::cache::dependency::{LeafKind, Registry};
use crate::cache::engine::{Engine, SharedControl};
use crate::cache::erased::{Copier, Types, copy, copy_key};
use crate::cache::outcome::SharedOutcome;
use crate::cache::{Builder, Cache, Options};
use crate::key::query::Query;
use crate::raw::{TypeKey, TypeMap};
use crate::scoped::{Scoped, current_sandbox};

/// Applies the attribute's options. It is a plain function, so it cannot use an argument.
pub type Configure<K, V> = fn(Builder<K, V>) -> Builder<K, V>;

/// All that it takes to make one of a function's caches.
pub(super) struct EngineSpec {
    pub options: Options,
    pub types: Types,
    pub copiers: [Copier; 2],
}

impl EngineSpec {
    #[cold]
    pub fn new<Q: Query, V: Clone + 'static>(
        configure: Configure<Q::Stored, V>,
        heap: fn(&V) -> usize,
    ) -> Self {
        Self {
            options: configure(Cache::builder().for_function(heap)).options,
            types: const { Types::of::<Q::Stored, V>() },
            copiers: [copy_key::<Q>, copy::<V>],
        }
    }

    /// For a function with many engines, which come and go. Its dependents outlast them.
    pub fn sharing_keys(mut self) -> Self {
        self.options.shared_keys =
            (self.options.is_changeable()).then(|| Registry::new(LeafKind::Keys));
        self
    }
}

/// One instantiation of a function, known by the type of a closure in it.
#[derive(Clone, Copy)]
pub(super) struct Instantiation {
    pub id: TypeId,
    marker_name: &'static str,
}

impl Instantiation {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn of<Marker>() -> Self {
        Self {
            id: typeid::of::<Marker>(),
            marker_name: type_name::<Marker>(),
        }
    }

    fn path(self) -> String {
        path_of(self.marker_name)
    }
}

/// The path of a function, from that of a closure in it or of `HANDLE::__memo_ROLE_FUNCTION`.
pub(crate) fn path_of(marker_name: &str) -> String {
    let name = marker_name.replace("::{{closure}}", "");
    let beside = name.split_once("::__memo_").and_then(|(handle, rest)| {
        let (module, function) = (handle.rsplit_once("::")?.0, rest.split_once('_')?.1);
        Some(format!("{module}::{function}"))
    });
    beside.unwrap_or(name)
}

/// An instantiation's engine, and those of sandboxes.
#[derive(Default)]
struct EngineCell {
    /// The one outside any sandbox, a single load away.
    unsandboxed: OnceRef<'static, Engine>,
    all: Scoped<Arc<Engine>>,
}

#[derive(Default)]
struct Instantiations {
    caches: Vec<(TypeId, FunctionCache)>,
    /// From `set_capacity`, for instantiations yet to run.
    capacity: Option<usize>,
}

pub struct Site {
    pub(super) statics: TypeMap,
    instantiations: Scoped<Mutex<Instantiations>>,
}

impl Site {
    #[expect(clippy::new_without_default, reason = "it is only ever a static")]
    pub const fn new() -> Self {
        Self {
            statics: TypeMap::new(),
            instantiations: Scoped::new(),
        }
    }

    /// The function's own cache. The query and the outcome are here for their types.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn shared<Marker, R, Q: Query, O: SharedOutcome<R>>(
        &self,
        _: Marker,
        _: &Q,
        _: &O,
        configure: Configure<Q::Stored, O::Value>,
        heap: fn(&O::Value) -> usize,
    ) -> &'static Engine {
        match self.unsandboxed(TypeKey::of::<Marker>()) {
            Some(engine) => engine,
            None => self.find::<Q, _>(
                TypeKey::of::<Marker>(),
                type_name::<Marker>(),
                configure,
                heap,
            ),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn unsandboxed(&self, key: TypeKey<EngineCell>) -> Option<&'static Engine> {
        let engine = self.statics.get(key).unsandboxed.get();
        engine.filter(|_| current_sandbox().is_none())
    }

    /// Apart from `shared`, so that functions with the same types share its code.
    #[cold]
    #[inline(never)]
    fn find<Q: Query, V: Clone + Send + Sync + 'static>(
        &self,
        key: TypeKey<EngineCell>,
        marker_name: &'static str,
        configure: Configure<Q::Stored, V>,
        heap: fn(&V) -> usize,
    ) -> &'static Engine {
        self.find_or_create(key, marker_name, &|| {
            EngineSpec::new::<Q, V>(configure, heap)
        })
    }

    fn find_or_create(
        &self,
        key: TypeKey<EngineCell>,
        marker_name: &'static str,
        spec: &dyn Fn() -> EngineSpec,
    ) -> &'static Engine {
        let (id, cell) = (key.id(), self.statics.get(key));
        let engine =
            (cell.all).get_or_init(|| self.new_engine(Instantiation { id, marker_name }, &spec()));
        if current_sandbox().is_none() {
            let _ = cell.unsandboxed.set(engine);
        }
        engine
    }

    /// The spec must be for types that are `Send` and `Sync`.
    pub(super) fn new_engine(
        &self,
        instantiation: Instantiation,
        spec: &EngineSpec,
    ) -> Arc<Engine> {
        let engine = Engine::shared(&spec.options, spec.types);
        engine.copy_with(spec.copiers);
        self.register(
            instantiation,
            &engine,
            None,
            Arc::<Engine>::downgrade(&engine),
        );
        engine
    }

    /// The engine of a cache that the user owns.
    #[inline]
    pub fn bind<'a, Marker, R, Q: Query, O: SharedOutcome<R>>(
        &self,
        _: Marker,
        _: &Q,
        _: &O,
        cache: &'a Cache<Q::Stored, O::Value>,
        configure: Configure<Q::Stored, O::Value>,
    ) -> &'a Arc<Engine> {
        let (engine, instantiation) = (cache.engine(), Instantiation::of::<Marker>());
        if engine.owner.get() != Some(&instantiation.id) {
            engine.copy_with([copy_key::<Q>, copy::<O::Value>]);
            self.take_ownership(instantiation, engine, &|| {
                configure(Cache::builder()).options
            });
        }
        engine
    }

    #[cold]
    fn take_ownership(
        &self,
        instantiation: Instantiation,
        engine: &Arc<Engine>,
        options: &dyn Fn() -> Options,
    ) {
        let owner = engine.owner.get_or_init(|| {
            let options = options();
            engine.adopt_options(&options);
            self.register(
                instantiation,
                engine,
                options.name(),
                Arc::<Engine>::downgrade(engine),
            );
            instantiation.id
        });
        assert!(
            *owner == instantiation.id,
            "`{}` was given a `Cache` that already serves `{}`; each function, and each instantiation \
             of a generic one, needs its own",
            instantiation.path(),
            engine.name_or(|| "another function".into()),
        );
    }

    /// Lists a new cache in the registry.
    pub(super) fn register(
        &self,
        instantiation: Instantiation,
        engine: &Engine,
        name: Option<&str>,
        control: Weak<SharedControl>,
    ) -> FunctionCache {
        super::switch::read_environment();
        let own_name = engine.name_or(|| name.map_or_else(|| instantiation.path(), String::from));
        let mut instantiations = self.instantiations.get_or_init(Mutex::default).lock();
        let position = instantiations
            .caches
            .iter()
            .position(|(id, _)| *id == instantiation.id);
        let position = position.unwrap_or_else(|| {
            let cache =
                FunctionCache::register(name.unwrap_or(own_name).into(), instantiations.capacity);
            instantiations.caches.reserve_exact(1);
            instantiations.caches.push((instantiation.id, cache));
            instantiations.caches.len() - 1
        });
        let cache = instantiations.caches[position].1.clone();
        drop(instantiations);
        cache.add(engine, control);
        engine.obey_switch();
        cache
    }

    pub(super) fn caches(&self) -> impl Iterator<Item = FunctionCache> {
        let caches = self
            .instantiations
            .get()
            .map(|instantiations| instantiations.lock().caches.clone());
        caches.into_iter().flatten().map(|(_, cache)| cache)
    }

    /// Bounds the caches of instantiations that have yet to run.
    pub(super) fn set_initial_capacity(&self, capacity: usize) {
        self.instantiations
            .get_or_init(Mutex::default)
            .lock()
            .capacity = Some(capacity);
    }
}
