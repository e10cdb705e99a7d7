//! The `static` in a persisted function: what all its instantiations share.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::definition::{CodeLocation, Definition};
use super::health::Breaker;
use super::identity::Identity;
use super::keyspace::Keyspace;
use super::local::LocalCache;
use super::markers::{self, MarkerScope};
use super::origin::StoreOrigin;
use super::report::{PersistError, announce};
use super::subscription::{PendingChange, StaleKeys, Subscription};
use crate::cache::dependency::registry::Selection;
use crate::cache::dependency::{LeafKind, Registry};
use crate::raw::TypeMap;
use crate::store::fork::{self, PerProcess};
use crate::store::{Error, Store};

/// What the leaves of a persisted function's registries stand for.
#[derive(Clone, Copy)]
pub(super) enum Leaves {
    /// Its keys, as memory numbers them.
    InMemory(&'static Function),
    /// The markers of those keys.
    Markers(&'static Function),
}

pub struct Function {
    pub(super) definition: Definition,
    identity: OnceCell<Result<Identity, Error>>,
    pub(super) instances: TypeMap,
    pub(super) local_caches: Mutex<Vec<&'static dyn LocalCache>>,
    pub(super) subscription: PerProcess<Subscription>,
    /// Of the process that filled the local caches.
    generation: AtomicU32,
    /// Apart, because a store that is full or read-only still has answers.
    pub(super) reads: Breaker,
    pub(super) writes: Breaker,
    has_reported: AtomicBool,
    has_reported_a_read: AtomicBool,
    /// That of its store, once that has been opened. A marker function's is itself.
    pub(super) marker_function: OnceCell<&'static Function>,
    markers: OnceCell<Arc<Registry>>,
}

impl Function {
    pub const fn new(definition: Definition) -> Function {
        Function {
            definition,
            identity: OnceCell::new(),
            instances: TypeMap::new(),
            local_caches: Mutex::new(Vec::new()),
            subscription: PerProcess::new(Subscription::new),
            generation: AtomicU32::new(0),
            reads: Breaker::new(),
            writes: Breaker::new(),
            has_reported: AtomicBool::new(false),
            has_reported_a_read: AtomicBool::new(false),
            marker_function: OnceCell::new(),
            markers: OnceCell::new(),
        }
    }

    /// The marker function of the function's store, which is `store` as it has just been opened.
    pub(super) fn marker_function_in(&self, store: &Store) -> &'static Function {
        static ALL: Mutex<Vec<&'static Function>> = Mutex::new(Vec::new());
        self.marker_function.get_or_init(|| {
            let origin = match self.definition.origin {
                #[cfg(feature = "sqlite")]
                StoreOrigin::File => StoreOrigin::File,
                _ => StoreOrigin::Opened(store.clone()),
            };
            let mut all = ALL.lock();
            let known = all
                .iter()
                .find(|marker_function| marker_function.definition.origin.is_same(&origin));
            known.copied().unwrap_or_else(|| {
                all.push(Function::new_marker_function(origin));
                all[all.len() - 1]
            })
        })
    }

    fn new_marker_function(origin: StoreOrigin) -> &'static Function {
        let marker_function = Box::leak(Box::new(Function::new(Definition {
            location: || CodeLocation::of(()),
            name: Some(&markers::IDENTITY.name),
            version: Some(markers::VERSION),
            origin,
            has_handle: false,
        })));
        marker_function
            .local_caches
            .get_mut()
            .push(&markers::Dependents);
        // The functions that use the store report its failures.
        *marker_function.has_reported.get_mut() = true;
        marker_function
            .marker_function
            .get_or_init(|| marker_function)
    }

    pub(super) fn is_marker_function(&self) -> bool {
        self.marker_function
            .get()
            .is_some_and(|marker_function| std::ptr::eq(*marker_function, self))
    }

    /// Numbers its keys as their markers are. Only manifests read it.
    pub(super) fn markers(&'static self) -> &'static Arc<Registry> {
        self.markers.get_or_init(|| {
            let registry = Registry::new(LeafKind::Keys);
            registry
                .stored
                .get_or_init(|| Box::new(Leaves::Markers(self)));
            registry
        })
    }

    /// Precedes each call. The task that hears of invalidations stays behind in a fork, so a child
    /// forgets what it inherited, and its first miss starts one.
    #[inline]
    pub fn notice_fork(&self) {
        if self.generation.load(Relaxed) != fork::generation() {
            self.forget_inherited();
        }
    }

    #[cold]
    fn forget_inherited(&self) {
        self.forget(&None);
        self.generation.store(fork::generation(), Relaxed);
    }

    pub(super) fn identity(&self) -> Result<&Identity, Error> {
        let identity = self.identity.get_or_init(|| self.definition.identity());
        identity.as_ref().map_err(Error::clone)
    }

    /// A copy, since forgetting runs the user's code.
    pub(super) fn local_caches(&self) -> Vec<&'static dyn LocalCache> {
        self.local_caches.lock().clone()
    }

    pub(super) fn forget(&self, stale: &StaleKeys) {
        // A panic in the user's `on_evict` has been printed, and must not spare other keys.
        let survive = |forget: &dyn Fn()| drop(catch_unwind(AssertUnwindSafe(forget)));
        for local in self.local_caches() {
            match stale {
                Some(keys) => keys.iter().for_each(|key| survive(&|| local.forget(key))),
                None => survive(&|| local.clear()),
            }
        }
    }

    /// For a change that its store has missed. The dependents that came from there still leave memory.
    pub(super) fn forget_dependents(&self, key: Option<&[u8]>) {
        if let Ok(identity) = self.identity() {
            for scope in [
                key.map_or(MarkerScope::AllKeys, MarkerScope::Key),
                MarkerScope::AnyKey,
            ] {
                let number = markers::number(&identity.digest, &scope);
                markers::KEYS.change(Selection::One(number), None);
            }
        }
    }

    pub(super) fn known_keyspace(&self) -> Option<Result<Arc<Keyspace>, Error>> {
        self.subscription.keyspace.read().clone()
    }

    pub(super) fn begin_change(&'static self) -> PendingChange {
        self.subscription.begin_change()
    }

    /// Takes note that an operation failed, and names the store in its error.
    pub(super) fn failed(
        &'static self,
        breaker: &Breaker,
        keyspace: &Keyspace,
        error: Error,
    ) -> Error {
        let error = error.context(keyspace.store.label());
        breaker.trip(&error);
        if self
            .definition
            .origin
            .discard_if_corrupt(&error, Some(&keyspace.store))
        {
            *self.subscription.keyspace.write() = Some(Err(error.clone()));
        }
        error
    }

    pub(super) fn note_stored(&self) {
        self.writes.reset();
        self.has_reported.store(false, Relaxed);
    }

    pub(super) fn report(&self, cause: &Error) {
        self.report_unless(&self.has_reported, cause);
    }

    /// For a read that keeps results out of the store, as it will again and again.
    pub(super) fn report_read(&self, cause: &Error) {
        self.report_unless(&self.has_reported_a_read, cause);
    }

    fn report_unless(&self, has_reported: &AtomicBool, cause: &Error) {
        if !has_reported.swap(true, Relaxed) {
            let (function, cause) = (self.definition.name(), cause.clone());
            announce(&PersistError { function, cause });
        }
    }
}
