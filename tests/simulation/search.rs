//! Tries a program under every single fault, and then under seeded mixtures of them.

use std::sync::Mutex;

use memo_core::store::{Kind, State};

use crate::cancellation::DropAt;
use crate::layer::recorded;
use crate::process::{Fault, PAST_THE_LEASE, Plan, Program, Run, World};
use crate::support::together;
use crate::verdict::{Tally, Verdict, require};

/// Cases spend most of their time in the pauses between retries.
const THREADS: usize = 16;

pub struct Scenario<'a> {
    pub program: Program,
    /// Each must have had its effect in the end.
    pub keys: &'a [&'a str],
    /// Its body can fail after the effect, which rightly leaves the outcome unknown.
    pub fails: bool,
}

#[derive(Debug)]
struct Case {
    #[expect(dead_code, reason = "it is printed with a failure")]
    seed: Option<u64>,
    /// For processes that run one after another.
    plans: Vec<Plan>,
}

impl Scenario<'_> {
    #[track_caller]
    pub fn search(&self) {
        let plain = World::default().run(self.program, Some(&Plan::default()));
        assert!(plain.operations >= 2, "the program did not use the store");
        let single = single_faults(&plain).map(|plan| Case {
            seed: None,
            plans: vec![plan],
        });
        let first_seed = setting("MEMO_SIMULATION_SEED", 0);
        let seeds = first_seed..first_seed + setting("MEMO_SIMULATION_SEEDS", 100);
        let cases: Vec<_> = single
            .chain(seeds.map(|seed| mixture(seed, &plain)))
            .collect();

        let queue = Mutex::new(cases.iter().enumerate());
        let next = || queue.lock().unwrap().next();
        let judge = |(index, case)| (index, self.judge(case));
        let work = || std::iter::from_fn(next).map(judge).collect::<Vec<_>>();
        let mut verdicts = together(THREADS, work).concat();
        verdicts.sort();
        let mut tally = Tally::default();
        for (index, verdict) in verdicts {
            tally.add(&cases[index], verdict);
        }
        tally.conclude();
    }

    fn judge(&self, case: &Case) -> Verdict {
        let world = World::default();
        for plan in &case.plans {
            world.run(self.program, Some(plan));
            world.history().trace.push("exit".into());
        }
        let dropped_a_body = world.history().open_bodies > 0;
        let may_be_unknown = self.fails || dropped_a_body || case.plans.iter().any(loses_outcomes);
        let verdict = self.recover(&world, may_be_unknown);
        verdict.map_err(|cause| format!("{cause}, after {}", world.history().trace.join(", ")))
    }

    /// Retries at once, when the leases have run out, and after an operator has been.
    fn recover(&self, world: &World, may_be_unknown: bool) -> Verdict {
        world.run(self.program, None);
        world.map.advance_clock(PAST_THE_LEASE);
        world.run(self.program, None);
        world.history().check()?;
        let mut resolved = resolve(world);
        require(may_be_unknown || resolved == 0, || {
            "an outcome was left unknown for no reason".into()
        })?;
        // A body that declines or fails takes a run of its own.
        for _ in 0..2 {
            world.run(self.program, None);
            resolved = resolve(world);
        }
        let is_complete = world.run(self.program, None).is_complete && resolved == 0;
        world.history().check()?;
        require(is_complete, || "it cannot be completed".into())?;
        world.history().check_complete(self.keys)
    }
}

/// Resolves each unknown record as the effects show, and counts them.
fn resolve(world: &World) -> usize {
    let unknown = world.store().records().state(State::Unknown);
    let records: Vec<_> = unknown.pages(100).flat_map(Result::unwrap).collect();
    for record in &records {
        let receipt = world.history().receipt_of(record.id().key());
        let resolution = match (receipt, record.id().kind()) {
            (None, _) => unknown.resolve_not_done(record),
            (Some(receipt), Some(Kind::Request)) => {
                unknown.resolve_done(record, &recorded(receipt))
            }
            (Some(receipt), _) => unknown.resolve_done(record, &receipt),
        };
        resolution.unwrap();
    }
    records.len()
}

/// Whether it can leave a claim that nobody ends. Lost requests and replies alone must not.
fn loses_outcomes(plan: &Plan) -> bool {
    use Fault::{DiesAfter, DiesBefore, RequestLate};
    let abandons = |fault: &Fault| matches!(fault, DiesBefore | DiesAfter | RequestLate);
    plan.faults.values().any(abandons)
}

fn single_faults(plain: &Run) -> impl Iterator<Item = Plan> {
    let at = |operation| Fault::ALL.map(|fault| [(operation, fault)].into());
    let faults = (0..plain.operations).flat_map(at);
    let drops = (0..plain.awaits).flat_map(DropAt::both);
    let faults = faults.map(|faults| Plan { faults, drop: None });
    faults.chain(drops.map(|at| Plan {
        drop: Some(at),
        ..Plan::default()
    }))
}

fn mixture(seed: u64, plain: &Run) -> Case {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut plan = || {
        let mut plan = Plan::default();
        for _ in 0..random.u32(1..=3) {
            // Retries make a run longer than the plain one.
            let operation = random.u32(..plain.operations as u32 + 2) as usize;
            plan.faults
                .insert(operation, random.choice(Fault::ALL).unwrap());
        }
        let at = DropAt::both(random.u32(..2 * plain.awaits as u32) as usize);
        plan.drop = random.choice(at).filter(|_| random.bool());
        plan
    };
    Case {
        seed: Some(seed),
        plans: vec![plan(), plan()],
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}
