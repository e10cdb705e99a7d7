//! The address of a record.

use std::fmt::{self, Display, Write};

use super::{Error, ErrorKind};

/// UTF-8 never holds this byte, so parts need no escaping and cannot run into each other.
const SEPARATOR: u8 = 0xFF;

/// One of the texts in an id. Together they stay under PostgreSQL's 2,704 bytes per index entry.
pub(crate) struct IdPart {
    label: &'static str,
    max_bytes: usize,
}

pub(super) const NAMESPACE: IdPart = IdPart::new("namespace", 64);
const NAME: IdPart = IdPart::new("name", 255);
const SCOPE: IdPart = IdPart::new("scope", 1024);
const KEY: IdPart = IdPart::new("key", 1024);

/// With the run's mark it must fit in a step's scope.
pub(crate) const JOB_KEY: IdPart = IdPart::new("job's key", 960);
/// A step's scope is its job's key and this many hex digits, which tell runs under one key apart.
const RUN_DIGITS: usize = 32;

/// What a record is for. Kinds never share an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[non_exhaustive]
pub enum Kind {
    /// A call of an idempotent function.
    Call = b'c',
    /// An HTTP request.
    Request = b'h',
    /// A job as a whole.
    Job = b'j',
    /// One step of a job.
    Step = b's',
    /// A job's checkpoint: a copy of the results of consecutive steps, to resume faster.
    Recap = b'r',
    /// A lock that is held.
    Lock = b'l',
    /// Says which operation a ticket was spent on.
    Ticket = b't',
    /// A result of a function with `#[memoize(persist)]`, or the claim to compute one.
    Memoized = b'm',
    /// The log that tells other processes of such a function's invalidations.
    Bulletin = b'b',
}

impl Kind {
    /// Every kind.
    pub const ALL: [Kind; 9] = {
        use Kind::*;
        [
            Call, Request, Job, Step, Recap, Lock, Ticket, Memoized, Bulletin,
        ]
    };

    /// Its name in lowercase.
    pub fn as_str(self) -> &'static str {
        match self {
            Kind::Call => "call",
            Kind::Request => "request",
            Kind::Job => "job",
            Kind::Step => "step",
            Kind::Recap => "recap",
            Kind::Lock => "lock",
            Kind::Ticket => "ticket",
            Kind::Memoized => "memoized",
            Kind::Bulletin => "bulletin",
        }
    }

    fn from_code(code: u8) -> Option<Kind> {
        Kind::ALL.into_iter().find(|&kind| kind as u8 == code)
    }
}

/// The address of a record: its namespace, kind, name, scope and key, as one string of bytes.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RecordId(Vec<u8>);

impl RecordId {
    /// An id with no scope.
    #[inline]
    pub(crate) fn new(
        namespace: &str,
        kind: Kind,
        name: &str,
        key: impl Display,
    ) -> Result<RecordId, Error> {
        let mut bytes = prefix(namespace, kind, Some(name))?;
        bytes.push(SEPARATOR);
        KEY.append(&mut bytes, key)?;
        Ok(RecordId(bytes))
    }

    /// An id after a [`scope_prefix`].
    pub(crate) fn in_group(group: &[u8], key: impl Display) -> Result<RecordId, Error> {
        let mut bytes = Vec::with_capacity(group.len() + 40);
        bytes.extend_from_slice(group);
        KEY.append(&mut bytes, key)?;
        Ok(RecordId(bytes))
    }

    pub(crate) fn set_scope(&mut self, scope: impl Display) -> Result<(), Error> {
        let part_start = |end| {
            let separator = self.0[..end].iter().rposition(|&byte| byte == SEPARATOR);
            separator.map_or(0, |at| at + 1)
        };
        let end = part_start(self.0.len()) - 1;
        let start = part_start(end);
        self.0.drain(start..end);
        let key_with_separator = self.0.len() - start;
        SCOPE.append(&mut self.0, scope)?;
        self.0[start..].rotate_left(key_with_separator);
        Ok(())
    }

    /// Takes back what [`as_bytes`](Self::as_bytes) gave.
    pub fn from_bytes(bytes: Vec<u8>) -> RecordId {
        RecordId(bytes)
    }

    /// What a backend stores the record under: at most 2,400 bytes, which are not UTF-8.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// What the record is for; `None` if a newer release made it.
    #[inline]
    pub fn kind(&self) -> Option<Kind> {
        kind_of(&self.0)
    }

    /// The version of the stored format to insert the record with: the oldest that describes its
    /// kind, so that programs of different releases share all that they can.
    #[inline]
    pub fn format(&self) -> i16 {
        match self.kind() {
            Some(Kind::Call | Kind::Request) => 2,
            _ => 1,
        }
    }

    /// Whether the record belongs to a cache, so that losing it costs only time.
    #[inline]
    pub fn is_cached(&self) -> bool {
        matches!(self.kind(), Some(Kind::Memoized | Kind::Bulletin))
    }

    /// For a record of one job's steps, the prefix that they share. A backend that does not keep
    /// ids in order should index records by it, so that ending a job reads no other records.
    #[inline]
    pub fn group(&self) -> Option<&[u8]> {
        group_of(&self.0)
    }

