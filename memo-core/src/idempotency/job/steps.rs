//! Running a step, or finding that it has run.

use std::fmt::{Debug, Display};
use std::future::ready;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Job;
use crate::idempotency::Error;
use crate::idempotency::policy::lease_millis;
use crate::idempotency::replay::{completion, count_refusal, decode, replay};
use crate::store::EventKind;
use crate::store::backend::{RecordId, Stored};
use crate::store::background::block_on;
use crate::store::codec::RoundTrip;
use crate::store::lease::{Attempt, Completion, Lease};
use crate::store::telemetry::{self, Span};

impl Job {
    /// Runs `body` at most once in this job, and otherwise gives its first result. The text of `id`
    /// has 1 to 1,024 bytes.
    ///
    /// After an error, a panic or a crash in the body, the step gives [`Error::OutcomeUnknown`]
    /// until its record is [resolved](Self::records).
    pub fn step<T, E>(&self, id: impl Display, body: impl FnOnce() -> Result<T, E>) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned + Debug,
        E: From<Error> + Debug,
    {
        self.step_retry_if(id, |_| false, body)
    }

    /// [`Job::step`] for an async body.
    pub async fn step_async<T, E, F>(
        &self,
        id: impl Display,
        body: impl FnOnce() -> F,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned + Debug,
        E: From<Error> + Debug,
    {
        self.step_retry_if_async(id, |_| false, body).await
    }

    /// [`Job::step`], where the errors that `retry_if` picks prove that nothing happened, and leave
    /// the step free to run again.
    pub fn step_retry_if<T, E>(
        &self,
        id: impl Display,
        retry_if: impl FnOnce(&E) -> bool,
        body: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned + Debug,
        E: From<Error> + Debug,
    {
        block_on(self.step_retry_if_async(id, retry_if, || ready(body())))
    }

    /// [`Job::step_retry_if`] for an async body.
    pub async fn step_retry_if_async<T, E, F>(
        &self,
        id: impl Display,
        retry_if: impl FnOnce(&E) -> bool,
        body: impl FnOnce() -> F,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned + Debug,
        E: From<Error> + Debug,
    {
        let id = self.step_id(id)?;
        if let Some(value) = self.in_checkpoint(&id) {
            let result = count_refusal(&id, decode(&value, &RoundTrip::BY_DEBUG))?;
            telemetry::count(&id, "replayed");
            return Ok(result);
        }
        let mut lease = Lease::new(self.run.store.clone(), self.attempt(id).await?);
        let found = self.policy.claim(&mut lease).await;
        if let Some(record) = count_refusal(&lease.attempt.id, found)? {
            return Ok(self.replay(&lease.attempt, &record).await?);
        }
        // The step may be missing only because another runner has ended the job.
        let is_open = lease.keep_if(self.run.require_open()).await;
        count_refusal(&lease.attempt.id, is_open)?;
        let result = Span::new(&lease.attempt.id).instrument(body()).await;
        let completion = completion(&result, &RoundTrip::BY_DEBUG, retry_if);
        let value = lease
            .attempt
            .ended(&completion)
            .map(|end| end.value.to_vec());
        if lease.end(completion).await {
            self.add_to_checkpoint(&lease.attempt, &value.unwrap_or_default());
        } else if let Err(error) = self.run.clear_if_ended().await {
            // The effect has happened, so its result is not withheld.
            let store = &self.run.store;
            store.report(EventKind::WriteFailed, &self.run.id, error);
        }
        result
    }

    /// Runs `body` unless it has succeeded in this job, and otherwise gives that result. It is for
    /// work that is safe to do twice: after an error or a crash it runs again without a wait, and
    /// two runners may run it side by side.
    ///
    /// If the store fails after the body, the error is returned and the step will run again. It
    /// runs each time if its result cannot be stored, or no longer decodes.
    pub fn repeatable_step<T, E>(
        &self,
        id: impl Display,
        body: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned + Debug,
        E: From<Error>,
    {
        block_on(self.repeatable_step_async(id, || ready(body())))
    }

    /// [`Job::repeatable_step`] for an async body.
    pub async fn repeatable_step_async<T, E, F>(
        &self,
        id: impl Display,
        body: impl FnOnce() -> F,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned + Debug,
        E: From<Error>,
    {
        let (store, id) = (&self.run.store, self.step_id(id)?);
        if let Some(Ok(result)) = self
            .in_checkpoint(&id)
            .map(|value| decode(&value, &RoundTrip::BY_DEBUG))
        {
            telemetry::count(&id, "replayed");
            return Ok(result);
        }
        let attempt = self.attempt(id).await?;
        let found = store.get(&attempt.id).await.map_err(Error::Store)?;
        if let Some(record) = &found {
            match self.replay(&attempt, record).await {
                Err(Error::ResultUnavailable(_)) => {}
                answer => return Ok(answer?),
            }
        }
        self.run.require_open().await?;
        let result = Span::new(&attempt.id).instrument(body()).await;
        let outcome = if result.is_ok() { "done" } else { "not_done" };
        telemetry::count(&attempt.id, outcome);
        // A record that is done cannot be written again.
        if found.is_some() {
            return result;
        }
        let result = result?;
        let value = match RoundTrip::BY_DEBUG.encode(&result) {
            Ok(value) => value,
            Err(error) => {
                store.report(EventKind::ResultNotStored, &attempt.id, error);
                return Ok(result);
            }
        };
        // Whoever finished first has decided what later steps and runs see.
        match self.insert_done(&attempt, value.clone()).await? {
            Some(record) => Ok(replay(&attempt, &record, &RoundTrip::BY_DEBUG)?),
            None => {
                self.add_to_checkpoint(&attempt, &value);
                Ok(result)
            }
        }
    }

    fn step_id(&self, id: impl Display) -> Result<RecordId, Error> {
        if self.is_finished() {
            return Err(Error::JobEnded);
        }
        RecordId::in_group(&self.run.steps, id).map_err(Error::invalid_key)
    }

    fn in_checkpoint(&self, step: &RecordId) -> Option<Vec<u8>> {
        self.reader
            .lock()
            .get(&step.as_bytes()[self.run.steps.len()..])
    }

    fn add_to_checkpoint(&self, step: &Attempt, value: &[u8]) {
        self.writer
            .lock()
            .add(step.owner, step.id.key().as_bytes(), value);
    }

    /// Stores the checkpoint of the steps before it, if that is full.
    async fn attempt(&self, id: RecordId) -> Result<Attempt, Error> {
        let fresh = self.run.store.new_owner()?;
        let (owner, full) = self.writer.lock().next_owner(fresh)?;
        if let Some((name, checkpoint)) = full {
            let id = RecordId::in_group(&self.run.checkpoints, name)?;
            self.insert_done(&Attempt::new(id, name, 0), checkpoint)
                .await?;
        }
        Ok(Attempt::new(id, owner, lease_millis(self.lease)?))
    }

    async fn insert_done(
        &self,
        attempt: &Attempt,
        value: Vec<u8>,
    ) -> Result<Option<Stored>, Error> {
        let completion = Completion::done(Ok(value));
        let draft = attempt.ended(&completion).expect("it is done");
        let found = self.run.store.insert(&attempt.id, &draft).await?;
        // The id may have been free only because another runner's result went with the job.
        if found.is_none() && self.run.clear_if_ended().await? {
            return Err(Error::JobEnded);
        }
        Ok(found)
    }

    async fn replay<T: Serialize + DeserializeOwned + Debug>(
        &self,
        attempt: &Attempt,
        record: &Stored,
    ) -> Result<T, Error> {
        // It adds nothing to the checkpoint being written, which must not wait for it.
        self.add_to_checkpoint(attempt, &[]);
        let wanted = self.reader.lock().missed(record.owner);
        if let Some(name) = wanted
            && let Ok(Some(checkpoint)) = self
                .run
                .store
                .get(&RecordId::in_group(&self.run.checkpoints, name)?)
                .await
        {
            // Without its checkpoint, each step is still read from its own record.
            let _ = self.reader.lock().load(&checkpoint.value);
        }
        replay(attempt, record, &RoundTrip::BY_DEBUG)
    }
}
