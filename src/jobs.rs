//! `memo jobs`.

use memo_core::store::{Kind, Record, State};

use crate::arguments::{JobsVerb, Options};
use crate::output::{self, Cell, Row, plain};
use crate::{Result, records};

pub fn run(options: &Options, verb: Option<JobsVerb>) -> Result {
    let store = options.open()?;
    let all_jobs = store.records().kind(Kind::Job);
    match verb.unwrap_or(JobsVerb::List { all: false }) {
        JobsVerb::List { all } => {
            let jobs = if all {
                all_jobs
            } else {
                store.unfinished_jobs()
            };
            options.list(records::each(&jobs).map(|job| Ok(row(&job?))))
        }
        JobsVerb::Abandon { name, key } => {
            let job = all_jobs.get(&name, None, &key)?;
            let job = job.ok_or_else(|| format!("{name:?} has no job with the key {key:?}"))?;
            if job.state() == State::Done {
                return Err(format!("{} is finished, and stays so", job.id()).into());
            }
            let question = "Abandon it? If it is started again, every step will run again.";
            options.confirm(&row(&job), question)?;
            let bar = output::progress("removing its steps");
            store.abandon_job(&job)?;
            drop(bar);
            options.print(&records::changed(&job, "abandoned"))
        }
    }
}

fn row(job: &Record) -> Row {
    let state = match (job.state(), job.cause()) {
        (State::Done, _) => "finished",
        (_, Some(_)) => "ending",
        (_, None) => "unfinished",
    };
    vec![
        ("name", plain(job.id().name())),
        ("key", plain(job.id().key())),
        ("state", plain(state)),
        ("age", Cell::Span(job.age())),
        ("started_at", output::time(job.started_at())),
    ]
}
