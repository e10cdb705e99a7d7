//! The thread that owns a SQLite connection. Writes that wait together share one commit.

use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::statements::{SCHEMA, execute, failure};
use crate::store::backend::Reply;
use crate::store::{Error, ErrorKind};

const BUSY_TIMEOUT: Duration = Duration::from_secs(4);
const BUSY_PAUSE: Duration = Duration::from_millis(1);
/// Bounds how long other processes wait for the write lock.
const MAX_JOBS_PER_COMMIT: usize = 256;
/// Makes sure that a lock is tried again, however fast jobs arrive.
const MAX_JOBS_PER_GROUP: usize = 10_000;

type Job = Box<dyn FnOnce(&mut Group<'_>) + Send>;
/// Sends a job's answer, or the error that undid its work.
type HeldAnswer = Box<dyn FnOnce(Result<(), Error>)>;

/// The thread ends when this is dropped.
pub(super) struct Writer(mpsc::Sender<Job>);

/// The jobs of one transaction, which begins with the first that writes.
pub(super) struct Group<'a> {
    connection: &'a Connection,
    began: Option<Result<(), Error>>,
    held_answers: Vec<HeldAnswer>,
}

impl Writer {
    pub(super) async fn start(path: String) -> Result<Writer, Error> {
        let (jobs, queue) = mpsc::channel();
        let (opened, reply) = Reply::channel();
        let work = move || match connect(path.as_ref()) {
            Ok(connection) => {
                let _ = opened.send(Ok(()));
                serve(&connection, &queue);
            }
            Err(error) => drop(opened.send(Err(error))),
        };
        let thread = std::thread::Builder::new().name("memo-sqlite".into());
        let started = thread.spawn(work);
        started.map_err(|error| Error::new(ErrorKind::Other, error))?;
        reply.await.map(|()| Writer(jobs))
    }

    pub(super) fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Group<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Reply<T> {
        let (sender, reply) = Reply::channel();
        // If the thread has died, the reply says so.
        let _ = self.0.send(Box::new(move |group| {
            let answer = job(group);
            if !group.is_writing() {
                drop(sender.send(answer));
            } else if let Err(error) = &answer
                && group.connection.is_autocommit()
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
}

impl Group<'_> {
    pub(super) fn is_writing(&self) -> bool {
        matches!(self.began, Some(Ok(())))
    }

    pub(super) fn for_reading(&self) -> &Connection {
        self.connection
    }

    pub(super) fn for_writing(&mut self) -> Result<&Connection, Error> {
        let begin = || execute(self.connection, "BEGIN IMMEDIATE", &[]).map(drop);
        self.began.get_or_insert_with(begin).clone()?;
        Ok(self.connection)
    }

    fn commit(mut self) {
        if self.is_writing() {
            let outcome = execute(self.connection, "COMMIT", &[]).map(drop);
            if !self.connection.is_autocommit() {
                let _ = execute(self.connection, "ROLLBACK", &[]);
            }
            self.answer_all(&outcome);
        }
    }

    fn answer_all(&mut self, outcome: &Result<(), Error>) {
        self.began = None;
        for send in self.held_answers.drain(..) {
            send(outcome.clone());
        }
    }
}

fn serve(connection: &Connection, queue: &mpsc::Receiver<Job>) {
    while let Ok(first) = queue.recv() {
        let mut group = Group {
            connection,
            began: None,
            held_answers: Vec::new(),
        };
        first(&mut group);
        // If the lock could not be had, those that queued meanwhile fail without another wait.
        for job in queue.try_iter().take(MAX_JOBS_PER_GROUP) {
            job(&mut group);
            if group.held_answers.len() >= MAX_JOBS_PER_COMMIT {
                break;
            }
        }
        group.commit();
    }
}

fn connect(path: &Path) -> Result<Connection, Error> {
    // An absolute path is never taken for a `file:` URI.
    let path = std::path::absolute(path).map_err(|e| Error::new(ErrorKind::InvalidUrl, e))?;
    if path.parent().is_some_and(|folder| !folder.is_dir()) {
        return Err(Error::new(ErrorKind::Unreachable, "no such folder"));
    }
    // SQLite takes a file of one byte for an empty one, and would overwrite it.
    if path.metadata().is_ok_and(|file| file.len() == 1) {
        return Err(Error::new(ErrorKind::Unreadable, "file is not a database"));
    }
    #[allow(unused_mut, reason = "only newer versions of rusqlite need it")]
    let mut connection = Connection::open(path).map_err(failure)?;
    connection
        .busy_handler(Some(pause_while_busy))
        .map_err(failure)?;
    // While another process switches the file to WAL, SQLite says busy without waiting.
    let start = Instant::now();
    loop {
        match set_up(&connection).map_err(failure) {
            Err(error) if error.kind() == ErrorKind::Busy && start.elapsed() < BUSY_TIMEOUT => {
                std::thread::sleep(BUSY_PAUSE);
            }
            outcome => return outcome.map(|()| connection),
        }
    }
}

fn set_up(connection: &Connection) -> rusqlite::Result<()> {
    // Without `fullfsync`, macOS acknowledges writes that are still in the drive's cache.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;",
    )?;
    // Looking first lets a store open while someone else holds the write lock.
    let find_table = "SELECT 1 FROM sqlite_master WHERE name = 'memo_counter'";
    if !connection.prepare(find_table)?.exists([])? {
        connection.execute_batch(SCHEMA)?;
    }
    Ok(())
}

/// SQLite's own handler backs off to 100 ms, which starves a process beside a busy one.
fn pause_while_busy(pauses: i32) -> bool {
    std::thread::sleep(BUSY_PAUSE);
    BUSY_PAUSE * pauses.unsigned_abs() < BUSY_TIMEOUT
}
