//! Keeps a store's results under its bound. Only ids of the kind `Memoized` are ever read here.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::entry::{stored_size, written_at};
use super::health::in_time;
use super::identity::revision_of;
use crate::store::backend::{Expect, RecordId, Stored};
use crate::store::background::{spawn, within};
use crate::store::{Error, ErrorKind, Kind, PURGE_BATCH, Record, Records, State, Store};

/// How many records a scan holds at a time.
pub(super) const PAGE_SIZE: usize = 1000;
/// The longest that a call waits for a sweep, which goes on without it.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// A process that has written no more than this may be about to exit, so it sees its sweep through.
const FEW_WRITES: u64 = 1000;

#[derive(Clone, Copy, PartialEq)]
enum Reason {
    /// Another sixteenth of the bound has been written.
    Due,
    /// The store refused a write, whatever the bound says.
    Full,
}

/// Follows the write of a new result.
pub(super) async fn charge(store: &Store, bytes: u64) -> Result<(), Error> {
    match store.quota().charge(bytes) {
        true => sweep_in_turn(store, Reason::Due).await,
        false => Ok(()),
    }
}

/// Makes a write, and makes it again after evicting some results if the store was full.
pub(super) async fn evicting_if_full<T, F>(store: &Store, write: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    match in_time(write()).await {
        Err(error) if error.kind() == ErrorKind::Full => {}
        answer => return answer,
    }
    Box::pin(sweep_in_turn(store, Reason::Full)).await?;
    in_time(write()).await
}

/// A writer that outruns the sweeps waits here for the last one.
async fn sweep_in_turn(store: &Store, reason: Reason) -> Result<(), Error> {
    let (quota, owned) = (store.quota(), store.clone());
    let work = async {
        let evictions = quota.evictions.load(Relaxed);
        let mut turn = Arc::clone(&quota.turn).lock_owned().await;
        std::mem::replace(&mut *turn, Ok(()))?;
        // Another writer that found the store full has made room for this one too.
        if reason == Reason::Full && quota.evictions.load(Relaxed) != evictions {
            return Ok(());
        }
        spawn(async move { *turn = sweep(&owned, reason).await });
        match reason == Reason::Full || quota.writes() <= FEW_WRITES {
            true => std::mem::replace(&mut *quota.turn.lock().await, Ok(())),
            false => Ok(()),
        }
    };
    within(LONGEST_WAIT, work).await.unwrap_or(Ok(()))
}

/// Past seven eighths of the bound, evicts down to three quarters of it.
async fn sweep(store: &Store, reason: Reason) -> Result<(), Error> {
    // Scans do not see what has expired, but it takes room.
    while store.backend().purge(PURGE_BATCH).await? == PURGE_BATCH {}
    let results = store.records().kind(Kind::Memoized);
    let (mut usage, mut pages) = (StoredSize::default(), results.pages(PAGE_SIZE));
    while let Some(page) = pages.next_async().await {
        for record in page? {
            usage.add(&record.id, &record.stored);
        }
    }
    let (total, bound) = (usage.total_bytes(), store.quota().max_bytes);
    if reason == Reason::Due && total <= bound / 8 * 7 {
        return Ok(());
    }
    let mut eviction = usage.evict(total - total.min(bound) / 4 * 3);
    remove_if(store, results, |id, record| eviction.takes(id, record)).await?;
    store.quota().evictions.fetch_add(1, Relaxed);
    Ok(())
}

/// Removes the records that `is_unwanted` picks, unless they change meanwhile.
pub(super) async fn remove_if(
    store: &Store,
    records: Records,
    mut is_unwanted: impl FnMut(&RecordId, &Stored) -> bool,
) -> Result<(), Error> {
    // Enough to share commits, and few enough to leave the connections to callers.
    const AT_ONCE: usize = 64;
    let start = |it: &Record| {
        store
            .backend()
            .remove(&it.id, Expect::unchanged(&it.stored))
    };
    let mut pages = records.pages(PAGE_SIZE);
    while let Some(page) = pages.next_async().await {
        let mut page = page?;
        page.retain(|record| is_unwanted(&record.id, &record.stored));
        for some in page.chunks(AT_ONCE) {
            for removal in Vec::from_iter(some.iter().map(start)) {
                removal.await?;
            }
        }
    }
    Ok(())
}

/// The results of each revision of each family: when each was last used, and its size.
#[derive(Default)]
struct StoredSize(HashMap<String, HashMap<String, Vec<(i64, u64)>>>);

/// Results go in this order: whether their revision is its family's latest, then their last use.
type Rank = (bool, i64);

struct Eviction {
    latest_revisions: HashMap<String, String>,
    /// All below this rank go, and this many bytes of those that have it.
    last: (Rank, u64),
}

impl StoredSize {
    fn add(&mut self, id: &RecordId, record: &Stored) {
        if record.state == State::Done {
            let family = self.0.entry(id.name().into()).or_default();
            let revision = family.entry(revision_of(id).into()).or_default();
            revision.push((written_at(record), stored_size(record)));
        }
    }

    fn total_bytes(&self) -> u64 {
        let results = self.0.values().flat_map(HashMap::values).flatten();
        results.map(|(_, bytes)| bytes).sum()
    }

    fn evict(self, mut excess: u64) -> Eviction {
        let (mut latest_revisions, mut ranked) = (HashMap::new(), Vec::new());
        for (family, revisions) in self.0 {
            let by_last_use = revisions.iter().max_by_key(|(_, uses)| uses.iter().max());
            let latest = by_last_use.map(|(revision, _)| revision.clone());
            for (revision, uses) in revisions {
                let is_latest = Some(revision) == latest;
                ranked.extend((uses.into_iter()).map(|(at, bytes)| ((is_latest, at), bytes)));
            }
            latest_revisions.extend(latest.map(|latest| (family, latest)));
        }
        ranked.sort_unstable();
        let mut last = ((false, i64::MIN), 0);
        for tied in ranked.chunk_by(|a, b| a.0 == b.0) {
            if excess == 0 {
                break;
            }
            last = (tied[0].0, excess);
            excess = excess.saturating_sub(tied.iter().map(|(_, bytes)| bytes).sum());
        }
        Eviction {
            latest_revisions,
            last,
        }
    }
}

impl Eviction {
    fn takes(&mut self, id: &RecordId, record: &Stored) -> bool {
        let latest = self.latest_revisions.get(id.name());
        let is_latest = latest.is_none_or(|latest| latest == revision_of(id));
        let (rank, (last, bytes_left)) = ((is_latest, written_at(record)), &mut self.last);
        if record.state != State::Done || rank != *last {
            return record.state == State::Done && rank < *last;
        }
        let size = stored_size(record);
        std::mem::replace(bytes_left, bytes_left.saturating_sub(size)) > 0
    }
}
