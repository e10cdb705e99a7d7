//! The operator's view: count, list and resolve records.

mod filter;
mod pages;
mod record;
mod summary;
#[cfg(feature = "metrics")]
mod watch;

use std::fmt::Display;
use std::time::Duration;

use serde::Serialize;

use self::filter::{EFFECTS, Filter};
pub use self::pages::Pages;
use self::pages::SCAN_SIZE;
pub use self::record::Record;
pub use self::summary::Summary;
use super::backend::note::{self, RECOVERED, RESOLVED, SUPPLIED};
use super::backend::{Expect, RecordId, Stored};
use super::background::block_on;
use super::id::Kind;
use super::lease::{Attempt, Completion};
use super::{Error, ErrorKind, Owner, State, Store, codec};

/// The records of idempotent calls, HTTP requests and job steps in a store, with filters for
/// counting and listing them.
///
/// ```
/// use memo_core::idempotency::{Call, Error};
/// use memo_core::store::{State, Store};
///
/// let store = Store::open("memory://")?;
/// let pay = |outcome: Result<u32, Box<dyn std::error::Error>>| {
///     Call::new(&store, "pay", "order-1").run(|_| false, || outcome)
/// };
/// assert!(pay(Err("the gateway timed out".into())).is_err());
///
/// let unknown = store.records().name("pay").state(State::Unknown);
/// for page in unknown.pages(100) {
///     for record in page? {
///         // The gateway's statement shows the charge, as receipt 7.
///         unknown.resolve_done(&record, &7_u32)?;
///     }
/// }
/// assert_eq!(pay(Ok(8))?, 7);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Records {
    store: Store,
    filter: Filter,
}

impl Store {
    /// The records of idempotent calls, HTTP requests and job steps, to count, list and resolve.
    pub fn records(&self) -> Records {
        let (store, filter) = (self.clone(), Filter::default());
        Records { store, filter }
    }

    /// Starts the gauges of unknown records. A store that holds only memoized results has none.
    #[inline]
    pub(crate) fn watch_unknown_records(&self) {
        #[cfg(feature = "metrics")]
        watch::start(self.shared());
    }
}

impl Records {
    pub(crate) fn in_group(mut self, group: Vec<u8>) -> Records {
        self.filter.group = Some(group);
        self.kind(Kind::Step)
    }

    /// Only records of this kind, which may be one that is not listed otherwise.
    pub fn kind(mut self, kind: Kind) -> Records {
        self.filter.kinds = vec![kind];
        self
    }

    /// Only the records of the function, layer or job with this name.
    pub fn name(mut self, name: impl Into<String>) -> Records {
        self.filter.name = Some(name.into());
        self
    }

    /// Only records in this state.
    pub fn state(mut self, state: State) -> Records {
        self.filter.states = vec![state];
        self
    }

    pub(crate) fn unfinished(mut self) -> Records {
        self.filter.states = vec![State::Running, State::Unknown];
        self
    }

    /// Only calls that started at least this long ago.
    pub fn older_than(mut self, age: Duration) -> Records {
        self.filter.older_than = age;
        self
    }

    /// Lists the records that pass the filters, at most `size` to a page. Records may be resolved
    /// along the way. Redis may list a record twice if its database shrinks meanwhile.
    pub fn pages(&self, size: usize) -> Pages {
        Pages::new(self.store.clone(), self.filter.clone(), size)
    }

    /// Counts the records that pass the filters, by going through them.
    pub fn count(&self) -> Result<usize, Error> {
        block_on(self.count_async())
    }

    /// [`Records::count`] without blocking the thread.
    pub async fn count_async(&self) -> Result<usize, Error> {
        let mut pages = self.pages(SCAN_SIZE);
        let mut count = 0;
        while let Some(page) = pages.next_async().await {
            count += page?.len();
        }
        Ok(count)
    }

    /// Reads the record of a call or, if there is none, of a request. Of the filters, only
    /// [`kind`](Self::kind) applies. A step is found through its job's own records, with the job's
    /// key as its scope.
    pub fn get(
        &self,
        name: &str,
        scope: Option<&str>,
        key: impl Display,
    ) -> Result<Option<Record>, Error> {
        block_on(self.get_async(name, scope, key))
    }

