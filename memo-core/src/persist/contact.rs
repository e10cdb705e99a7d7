//! Keeping a function in step with its bulletin: posting its notices, and acting on those of others.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};

use super::bulletin::{self, MAX_NOTICES, Notice, Position};
use super::function::Function;
use super::health::{PATIENCE, late};
use super::shelf::Shelf;
use super::source::Source;
use super::watch;
use crate::store::background::{block_here, elsewhere, within};
use crate::store::{Error, Store};

pub(super) struct Contact {
    /// What the last exchange found. While that is an error, calls leave the store alone.
    pub shelf: RwLock<Option<Result<Arc<Shelf>, Error>>>,
    outbox: Mutex<Outbox>,
    /// Held for a whole exchange, so that an older bulletin is never applied after a newer one.
    line: Mutex<Line>,
    first: tokio::sync::OnceCell<()>,
    is_watched: AtomicBool,
    /// Because a poll found a change.
    pub is_catching_up: AtomicBool,
}

/// One exchange serves all who asked before it began. Notices stay here until one succeeds.
struct Outbox {
    notices: Vec<Notice>,
    requests: u64,
}

struct Line {
    store: Option<Store>,
    seen: Option<Position>,
    requests_served: u64,
}

/// The keys that memory is to forget, or `None` for all.
type News = Option<Vec<Vec<u8>>>;

impl Contact {
    pub fn has_unsent_notices(&self) -> bool {
        !self.outbox.lock().notices.is_empty()
    }

    pub const fn new() -> Contact {
        Contact {
            shelf: RwLock::new(None),
            outbox: Mutex::new(Outbox {
                notices: Vec::new(),
                requests: 0,
            }),
            line: Mutex::new(Line {
                store: None,
                seen: None,
                requests_served: 0,
            }),
            first: tokio::sync::OnceCell::const_new(),
            is_watched: AtomicBool::new(false),
            is_catching_up: AtomicBool::new(false),
        }
    }
}

impl Outbox {
    fn add(&mut self, notices: impl IntoIterator<Item = Notice>) {
        self.notices.extend(notices);
        if self.notices.len() > MAX_NOTICES {
            let clears = self.notices.contains(&Notice::Everything);
            self.notices = vec![if clears {
                Notice::Everything
            } else {
                Notice::Memory
            }];
        }
    }
}

impl Function {
    /// For a call. Only the first ones wait for anything.
    pub(super) async fn shelf(&'static self) -> Result<Arc<Shelf>, Error> {
        if let Some(shelf) = self.known_shelf() {
            return shelf;
        }
        let first = || async {
            let catch_up = || drop(self.catch_up());
            match self.definition.source {
                // A server may keep its caller for longer than a call waits.
                Source::Given(_) => elsewhere(catch_up).await,
                #[cfg(feature = "sqlite")]
                Source::File => crate::store::background::unblock(catch_up).await,
            }
        };
        Box::pin(within(PATIENCE, self.contact.first.get_or_init(first))).await;
        let mut shelf = self.contact.shelf.write();
        shelf.get_or_insert_with(|| Err(late())).clone()
    }

    pub(super) fn known_shelf(&self) -> Option<Result<Arc<Shelf>, Error>> {
        self.contact.shelf.read().clone()
    }

    /// Tells other processes, now or when the store is back, and catches up. This blocks.
    pub(super) fn post(&'static self, notice: Notice) -> Result<Arc<Shelf>, Error> {
        self.contact.outbox.lock().add([notice]);
        self.catch_up()
    }

    /// Reads the bulletin, and acts on what is new in it. This blocks.
    pub(super) fn catch_up(&'static self) -> Result<Arc<Shelf>, Error> {
        let contact = &self.contact;
        let request = {
            let mut outbox = contact.outbox.lock();
            outbox.requests += 1;
            outbox.requests
        };
        let mut line = contact.line.try_lock_for(PATIENCE * 2).ok_or_else(late)?;
        if line.requests_served >= request
            && let Some(shelf) = self.known_shelf()
        {
            return shelf;
        }
        let (mut answer, mut ruin) = (self.exchange(&mut line), None);
        if let Err(error) = &answer
            && self.definition.source.discard_if_ruined(error, None)
        {
            ruin = mem::replace(&mut answer, self.exchange(&mut line)).err();
        }
        if let Err(error) = &answer {
            *contact.shelf.write() = Some(Err(error.clone()));
        }
        // The user's code runs from here on, and may call this function.
        drop(line);
        if self.identity().is_ok() && !contact.is_watched.swap(true, Relaxed) {
            watch::add(self);
        }
        if let Some((error, memory)) = ruin.zip(self.memories().first()) {
            memory.fail(&error);
        }
        let (shelf, news) = answer?;
        self.forget(&news);
        Ok(shelf)
    }

    pub(super) fn forget(&self, news: &News) {
        // A panic in the user's `on_evict` has been printed, and must not spare other keys.
        let survive = |forget: &dyn Fn()| drop(catch_unwind(AssertUnwindSafe(forget)));
        for memory in self.memories() {
            match news {
                Some(keys) => keys.iter().for_each(|key| survive(&|| memory.forget(key))),
                None => survive(&|| memory.clear()),
            }
        }
    }

    fn exchange(&self, line: &mut Line) -> Result<(Arc<Shelf>, News), Error> {
        let identity = self.identity()?;
        let store = self.definition.source.open(&mut line.store)?;
        let (notices, requests) = {
            let mut outbox = self.contact.outbox.lock();
            (mem::take(&mut outbox.notices), outbox.requests)
        };
        let exchanged = block_here(bulletin::exchange(&store, identity, &notices));
        let (before, after) = exchanged.map_err(|error| {
            self.contact.outbox.lock().add(notices);
            error.context(store.label())
        })?;
        line.requests_served = requests;
        let shelf = Arc::new(Shelf::new(store, identity, after)?);
        let earlier = self.contact.shelf.write().replace(Ok(shelf.clone()));
        let news = match (line.seen.replace(after), earlier) {
            _ if after.generation != before.position.generation => None,
            (Some(seen), _) => before.keys_since(seen),
            (None, None) => Some(Vec::new()),
            // Memory was filled while invalidations could not be heard.
            (None, Some(_)) => None,
        };
        Ok((shelf, news))
    }
}
