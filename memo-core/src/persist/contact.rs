//! Keeping a function in step with its bulletin: posting its notices, and acting on those of others.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed, Ordering::SeqCst};

use parking_lot::{Mutex, RwLock};

use super::bulletin::{self, Bulletin, MAX_NOTICES, Notice, Position};
use super::function::Function;
use super::health::{PATIENCE, late};
use super::markers;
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
    /// How many [`Changing`] there are.
    changes: AtomicU32,
}

/// A change that may have reached the store, and not yet memory.
pub(super) struct Changing(&'static Contact);

impl Drop for Changing {
    fn drop(&mut self) {
        self.0.changes.fetch_sub(1, SeqCst);
    }
}

/// What an exchange leaves to be done with no lock held, since it runs the user's code.
#[derive(Default)]
struct Unheard(Vec<(&'static Function, News, Changing)>);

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

    pub fn is_changing(&self) -> bool {
        self.changes.load(SeqCst) > 0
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
            changes: AtomicU32::new(0),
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
                Source::Given(_) | Source::Opened(_) => elsewhere(catch_up).await,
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
        let key = notice.key().map(<[u8]>::to_vec);
        self.contact.outbox.lock().add([notice]);
        self.catch_up()
            .inspect_err(|_| self.forget_dependents(key.as_deref()))
    }

    pub(super) fn changing(&'static self) -> Changing {
        self.contact.changes.fetch_add(1, SeqCst);
        Changing(&self.contact)
    }

    /// Opens the store, and nothing in it. This blocks.
    pub(super) fn open_log(&'static self) -> Result<&'static Function, Error> {
        if let Some(log) = self.log.get() {
            return Ok(log);
        }
        let mut line = self
            .contact
            .line
            .try_lock_for(PATIENCE * 2)
            .ok_or_else(late)?;
        Ok(self.log_in(&self.definition.source.open(&mut line.store)?))
    }

    /// Reads the bulletin, and acts on what is new in it. This blocks.
    pub(super) fn catch_up(&'static self) -> Result<Arc<Shelf>, Error> {
        let mut unheard = Unheard::default();
        let (answer, ruin) = self.read_bulletin(&mut unheard);
        // The user's code runs from here on, and may call this function.
        if let Some((error, memory)) = ruin.zip(self.memories().first()) {
            memory.fail(&error);
        }
        for (function, news, _changing) in unheard.0 {
            function.forget(&news);
        }
        answer
    }

    /// Also returns the error for which a ruined file was replaced.
    fn read_bulletin(
        &'static self,
        unheard: &mut Unheard,
    ) -> (Result<Arc<Shelf>, Error>, Option<Error>) {
        let contact = &self.contact;
        let request = {
            let mut outbox = contact.outbox.lock();
            outbox.requests += 1;
            outbox.requests
        };
        let Some(mut line) = contact.line.try_lock_for(PATIENCE * 2) else {
            return (Err(late()), None);
        };
        if line.requests_served >= request
            && let Some(shelf) = self.known_shelf()
        {
            return (shelf, None);
        }
        let (mut answer, mut ruin) = (self.exchange(&mut line, unheard), None);
        if let Err(error) = &answer
            && !self.is_log()
            && self.definition.source.discard_if_ruined(error, None)
        {
            ruin = mem::replace(&mut answer, self.exchange(&mut line, unheard)).err();
        }
        *contact.shelf.write() = Some(answer.clone());
        drop(line);
        if self.identity().is_ok() && !contact.is_watched.swap(true, Relaxed) {
            watch::add(self);
        }
        (answer, ruin)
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

    fn exchange(
        &'static self,
        line: &mut Line,
        unheard: &mut Unheard,
    ) -> Result<Arc<Shelf>, Error> {
        let identity = self.identity()?;
        let store = self.definition.source.open(&mut line.store)?;
        let (notices, requests) = {
            let mut outbox = self.contact.outbox.lock();
            (mem::take(&mut outbox.notices), outbox.requests)
        };
        let posted = match self.is_log() {
            true => block_here(markers::exchange(&store, &notices)),
            false => self.post_and_tell_log(&store, &notices, unheard),
        };
        let posts = posted.map_err(|error| {
            self.contact.outbox.lock().add(notices);
            error.context(store.label())
        })?;
        line.requests_served = requests;
        let (mut is_first, mut position) = (self.known_shelf().is_none(), posts[0].1);
        for (before, after) in posts {
            let news = match line.seen.replace(after) {
                _ if after.generation != before.position.generation => None,
                Some(seen) => before.keys_since(seen),
                // Otherwise memory was filled while invalidations could not be heard.
                None => mem::take(&mut is_first).then(Vec::new),
            };
            if news.as_ref().is_none_or(|keys| !keys.is_empty()) {
                unheard.0.push((self, news, self.changing()));
            }
            position = after;
        }
        Ok(Arc::new(Shelf::new(store, identity, position)?))
    }

    fn post_and_tell_log(
        &'static self,
        store: &Store,
        notices: &[Notice],
        unheard: &mut Unheard,
    ) -> Result<Vec<(Bulletin, Position)>, Error> {
        let (identity, log) = (self.identity()?, self.log_in(store));
        let posted = block_here(bulletin::exchange(store, identity, notices))?;
        let for_log = block_here(markers::notices_for(store, &identity.digest, notices))?;
        if !for_log.is_empty() {
            // No notice comes to its author, whose memory may hold dependents from the store.
            let own = for_log
                .iter()
                .filter_map(Notice::key)
                .map(<[u8]>::to_vec)
                .collect();
            unheard.0.push((log, Some(own), log.changing()));
            log.contact.outbox.lock().add(for_log);
            log.read_bulletin(unheard).0?;
        } else if !matches!(log.known_shelf(), Some(Ok(shelf)) if shelf.store.is_clone_of(store)) {
            // A run may depend on tags, whose changes must be heard from before it begins.
            let _ = log.read_bulletin(unheard);
        }
        Ok(vec![posted])
    }
}
