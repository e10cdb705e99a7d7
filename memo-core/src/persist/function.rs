//! The `static` in a persisted function: what all its instantiations share.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::contact::Contact;
use super::health::Breaker;
use super::identity::{Definition, Identity, Place};
use super::instance::Memory;
use super::manifest::Leaves;
use super::markers;
use super::report::{PersistError, announce};
use super::shelf::Shelf;
use super::source::Source;
use crate::cache::dependency::{Kind, Registry};
use crate::raw::TypeMap;
use crate::store::fork::{self, PerProcess};
use crate::store::{Error, Store};

pub struct Function {
    pub(super) definition: Definition,
    identity: OnceCell<Result<Identity, Error>>,
    pub(super) instances: TypeMap,
    pub(super) memories: Mutex<Vec<&'static dyn Memory>>,
    pub(super) contact: PerProcess<Contact>,
    /// Of the process that filled the memories.
    generation: AtomicU32,
    /// Apart, because a store that is full or read-only still has answers.
    pub(super) reads: Breaker,
    pub(super) writes: Breaker,
    has_reported: AtomicBool,
    has_reported_a_read: AtomicBool,
    /// That of its store, once that has been opened. A marker log's is itself.
    pub(super) log: OnceCell<&'static Function>,
    markers: OnceCell<Arc<Registry>>,
}

impl Function {
    pub const fn new(definition: Definition) -> Function {
        Function {
            definition,
            identity: OnceCell::new(),
            instances: TypeMap::new(),
            memories: Mutex::new(Vec::new()),
            contact: PerProcess::new(Contact::new),
            generation: AtomicU32::new(0),
            reads: Breaker::new(),
            writes: Breaker::new(),
            has_reported: AtomicBool::new(false),
            has_reported_a_read: AtomicBool::new(false),
            log: OnceCell::new(),
            markers: OnceCell::new(),
        }
    }

    /// The marker log of the function's store, which is `store` as it has just been opened.
    pub(super) fn log_in(&self, store: &Store) -> &'static Function {
        static LOGS: Mutex<Vec<&'static Function>> = Mutex::new(Vec::new());
        self.log.get_or_init(|| {
            let source = match self.definition.source {
                #[cfg(feature = "sqlite")]
                Source::File => Source::File,
                _ => Source::Opened(store.clone()),
            };
            let mut logs = LOGS.lock();
            let known = logs
                .iter()
                .find(|log| log.definition.source.is_same(&source));
            known.copied().unwrap_or_else(|| {
                logs.push(Function::new_log(source));
                logs[logs.len() - 1]
            })
        })
    }

    fn new_log(source: Source) -> &'static Function {
        let log = Box::leak(Box::new(Function::new(Definition {
            place: || Place::of(()),
            name: Some(&markers::LOG.name),
            version: Some(markers::LOG_VERSION),
            source,
            has_handle: false,
        })));
        log.memories.get_mut().push(&markers::Dependents);
        // The functions that use the store report its failures.
        *log.has_reported.get_mut() = true;
        log.log.get_or_init(|| log)
    }

    pub(super) fn is_log(&self) -> bool {
        self.log.get().is_some_and(|log| std::ptr::eq(*log, self))
    }

    pub(super) async fn log_shelf(&'static self) -> Result<Arc<Shelf>, Error> {
        self.log_in(&self.shelf().await?.store).shelf().await
    }

    /// Numbers its keys as their markers are. Only manifests read it.
    pub(super) fn markers(&'static self) -> &'static Arc<Registry> {
        self.markers.get_or_init(|| {
            let registry = Registry::new(Kind::Keys);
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
    pub(super) fn memories(&self) -> Vec<&'static dyn Memory> {
        self.memories.lock().clone()
    }

    /// Takes note that an operation failed, and names the store in its error.
    pub(super) fn failed(&'static self, breaker: &Breaker, shelf: &Shelf, error: Error) -> Error {
        let error = error.context(shelf.store.label());
        breaker.trip(&error);
        if self
            .definition
            .source
            .discard_if_ruined(&error, Some(&shelf.store))
        {
            *self.contact.shelf.write() = Some(Err(error.clone()));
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
