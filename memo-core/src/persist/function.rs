//! The `static` in a persisted function: its contact with the store, for all its instantiations.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use once_cell::sync::OnceCell;
use parking_lot::{Mutex, RwLock};

use super::bulletin::{self, Notice, Position};
use super::health::{Breaker, FIRST_PAUSE, PATIENCE, late};
use super::identity::{Definition, Identity};
use super::instance::Memory;
use super::report::{PersistError, announce};
use super::shelf::Shelf;
use super::source::Source;
use crate::raw::TypeMap;
use crate::store::background::{block_here, elsewhere, within};
use crate::store::{Error, ErrorKind, Store};

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Function {
    pub(super) definition: Definition,
    identity: OnceCell<Result<Identity, Error>>,
    pub(super) instances: TypeMap,
    pub(super) memories: Mutex<Vec<&'static dyn Memory>>,
    /// What the last contact found. While that is an error, calls leave the store alone.
    shelf: RwLock<Option<Result<Arc<Shelf>, Error>>>,
    /// Held for a whole contact, so that an older bulletin is never applied after a newer one.
    contact: Mutex<Contact>,
    first_contact: tokio::sync::OnceCell<()>,
    is_watching: AtomicBool,
    /// Apart, because a store that is full or read-only still has answers.
    pub(super) reads: Breaker,
    pub(super) writes: Breaker,
    has_reported: AtomicBool,
}

struct Contact {
    store: Option<Store>,
    seen: Option<Position>,
}

/// The keys that memory is to forget, or `None` for all.
type News = Option<Vec<Vec<u8>>>;

impl Function {
    pub const fn new(definition: Definition) -> Function {
        Function {
            definition,
            identity: OnceCell::new(),
            instances: TypeMap::new(),
            memories: Mutex::new(Vec::new()),
            shelf: RwLock::new(None),
            contact: Mutex::new(Contact {
                store: None,
                seen: None,
            }),
            first_contact: tokio::sync::OnceCell::const_new(),
            is_watching: AtomicBool::new(false),
            reads: Breaker::new(),
            writes: Breaker::new(),
            has_reported: AtomicBool::new(false),
        }
    }

    /// For a call. Only the first ones wait for anything.
    pub(super) async fn shelf(&'static self) -> Result<Arc<Shelf>, Error> {
        if let Some(shelf) = self.known_shelf() {
            return shelf;
        }
        let contact = || async {
            let contact = || drop(self.contact(None));
            match self.definition.source {
                // A server may keep its caller for longer than a call waits.
                Source::Given(_) => elsewhere(contact).await,
                #[cfg(feature = "sqlite")]
                Source::File => crate::store::background::unblock(contact).await,
            }
        };
        Box::pin(within(PATIENCE, self.first_contact.get_or_init(contact))).await;
        let mut shelf = self.shelf.write();
        shelf.get_or_insert_with(|| Err(late())).clone()
    }

    pub(super) fn known_shelf(&self) -> Option<Result<Arc<Shelf>, Error>> {
        self.shelf.read().clone()
    }

    /// Reads the bulletin, acts on what is new in it, and adds `notice`. Returns the shelf that was
    /// current until then. This blocks.
    pub(super) fn contact(&'static self, notice: Option<&Notice>) -> Result<Arc<Shelf>, Error> {
        let identity = self.identity.get_or_init(|| self.definition.identity());
        let identity = identity.as_ref().map_err(|error| {
            *self.shelf.write() = Some(Err(error.clone()));
            error.clone()
        })?;
        let mut contact = self.contact.try_lock_for(PATIENCE * 2).ok_or_else(late)?;
        let mut exchange = || block_here(self.exchange(&mut contact, identity, notice));
        let (mut answer, mut ruin) = (exchange(), None);
        if let Err(error) = &answer
            && self.definition.source.discard_if_ruined(error, None)
        {
            ruin = std::mem::replace(&mut answer, exchange()).err();
        }
        if let Err(error) = &answer {
            *self.shelf.write() = Some(Err(error.clone()));
        }
        // The user's code runs from here on, and may call this function.
        drop(contact);
        self.watch();
        if let Some((error, memory)) = ruin.zip(self.memories().first()) {
            memory.fail(&error);
        }
        let (shelf, news) = answer?;
        for memory in self.memories() {
            // A panic in the user's `on_evict` has been printed, and must not spare other keys.
            let survive = |forget: &dyn Fn()| drop(catch_unwind(AssertUnwindSafe(forget)));
            match &news {
                Some(keys) => keys.iter().for_each(|key| survive(&|| memory.forget(key))),
                None => survive(&|| memory.clear()),
            }
        }
        Ok(shelf)
    }

    async fn exchange(
        &self,
        contact: &mut Contact,
        identity: &Identity,
        notice: Option<&Notice>,
    ) -> Result<(Arc<Shelf>, News), Error> {
        let store = self.definition.source.open(&mut contact.store)?;
        let exchanged = bulletin::exchange(&store, identity, notice).await;
        let (before, after) = exchanged.map_err(|error| error.context(store.label()))?;
        let shelf = |at: Position| Shelf::new(store.clone(), identity, at.generation).map(Arc::new);
        let (old, new) = (shelf(before.position)?, shelf(after)?);
        let earlier = self.shelf.write().replace(Ok(new));
        let news = match (contact.seen.replace(after), earlier) {
            (Some(seen), _) => before.keys_since(seen),
            (None, None) => Some(Vec::new()),
            // Memory was filled while invalidations could not be heard.
            (None, Some(_)) => None,
        };
        Ok((old, news))
    }

    /// Keeps in contact from now on. It is also how calls learn that a store is back. A thread for
    /// each function keeps one slow store, or the user's `on_evict`, from delaying the others.
    fn watch(&'static self) {
        if self.is_watching.swap(true, Relaxed) {
            return;
        }
        #[cfg(feature = "sqlite")]
        if let Source::File = self.definition.source {
            super::file::USERS.lock().push(self);
        }
        let watch = move || loop {
            let is_well = matches!(self.known_shelf(), Some(Ok(_)));
            thread::sleep(if is_well { POLL_INTERVAL } else { FIRST_PAUSE });
            let poll = || self.contact(None).inspect_err(|error| self.report(error));
            // A panic in the expression that gives the store must not end the watch.
            let _ = catch_unwind(AssertUnwindSafe(poll));
        };
        if let Err(error) = thread::Builder::new()
            .name("memo-watch".into())
            .spawn(watch)
        {
            self.is_watching.store(false, Relaxed);
            let error = Error::new(ErrorKind::Other, error);
            self.report(&error.context("cannot listen for invalidations"));
        }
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
            *self.shelf.write() = Some(Err(error.clone()));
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
