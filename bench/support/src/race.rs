//! Times several contenders on the same keys, in interleaved rounds.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Ours,
    /// Ours is compared with the fastest of these.
    Peer,
    /// Shown, but it does a different job: it is unbounded, or has no single flight.
    Reference,
}

type Run<'a, K> = Box<dyn Fn(&[K]) + Sync + 'a>;

pub struct Contender<'a, K> {
    name: &'static str,
    role: Role,
    run: Run<'a, K>,
}

/// Each contender is called through a pointer, so none is inlined into the loop.
pub fn contender<'a, K: 'a, R>(
    name: &'static str,
    role: Role,
    call: impl Fn(&K) -> R + Sync + 'a,
) -> Contender<'a, K> {
    let run = move |keys: &[K]| {
        let call: &dyn Fn(&K) -> R = black_box(&call);
        keys.iter().for_each(|key| _ = black_box(call(key)));
    };
    Contender {
        name,
        role,
        run: Box::new(run),
    }
}

pub fn ours<'a, K: 'a, R>(call: impl Fn(&K) -> R + Sync + 'a) -> Contender<'a, K> {
    contender("memo", Role::Ours, call)
}

pub fn peer<'a, K: 'a, R>(
    name: &'static str,
    call: impl Fn(&K) -> R + Sync + 'a,
) -> Contender<'a, K> {
    contender(name, Role::Peer, call)
}

pub fn reference<'a, K: 'a, R>(
    name: &'static str,
    call: impl Fn(&K) -> R + Sync + 'a,
) -> Contender<'a, K> {
    contender(name, Role::Reference, call)
}

pub struct Timing {
    pub name: &'static str,
    pub role: Role,
    /// The median round's nanoseconds for one call on one core.
    pub nanos: f64,
}

pub struct Row {
    pub name: String,
    /// Fastest first.
    pub timings: Vec<Timing>,
}

impl Row {
    pub fn fastest(&self, role: Role) -> &Timing {
        self.timings
            .iter()
            .find(|timing| timing.role == role)
            .expect("a row has ours and a peer")
    }
}

pub struct Track {
    only: String,
    rounds: u64,
    rows: Vec<Row>,
}

impl Track {
    pub fn new(only: String, rounds: u64) -> Self {
        Self {
            only,
            rounds,
            rows: Vec::new(),
        }
    }

    pub fn wants(&self, name: &str) -> bool {
        name.contains(&self.only)
    }

    /// `keys` makes one thread's keys for one round from a number that no other gets. The first
    /// round warms the caches and is not counted.
    pub fn race<K: Sync>(
        &mut self,
        name: &str,
        threads: u64,
        keys: impl Fn(u64) -> Vec<K>,
        contenders: &[Contender<K>],
    ) {
        let name = if threads == 1 {
            name.to_owned()
        } else {
            format!("{name}, {threads} threads")
        };
        if !self.wants(&name) {
            return;
        }
        let mut samples = vec![Vec::new(); contenders.len()];
        for round in 0..=self.rounds {
            eprint!("\r{name}: round {round} of {}", self.rounds);
            let keys: Vec<_> = (0..threads)
                .map(|thread| keys(next_seed() + thread))
                .collect();
            // The order rotates, so that nobody always follows the same neighbour.
            for turn in 0..contenders.len() {
                let which = (turn + round as usize) % contenders.len();
                let nanos = time(&contenders[which].run, &keys);
                samples[which].extend((round > 0).then_some(nanos));
            }
        }
        eprintln!();
        let timing = |(contender, samples): (&Contender<K>, Vec<f64>)| Timing {
            name: contender.name,
            role: contender.role,
            nanos: median(samples),
        };
        let mut timings: Vec<_> = contenders.iter().zip(samples).map(timing).collect();
        timings.sort_by(|a, b| a.nanos.total_cmp(&b.nanos));
        self.rows.push(Row { name, timings });
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// Prints the rows since the last report.
    pub fn report(&mut self, title: &str) {
        println!(
            "\n### {title}\n\n| work | memo, ns | fastest peer, ns | ratio | others, ns |\n|---|--:|---|--:|---|"
        );
        for row in self.rows.drain(..) {
            let (ours, peer) = (row.fastest(Role::Ours), row.fastest(Role::Peer));
            let others = row
                .timings
                .iter()
                .filter(|other| ![ours.name, peer.name].contains(&other.name))
                .map(|other| {
                    let mark = if other.role == Role::Reference {
                        "†"
                    } else {
                        ""
                    };
                    format!("{}{mark} {}", other.name, show(other.nanos))
                });
            println!(
                "| {} | {} | {} {} | **{:.2}** | {} |",
                row.name,
                show(ours.nanos),
                peer.name,
                show(peer.nanos),
                peer.nanos / ours.nanos,
                others.collect::<Vec<_>>().join(", ")
            );
        }
    }
}

fn show(nanos: f64) -> String {
    match nanos {
        ..20.0 => format!("{nanos:.1}"),
        ..1e6 => format!("{nanos:.0}"),
        _ => format!("{:.0} ms", nanos / 1e6),
    }
}

/// Far enough apart for each thread of a round to add its number.
fn next_seed() -> u64 {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    static SEED: AtomicU64 = AtomicU64::new(0);
    SEED.fetch_add(128, Relaxed)
}

fn time<K: Sync>(run: &Run<K>, keys: &[Vec<K>]) -> f64 {
    let barrier = Barrier::new(keys.len());
    let timed = |keys: &Vec<K>| {
        barrier.wait();
        let start = Instant::now();
        run(keys);
        (start, Instant::now())
    };
    let spans: Vec<_> = thread::scope(|scope| {
        let others: Vec<_> = keys[1..]
            .iter()
            .map(|keys| scope.spawn(|| timed(keys)))
            .collect();
        let own = timed(&keys[0]);
        others
            .into_iter()
            .map(|other| other.join().unwrap())
            .chain([own])
            .collect()
    });
    let elapsed = spans.iter().map(|span| span.1).max().unwrap()
        - spans.iter().map(|span| span.0).min().unwrap();
    let cores = keys
        .len()
        .min(thread::available_parallelism().map_or(1, usize::from));
    elapsed.as_nanos() as f64 * cores as f64 / keys.iter().map(Vec::len).sum::<usize>() as f64
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
