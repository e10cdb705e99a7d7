//! The thread that works a SQLite connection. Writes that wait together share one commit.

use std::sync::{Arc, OnceLock, mpsc};

use rusqlite::Connection;

use super::connection::LazyConnection;
use super::fork::Barrier;
use super::statements::execute;
use crate::store::backend::Reply;
use crate::store::{Error, ErrorKind};

/// Bounds how long other processes wait for the write lock.
const MAX_JOBS_PER_COMMIT: usize = 256;
/// Makes sure that a lock is tried again, however fast jobs arrive.
const MAX_JOBS_PER_GROUP: usize = 10_000;

type QueuedJob = Box<dyn FnOnce(&mut GroupCommit<'_>) + Send>;
/// Sends a job's answer, or the error that undid its work.
type HeldAnswer = Box<dyn FnOnce(Result<(), Error>)>;

/// The thread starts with the first job that needs it, and ends when this is dropped.
pub(super) struct WriterThread {
    pub lazy: Arc<LazyConnection>,
    jobs: OnceLock<Result<mpsc::Sender<QueuedJob>, Error>>,
}

/// The jobs of one transaction, which begins with the first that writes.
pub(super) struct GroupCommit<'a> {
    connection: Result<&'a Connection, &'a Error>,
    began: Option<Result<(), Error>>,
    held_answers: Vec<HeldAnswer>,
}

impl WriterThread {
    pub(super) fn new(lazy: LazyConnection) -> WriterThread {
        WriterThread {
            lazy: Arc::new(lazy),
            jobs: OnceLock::new(),
        }
    }

    pub(super) fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut GroupCommit<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Reply<T> {
        let jobs = match self.jobs.get_or_init(|| self.start()) {
            Ok(jobs) => jobs,
            Err(error) => return Reply::ready(Err(error.clone())),
        };
        let (sender, reply) = Reply::channel();
        // If the thread has died, the reply says so.
        let _ = jobs.send(Box::new(move |group| {
            let answer = job(group);
            if !group.is_writing() {
                drop(sender.send(answer));
            } else if let Err(error) = &answer
                && group.connection.is_ok_and(Connection::is_autocommit)
            {
                // Some errors, such as a full disk, roll back the other jobs' work too.
                group.answer_all(&Err(error.clone()));
                drop(sender.send(answer));
            } else {
                // Even a read may have seen what is not yet committed.
                let send = move |commit: Result<(), Error>| drop(sender.send(commit.and(answer)));
                group.held_answers.push(Box::new(send));
            }
        }));
        reply
    }

    /// [`WriterThread::run`] on the caller's thread, in a transaction of its own.
    pub(super) fn run_here<T>(
        &self,
        job: impl FnOnce(&mut GroupCommit<'_>) -> Result<T, Error>,
    ) -> Reply<T> {
        let (answer, commit) = GroupCommit::run(&self.lazy, job);
        Reply::ready(answer.and_then(|answer| commit.map(|()| answer)))
    }

    fn start(&self) -> Result<mpsc::Sender<QueuedJob>, Error> {
        let ((jobs, queue), lazy) = (mpsc::channel(), Arc::clone(&self.lazy));
        let thread = std::thread::Builder::new().name("memo-sqlite".into());
        let started = thread.spawn(move || serve(&lazy, &queue));
        started.map_err(|error| Error::new(ErrorKind::Other, error))?;
        Ok(jobs)
    }
}

impl GroupCommit<'_> {
    /// Gives what `jobs` did, and how the commit went.
    fn run<T>(
        lazy: &LazyConnection,
        jobs: impl FnOnce(&mut GroupCommit<'_>) -> T,
    ) -> (T, Result<(), Error>) {
        let barrier = Barrier::new();
        let connection = lazy.lock(&barrier);
        let mut group = GroupCommit {
            connection: connection.as_deref(),
            began: None,
            held_answers: Vec::new(),
        };
        let done = jobs(&mut group);
        let (true, Ok(connection)) = (group.is_writing(), group.connection) else {
            return (done, Ok(()));
        };
        let commit = execute(connection, "COMMIT", &[]).map(drop);
        if !connection.is_autocommit() {
            let _ = execute(connection, "ROLLBACK", &[]);
        }
        lazy.shorten_log(connection);
        group.answer_all(&commit);
        (done, commit)
    }

    pub(super) fn is_writing(&self) -> bool {
        matches!(self.began, Some(Ok(())))
    }

    pub(super) fn for_reading(&self) -> Result<&Connection, Error> {
        self.connection.map_err(Error::clone)
    }

    pub(super) fn for_writing(&mut self) -> Result<&Connection, Error> {
        let connection = self.connection.map_err(Error::clone)?;
        let begin = || execute(connection, "BEGIN IMMEDIATE", &[]).map(drop);
        self.began.get_or_insert_with(begin).clone()?;
        Ok(connection)
    }

    fn answer_all(&mut self, outcome: &Result<(), Error>) {
        self.began = None;
        for send in self.held_answers.drain(..) {
            send(outcome.clone());
        }
    }
}

fn serve(lazy: &LazyConnection, queue: &mpsc::Receiver<QueuedJob>) {
    while let Ok(first) = queue.recv() {
        // Each job is told how the commit went.
        let _ = GroupCommit::run(lazy, |group| {
            first(group);
            // If the lock could not be had, those that queued meanwhile fail without another wait.
            for job in queue.try_iter().take(MAX_JOBS_PER_GROUP) {
                job(group);
                if group.held_answers.len() >= MAX_JOBS_PER_COMMIT {
                    break;
                }
            }
        });
    }
}
