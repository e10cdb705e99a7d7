//! Which records to count or list.

use std::time::Duration;

use super::Record;
use crate::store::{Kind, State};

/// The kinds that stand for an effect, and so have an outcome to resolve.
pub(super) const EFFECTS: [Kind; 3] = [Kind::Call, Kind::Request, Kind::Step];

#[derive(Clone, Debug)]
pub(super) struct Filter {
    pub kinds: Vec<Kind>,
    pub name: Option<String>,
    /// The steps of one job, in place of the kinds and the name.
    pub group: Option<Vec<u8>>,
    pub states: Vec<State>,
    pub older_than: Duration,
}

impl Default for Filter {
    fn default() -> Filter {
        Filter {
            kinds: EFFECTS.into(),
            name: None,
            group: None,
            states: vec![State::Running, State::Done, State::Unknown],
            older_than: Duration::ZERO,
        }
    }
}

impl Filter {
    /// The part that a scan does not apply.
    pub(super) fn admits(&self, record: &Record) -> bool {
        self.states.contains(&record.state()) && record.age() >= self.older_than
    }
}
