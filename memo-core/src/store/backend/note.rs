//! A record's note: its label, if it has one, and then a remark on its outcome.
//!
//! The label shares the field so that no table or backend has to change. It is written as `[7]refunds`,
//! with its length in bytes. No remark begins with a bracket.

use std::fmt::{self, Display, Write};

const MAX_LABEL_BYTES: usize = 1024;
const MAX_REMARK_CHARS: usize = 500;

/// The remarks on a record that is done on an operator's word, on that of `recover`, and on one that
/// only got its value from an operator.
pub(crate) const RESOLVED: &str = "resolved as done";
pub(crate) const RECOVERED: &str = "recovered as done";
pub(crate) const SUPPLIED: &str = "its result was supplied later";

/// The start of a note with this label.
pub(crate) fn label(text: impl Display) -> String {
    let mut note = Truncating::of(text, MAX_LABEL_BYTES, char::len_utf8);
    // In place, since every request has a label.
    let mut length = note.len();
    if length > 0 {
        note.insert_str(0, "[]");
    }
    while length > 0 {
        note.insert(1, char::from(b'0' + (length % 10) as u8));
        length /= 10;
    }
    note
}

pub(crate) fn remark(text: impl Display) -> String {
    Truncating::of(text, MAX_REMARK_CHARS, |_| 1)
}

/// The label and the remark, either of which may be empty.
pub(crate) fn split(note: &str) -> (&str, &str) {
    let labelled = || {
        let (length, rest) = note.strip_prefix('[')?.split_once(']')?;
        rest.split_at_checked(length.parse().ok()?)
    };
    labelled().unwrap_or(("", note))
}

/// Stops its writer at the limit, so that a huge text is never formatted whole.
struct Truncating<F> {
    text: String,
    remaining: usize,
    size_of: F,
}

impl<F: Fn(char) -> usize> Truncating<F> {
    fn of(text: impl Display, remaining: usize, size_of: F) -> String {
        let mut writer = Truncating {
            text: String::with_capacity(64),
            remaining,
            size_of,
        };
        // It fails at the limit.
        let _ = write!(writer, "{text}");
        writer.text
    }
}

impl<F: Fn(char) -> usize> Write for Truncating<F> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if text.len() <= self.remaining && text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            self.remaining -= text.len();
            return self.text.write_str(text);
        }
        for c in text.chars() {
            self.remaining = self
                .remaining
                .checked_sub((self.size_of)(c))
                .ok_or(fmt::Error)?;
            // PostgreSQL refuses NUL in text, and a line end would forge a line in a log.
            self.text.push(if c.is_control() { ' ' } else { c });
        }
        Ok(())
    }
}
