//! Where a function's store comes from.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::collections::BTreeMap;
use std::env::VarError;
use std::fmt::Display;
use std::sync::OnceLock;
use std::time::Instant;

use parking_lot::Mutex;

use super::health::{FIRST_PAUSE, TIMEOUT};
use crate::store::fork::PerProcess;
use crate::store::{Error, ErrorKind, Store};

pub enum StoreOrigin {
    /// The program's own file.
    #[cfg(feature = "sqlite")]
    File,
    /// Evaluates the expression after `persist =`.
    Given(fn() -> Result<Store, Error>),
    /// For a marker function.
    Opened(Store),
}

const UNSET: &str = "the store has not been set yet";

/// Whether the program has given the function no store so far.
pub(super) fn is_unset(error: &Error) -> bool {
    let message = error.to_string();
    message.ends_with(UNSET) || message.ends_with(&VarError::NotPresent.to_string())
}

impl StoreOrigin {
    /// `opened` holds the store from one call to the next. This blocks.
    pub(super) fn open(&self, opened: &mut Option<Store>) -> Result<Store, Error> {
        match (self, &opened) {
            #[cfg(feature = "sqlite")]
            (StoreOrigin::File, _) => super::file::open(),
            (StoreOrigin::Opened(store), _) => Ok(store.clone()),
            (StoreOrigin::Given(_), Some(store)) => Ok(store.clone()),
            (StoreOrigin::Given(open), None) => Ok(opened.insert(open()?).clone()),
        }
    }

    pub(super) fn is_same(&self, other: &StoreOrigin) -> bool {
        match (self, other) {
            #[cfg(feature = "sqlite")]
            (StoreOrigin::File, StoreOrigin::File) => true,
            (StoreOrigin::Opened(a), StoreOrigin::Opened(b)) => a.is_clone_of(b),
            _ => false,
        }
    }

    /// Whether `store` is a file that has since been removed or replaced.
    #[cfg_attr(not(feature = "sqlite"), expect(unused_variables))]
    pub(super) fn is_replaced(&self, store: &Store) -> bool {
        match self {
            #[cfg(feature = "sqlite")]
            StoreOrigin::File => !super::file::is_current(store),
            StoreOrigin::Given(_) | StoreOrigin::Opened(_) => false,
        }
    }

    /// Removes the file, if it is ours and `error` shows it to be corrupt. Says whether it is gone.
    /// `from` is the store that failed, if that may since have been replaced.
    #[cfg_attr(not(feature = "sqlite"), expect(unused_variables))]
    pub(super) fn discard_if_corrupt(&self, error: &Error, from: Option<&Store>) -> bool {
        match self {
            #[cfg(feature = "sqlite")]
            StoreOrigin::File => {
                error.kind() == ErrorKind::Unreadable && super::file::discard(from)
            }
            StoreOrigin::Given(_) | StoreOrigin::Opened(_) => false,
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

/// A URL. Functions that give the same one share its connections, and the knowledge that it is down.
impl StoreSource for str {
    fn memo_store(&self) -> Result<Store, Error> {
        type Tried = (Result<Store, Error>, Instant);
        static TRIED: PerProcess<Mutex<BTreeMap<String, Tried>>> = PerProcess::new(Mutex::default);
        if let Some((outcome, at)) = TRIED.lock().get_mut(self) {
            if outcome.is_ok() || at.elapsed() < FIRST_PAUSE {
                return outcome.clone();
            }
            // Others get the old error while this caller tries again.
            *at = Instant::now() + TIMEOUT * 2;
        }
        let (opened, mut tried) = (Store::open(self), TRIED.lock());
        if let Some((Ok(store), _)) = tried.get(self) {
            return Ok(store.clone());
        }
        tried.insert(self.into(), (opened.clone(), Instant::now()));
        opened
    }
}

/// A SQLite file.
#[cfg(feature = "sqlite")]
impl StoreSource for std::path::Path {
    fn memo_store(&self) -> Result<Store, Error> {
        let Some(path) = self.to_str().filter(|path| !path.contains('?')) else {
            let message = format_args!("{self:?} must be UTF-8, with no `?` in it");
            return Err(Error::new(ErrorKind::InvalidUrl, message));
        };
        format!("sqlite://{path}").memo_store()
    }
}

#[cfg(feature = "sqlite")]
impl StoreSource for std::path::PathBuf {
    fn memo_store(&self) -> Result<Store, Error> {
        self.as_path().memo_store()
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
        let set = self.as_ref().ok_or(UNSET);
        set.memo_store()
    }
}

impl<S: StoreSource> StoreSource for OnceLock<S> {
    fn memo_store(&self) -> Result<Store, Error> {
        self.get().memo_store()
    }
}
