//! Long jobs that resume where they stopped.

mod checkpoint;
mod run;
mod steps;

use std::fmt::{self, Debug, Display};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use self::checkpoint::{CheckpointReader, CheckpointWriter};
use self::run::{ABANDONING, FINISHING, JobRun};
use super::Error;
use super::policy::{ClaimPolicy, DEFAULT_LEASE};
use crate::store::backend::{RecordId, millis};
use crate::store::background::block_on;
use crate::store::id::JOB_KEY;
use crate::store::{Kind, Record, Records, State, Store};

/// A job whose steps are recorded, so that running it again does only what is left.
///
/// ```
/// use memo_core::{idempotency::Error, store::Store};
///
/// let store = Store::open("memory://")?;
/// let mut sent = Vec::new();
/// let mut send_invoices = |customers: &[u32]| {
///     let job = store.job("invoices", "2027-01")?;
///     for customer in customers {
///         job.step(customer, || {
///             sent.push(*customer);
///             Ok::<_, Error>(())
///         })?;
///     }
///     Ok::<_, Error>(job)
/// };
/// send_invoices(&[1, 2])?; // and then it stops
/// send_invoices(&[1, 2, 3])?.finish()?;
/// assert_eq!(sent, [1, 2, 3]);
/// assert!(store.job("invoices", "2027-01")?.is_finished());
/// # Ok::<(), Error>(())
/// ```
///
/// Steps are kept until the job is finished or abandoned, however long that takes, and its memory
/// does not grow with their number. Threads can share a `Job`, and processes can run the same one.
pub struct Job {
    run: JobRun,
    policy: ClaimPolicy,
    lease: Duration,
    retain: Option<i64>,
    is_finished: AtomicBool,
    writer: Mutex<CheckpointWriter>,
    reader: Mutex<CheckpointReader>,
}

impl Store {
    /// Begins the job `name` for `key`, or resumes it. A name has 1 to 255 bytes, and the text of a
    /// key 1 to 960.
    pub fn job(&self, name: &str, key: impl Display) -> Result<Job, Error> {
        block_on(self.job_async(name, key))
    }

    /// [`Store::job`] without blocking the thread.
    pub async fn job_async(&self, name: &str, key: impl Display) -> Result<Job, Error> {
        let id = RecordId::new(self.namespace(), Kind::Job, name, key);
        let id = id.map_err(Error::invalid_key)?;
        JOB_KEY.check(id.key().len()).map_err(Error::invalid_key)?;
        let (run, is_finished) = JobRun::join(self, &id).await?;
        Ok(Job {
            run,
            policy: ClaimPolicy::default(),
            lease: DEFAULT_LEASE,
            retain: None,
            is_finished: is_finished.into(),
            writer: Mutex::default(),
            reader: Mutex::default(),
        })
    }

    /// The jobs that are neither finished nor abandoned, whether or not anyone is running them.
    pub fn unfinished_jobs(&self) -> Records {
        self.records().kind(Kind::Job).state(State::Running)
    }

    /// [`Job::abandon`] for one of the [`unfinished_jobs`](Self::unfinished_jobs). It applies only
    /// to the run that was listed.
    pub fn abandon_job(&self, job: &Record) -> Result<(), Error> {
        block_on(self.abandon_job_async(job))
    }

    /// [`Store::abandon_job`] without blocking the thread.
    pub async fn abandon_job_async(&self, job: &Record) -> Result<(), Error> {
        if job.id().kind() != Some(Kind::Job) {
            return Err(Error::InvalidKey(format!("{} is not a job", job.id())));
        }
        abandon(&JobRun::new(self, job.id(), job.fingerprint())?).await
    }
}

impl Job {
    /// Forgets the job this long after [`finish`](Self::finish), so that the same key begins a new
    /// one. With zero, the key is free at once. By default a finished job stays finished.
    #[must_use]
    pub fn retain(mut self, span: Duration) -> Job {
        self.retain = Some(millis(span));
        self
    }

    /// Remembers for good that the job was finished, which is the default.
    #[must_use]
    pub fn retain_forever(mut self) -> Job {
        self.retain = None;
        self
    }

    /// How long after its process dies a running step turns unknown. The default is 30 seconds.
    #[must_use]
    pub fn lease(mut self, span: Duration) -> Job {
        self.lease = span;
        self
    }

    /// How long to wait for a step that another runner is in. The default is 10 seconds.
    #[must_use]
    pub fn max_wait(mut self, span: Duration) -> Job {
        self.policy.max_wait = span;
        self
    }

    /// Whether the job was finished when it was opened, or since through this handle. Its steps
    /// then give [`Error::JobEnded`].
    pub fn is_finished(&self) -> bool {
        self.is_finished.load(Relaxed)
    }

    /// The records of this job's steps, to count, list and resolve.
    pub fn records(&self) -> Records {
        self.run.store.records().in_group(self.run.steps.clone())
    }

    /// Marks the job as finished and removes its steps. If that is interrupted, whoever opens the
    /// job next completes it.
    ///
    /// # Errors
    ///
    /// [`Error::OutcomeUnknown`] or [`Error::InProgress`] while a step is so, since its record
    /// would be lost. [`Error::JobEnded`] if the job has been abandoned or forgotten.
    pub fn finish(&self) -> Result<(), Error> {
        block_on(self.finish_async())
    }

    /// [`Job::finish`] without blocking the thread.
    pub async fn finish_async(&self) -> Result<(), Error> {
        if let Some(steps) = self.records().unfinished().pages(1).next_async().await {
            return Err(match steps?[0].state() {
                State::Running => Error::InProgress,
                _ => Error::OutcomeUnknown,
            });
        }
        if !self.is_finished() && !self.run.end(FINISHING, self.retain).await? {
            return Err(Error::JobEnded);
        }
        self.is_finished.store(true, Relaxed);
        Ok(())
    }

    /// Forgets the job and all its steps, unknown ones too. Runners that are still at it get
    /// [`Error::JobEnded`] at their next new step, and the same key begins a new job.
    ///
    /// # Errors
    ///
    /// [`Error::JobEnded`] if the job is finished, which it then stays.
    pub fn abandon(self) -> Result<(), Error> {
        block_on(self.abandon_async())
    }

    /// [`Job::abandon`] without blocking the thread.
    pub async fn abandon_async(self) -> Result<(), Error> {
        abandon(&self.run).await
    }
}

async fn abandon(run: &JobRun) -> Result<(), Error> {
    match run.end(ABANDONING, None).await? {
        true => Err(Error::JobEnded),
        false => Ok(()),
    }
}

impl Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job").field(&self.run.id).finish()
    }
}
