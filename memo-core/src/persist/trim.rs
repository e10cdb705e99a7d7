//! Keeps a store's results under its bound. Only ids of the kind `Memoized` are ever read here.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::entry::{room_of, written_at};
use super::health::in_time;
use super::shelf::{Walk, edition_of};
use crate::store::backend::{RecordId, Stored};
use crate::store::background::{spawn, within};
use crate::store::{Error, ErrorKind, Kind, PURGE_BATCH, State, Store, id};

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
pub(super) async fn with_room<T, F>(store: &Store, write: impl Fn() -> F) -> Result<T, Error>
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
    let prefix = id::prefix(store.namespace(), Kind::Memoized, None)?;
    let (mut census, mut walk) = (Census::default(), Walk::new(store, prefix.clone()));
    while let Some(batch) = walk.next_batch().await? {
        batch.iter().for_each(|(id, record)| census.add(id, record));
    }
    let (total, bound) = (census.total_bytes(), store.quota().max_bytes);
    if reason == Reason::Due && total <= bound / 8 * 7 {
        return Ok(());
    }
    let mut eviction = census.evict(total - total.min(bound) / 4 * 3);
    let walk = Walk::new(store, prefix);
    walk.remove_if(|id, record| eviction.takes(id, record))
        .await?;
    store.quota().evictions.fetch_add(1, Relaxed);
    Ok(())
}

/// The results of each edition of each family: when each was last used, and its size.
#[derive(Default)]
struct Census(HashMap<String, HashMap<String, Vec<(i64, u64)>>>);

/// Results go in this order: whether their edition is its family's latest, then their last use.
type Rank = (bool, i64);

struct Eviction {
    latest_editions: HashMap<String, String>,
    /// All below this rank go, and this many bytes of those that have it.
    last: (Rank, u64),
}

impl Census {
    fn add(&mut self, id: &RecordId, record: &Stored) {
        if record.state == State::Done {
            let family = self.0.entry(id.name().into()).or_default();
            let edition = family.entry(edition_of(id).into()).or_default();
            edition.push((written_at(record), room_of(record)));
        }
    }

    fn total_bytes(&self) -> u64 {
        let results = self.0.values().flat_map(HashMap::values).flatten();
        results.map(|(_, bytes)| bytes).sum()
    }

    fn evict(self, mut excess: u64) -> Eviction {
        let (mut latest_editions, mut ranked) = (HashMap::new(), Vec::new());
        for (family, editions) in self.0 {
            let by_last_use = editions.iter().max_by_key(|(_, uses)| uses.iter().max());
            let latest = by_last_use.map(|(edition, _)| edition.clone());
            for (edition, uses) in editions {
                let is_latest = Some(edition) == latest;
                ranked.extend((uses.into_iter()).map(|(at, bytes)| ((is_latest, at), bytes)));
            }
            latest_editions.extend(latest.map(|latest| (family, latest)));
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
            latest_editions,
            last,
        }
    }
}

impl Eviction {
    fn takes(&mut self, id: &RecordId, record: &Stored) -> bool {
        let latest = self.latest_editions.get(id.name());
        let is_latest = latest.is_none_or(|latest| latest == edition_of(id));
        let (rank, (last, bytes_left)) = ((is_latest, written_at(record)), &mut self.last);
        if record.state != State::Done || rank != *last {
            return record.state == State::Done && rank < *last;
        }
        let size = room_of(record);
        std::mem::replace(bytes_left, bytes_left.saturating_sub(size)) > 0
    }
}
