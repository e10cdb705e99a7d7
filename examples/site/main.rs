//! Builds a folder of Markdown pages. Edit a file and run it again: only what read that file is rebuilt.
//!
//! `cargo run --example site --features sqlite -- SOURCE OUTPUT [--samples N]`
//!
//! Each folder gets an index. A line `{{include PATH}}` stands for that file, and names that begin with
//! `_` or `.` are no pages. Nothing is deleted from the output.

mod build;
mod markdown;
mod samples;
#[path = "../support/mod.rs"]
mod support;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Instant;

use clap::Parser;
use support::Failure;

const MAX_LISTED: usize = 10;

#[derive(Parser)]
#[command(about = "Builds a folder of Markdown pages, and then only what changes", long_about = None)]
struct Options {
    /// The folder of Markdown pages
    source: PathBuf,
    /// The folder to write HTML into
    output: PathBuf,
    /// First create the source folder, with this many sample pages
    #[arg(long, value_name = "N")]
    samples: Option<usize>,
}

fn run(options: Options) -> Result<(), Failure> {
    if let Some(count) = options.samples {
        samples::write(&options.source, count)?;
    }
    let start = Instant::now();
    let rebuilt = build::site(&options.source, &options.output)?;
    let time = start.elapsed();
    for path in rebuilt.iter().take(MAX_LISTED) {
        println!("rebuilt {}", path.display());
    }
    if rebuilt.len() > MAX_LISTED {
        println!("and {} more", rebuilt.len() - MAX_LISTED);
    }
    println!("Files rebuilt: {}, in {time:.1?}", rebuilt.len());
    Ok(())
}

fn main() {
    support::or_exit(run(Options::parse()));
}
