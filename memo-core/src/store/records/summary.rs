//! Counting all of a store's records at once.

use std::collections::HashMap;

use super::Record;
use super::filter::EFFECTS;
use super::pages::SCAN_SIZE;
use crate::store::backend::{RecordId, Scan};
use crate::store::background::{Retries, block_on};
use crate::store::shared::Shared;
use crate::store::{Error, ErrorKind, Kind, State, Store, id};

/// How many records a store has of each kind and state; see [`Store::summary`].
#[derive(Clone, Debug, Default)]
pub struct Summary {
    counts: HashMap<Kind, [u64; 3]>,
    oldest_unknown: Option<Record>,
}

impl Store {
    /// Counts the records of this namespace. SQLite and PostgreSQL count in the database, and other
    /// stores go through every record. With the `metrics` feature, it also sets the gauges of
    /// unknown records.
    ///
    /// ```
    /// use memo_core::idempotency::{Call, Error};
    /// use memo_core::store::{Kind, State, Store};
    ///
    /// let store = Store::open("memory://")?;
    /// Call::new(&store, "pay", "order-1").run(|_| false, || Ok::<_, Error>(7))?;
    /// let summary = store.summary()?;
    /// assert_eq!(summary.count(Kind::Call, State::Done), 1);
    /// assert!(summary.oldest_unknown().is_none());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn summary(&self) -> Result<Summary, Error> {
        block_on(self.summary_async())
    }

    /// [`Store::summary`] without blocking the thread.
    pub async fn summary_async(&self) -> Result<Summary, Error> {
        let shared = self.shared();
        let summary = match totals(shared).await? {
            Some(totals) => Summary::of_unfinished(shared).await?.with_totals(totals),
            None => Summary::by_scan(shared, false).await?,
        };
        #[cfg(feature = "metrics")]
        summary.publish(shared);
        Ok(summary)
    }
}

/// `None` if the backend cannot count, or not within its time for one operation.
async fn totals(shared: &Shared) -> Result<Option<Vec<(Kind, u64)>>, Error> {
    let mut totals = Vec::new();
    for kind in Kind::ALL {
        let prefix = id::prefix(&shared.namespace, kind, None)?;
        match shared.backend().count(&prefix).await {
            Ok(Some(total)) => totals.push((kind, total)),
            Err(error) if !matches!(error.kind(), ErrorKind::Busy | ErrorKind::NoReply) => {
                return Err(error);
            }
            _ => return Ok(None),
        }
    }
    Ok(Some(totals))
}

impl Summary {
    /// The number of records of this kind in this state.
    pub fn count(&self, kind: Kind, state: State) -> u64 {
        self.counts.get(&kind).map_or(0, |of| of[state as usize])
    }

    /// The number of calls, requests and steps whose outcome is unknown.
    pub fn unknown(&self) -> u64 {
        let of_kind = |&kind| self.count(kind, State::Unknown);
        EFFECTS.iter().map(of_kind).sum()
    }

    /// The one of those that started first.
    pub fn oldest_unknown(&self) -> Option<&Record> {
        self.oldest_unknown.as_ref()
    }

    #[cfg(feature = "metrics")]
    pub(super) fn publish(&self, shared: &Shared) {
        let oldest = self.oldest_unknown().map(Record::age).unwrap_or_default();
        let Shared {
            label, namespace, ..
        } = shared;
        crate::store::telemetry::set_unknown(label, namespace, self.unknown(), oldest);
    }

    pub(super) async fn of_unfinished(shared: &Shared) -> Result<Summary, Error> {
        Summary::by_scan(shared, true).await
    }

    async fn by_scan(shared: &Shared, unfinished_only: bool) -> Result<Summary, Error> {
        let mut summary = Summary::default();
        let mut scan = Scan {
            prefix: id::namespace_prefix(&shared.namespace),
            unfinished_only,
            cursor: None,
            size: SCAN_SIZE,
        };
        loop {
            let (batch, done) = Retries::run(|| shared.backend().scan_for_counts(&scan)).await?;
            for kind in done.iter().filter_map(RecordId::kind) {
                summary.counts.entry(kind).or_default()[State::Done as usize] += 1;
            }
            for (id, stored) in batch.records {
                summary.add(Record { id, stored });
            }
            scan.cursor = batch.next;
            if scan.cursor.is_none() {
                return Ok(summary);
            }
        }
    }

    fn add(&mut self, record: Record) {
        let Some(kind) = record.id.kind() else {
            return;
        };
        self.counts.entry(kind).or_default()[record.state() as usize] += 1;
        let is_later = |oldest: &Record| oldest.started_at() > record.started_at();
        if record.state() == State::Unknown
            && EFFECTS.contains(&kind)
            && self.oldest_unknown.as_ref().is_none_or(is_later)
        {
            self.oldest_unknown = Some(record);
        }
    }

    /// All that are not unfinished are done.
    fn with_totals(mut self, totals: Vec<(Kind, u64)>) -> Summary {
        for (kind, total) in totals {
            let counts = self.counts.entry(kind).or_default();
            let unfinished = counts[State::Running as usize] + counts[State::Unknown as usize];
            counts[State::Done as usize] = total.saturating_sub(unfinished);
        }
        self
    }
}
