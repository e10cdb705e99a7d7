//! Telling the store of hits in memory, so that `idle` does not end a result that is in use.
//!
//! A hit writes nothing. A few times in each `idle` span, the results that have been used since the
//! last time are written again with the time of that use.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::entry::StoredEntry;
use super::function::Function;
use super::join::join_all;
use super::keyspace::Keyspace;
use crate::cache::engine::Engine;
use crate::cache::expiry::{Lifetimes, NEVER, nanos};
use crate::store::backend::{Expect, RecordId, Stored};
use crate::store::background::{spawn, unblock};
use crate::store::{Error, State};

const TOUCHES_PER_SPAN: u64 = 8;
const READ_AT_ONCE: usize = 256;

/// When an instantiation's uses were last written, and how many hits it had had.
pub(super) struct TouchTimer(Mutex<(Instant, u64)>);

impl TouchTimer {
    pub fn new() -> Self {
        Self(Mutex::new((Instant::now(), 0)))
    }

    /// If it is time for the next, gives the nanoseconds since the last.
    pub fn begin(&self, engine: &Engine) -> Option<u64> {
        let idle = Some(engine.tier_options().lifetimes.idle).filter(|&idle| idle != NEVER)?;
        let mut last = self.0.lock();
        let span = Some(nanos(last.0.elapsed())).filter(|&span| span >= idle / TOUCHES_PER_SPAN)?;
        let hits = engine.counters.totals().hits;
        (std::mem::replace(&mut *last, (Instant::now(), hits)).1 != hits).then_some(span)
    }
}

pub(super) fn start_if_due(function: &'static Function, keyspace: &Arc<Keyspace>) {
    for local in function.local_caches() {
        let Some(span) = local.begin_touch() else {
            continue;
        };
        let keyspace = keyspace.clone();
        spawn(async move {
            // Copying and encoding keys runs the user's code.
            let (uses, lifetimes) = unblock(move || local.uses_within(span)).await;
            for some in uses.chunks(READ_AT_ONCE) {
                // A failure only lets a result expire sooner, and the next call finds it too.
                if write_uses(&keyspace, some, &lifetimes).await.is_err() {
                    break;
                }
            }
        });
    }
}

async fn write_uses(
    keyspace: &Keyspace,
    uses: &[(Vec<u8>, Instant)],
    lifetimes: &Lifetimes,
) -> Result<(), Error> {
    let ids = Vec::from_iter(uses.iter().map(|(name, _)| keyspace.id(name)));
    let (records, mut writes) = (keyspace.get_many(&ids).await?, Vec::new());
    for ((id, record), (_, used_at)) in ids.iter().zip(&records).zip(uses) {
        if let Some(record) = record.as_ref().filter(|record| record.state == State::Done) {
            writes.push(write_use(
                keyspace,
                id,
                record,
                used_at.elapsed(),
                lifetimes,
            ));
        }
    }
    join_all(writes.into_iter()).await.into_iter().collect()
}

/// The owner stays, so that a run which holds the record as its write token can still replace it.
async fn write_use(
    keyspace: &Keyspace,
    id: &RecordId,
    record: &Stored,
    unused_for: Duration,
    lifetimes: &Lifetimes,
) -> Result<(), Error> {
    let Ok(mut entry) = StoredEntry::open(id, record) else {
        return Ok(());
    };
    let gain = entry.life.unused_for.saturating_sub(nanos(unused_for));
    // Another process, or the run that stored it, may have written a use about as late.
    if gain > lifetimes.idle / TOUCHES_PER_SPAN / 4 {
        entry.life.unused_for -= gain;
        let (sealed, expect) = (entry.seal(id, lifetimes)?, Some(Expect::unchanged(record)));
        keyspace.write(id, expect, record.owner, &sealed).await?;
    }
    Ok(())
}
