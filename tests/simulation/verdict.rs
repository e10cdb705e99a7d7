//! Counts the cases of a search, and reports the first few that broke a promise.

use std::fmt::Debug;

/// `Err` says which promise was broken.
pub type Verdict = Result<(), String>;

pub fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Verdict {
    holds.then_some(()).ok_or_else(otherwise)
}

#[derive(Default)]
pub struct Tally {
    cases: usize,
    failures: Vec<String>,
}

impl Tally {
    pub fn add(&mut self, case: impl Debug, verdict: Verdict) {
        self.cases += 1;
        let failure = verdict.err().map(|cause| format!("{case:?}: {cause}"));
        self.failures.extend(failure);
    }

    #[track_caller]
    pub fn conclude(self) {
        let (cases, failed) = (self.cases, self.failures.len());
        println!("{cases} cases");
        assert!(cases > 1, "the search found nothing to disturb");
        let first = self.failures[..failed.min(6)].join("\n");
        assert!(failed == 0, "{failed} of {cases} cases failed:\n{first}");
    }
}
