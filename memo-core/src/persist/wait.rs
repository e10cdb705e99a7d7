//! Waiting for a run that has claimed a key in the store.

use std::time::{Duration, Instant};

use super::write_token::is_of_this_process;
use crate::store::Owner;
use crate::store::backend::Stored;
use crate::store::background::sleep;
use crate::store::lease::poll_interval;

/// As in memory, nobody waits longer for one call.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Covers the write that ends a run, which a caller may meet just after it has waited in memory.
const LEAST_WAIT_FOR_OWN: Duration = Duration::from_millis(250);

pub(super) struct ClaimWait {
    /// When the call began to wait, in memory or here.
    since: Instant,
    limit: Duration,
    /// For a claim of this process, whose run may need a lock that the caller holds.
    limit_for_own: Duration,
    last_seen: Option<SeenClaim>,
}

/// The claim that was last seen.
struct SeenClaim {
    owner: Owner,
    lease_until: i64,
    since: Instant,
}

impl ClaimWait {
    /// `patience` is how much longer the call would wait for a run in memory, in nanoseconds.
    pub fn new(since: Instant, max_wait: Option<u64>, patience: u64) -> ClaimWait {
        ClaimWait {
            since,
            limit: max_wait.map_or(LONGEST_WAIT, Duration::from_nanos),
            limit_for_own: Duration::from_nanos(patience).max(LEAST_WAIT_FOR_OWN),
            last_seen: None,
        }
    }

    /// Sleeps a little. `false` if the call is to compute beside this claim instead.
    pub async fn pause(&mut self, claim: &Stored) -> bool {
        let since = match &self.last_seen {
            Some(earlier) if earlier.owner == claim.owner => earlier.since,
            // Released before its lease ran out: that run failed, and so may the next in line.
            Some(earlier) if claim.started_at < earlier.lease_until => return false,
            _ => Instant::now(),
        };
        let (owner, lease_until) = (claim.owner, claim.lease_until);
        self.last_seen = Some(SeenClaim {
            owner,
            lease_until,
            since,
        });
        let mut left = self.limit.saturating_sub(self.since.elapsed());
        if is_of_this_process(claim) {
            left = left.min(self.limit_for_own.saturating_sub(since.elapsed()));
        }
        if !left.is_zero() {
            sleep(poll_interval(since.elapsed()).min(left)).await;
        }
        !left.is_zero()
    }
}