    /// How the ids of this namespace, kind and name begin.
    #[cfg(feature = "postgres")]
    pub(crate) fn name_prefix(&self) -> &[u8] {
        let parts = self.0.split_inclusive(|&byte| byte == SEPARATOR);
        &self.0[..parts.take(3).map(<[u8]>::len).sum()]
    }

    /// The name of the function, layer or job.
    pub fn name(&self) -> &str {
        self.part(2)
    }

    /// Whose key it is, if the call gave a scope. For a step, the key of its job.
    pub fn scope(&self) -> Option<&str> {
        let scope = self.part(3);
        let run_digits = self.group().map_or(0, |_| RUN_DIGITS);
        let scope = scope.get(..scope.len().saturating_sub(run_digits));
        scope.filter(|scope| !scope.is_empty())
    }

    /// The caller's key, or the id of a step.
    pub fn key(&self) -> &str {
        self.part(4)
    }

    fn part(&self, index: usize) -> &str {
        let part = self.0.split(|&byte| byte == SEPARATOR).nth(index);
        part.and_then(|part| str::from_utf8(part).ok())
            .unwrap_or_default()
    }
}

/// How all the ids of a namespace begin.
pub(super) fn namespace_prefix(namespace: &str) -> Vec<u8> {
    [namespace.as_bytes(), &[SEPARATOR]].concat()
}

/// How the ids of one kind, or of one name in it, begin.
#[inline]
pub(crate) fn prefix(namespace: &str, kind: Kind, name: Option<&str>) -> Result<Vec<u8>, Error> {
    // Room for a UUID as the key and another as the scope.
    let mut bytes = Vec::with_capacity(128);
    bytes.extend_from_slice(namespace.as_bytes());
    bytes.extend_from_slice(&[SEPARATOR, kind as u8, SEPARATOR]);
    if let Some(name) = name {
        NAME.check(name.len())?;
        bytes.extend_from_slice(name.as_bytes());
        bytes.push(SEPARATOR);
    }
    Ok(bytes)
}

/// How the ids of one scope begin.
pub(crate) fn scope_prefix(
    namespace: &str,
    kind: Kind,
    name: &str,
    scope: impl Display,
) -> Result<Vec<u8>, Error> {
    let mut bytes = prefix(namespace, kind, Some(name))?;
    SCOPE.append(&mut bytes, scope)?;
    bytes.push(SEPARATOR);
    Ok(bytes)
}

/// How the ids of the steps, or the checkpoints, of one run of the job `job` begin.
pub(crate) fn group(job: &RecordId, kind: Kind, run: [u8; 16]) -> Result<Vec<u8>, Error> {
    let (key, run) = (job.key(), u128::from_be_bytes(run));
    let scope = format_args!("{key}{run:0RUN_DIGITS$x}");
    scope_prefix(job.part(0), kind, job.name(), scope)
}

#[inline]
fn kind_of(id: &[u8]) -> Option<Kind> {
    let namespace_end = id.iter().position(|&byte| byte == SEPARATOR)?;
    Kind::from_code(*id.get(namespace_end + 1)?)
}

/// The group that an id, or a prefix of one, lies in.
#[inline]
pub(super) fn group_of(id: &[u8]) -> Option<&[u8]> {
    kind_of(id).filter(|kind| matches!(kind, Kind::Step | Kind::Recap))?;
    let mut separators = (0..id.len()).filter(|&at| id[at] == SEPARATOR);
    separators.nth(3).map(|scope_end| &id[..=scope_end])
}

impl IdPart {
    const fn new(label: &'static str, max_bytes: usize) -> IdPart {
        IdPart { label, max_bytes }
    }

    #[inline]
    pub(crate) fn check(&self, length: usize) -> Result<(), Error> {
        if (1..=self.max_bytes).contains(&length) {
            return Ok(());
        }
        let IdPart { label, max_bytes } = self;
        Err(match length {
            0 => invalid(format_args!("the {label} is empty")),
            _ => invalid(format_args!("the {label} is longer than {max_bytes} bytes")),
        })
    }

    #[inline]
    fn append(&self, bytes: &mut Vec<u8>, text: impl Display) -> Result<(), Error> {
        let mut writer = Limited {
            bytes,
            offered: 0,
            limit: self.max_bytes,
        };
        let written = write!(writer, "{text}");
        self.check(writer.offered)?;
        written.map_err(|_| invalid(format_args!("the {} failed to display", self.label)))
    }
}

#[cold]
fn invalid(message: fmt::Arguments<'_>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

/// Stops at the limit, so that an oversized text is never copied.
struct Limited<'a> {
    bytes: &'a mut Vec<u8>,
    offered: usize,
    limit: usize,
}

impl Write for Limited<'_> {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.offered += text.len();
        if self.offered > self.limit {
            return Err(fmt::Error);
        }
        self.bytes.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

/// Quotes the caller's text, so that it cannot forge a line in a log.
impl Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.name().escape_debug(), self.key())?;
        self.scope()
            .map_or(Ok(()), |scope| write!(f, " of {scope:?}"))
    }
}

impl fmt::Debug for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
