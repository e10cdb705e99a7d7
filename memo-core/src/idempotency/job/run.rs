//! The record of a job as a whole, and how a job begins and ends.
//!
//! Its fingerprint names the run, and the ids of the steps hold that name, so a late runner cannot
//! touch a later run under the same key. An ending is noted in the record before any step is
//! removed: whoever finds a step missing can tell why, and whoever finds the note completes it.

use crate::idempotency::Error;
use crate::store::backend::{Draft, Expect, LONGEST_SPAN, RecordId, Stored};
use crate::store::background::Retries;
use crate::store::lease::{Attempt, Completion};
use crate::store::{EventKind, Kind, Owner, State, Store, id, telemetry};

const CLEAR_BATCH: usize = 2000;
pub(super) const FINISHING: &str = "it is being finished";
pub(super) const ABANDONING: &str = "it is being abandoned";

pub(super) struct JobRun {
    pub store: Store,
    pub id: RecordId,
    name: [u8; 16],
    pub steps: Vec<u8>,
    pub checkpoints: Vec<u8>,
}

impl JobRun {
    pub(super) fn new(store: &Store, id: &RecordId, name: [u8; 16]) -> Result<JobRun, Error> {
        Ok(JobRun {
            store: store.clone(),
            id: id.clone(),
            name,
            steps: id::group(id, Kind::Step, name)?,
            checkpoints: id::group(id, Kind::Recap, name)?,
        })
    }

    /// Joins the job's run or begins one, and says whether it is finished.
    pub(super) async fn join(store: &Store, id: &RecordId) -> Result<(JobRun, bool), Error> {
        loop {
            let owner = Owner::random()?;
            let fresh = JobRun::new(store, id, owner.0)?;
            let Some(record) = store.insert(id, &fresh.attempt(owner).running()).await? else {
                store.purge_if_due();
                telemetry::count(id, "started");
                return Ok((fresh, false));
            };
            let run = JobRun::new(store, id, record.fingerprint)?;
            if is_open(&record) {
                telemetry::count(id, "resumed");
                return Ok((run, false));
            }
            if record.state == State::Done {
                return Ok((run, true));
            }
            run.complete(&record).await?;
        }
    }

    pub(super) async fn require_open(&self) -> Result<(), Error> {
        let record = self.read().await?;
        record.filter(is_open).map(drop).ok_or(Error::JobEnded)
    }

    /// Follows a write that no claim guarded, and takes it back if the run has ended meanwhile. Says
    /// whether it has been finished.
    pub(super) async fn clear_if_ended(&self) -> Result<bool, Error> {
        let record = self.read().await?;
        if record.as_ref().is_some_and(is_open) {
            return Ok(false);
        }
        if let Err(error) = self.clear().await {
            // It leaves only records that nobody reads.
            self.store.report(EventKind::WriteFailed, &self.id, error);
        }
        Ok(record.is_some_and(|record| record.note != ABANDONING))
    }

    /// Ends the run as `note` says, unless it is ending already. Says whether it is finished.
    pub(super) async fn end(&self, note: &str, retain: Option<i64>) -> Result<bool, Error> {
        while let Some(record) = self.read().await? {
            if record.state == State::Done {
                return Ok(true);
            }
            if !is_open(&record) {
                self.complete(&record).await?;
                return Ok(record.note == FINISHING);
            }
            // With a new owner, only one of two rival endings applies.
            let attempt = self.attempt(Owner::random()?);
            let noted = Draft {
                note,
                retain,
                ..attempt.running()
            };
            let held = Expect::held_by(record.owner);
            Retries::run(|| self.store.backend().replace(&self.id, held, &noted)).await?;
        }
        Ok(false)
    }

    async fn complete(&self, record: &Stored) -> Result<(), Error> {
        self.clear().await?;
        let attempt = Attempt {
            retain: record.retain,
            ..self.attempt(record.owner)
        };
        let completion = match record.note == FINISHING && record.retain != Some(0) {
            true => Completion::done(Ok(Vec::new())),
            false => Completion::Released,
        };
        let (backend, held) = (self.store.backend(), attempt.held());
        let write = || match attempt.ended(&completion) {
            Some(done) => backend.replace(&self.id, held, &done),
            None => backend.remove(&self.id, held),
        };
        if Retries::run(write).await? {
            let is_finished = record.note == FINISHING;
            telemetry::count(&self.id, if is_finished { "finished" } else { "abandoned" });
        }
        Ok(())
    }

    async fn clear(&self) -> Result<(), Error> {
        for group in [&self.checkpoints, &self.steps] {
            while Retries::run(|| self.store.backend().clear(group, CLEAR_BATCH)).await? > 0 {}
        }
        Ok(())
    }

    async fn read(&self) -> Result<Option<Stored>, Error> {
        let record = self.store.get(&self.id).await?;
        Ok(record.filter(|record| record.fingerprint == self.name))
    }

    fn attempt(&self, owner: Owner) -> Attempt {
        Attempt {
            fingerprint: self.name,
            ..Attempt::new(self.id.clone(), owner, LONGEST_SPAN)
        }
    }
}

fn is_open(record: &Stored) -> bool {
    record.state == State::Running && record.note.is_empty()
}
