//! Who is to refresh a value in the background, while all callers get the old one.
//!
//! A claim only keeps a key from being queued twice. The refresh itself is an ordinary miss, which
//! takes its slot when it starts, so nobody ever waits for the queue.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use parking_lot::Mutex;

use super::Engine;
use super::removed::Removed;
use crate::cache::Cause;
use crate::cache::expiry::Age;
use crate::cache::hash::Hash;
use crate::cache::load::new_id;
use crate::cache::load::refreshes::{ClaimRecord, RefreshFailure, RefreshGuard, Refreshes};
use crate::raw::{self, ThreadSlot};

/// How many of a cache's refreshes may be queued or running.
const MAX_CLAIMS: usize = 16_384;

enum Need {
    Nothing,
    /// The value is due, and expires then.
    Refresh {
        expires: u64,
        has_load: bool,
    },
    /// The key has a load, and no value to serve meanwhile.
    Value,
}

impl Engine {
    pub(crate) fn refreshes(&self) -> &Arc<Refreshes> {
        self.refreshes.get_or_init(|| {
            Box::new(Arc::new(Refreshes {
                claims: Mutex::default(),
                reported: AtomicU8::new(0),
                counters: self.counters.clone(),
            }))
        })
    }

    fn need(&self, hash: Hash, matches: &dyn Fn(&dyn Any) -> bool) -> Option<Need> {
        let _thread_slot = ThreadSlot::new();
        let shard = self.shards[self.shard_of(hash)].get()?.read()?;
        let found = shard.table.find(hash.in_shard(), matches);
        let (times, now) = (
            found.entry.and_then(|slot| shard.table.times(slot)),
            self.clock.now(),
        );
        Some(
            match times.map(|times| (times.age(now, &self.settings.lifetimes), times)) {
                Some((Age::Due, times)) if !times.is_backing_off(now) => Need::Refresh {
                    expires: times.expires(),
                    has_load: found.load.is_some(),
                },
                None | Some((Age::Stale | Age::Dead, _)) if found.load.is_some() => Need::Value,
                _ => Need::Nothing,
            },
        )
    }

    /// Claims the key's refresh, if it is due and nobody has it.
    pub(super) fn claim_refresh(
        &self,
        hash: Hash,
        matches: &dyn Fn(&dyn Any) -> bool,
        report: &dyn Fn(RefreshFailure),
    ) -> Option<RefreshGuard> {
        let (need, refreshes) = (
            self.need(hash, matches).filter(|_| !self.is_off())?,
            self.refreshes(),
        );
        let Need::Refresh { expires, has_load } = need else {
            if matches!(need, Need::Value) && refreshes.end_if_outlasted(hash, self.clock.now()) {
                report(RefreshFailure::Overdue);
            }
            return None;
        };
        let mut claims = match has_load {
            // All of a busy key's callers come here for as long as its refresh runs.
            true => refreshes.claims.try_lock()?,
            false => refreshes.claims.lock(),
        };
        let (now, id) = (raw::now(), new_id());
        let retries = match claims.get(&hash.0) {
            Some(earlier) if now < earlier.overdue_at => return None,
            Some(earlier) => earlier.retries + 1,
            None if has_load => return None,
            None if claims.len() >= MAX_CLAIMS => {
                drop(claims);
                report(RefreshFailure::Dropped);
                return None;
            }
            None => 0,
        };
        // It doubles, so that a source which has become slow still gets to answer.
        let overdue_at =
            now.saturating_add(self.refresh_patience().saturating_mul(1 << retries.min(16)));
        claims.insert(
            hash.0,
            ClaimRecord {
                id,
                overdue_at,
                expires,
                retries,
            },
        );
        drop(claims);
        let (refreshes, claimed) = (refreshes.clone(), hash.0);
        let claim = RefreshGuard {
            refreshes,
            hash: claimed,
            id,
        };
        if retries > 0 {
            report(RefreshFailure::Overdue);
            self.cancel_load(hash, matches);
        }
        // The last refresh may have ended since the first look.
        matches!(
            self.need(hash, matches)?,
            Need::Refresh {
                has_load: false,
                ..
            }
        )
        .then_some(claim)
    }

    /// How long a refresh may be queued and run.
    fn refresh_patience(&self) -> u64 {
        const LEAST: u64 = 5_000_000_000;
        let stated = self.settings.max_wait.filter(|&limit| limit > 0);
        let limit = stated.unwrap_or(self.run_time.patience().max(LEAST));
        limit.max(self.run_time.typical().saturating_mul(4))
    }

    fn cancel_load(&self, hash: Hash, matches: &dyn Fn(&dyn Any) -> bool) {
        let mut removed = Removed::new(self);
        if let Some(mut shard) = self.write(self.shard(self.shard_of(hash)))
            && let Some(slot) = shard.table.find(hash.in_shard(), matches).load
        {
            removed.remove(&mut shard, slot, Cause::Replaced);
        }
    }
}
