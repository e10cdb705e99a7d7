//! The `static` in a memoized function, which finds the cache for the instantiation that is running.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::{Any, TypeId, type_name};
use std::sync::{Arc, Weak};

use once_cell::race::OnceRef;
use parking_lot::Mutex;

use super::registry::{FunctionCache, clear_together};
use crate::cache::dependency::{Kind, Registry};
use crate::cache::engine::{Change, Engine, SharedControl};
use crate::cache::erased::{Copier, Types, copy, copy_key};
use crate::cache::outcome::SharedOutcome;
use crate::cache::{Builder, Cache, Options, Stats};
use crate::key::query::Query;
use crate::raw::{TypeKey, TypeMap};
use crate::scoped::{Scoped, current_sandbox};

/// Applies the attribute's options. It is a plain function, so it cannot use an argument.
pub type Configure<K, V> = fn(Builder<K, V>) -> Builder<K, V>;

/// All that it takes to make one of a function's caches.
pub(super) struct Recipe {
    pub options: Options,
    pub types: Types,
    pub copiers: [Copier; 2],
}

impl Recipe {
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
            (self.options.is_changeable()).then(|| Registry::new(Kind::Keys));
        self
    }
}

/// One instantiation of a function, known by the type of a closure in it.
#[derive(Clone, Copy)]
pub(super) struct Instance {
    pub id: TypeId,
    marker_name: &'static str,
}

impl Instance {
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
struct Engines {
    /// The one outside any sandbox, a single load away.
    usual: OnceRef<'static, Engine>,
    all: Scoped<Arc<Engine>>,
}

#[derive(Default)]
struct Instances {
    caches: Vec<(TypeId, FunctionCache)>,
    /// From `set_capacity`, for instantiations yet to run.
    capacity: Option<usize>,
}

pub struct Site {
    pub(super) statics: TypeMap,
    instances: Scoped<Mutex<Instances>>,
}

impl Site {
    #[expect(clippy::new_without_default, reason = "it is only ever a static")]
    pub const fn new() -> Self {
        Self {
            statics: TypeMap::new(),
            instances: Scoped::new(),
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
        match self.usual(TypeKey::of::<Marker>()) {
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
    fn usual(&self, key: TypeKey<Engines>) -> Option<&'static Engine> {
        let engine = self.statics.get(key).usual.get();
        engine.filter(|_| current_sandbox().is_none())
    }

    /// Apart from `shared`, so that functions with the same types share its code.
    #[cold]
    #[inline(never)]
    fn find<Q: Query, V: Clone + Send + Sync + 'static>(
        &self,
        key: TypeKey<Engines>,
        marker_name: &'static str,
        configure: Configure<Q::Stored, V>,
        heap: fn(&V) -> usize,
    ) -> &'static Engine {
        self.find_or_create(key, marker_name, &|| Recipe::new::<Q, V>(configure, heap))
    }

    fn find_or_create(
        &self,
        key: TypeKey<Engines>,
        marker_name: &'static str,
        recipe: &dyn Fn() -> Recipe,
    ) -> &'static Engine {
        let (id, cell) = (key.id(), self.statics.get(key));
        let engine =
            (cell.all).get_or_init(|| self.new_engine(Instance { id, marker_name }, &recipe()));
        if current_sandbox().is_none() {
            let _ = cell.usual.set(engine);
        }
        engine
    }

    /// The recipe must be for types that are `Send` and `Sync`.
    pub(super) fn new_engine(&self, instance: Instance, recipe: &Recipe) -> Arc<Engine> {
        let engine = Engine::shared(&recipe.options, recipe.types);
        engine.copy_with(recipe.copiers);
        self.enrol(instance, &engine, None, Arc::<Engine>::downgrade(&engine));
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
        let (engine, instance) = (cache.engine(), Instance::of::<Marker>());
        if engine.owner.get() != Some(&instance.id) {
            engine.copy_with([copy_key::<Q>, copy::<O::Value>]);
            self.claim(instance, engine, &|| configure(Cache::builder()).options);
        }
        engine
    }

    #[cold]
    fn claim(&self, instance: Instance, engine: &Arc<Engine>, options: &dyn Fn() -> Options) {
        let owner = engine.owner.get_or_init(|| {
            let options = options();
            engine.adopt_options(&options);
            self.enrol(
                instance,
                engine,
                options.name(),
                Arc::<Engine>::downgrade(engine),
            );
            instance.id
        });
        assert!(
            *owner == instance.id,
            "`{}` was given a `Cache` that already serves `{}`; each function, and each instantiation \
             of a generic one, needs its own",
            instance.path(),
            engine.name_or(|| "another function".into()),
        );
    }

    /// Lists a new cache in the registry.
    pub(super) fn enrol(
        &self,
        instance: Instance,
        engine: &Engine,
        name: Option<&str>,
        control: Weak<SharedControl>,
    ) -> FunctionCache {
        super::switch::read_environment();
        let own_name = engine.name_or(|| name.map_or_else(|| instance.path(), String::from));
        let mut instances = self.instances.get_or_init(Mutex::default).lock();
        let position = instances
            .caches
            .iter()
            .position(|(id, _)| *id == instance.id);
        let position = position.unwrap_or_else(|| {
            let cache =
                FunctionCache::register(name.unwrap_or(own_name).into(), instances.capacity);
            instances.caches.reserve_exact(1);
            instances.caches.push((instance.id, cache));
            instances.caches.len() - 1
        });
        let cache = instances.caches[position].1.clone();
        drop(instances);
        cache.add(engine, control);
        engine.obey_switch();
        cache
    }

    pub(super) fn caches(&self) -> impl Iterator<Item = FunctionCache> {
        let caches = self
            .instances
            .get()
            .map(|instances| instances.lock().caches.clone());
        caches.into_iter().flatten().map(|(_, cache)| cache)
    }

    pub(super) fn invalidate_if(
        &self,
        predicate: &mut dyn FnMut(&dyn Any, &dyn Any) -> bool,
    ) -> usize {
        self.caches()
            .map(|cache| cache.invalidate_if(predicate))
            .sum()
    }

    pub fn clear(&self) {
        clear_together(self.caches());
    }

    pub fn len(&self) -> usize {
        self.caches().map(|cache| cache.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn set_capacity(&self, capacity: usize) {
        self.instances.get_or_init(Mutex::default).lock().capacity = Some(capacity);
        self.caches().for_each(|cache| cache.set_capacity(capacity));
    }

    pub fn purge_expired(&self) -> usize {
        self.caches().map(|cache| cache.purge_expired()).sum()
    }

    /// Those of the instantiations whose keys have this type.
    pub fn keys<K: 'static>(&self) -> Vec<K> {
        let mut keys = Vec::new();
        for cache in self.caches().flat_map(|function| function.controls()) {
            cache.apply(Change::ListKeys(&mut keys));
        }
        keys.into_iter()
            .filter_map(|key| Some(*key.downcast().ok()?))
            .collect()
    }

    pub fn reset_stats(&self) {
        self.caches().for_each(|cache| cache.reset_stats());
    }

    pub fn stats(&self) -> Stats {
        self.caches().map(|cache| cache.stats()).sum()
    }
}
