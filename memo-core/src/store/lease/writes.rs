//! The writes that follow a claim. They can outlive the call, so they hold no [`Lease`](super::Lease).

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::{Attempt, Completion};
use crate::store::backend::Insertion;
use crate::store::shared::Shared;
use crate::store::{Error, ErrorKind, EventKind, background};

/// How long the backlog repeats a write.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60 * 60);

pub(super) async fn keep_renewing(
    shared: Arc<Shared>,
    attempt: Attempt,
    held_until: Option<watch::Sender<Instant>>,
) {
    let lease = attempt.lease_span();
    let interval = lease / 3;
    let publish = |until| held_until.as_ref().map(|shown| shown.send_replace(until));
    let mut is_failing = false;
    loop {
        tokio::time::sleep(if is_failing { interval / 4 } else { interval }).await;
        let (draft, asked_at) = (attempt.running(), Instant::now());
        match shared
            .backend()
            .renew(&attempt.id, attempt.held(), &draft)
            .await
        {
            Ok(true) => {
                is_failing = false;
                publish(asked_at + lease);
            }
            // Ended or lost: whoever writes the completion finds out which.
            Ok(false) => {
                publish(asked_at);
                return;
            }
            Err(error) => {
                if !mem::replace(&mut is_failing, true) {
                    let cause = error.context("the lease was not renewed");
                    attempt.report(&shared, EventKind::WriteFailed, cause);
                }
            }
        }
    }
}

pub(super) async fn write_completion(
    shared: &Arc<Shared>,
    attempt: &Attempt,
    completion: &Completion,
    is_repeat: bool,
) -> Result<bool, Error> {
    let (backend, id) = (shared.backend(), &attempt.id);
    let is_lost = match attempt.ended(completion) {
        None => !attempt.release(backend).await? && !is_repeat,
        Some(draft) if backend.replace(id, attempt.held(), &draft).await? => false,
        // If the record is gone, what happened here must still keep a retry from running.
        Some(draft) => match backend.insert(id, &draft).await? {
            Insertion::Inserted => true,
            Insertion::Exists(record) => record.owner != draft.owner || record.note != draft.note,
            Insertion::Contended => {
                return Err(Error::new(ErrorKind::Busy, "another attempt is writing"));
            }
        },
    };
    if is_lost {
        let cause = "the record was resolved or taken over while the call was running";
        shared.report(EventKind::LeaseLost, id, cause);
    }
    Ok(!is_lost)
}

pub(super) async fn repeat_completion(
    shared: &Arc<Shared>,
    attempt: &Attempt,
    completion: &Completion,
) {
    let start = Instant::now();
    while let Err(error) = write_completion(shared, attempt, completion, true).await {
        // A store in this process is never away, and it is the caller who waits for it.
        let is_final = shared.in_process || error.kind() == ErrorKind::Unreadable;
        if is_final || start.elapsed() > GIVE_UP_AFTER {
            let cause = error.context("gave up");
            return attempt.report(shared, EventKind::WriteFailed, cause);
        }
        let pause = (start.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_secs(2));
        background::sleep(pause).await;
    }
}
