//! The `static` in a persisted function: what all its instantiations share.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::contact::Contact;
use super::health::Breaker;
use super::identity::{Definition, Identity};
use super::instance::Memory;
use super::report::{PersistError, announce};
use super::shelf::Shelf;
use crate::raw::TypeMap;
use crate::store::Error;
use crate::store::fork::{self, PerProcess};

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
        }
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
        if !self.has_reported.swap(true, Relaxed) {
            let (function, cause) = (self.definition.name(), cause.clone());
            announce(&PersistError { function, cause });
        }
    }
}
