//! The effects that all processes of a case had and the answers they got, and what must hold of them.

use std::collections::{BTreeMap, BTreeSet};

use crate::verdict::{Verdict, require};

#[derive(Default)]
pub struct History {
    receipts_issued: u32,
    /// The receipts of each key's effects.
    effects: BTreeMap<String, Vec<u32>>,
    answers: BTreeMap<String, Vec<u32>>,
    declined: BTreeSet<String>,
    faults: Vec<String>,
    /// Those that were begun and have not ended.
    pub open_bodies: usize,
    pub trace: Vec<String>,
}

impl History {
    /// A number that no other run of any body gives.
    pub fn receipt(&mut self) -> u32 {
        self.receipts_issued += 1;
        self.receipts_issued
    }

    pub fn effect(&mut self, key: &str) -> u32 {
        let receipt = self.receipt();
        self.effects.entry(key.into()).or_default().push(receipt);
        receipt
    }

    pub fn receipt_of(&self, key: &str) -> Option<u32> {
        self.effects.get(key).map(|receipts| receipts[0])
    }

    /// True the first time for each key.
    pub fn decline(&mut self, key: &str) -> bool {
        self.declined.insert(key.into())
    }

    pub fn answer(&mut self, key: &str, receipt: u32) {
        self.answers.entry(key.into()).or_default().push(receipt);
    }

    pub fn wrong_answer(&mut self, description: String) {
        self.faults.push(description);
    }

    pub fn check(&self) -> Verdict {
        for (key, receipts) in &self.effects {
            let count = receipts.len();
            require(count == 1, || format!("`{key}` had {count} effects"))?;
        }
        for (key, answers) in &self.answers {
            let first = self.receipt_of(key).unwrap_or(answers[0]);
            require(answers.iter().all(|&answer| answer == first), || {
                format!("`{key}` gave {first}, and was answered with {answers:?}")
            })?;
        }
        require(self.faults.is_empty(), || self.faults.join("; "))
    }

    pub fn check_complete(&self, keys: &[&str]) -> Verdict {
        keys.iter().try_for_each(|&key| {
            let is_complete = self.effects.contains_key(key) && self.answers.contains_key(key);
            require(is_complete, || format!("`{key}` was never carried out"))
        })
    }
}
