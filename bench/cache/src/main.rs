//! Measures memo beside its peers, and prints Markdown. docs/performance.md explains the method.

use std::error::Error;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};

mod chart;
mod compile;
mod control;
mod dependencies;
mod memory;
#[expect(
    clippy::ptr_arg,
    reason = "a case lends its input as the type that it owns"
)]
mod recursion;
mod speed;
mod traces;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Speed,
    Sizes,
    Options,
    Dependencies,
    Recursion,
    Stack,
    BoundedRecursion,
    Control,
    Memory,
    Compile,
    HitRatio,
    Cost,
}

#[derive(Parser)]
#[command(about = "Measures memo beside its peers")]
struct Arguments {
    /// What to measure. The default is everything; hit-ratio and cost need --traces.
    parts: Vec<Part>,
    /// Time only the rows whose names hold this text.
    #[arg(long, default_value = "")]
    only: String,
    /// Run the recursions with this contender alone, once a round, for profiling.
    #[arg(long)]
    contender: Option<recursion::Contender>,
    /// Interleaved rounds for each timed row.
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
    /// A folder with peers.tsv (trace, capacity, ...) and NAME.txt.gz files of one key a line.
    #[arg(long, required_if_eq_any = [("parts", "hit-ratio"), ("parts", "cost")])]
    traces: Option<PathBuf>,
    /// Draw the main speed rows into this SVG file.
    #[arg(long)]
    chart: Option<PathBuf>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Arguments::parse();
    let wanted = |part| arguments.parts.is_empty() || arguments.parts.contains(&part);
    let mut track = memo_bench_support::race::Track::new(arguments.only.clone(), arguments.rounds);

    // First, while no cache has been used and the process has one thread.
    if wanted(Part::Memory) {
        memory::report();
    }
    if wanted(Part::Speed) {
        speed::hits::run(&mut track);
        speed::shapes::run(&mut track);
        speed::options::run(&mut track);
        speed::misses::run(&mut track);
        if let Some(path) = arguments.chart {
            std::fs::write(path, chart::draw(track.rows()))?;
        }
        track.report("Speed");
    }
    if wanted(Part::Sizes) {
        speed::sizes::run(&mut track);
        track.report("Sizes");
    }
    if wanted(Part::Options) {
        speed::wide::run(&mut track);
        track.report("Options");
    }
    if wanted(Part::Dependencies) {
        dependencies::run(&mut track);
        track.report("Dependencies");
    }
    if wanted(Part::Recursion) {
        let (only, rounds) = (&arguments.only, arguments.rounds);
        if arguments.parts == [Part::Recursion] {
            recursion::check_filter(only)?;
        }
        recursion::with_large_stacks(|| match arguments.contender {
            Some(contender) => recursion::profile(only, rounds, contender),
            None => recursion::report(only, rounds),
        });
    }
    if wanted(Part::Stack) {
        recursion::with_large_stacks(recursion::stack::report);
    }
    if wanted(Part::BoundedRecursion) {
        recursion::bounded::report();
    }
    if wanted(Part::Control) {
        control::report();
    }
    if let Some(folder) = &arguments.traces {
        if wanted(Part::HitRatio) {
            traces::report_hit_ratios(folder)?;
        }
        if wanted(Part::Cost) {
            traces::report_costs(folder)?;
        }
    }
    if wanted(Part::Compile) {
        compile::report(&arguments.only, arguments.rounds.min(3))?;
    }
    Ok(())
}
