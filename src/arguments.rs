//! The command line.

use std::cmp::Reverse;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use memo_core::store::{Kind, State};

/// The exit code after any error. `status` has two more.
pub const FAILED: u8 = 2;

pub const STATES: [State; 3] = [State::Running, State::Done, State::Unknown];
const EFFECTS: [Kind; 3] = [Kind::Call, Kind::Request, Kind::Step];

/// Looks into a memo store, and resolves what is unknown in it.
#[derive(Parser)]
#[command(name = "memo", version)]
pub struct Arguments {
    #[command(flatten)]
    pub options: Options,
    #[command(subcommand)]
    pub verb: Verb,
}

#[derive(Args)]
pub struct Options {
    /// The store, as the program opens it: sqlite://PATH, postgres://... or redis://...
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "MEMO_STORE",
        hide_env_values = true
    )]
    pub store: Option<String>,
    /// Print JSON in place of a table
    #[arg(long, global = true)]
    pub json: bool,
    /// Make a change without asking first
    #[arg(long, short, global = true)]
    pub yes: bool,
}

#[derive(Subcommand)]
pub enum Verb {
    /// Count the records by kind and state; exits with 1 if an outcome is unknown, or else with 3 if the store is not durable
    Status,
    /// List, show and resolve the records of calls, requests and job steps
    #[command(subcommand)]
    Records(RecordsVerb),
    /// List jobs, or abandon one
    Jobs {
        #[command(subcommand)]
        verb: Option<JobsVerb>,
    },
    /// List the locks that are held
    Locks {
        #[command(subcommand)]
        verb: Option<LocksVerb>,
    },
    /// Show the size of each function's persisted results, or clear them
    Cache {
        #[command(subcommand)]
        verb: Option<CacheVerb>,
    },
    /// Print PostgreSQL's tables and grants, for a migration tool
    Schema {
        /// Where the tables go [default: the first schema on the search path]
        #[arg(long, value_name = "NAME", value_parser = not_a_url)]
        schema: Option<String>,
        /// The role that the program connects as
        #[arg(long, value_name = "NAME", value_parser = not_a_url)]
        role: Option<String>,
    },
}

#[derive(Subcommand)]
pub enum RecordsVerb {
    /// List records, in no particular order
    List(Filter),
    /// Show one record, with its result as JSON
    Show(Address),
    /// Say what became of an unknown call, or correct an earlier resolution
    Resolve {
        #[command(flatten)]
        address: Address,
        #[command(flatten)]
        resolution: Resolution,
    },
    /// Remove a record even if it is done, so that a repeat takes effect again
    Forget(Address),
}

#[derive(Args)]
pub struct Filter {
    /// Only those of this function, layer or job
    #[arg(long)]
    pub name: Option<String>,
    /// Only those in this state
    #[arg(long, ignore_case = true, value_parser = one_of(STATES, State::as_str))]
    pub state: Option<State>,
    /// Only those with this key
    #[arg(long, allow_hyphen_values = true)]
    pub key: Option<String>,
    #[command(flatten)]
    pub qualifiers: Qualifiers,
    /// Only those that started at least this long ago, such as 5m or "1h 30m"
    #[arg(long, value_name = "AGE", value_parser = age)]
    pub older_than: Option<Duration>,
    /// Only those that started less than this long ago
    #[arg(long, value_name = "AGE", value_parser = age)]
    pub newer_than: Option<Duration>,
    /// Stop after this many
    #[arg(long, value_name = "COUNT")]
    pub limit: Option<usize>,
}

#[derive(Args)]
pub struct Address {
    /// The name of the function, layer or job
    pub name: String,
    /// The caller's key, or the id of a step
    pub key: String,
    #[command(flatten)]
    pub qualifiers: Qualifiers,
}

#[derive(Args)]
pub struct Qualifiers {
    /// Whose key it is, or "" for nobody's; for a step, the key of its job
    #[arg(long, allow_hyphen_values = true)]
    pub scope: Option<String>,
    /// Only records of this kind
    #[arg(long, ignore_case = true, value_parser = one_of(EFFECTS, Kind::as_str))]
    pub kind: Option<Kind>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Resolution {
    /// It took effect, and repeats get this result. For a request: {"status": 201, "headers": {}, "body": ""}
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    pub done: Option<String>,
    /// It had no effect and can no longer have one, so a retry runs
    #[arg(long)]
    not_done: bool,
}

#[derive(Subcommand)]
pub enum JobsVerb {
    /// List the unfinished jobs (the default)
    List {
        /// Also the finished ones
        #[arg(long)]
        all: bool,
    },
    /// Forget an unfinished job and all its steps, so that its key begins a new one
    Abandon {
        /// The job's name
        name: String,
        /// The job's key
        key: String,
    },
}

#[derive(Subcommand)]
pub enum LocksVerb {
    /// List the locks that are held (the default)
    List,
}

#[derive(Subcommand)]
pub enum CacheVerb {
    /// Show the number and size of each function's results (the default)
    List,
    /// Remove results, also from the memory of running processes
    Clear {
        /// The function, as the list names it
        #[arg(value_name = "FUNCTION", required_unless_present = "all")]
        name: Option<String>,
        /// Those of every function
        #[arg(long, conflicts_with = "name")]
        all: bool,
    },
    /// Remove the results that have a tag, and all that was computed from them
    InvalidateTag {
        /// The tag's text
        tag: String,
    },
}

impl Arguments {
    /// Exits after a mistake.
    pub fn read() -> Arguments {
        Arguments::try_parse().unwrap_or_else(|error| {
            if !error.use_stderr() {
                error.exit();
            }
            eprint!("{}", hide_urls(error.to_string()));
            std::process::exit(FAILED.into())
        })
    }
}

/// Cuts short each argument that may be a URL with a password, where `message` repeats it.
pub fn hide_urls(mut message: String) -> String {
    let mut addresses: Vec<String> = std::env::args_os()
        .filter_map(|argument| {
            let argument = argument.to_string_lossy();
            Some(argument[argument.find("://")?..].to_owned())
        })
        .filter(|address| address.contains(['@', '?']))
        .collect();
    // One may be the start of another.
    addresses.sort_by_key(|address| Reverse(address.len()));
    for address in &addresses {
        let quoted = format!("{address:?}");
        let escaped = address.escape_debug().to_string();
        for spelling in [&quoted[1..quoted.len() - 1], &escaped, address] {
            message = message.replace(spelling, "://...");
        }
    }
    message
}

/// For a name that goes into the output as it is.
fn not_a_url(text: &str) -> Result<String, &'static str> {
    match text.contains("://") {
        true => Err("a store's URL goes after --store"),
        false => Ok(text.into()),
    }
}

fn one_of<T: Copy + Send + Sync + 'static>(
    values: [T; 3],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(values.map(name)).map(move |typed| {
        let is_typed = |value: &T| name(*value).eq_ignore_ascii_case(&typed);
        values
            .into_iter()
            .find(is_typed)
            .expect("it is a possible value")
    })
}

/// In lowercase, since `5M` would otherwise be five months.
fn age(text: &str) -> Result<Duration, humantime::DurationError> {
    humantime::parse_duration(&text.trim().to_lowercase())
}
