//! What an operator should hear about.

use std::fmt;

use super::backend::RecordId;

pub(super) type EventHook = Box<dyn Fn(&Event) + Send + Sync>;

/// Something that happened to a record and may need a person; see
/// [`Builder::on_event`](super::Builder::on_event).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The record that it happened to.
    pub id: RecordId,
    /// Why, in words.
    pub cause: String,
}

/// The kinds of [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// A call ended without showing whether its effect happened. A process that died cannot say
    /// so; each repeat that finds its record does.
    OutcomeUnknown,
    /// A call ended after its record had been resolved or taken over, or a lock was lost.
    LeaseLost,
    /// A lease renewal, an outcome or the claim of an HTTP request could not be written.
    WriteFailed,
    /// A call succeeded and its result cannot be stored, so repeats get an error.
    ResultNotStored,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.kind {
            EventKind::OutcomeUnknown => "outcome unknown",
            EventKind::LeaseLost => "lease lost",
            EventKind::WriteFailed => "write failed",
            EventKind::ResultNotStored => "result not stored",
        };
        write!(f, "{}: {what}: {}", self.id, self.cause)
    }
}

pub(super) fn print_to_stderr(event: &Event) {
    eprintln!("memo: {event}");
}
