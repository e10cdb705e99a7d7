//! A call inside its caller's transaction, and what must be in the database afterwards.
//!
//! The caller writes `before`, makes the call, and writes `after` whatever became of it. The call
//! writes `order` and `shipping`, and answers with the number of the first.

use memo_core::idempotency;

use crate::verdict::{Verdict, require};

/// What the disturbed call would do if it were left alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Body {
    Succeeds,
    /// After its writes.
    Fails,
    /// The same, in a way that aborts a PostgreSQL transaction.
    FailsInSql,
    /// An earlier transaction has committed the call.
    IsReplayed,
}

/// What the caller does after the call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    Commits,
    /// Repeats the call in the same transaction first.
    Retries,
    RollsBack,
    /// Has a savepoint of its own, and commits.
    Nests,
    /// Has no transaction, so the call must end the one that it begins.
    Autocommits,
}

/// Those that mean the same on every database.
pub fn variants() -> impl Iterator<Item = (Body, Caller)> {
    let callers = [Caller::Commits, Caller::Retries, Caller::RollsBack];
    let bodies = [Body::Succeeds, Body::Fails, Body::IsReplayed];
    bodies
        .into_iter()
        .flat_map(move |body| callers.map(|caller| (body, caller)))
}

/// Any failure of a call, which its caller here ignores.
#[derive(Debug)]
pub struct Failed(#[expect(dead_code, reason = "it is printed with a failure")] pub String);

macro_rules! failures {
    ($($error:ty),*) => {$(
        impl From<$error> for Failed {
            fn from(error: $error) -> Failed {
                Failed(error.to_string())
            }
        }
    )*};
}

failures!(idempotency::Error, rusqlite::Error, sqlx::Error);

#[derive(Debug, PartialEq)]
pub enum Ending {
    Committed,
    RolledBack,
    /// The caller got an error from its own statement or its commit, or died.
    Failed,
}

/// The numbers and labels of one key's rows, in the order of their writing.
pub type Rows = Vec<(i64, String)>;

#[derive(Debug)]
pub struct Observed {
    /// The answer of the earlier transaction, if there was one.
    pub earlier: Option<i64>,
    /// The answers that the disturbed caller got.
    pub answers: Vec<i64>,
    /// Whether the call was dropped, so that its caller cannot tell what it did.
    pub is_in_doubt: bool,
    /// Whether the caller got an error from writing `after`.
    pub is_write_refused: bool,
    pub ending: Ending,
    pub rows: Rows,
    /// The answer to a retry by another process, and the rows after that.
    pub retry: Result<i64, Failed>,
    pub rows_after_retry: Rows,
}

fn numbers(rows: &Rows, label: &str) -> Vec<i64> {
    let rows = rows.iter().filter(|row| row.1 == label);
    rows.map(|row| row.0).collect()
}

impl Observed {
    pub fn check(&self) -> Verdict {
        self.promises()
            .map_err(|cause| format!("{cause}: {self:?}"))
    }

    fn promises(&self) -> Verdict {
        let count = |label| numbers(&self.rows, label).len();
        let own_writes = [count("before"), count("after")];
        let allowed: &[_] = match self.ending {
            // sqlx gives the error of a dropped statement to the next one, which it does not send.
            Ending::Committed if self.is_write_refused => &[[1, 0]],
            Ending::Committed => &[[1, 1]],
            Ending::RolledBack => &[[0, 0]],
            Ending::Failed => &[[0, 0], [1, 1]],
        };
        require(allowed.contains(&own_writes), || {
            "the caller's own writes are not whole".into()
        })?;
        require(count("order") == count("shipping"), || {
            "half of the call was committed".into()
        })?;

        let is_committed = own_writes[0] == 1;
        let kept = self.answers.iter().filter(|_| is_committed);
        let mut answers: Vec<_> = self.earlier.iter().chain(kept).copied().collect();
        let may_have_written = !answers.is_empty() || is_committed && self.is_in_doubt;
        require(may_have_written || count("order") == 0, || {
            "a call that failed or was rolled back left its writes".into()
        })?;

        let orders = numbers(&self.rows_after_retry, "order");
        require(orders.len() == 1, || {
            format!("the key had {} effects", orders.len())
        })?;
        answers.push(*self.retry.as_ref().map_err(|_| "the retry failed")?);
        require(answers.iter().all(|&answer| answer == orders[0]), || {
            "a replay differs from the first answer".into()
        })
    }
}