    /// [`Records::get`] without blocking the thread.
    pub async fn get_async(
        &self,
        name: &str,
        scope: Option<&str>,
        key: impl Display,
    ) -> Result<Option<Record>, Error> {
        if let Some(group) = &self.filter.group {
            let record = self.read(RecordId::in_group(group, key)?).await?;
            return Ok(record.filter(|Record { id, .. }| (id.name(), id.scope()) == (name, scope)));
        }
        for &kind in self.filter.kinds.iter().filter(|&&kind| kind != Kind::Step) {
            let mut id = RecordId::new(self.store.namespace(), kind, name, &key)?;
            scope.map_or(Ok(()), |scope| id.set_scope(scope))?;
            if let Some(record) = self.read(id).await? {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Reads a record that was listed, as it is now and with its [value](Record::value).
    pub fn reload(&self, record: &Record) -> Result<Option<Record>, Error> {
        block_on(self.reload_async(record))
    }

    /// [`Records::reload`] without blocking the thread.
    pub async fn reload_async(&self, record: &Record) -> Result<Option<Record>, Error> {
        self.read(record.id.clone()).await
    }

    async fn read(&self, id: RecordId) -> Result<Option<Record>, Error> {
        let stored = self.store.get(&id).await?;
        Ok(stored.map(|stored| Record { id, stored }))
    }

    /// Declares that an unknown call took effect. Repeats get `value`, which must have the type of
    /// the function's `Ok`, for as long as the function retains its results. For an HTTP request it
    /// is an `http::Recorded`.
    ///
    /// To correct a resolution, read the record again and resolve that. A call that is done and
    /// whose result could not be stored can be given one in the same way.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Changed`] if the record has changed since it was read, is running, or holds the
    /// call's own result.
    pub fn resolve_done(
        &self,
        record: &Record,
        value: &(impl Serialize + ?Sized),
    ) -> Result<(), Error> {
        block_on(self.resolve_done_async(record, value))
    }

    /// [`Records::resolve_done`] without blocking the thread.
    pub async fn resolve_done_async(
        &self,
        record: &Record,
        value: &(impl Serialize + ?Sized),
    ) -> Result<(), Error> {
        let has_succeeded = record.state() == State::Done && !is_resolution(&record.stored);
        let remark = if has_succeeded { SUPPLIED } else { RESOLVED };
        let completion = Completion::done_by(remark, codec::encode(value)?);
        self.resolve(record, completion).await
    }

    /// Declares that an unknown call had no effect, so that a retry runs. It also takes back a
    /// [`resolve_done`](Self::resolve_done), given the record as it is since.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Changed`] if the record has changed since it was read, is running, or is of a
    /// call that succeeded.
    pub fn resolve_not_done(&self, record: &Record) -> Result<(), Error> {
        block_on(self.resolve_not_done_async(record))
    }

    /// [`Records::resolve_not_done`] without blocking the thread.
    pub async fn resolve_not_done_async(&self, record: &Record) -> Result<(), Error> {
        self.resolve(record, Completion::Released).await
    }

    /// Removes the record of a call or a request even though it is done, so that a repeat takes effect
    /// again. For any other record this is [`resolve_not_done`](Self::resolve_not_done).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Changed`] if the record has changed since it was read, or is running.
    pub fn forget(&self, record: &Record) -> Result<(), Error> {
        block_on(self.forget_async(record))
    }

    /// [`Records::forget`] without blocking the thread.
    pub async fn forget_async(&self, record: &Record) -> Result<(), Error> {
        let Record { id, stored } = record;
        // A step that succeeded has a copy in its job's checkpoint.
        if stored.state != State::Done || !matches!(id.kind(), Some(Kind::Call | Kind::Request)) {
            return self.resolve_not_done_async(record).await;
        }
        let removal = self.store.backend().remove(id, Expect::unchanged(stored));
        require_applied(removal.await?, id)
    }

    /// Not repeated after a lost reply, since a repeat could not tell its own work from another's.
    async fn resolve(
        &self,
        Record { id, stored }: &Record,
        completion: Completion,
    ) -> Result<(), Error> {
        if !id.kind().is_some_and(|kind| EFFECTS.contains(&kind)) {
            let message = "only a call, a request or a step can be resolved";
            return Err(Error::new(ErrorKind::InvalidInput, message).context(id));
        }
        // A record that is done has a remark only if it holds no result of the call's own.
        let is_correction = stored.state == State::Done
            && match completion {
                Completion::Released => is_resolution(stored),
                Completion::Recorded { .. } => !stored.remark().is_empty(),
            };
        let (expect, owner) = match is_correction {
            // With a new owner, only one of two rival corrections applies.
            true => (Expect::unchanged(stored), Owner::random()?),
            false => (Expect::left_unknown_by(stored.owner), stored.owner),
        };
        let attempt = Attempt {
            fingerprint: stored.fingerprint,
            retain: stored.retain,
            label: note::label(stored.label()),
            ..Attempt::new(id.clone(), owner, 0)
        };
        let (backend, completion) = (self.store.backend(), attempt.labelled(completion));
        let is_applied = match attempt.ended(&completion) {
            Some(draft) => backend.replace(id, expect, &draft).await?,
            None => backend.remove(id, expect).await?,
        };
        require_applied(is_applied, id)
    }
}

/// Whether a record is done on someone's word, and not because its body succeeded.
fn is_resolution(record: &Stored) -> bool {
    [RESOLVED, RECOVERED].contains(&record.remark())
}

fn require_applied(is_applied: bool, id: &RecordId) -> Result<(), Error> {
    is_applied.then_some(()).ok_or_else(|| {
        let message = "this attempt is running, finished or replaced, so it was left alone";
        Error::new(ErrorKind::Changed, message).context(id)
    })
}
