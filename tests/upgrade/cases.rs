//! Each shape of call, request and step, in each state, and what a repeat of it gets.

use crate::database::Kind;

const CALLS: [&str; 18] = [
    "scalars",
    "none-argument",
    "struct",
    "none-field",
    "flattened",
    "map",
    "set",
    "large",
    "async",
    "hand-bare",
    "hand-scalar",
    "hand-tuple",
    "hand-struct",
    "hand-none-field",
    "hand-map",
    "hand-set",
    "hand-large",
    "hand-large-map",
];
const REQUESTS: [&str; 7] = [
    "json",
    "broken-json",
    "large",
    "form",
    "multipart",
    "query",
    "custom",
];
/// These are written in every state, and the others only as done.
const IN_EVERY_STATE: [&str; 4] = ["none-field", "hand-none-field", "json", "step"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Done,
    WithoutResult,
    Running,
    /// Its body failed.
    Unknown,
    /// Its process died, and its lease has run out.
    Lapsed,
    Resolved,
}

pub struct Case {
    interface: &'static str,
    shape: &'static str,
    pub state: State,
}

pub fn all(kind: Kind) -> Vec<Case> {
    use State::*;
    let mut shapes = Vec::from(CALLS.map(|shape| ("call", shape)));
    shapes.extend(REQUESTS.map(|shape| ("request", shape)));
    shapes.push(("job", "step"));
    if kind != Kind::Redis {
        shapes.extend([("transaction", "attribute"), ("transaction", "hand")]);
    }
    let cases = shapes.into_iter().flat_map(|(interface, shape)| {
        let states: &[State] = match interface {
            "transaction" => &[Done, WithoutResult],
            _ if IN_EVERY_STATE.contains(&shape) => {
                &[Done, WithoutResult, Running, Unknown, Lapsed, Resolved]
            }
            _ => &[Done],
        };
        states.iter().map(move |&state| Case {
            interface,
            shape,
            state,
        })
    });
    cases.collect()
}

impl Case {
    pub fn key(&self) -> String {
        format!("{}-{}-{:?}", self.interface, self.shape, self.state)
    }

    pub fn is_step(&self) -> bool {
        self.interface == "job"
    }

    pub fn first(&self) -> String {
        let ending = match self.state {
            State::Done => "succeed",
            State::WithoutResult => "lose-result",
            State::Running => "stall",
            State::Unknown | State::Resolved => "fail",
            State::Lapsed => "lapse",
        };
        self.command(1, ending)
    }

    pub fn repeat(&self) -> String {
        self.command(1, "succeed")
    }

    /// The same key with other arguments, if it has any.
    pub fn reuse(&self) -> Option<String> {
        (!self.is_step() && self.shape != "hand-bare").then(|| self.command(2, "succeed"))
    }

    pub fn answer_to_repeat(&self) -> &'static str {
        let (call, request) = match self.state {
            State::Done => ("by writer", "201 by writer replayed"),
            State::WithoutResult => ("ResultUnavailable", "500 response_unavailable"),
            State::Running => ("InProgress", "409 in_progress"),
            State::Unknown => ("OutcomeUnknown", "502 by writer replayed"),
            State::Lapsed => ("OutcomeUnknown", "500 outcome_unknown"),
            State::Resolved => ("by operator", "201 by operator replayed"),
        };
        self.pick(call, request)
    }

    pub fn mismatch(&self) -> &'static str {
        self.pick("Mismatch", "422 key_reused")
    }

    /// What comes before a mismatch while money may yet have moved.
    pub fn warning(&self) -> Option<&'static str> {
        match self.state {
            State::Running => Some(self.pick("InProgress", "409 in_progress")),
            State::Unknown | State::Lapsed => {
                Some(self.pick("OutcomeUnknown", "500 outcome_unknown"))
            }
            State::Done | State::WithoutResult | State::Resolved => None,
        }
    }

    pub fn answer_once_resolved(&self) -> &'static str {
        self.pick("by operator", "201 by operator replayed")
    }

    fn pick(&self, call: &'static str, request: &'static str) -> &'static str {
        if self.interface == "request" {
            request
        } else {
            call
        }
    }

    fn command(&self, number: u32, ending: &str) -> String {
        let (
            Case {
                interface, shape, ..
            },
            key,
        ) = (self, self.key());
        match self.is_step() {
            true => format!("job open step {key} {ending}"),
            false => format!("{interface} {shape} {key} {number} {ending}"),
        }
    }
}
