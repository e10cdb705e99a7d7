//! Where a function's store comes from.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::store::{Error, ErrorKind, Store};

pub enum Source {
    /// The program's own file.
    #[cfg(feature = "sqlite")]
    File,
    /// Evaluates the expression after `persist =`.
    Given(fn() -> Result<Store, Error>),
}

impl Source {
    /// `opened` holds the store from one call to the next. This blocks.
    pub(super) fn open(&self, opened: &mut Option<Store>) -> Result<Store, Error> {
        match (self, &opened) {
            #[cfg(feature = "sqlite")]
            (Source::File, _) => super::file::open(),
            (Source::Given(_), Some(store)) => Ok(store.clone()),
            (Source::Given(open), None) => Ok(opened.insert(open()?).clone()),
        }
    }

    /// Removes the file, if it is ours and `error` shows it to be ruined. Says whether it is gone.
    /// `from` is the store that failed, if that may since have been replaced.
    #[cfg_attr(not(feature = "sqlite"), expect(unused_variables))]
    pub(super) fn discard_if_ruined(&self, error: &Error, from: Option<&Store>) -> bool {
        match self {
            #[cfg(feature = "sqlite")]
            Source::File => error.kind() == ErrorKind::Unreadable && super::file::discard(from),
            Source::Given(_) => false,
        }
    }
}

/// What may follow `persist =`, directly or behind references, an `Arc` or a `LazyLock`.
pub trait StoreSource {
    fn memo_store(&self) -> Result<Store, Error>;
}

impl StoreSource for Store {
    fn memo_store(&self) -> Result<Store, Error> {
        Ok(self.clone())
    }
}

/// A URL. Functions that give the same one share its connections.
impl StoreSource for str {
    fn memo_store(&self) -> Result<Store, Error> {
        static OPENED: Mutex<BTreeMap<String, Store>> = Mutex::new(BTreeMap::new());
        if let Some(store) = OPENED.lock().get(self) {
            return Ok(store.clone());
        }
        let store = Store::open(self)?;
        Ok(OPENED.lock().entry(self.into()).or_insert(store).clone())
    }
}

impl StoreSource for String {
    fn memo_store(&self) -> Result<Store, Error> {
        self.as_str().memo_store()
    }
}

impl<S: StoreSource + ?Sized> StoreSource for &S {
    fn memo_store(&self) -> Result<Store, Error> {
        S::memo_store(self)
    }
}

impl<S: StoreSource, E: Display> StoreSource for Result<S, E> {
    fn memo_store(&self) -> Result<Store, Error> {
        let opened = self.as_ref();
        let store = opened.map_err(|error| Error::new(ErrorKind::Unreachable, error))?;
        S::memo_store(store)
    }
}

impl<S: StoreSource> StoreSource for Option<S> {
    fn memo_store(&self) -> Result<Store, Error> {
        let set = self.as_ref().ok_or("the store has not been set yet");
        set.memo_store()
    }
}

impl<S: StoreSource> StoreSource for OnceLock<S> {
    fn memo_store(&self) -> Result<Store, Error> {
        self.get().memo_store()
    }
}
