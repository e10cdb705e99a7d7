//! Copies a folder with a progress bar. Kill it and run it again: only what is left is copied.
//!
//! `cargo run --example backup --features sqlite -- SOURCE DESTINATION [--store URL]`

mod copy;
#[path = "../support/mod.rs"]
mod support;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use memo_core::idempotency::Job;
use memo_core::store::Store;
use support::Failure;
use walkdir::WalkDir;

use self::copy::Staging;

#[derive(Parser)]
#[command(about = "Copies a folder, and resumes if it was stopped", long_about = None)]
struct Options {
    /// The folder to copy
    source: PathBuf,
    /// The folder to copy its contents into
    destination: PathBuf,
    /// Where to keep progress: sqlite://PATH, postgres://... or redis://...
    #[arg(long, value_name = "URL", default_value = "sqlite://backup.db")]
    store: String,
}

#[derive(Debug, Default, PartialEq)]
struct Tally {
    copied: u64,
    done_before: u64,
}

fn back_up(
    store: &Store,
    source: &Path,
    destination: &Path,
    bar: &ProgressBar,
) -> Result<Tally, Failure> {
    let (source, destination) = resolve(source, destination)?;
    // Once it is finished, the next run is a new backup.
    let job = store
        .job("backup", digest((&source, &destination)))?
        .retain(Duration::ZERO);
    let staging = Staging::in_folder(&destination)?;
    // Walking twice keeps no list of files in memory.
    let walk = || WalkDir::new(&source).min_depth(1).into_iter();
    bar.set_length(
        walk()
            .flatten()
            .filter(|entry| entry.file_type().is_file())
            .count() as u64,
    );

    let mut tally = Tally::default();
    for entry in walk() {
        let entry = entry?;
        let (from, kind) = (entry.path(), entry.file_type());
        let to = destination.join(from.strip_prefix(&source)?);
        let failed = |error: Failure| format!("cannot copy {}: {error}", from.display());
        if kind.is_dir() {
            fs::create_dir_all(&to).map_err(|error| failed(error.into()))?;
        } else if kind.is_file() {
            match copy_once(&job, &staging, from, &to).map_err(failed)? {
                true => tally.copied += 1,
                false => tally.done_before += 1,
            }
            bar.inc(1);
        } else {
            bar.suspend(|| eprintln!("left out {}: it is no plain file", from.display()));
        }
    }
    staging.remove()?;
    job.finish()?;
    Ok(tally)
}

/// Says whether it copied. A file that has changed is another step, so it is copied again.
fn copy_once(job: &Job, staging: &Staging, from: &Path, to: &Path) -> Result<bool, Failure> {
    let version = copy::version(from)?;
    let (length, modified) = version;
    let step = digest((from, length, modified.duration_since(UNIX_EPOCH).ok()));
    let mut has_copied = false;
    job.repeatable_step(step, || {
        has_copied = true;
        staging.copy(from, to, version)
    })?;
    // The job cannot know that someone has removed or cut the copy since.
    if !has_copied && !fs::metadata(to).is_ok_and(|copy| copy.len() == length) {
        return staging.copy(from, to, version).map(|()| true);
    }
    Ok(has_copied)
}

/// Paths can be too long for a key, and need not be text.
fn digest(parts: impl std::fmt::Debug) -> blake3::Hash {
    blake3::hash(format!("{parts:?}").as_bytes())
}

/// The same two folders make the same job, however they are spelled.
fn resolve(source: &Path, destination: &Path) -> Result<(PathBuf, PathBuf), Failure> {
    if !source.is_dir() {
        return Err(format!("{} is not a folder", source.display()).into());
    }
    fs::create_dir_all(destination)
        .map_err(|error| format!("cannot create {}: {error}", destination.display()))?;
    let (source, destination) = (source.canonicalize()?, destination.canonicalize()?);
    if source.starts_with(&destination) || destination.starts_with(&source) {
        return Err("one folder is inside the other".into());
    }
    Ok((source, destination))
}

fn run(options: Options) -> Result<(), Failure> {
    let store = Store::open(&options.store)?;
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} files")?;
    let bar = ProgressBar::no_length().with_style(style);
    let tally = back_up(&store, &options.source, &options.destination, &bar)?;
    bar.finish();
    println!(
        "Copied {} files; {} were done before",
        tally.copied, tally.done_before
    );
    Ok(())
}

fn main() {
    support::or_exit(run(Options::parse()));
}
