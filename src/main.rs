//! `memo`: looks into a store, and resolves what is unknown in it.

mod arguments;
mod cache;
mod confirm;
mod jobs;
mod locks;
mod output;
mod records;
mod schema;
mod status;
mod value;

use std::io;
use std::process::ExitCode;

use memo_core::store::Store;

use self::arguments::{Arguments, FAILED, Options, Verb, hide_urls};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let Arguments { options, verb } = Arguments::read();
    run(&options, verb).unwrap_or_else(|error| {
        // A reader such as `head` has all that it wants.
        let is_closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
        if error.downcast_ref().is_some_and(is_closed) {
            return ExitCode::SUCCESS;
        }
        eprintln!("memo: {}", output::escape(&hide_urls(error.to_string())));
        FAILED.into()
    })
}

fn run(options: &Options, verb: Verb) -> Result<ExitCode> {
    match verb {
        Verb::Status => return status::run(options),
        Verb::Records(verb) => records::run(options, verb)?,
        Verb::Jobs { verb } => jobs::run(options, verb)?,
        Verb::Locks { .. } => locks::run(options)?,
        Verb::Cache { verb } => cache::run(options, verb)?,
        Verb::Schema { schema, role } => schema::run(options, schema.as_deref(), role.as_deref())?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Options {
    fn open(&self) -> Result<Store> {
        let url = self.store.as_deref().filter(|url| !url.trim().is_empty());
        let url = url.ok_or("name the store with --store URL, or in MEMO_STORE")?;
        Ok(Store::builder().must_exist().open(url)?)
    }
}
