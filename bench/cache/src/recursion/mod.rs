//! Recursions as users write them, beside cached and a map that is passed by hand.

use std::error::Error;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use memo_bench_support::race::median;

#[macro_use]
mod contenders;

mod asynchronous;
mod borrowed;
pub mod bounded;
mod integers;
mod loops;
mod method;
mod parallel;
pub mod stack;

pub use contenders::Contender;
use contenders::{Case, RUNS};

const TIMED: [Contender; 3] = [Contender::Memo, Contender::Cached, Contender::ByHand];

/// A small case is solved repeatedly, until a sample covers about this many states.
const STATES_IN_A_SAMPLE: u64 = 200_000;
/// A large case gets fewer rounds, though never under three, to stay near this many states.
const STATES_IN_ALL_ROUNDS: u64 = 30_000_000;

/// Runs `work` on a thread, and beside a rayon pool, whose stacks fit every case.
pub fn with_large_stacks(work: impl FnOnce() + Send) {
    const STACK: usize = 256 << 20;
    static POOL: std::sync::Once = std::sync::Once::new();
    POOL.call_once(|| {
        let pool = rayon::ThreadPoolBuilder::new().stack_size(STACK);
        pool.build_global().expect("a rayon pool");
    });
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK);
        thread.spawn_scoped(scope, work).expect("a thread");
    });
}

fn cases(only: &str) -> impl Iterator<Item = Case> {
    let groups = [
        integers::cases,
        borrowed::cases,
        method::cases,
        loops::cases,
        asynchronous::cases,
        parallel::cases,
    ];
    let all = groups.into_iter().flat_map(|cases| cases());
    all.filter(move |case| case.name.contains(only))
}

/// Fails if no case has a name that holds `only`.
pub fn check_filter(only: &str) -> Result<(), Box<dyn Error>> {
    if cases(only).next().is_some() {
        return Ok(());
    }
    let names: Vec<_> = cases("").map(|case| case.name).collect();
    Err(format!(
        "no recursion's name holds '{only}'; they are: {}",
        names.join("; ")
    )
    .into())
}

/// The milliseconds that one call of `work` takes.
fn time(repeats: u64, work: impl Fn()) -> f64 {
    let start = Instant::now();
    (0..repeats).for_each(|_| work());
    start.elapsed().as_secs_f64() * 1e3 / repeats as f64
}

struct Row {
    /// Body runs under `unbounded`.
    states: u64,
    /// Body runs under the bare attribute.
    runs: u64,
    /// Median milliseconds, in the order of `TIMED`.
    times: [f64; 3],
    input_check: Option<f64>,
}

fn measure(case: &Case, rounds: u64) -> Row {
    let expected = (case.solve)(Contender::ByHand);
    let solve = |contender| {
        let answer = (case.solve)(contender);
        assert_eq!(answer, expected, "{contender:?} on {}", case.name);
    };
    let [states, runs] = [Contender::CountedUnbounded, Contender::Counted].map(|contender| {
        solve(contender);
        RUNS.swap(0, Relaxed)
    });
    let repeats = STATES_IN_A_SAMPLE.div_ceil(states);
    let rounds = rounds.min((STATES_IN_ALL_ROUNDS / states).max(3));
    let mut samples = TIMED.map(|_| Vec::new());
    // The first round warms up. The order rotates, so that nobody always follows the same neighbour.
    for round in 0..=rounds {
        for turn in 0..TIMED.len() {
            let which = (turn + round as usize) % TIMED.len();
            let sample = time(repeats, || solve(TIMED[which]));
            samples[which].extend((round > 0).then_some(sample));
        }
    }
    let check = case.check_input.as_ref();
    Row {
        states,
        runs,
        times: samples.map(median),
        input_check: check.map(|check| median((0..rounds).map(|_| time(1, check)).collect())),
    }
}

/// Three significant digits, or all those before the point.
fn show(millis: f64) -> String {
    let decimals = (2.0 - millis.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{millis:.decimals$}")
}

pub fn report(only: &str, rounds: u64) {
    println!("\n### Recursion\n");
    println!(
        "| recursion | states | runs ÷ `unbounded` | memo, ms | cached, ms | by hand, ms \
         | cached ÷ memo | memo ÷ by hand | checking the input, ms |\n\
         |---|--:|--:|--:|--:|--:|--:|--:|--:|"
    );
    let mut ratios = Vec::new();
    for case in cases(only) {
        let row = measure(&case, rounds);
        let [memo, cached, by_hand] = row.times;
        println!(
            "| {} | {} | {:.2} | {} | **{:.2}** | {:.2} | {} |",
            case.name,
            row.states,
            row.runs as f64 / row.states as f64,
            row.times.map(show).join(" | "),
            cached / memo,
            memo / by_hand,
            row.input_check.map(show).unwrap_or_default(),
        );
        ratios.push([cached / memo, memo / by_hand]);
    }
    if !ratios.is_empty() {
        let [cached, by_hand] = [0, 1].map(|column| {
            let logarithms = ratios.iter().map(|ratios| ratios[column].ln());
            (logarithms.sum::<f64>() / ratios.len() as f64).exp()
        });
        let count = ratios.len();
        println!("| **geometric mean of {count}** | | | | | | **{cached:.2}** | {by_hand:.2} | |");
    }
}

/// Solves each case exactly `rounds` times with one contender, so that a profile shows nothing else.
pub fn profile(only: &str, rounds: u64, contender: Contender) {
    for case in cases(only) {
        let millis = time(rounds, || _ = std::hint::black_box((case.solve)(contender)));
        println!("{}, {contender:?}: {} ms", case.name, show(millis));
    }
}
