//! The form that equal values share in every process: whatever has no order of its own is sorted.
//!
//! With a hasher, bytes are hashed as soon as their place is certain, so a value of any size takes
//! little memory. A container that is too large to sort at once goes through [`SortWindow`]s.

use std::any::type_name;
use std::mem;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use twox_hash::XxHash3_128;

use super::fault::Fault;
use super::format::{is_one_of, tag};
use super::ser::{Container, Encoder, Items, Output, Written, check_size};
use super::window::{KeyPosition, SortWindow};

/// Up to this much is kept, which can spare a second pass.
const HASH_AFTER_BYTES: usize = 5 << 18;
const MAX_SORTED_BYTES: usize = 7 << 18;
/// Hashing a text this long twice is quicker than keeping a copy.
const LONG_TEXT_BYTES: usize = 64 << 10;

/// What the bytes are for.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Form {
    /// A persisted key, which is kept whole and must decode again.
    #[default]
    Key,
    /// A fingerprint of format 1.
    Exact,
    /// A fingerprint that leaves out fields that are `None`, and knows more sets.
    Lenient,
}

#[derive(Default)]
pub struct Canonical {
    pub(super) form: Form,
    pub(super) bytes: Vec<u8>,
    /// Whether [`Form::Exact`] and [`Form::Lenient`] give other bytes for what was written.
    pub(super) forms_differ: bool,
    hasher: Option<Box<XxHash3_128>>,
    hashed: usize,
    /// The items of all open containers that are to be sorted.
    items: Vec<Range<usize>>,
    /// Where the outermost of those containers begins. Nothing after it can be hashed yet.
    unsorted_from: Option<usize>,
    is_unbounded: bool,
    has_overflowed: bool,
    /// Passes between a container and the call that serialises it again.
    window: Option<Box<SortWindow>>,
    /// Of the value that is being written. Serde hands over sets and paths as sequences and text.
    type_name: &'static str,
    is_path: bool,
}

pub struct Open {
    order: FieldOrder,
    is_struct: bool,
    /// Where the latest key begins, counting what has been hashed.
    key_at: usize,
}

enum FieldOrder {
    Given,
    Sorted {
        first_item: usize,
        is_outermost: bool,
    },
    InWindow(Box<SortWindow>),
}

impl Canonical {
    /// The hash of all that was written. This is then as good as new.
    #[inline]
    pub(super) fn take_hash(&mut self) -> [u8; 16] {
        let hash = match self.hasher.take() {
            None => XxHash3_128::oneshot(&self.bytes),
            Some(mut hasher) => {
                hasher.write(&self.bytes);
                hasher.finish_128()
            }
        };
        self.bytes.clear();
        (self.hashed, self.forms_differ) = (0, false);
        hash.to_be_bytes()
    }

    #[inline]
    pub(super) fn position(&self) -> usize {
        self.hashed + self.bytes.len()
    }

    /// Takes back the field whose name and value begin at these positions, if it is `None`.
    #[inline]
    pub(super) fn omit_if_none(&mut self, key_at: usize, value_at: usize) -> bool {
        let is_none = self.position() == value_at + 1 && self.bytes.last() == Some(&tag::NONE);
        self.forms_differ |= is_none;
        let is_omitted = is_none && self.form == Form::Lenient && key_at >= self.hashed;
        if is_omitted {
            self.bytes.truncate(key_at - self.hashed);
        }
        is_omitted
    }

    /// Hashes the buffer, and then `more`.
    fn hash(&mut self, more: &[u8]) {
        let hasher = self.hasher.get_or_insert_default();
        hasher.write(&self.bytes);
        hasher.write(more);
        self.hashed += self.bytes.len() + more.len();
        self.bytes.clear();
    }

    #[inline]
    fn is_due(&self, more: usize) -> bool {
        self.bytes.len() + more > HASH_AFTER_BYTES
    }

    /// Hashes the buffer and `more` if it can, and says whether it did.
    fn make_room(&mut self, more: &[u8]) -> Result<bool, Fault> {
        let length = self.bytes.len() + more.len();
        if self.form == Form::Key {
            return check_size(length).map(|()| false);
        }
        if self.unsorted_from.is_none() {
            self.hash(more);
        } else if length > MAX_SORTED_BYTES && !self.is_unbounded {
            self.has_overflowed = true;
            return Err(Fault::new("it is too large to sort"));
        }
        Ok(self.unsorted_from.is_none())
    }

    #[inline]
    fn is_unordered(&mut self, container: Container) -> bool {
        let (name, is_exact_set) = match container {
            Container::List | Container::Variant => return false,
            Container::Map | Container::Struct => return true,
            Container::Collection(name) => (name, is_std_set(name)),
            Container::Sequence => (self.type_name, false),
        };
        if self.form == Form::Key {
            return is_exact_set;
        }
        let is_set = is_any_set(name);
        self.forms_differ |= is_set != is_exact_set;
        match self.form {
            Form::Lenient => is_set,
            _ => is_exact_set,
        }
    }

    fn sort(&mut self, first_item: usize) {
        let (bytes, items) = (&mut self.bytes, &mut self.items[first_item..]);
        let (Some(first), end) = (items.first(), bytes.len()) else {
            return;
        };
        let start = first.start;
        items.sort_unstable_by(|a, b| bytes[a.clone()].cmp(&bytes[b.clone()]));
        for item in items {
            bytes.extend_from_within(item.clone());
        }
        bytes.copy_within(end.., start);
        bytes.truncate(end);
        self.items.truncate(first_item);
    }
}

impl Output for Canonical {
    type Open = Open;

    #[inline]
    fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    #[inline]
    fn append(&mut self, bytes: &[u8]) -> Written {
        // A short text stays in the buffer, in case it is the name of a field to take back.
        let is_due = bytes.len() > LONG_TEXT_BYTES || bytes.len() > 255 && self.is_due(bytes.len());
        if !(is_due && self.make_room(bytes)?) {
            self.bytes.extend_from_slice(bytes);
        }
        Ok(())
    }

    #[inline]
    fn open(&mut self, container: Container) -> Open {
        let order = if !self.is_unordered(container) {
            FieldOrder::Given
        } else if let Some(window) = self.window.take() {
            // The first pass has hashed the tags up to here.
            self.bytes.clear();
            FieldOrder::InWindow(window)
        } else {
            let is_outermost = self.unsorted_from.is_none();
            self.unsorted_from.get_or_insert(self.bytes.len());
            FieldOrder::Sorted {
                first_item: self.items.len(),
                is_outermost,
            }
        };
        Open {
            order,
            is_struct: container == Container::Struct,
            key_at: 0,
        }
    }

    #[inline]
    fn element<T: Serialize + ?Sized>(to: &mut Items<'_, Self>, element: &T) -> Written {
        match to.open.order {
            FieldOrder::Given if !to.encoder.output.is_due(0) => to.encoder.value(element),
            _ => Self::other_element(to, element),
        }
    }

    #[inline]
    fn key<T: Serialize + ?Sized>(to: &mut Items<'_, Self>, key: &T) -> Written {
        let encoder = &mut *to.encoder;
        if encoder.output.is_due(0) {
            encoder.output.make_room(&[])?;
        }
        to.open.key_at = encoder.output.position();
        match &mut to.open.order {
            FieldOrder::InWindow(window) => encoder.read_key(window, &mut |to| to.value(key)),
            _ => encoder.value(key),
        }
    }

    #[inline]
    fn value_of_key<T: Serialize + ?Sized>(to: &mut Items<'_, Self>, value: &T) -> Written {
        let (encoder, open) = (&mut *to.encoder, &mut to.open);
        if let FieldOrder::InWindow(window) = &mut open.order {
            return encoder.offer(window, open.is_struct, &mut |to| to.value(value));
        }
        let value_at = encoder.output.position();
        encoder.value(value)?;
        let is_omitted = open.is_struct && encoder.output.omit_if_none(open.key_at, value_at);
        if !is_omitted && matches!(open.order, FieldOrder::Sorted { .. }) {
            encoder.output.end_item(open.key_at);
        }
        Ok(())
    }

    #[inline]
    fn value<T: Serialize + ?Sized>(to: &mut Encoder<Self>, value: &T) -> Written {
        if is_one_of!(T: u8, u32, u64, i32, i64, f32, f64, str, String) {
            return value.serialize(to);
        }
        let (depth, is_outermost) = (to.depth, to.output.unsorted_from.is_none());
        to.output.type_name = type_name::<T>();
        to.output.is_path = is_one_of!(T: Path, PathBuf, Box<Path>, Arc<Path>, Arc<PathBuf>);
        match value.serialize(&mut *to) {
            Err(_) if is_outermost && to.output.has_overflowed => {
                to.depth = depth;
                to.in_windows(&mut |to| to.value(value))
            }
            written => written,
        }
    }

    #[inline]
    fn close(&mut self, open: Open) {
        match open.order {
            FieldOrder::Given => {}
            FieldOrder::Sorted {
                first_item,
                is_outermost,
            } => {
                self.sort(first_item);
                self.unsorted_from.take_if(|_| is_outermost);
            }
            FieldOrder::InWindow(window) => {
                self.hash(&[]);
                self.window = window.finish(|item| self.hash(item));
            }
        }
    }

    /// As text, a path could meet a result that was stored for another spelling of it.
    #[inline]
    fn tag_of_text(&mut self) -> u8 {
        match mem::take(&mut self.is_path) && self.form == Form::Key {
            true => tag::BYTES,
            false => tag::TEXT,
        }
    }
}

impl Canonical {
    /// Kept apart, so that the loop over a list stays small.
    #[inline(never)]
    fn other_element<T: Serialize + ?Sized>(to: &mut Items<'_, Self>, element: &T) -> Written {
        Self::key(to, element)?;
        match &mut to.open.order {
            FieldOrder::Given => {}
            FieldOrder::Sorted { .. } => to.encoder.output.end_item(to.open.key_at),
            FieldOrder::InWindow(window) => to.encoder.offer(window, false, &mut |_| Ok(()))?,
        }
        Ok(())
    }

    #[inline]
    fn end_item(&mut self, key_at: usize) {
        self.items.push(key_at - self.hashed..self.bytes.len());
    }

    /// Forgets the container that overflowed, and says where it began.
    fn recover(&mut self) -> usize {
        self.has_overflowed = false;
        self.items.clear();
        self.unsorted_from.take().unwrap_or_default()
    }
}

type Write<'a> = &'a mut dyn FnMut(&mut Encoder<Canonical>) -> Written;

impl Encoder<Canonical> {
    /// Serialises a container once for each window.
    #[cold]
    fn in_windows(&mut self, container: Write<'_>) -> Written {
        let contents_at = self.output.recover();
        self.output.bytes.truncate(contents_at);
        self.output.hash(&[]);
        self.output.window = Some(Box::default());
        for _ in 0..SortWindow::MAX_PASSES {
            container(self)?;
            if self.output.window.is_none() {
                return Ok(());
            }
            self.output.bytes.clear();
        }
        Err(Fault::new("it serialises differently each time"))
    }

    fn read_key(&mut self, window: &mut SortWindow, key: Write<'_>) -> Written {
        self.output.is_unbounded = true;
        let written = self.set_aside(window.new_key(), key);
        self.output.is_unbounded = false;
        written
    }

    /// Takes the value of the key that was just read, if it belongs in this window.
    fn offer(&mut self, window: &mut SortWindow, is_field: bool, value: Write<'_>) -> Written {
        match window.key_position() {
            KeyPosition::Outside => {}
            KeyPosition::First(key) => {
                let key_at = self.output.position();
                self.output.bytes.extend_from_slice(key);
                value(self)?;
                if is_field {
                    self.output.omit_if_none(key_at, key_at + key.len());
                }
            }
            KeyPosition::Inside => {
                let (mut bytes, depth) = (Vec::new(), self.depth);
                match self.set_aside(&mut bytes, value) {
                    Err(_) if self.output.has_overflowed => {
                        self.output.recover();
                        self.depth = depth;
                        window.end_here();
                    }
                    Err(fault) => return Err(fault),
                    Ok(())
                        if is_field
                            && self.output.form == Form::Lenient
                            && bytes == [tag::NONE] =>
                    {
                        self.output.forms_differ = true;
                    }
                    Ok(()) => window.keep(&bytes),
                }
            }
        }
        Ok(())
    }

    /// Writes to `buffer` in place of the output.
    fn set_aside(&mut self, buffer: &mut Vec<u8>, write: Write<'_>) -> Written {
        mem::swap(&mut self.output.bytes, buffer);
        self.output.unsorted_from = Some(0);
        let written = write(self);
        self.output.unsorted_from = None;
        mem::swap(&mut self.output.bytes, buffer);
        written
    }
}

fn outer_type(name: &str) -> &str {
    name.split('<').next().unwrap_or(name)
}

/// Fingerprints of format 1 and persisted keys depend on exactly this rule.
fn is_std_set(name: &str) -> bool {
    let path = outer_type(name);
    path.ends_with("HashSet")
        || path.ends_with("BinaryHeap")
        || path.starts_with("std::collections::hash")
}

/// Also the sets of other crates, and iterators over a hash table behind adapters such as `map`.
/// A slice of sets is not one.
fn is_any_set(name: &str) -> bool {
    let mut paths = name.split('<').map(|path| path.trim_start_matches('&'));
    let source = paths.find(|path| {
        !path.starts_with("core::iter::adapters")
            && !["::Arc", "::Rc", "::Box"]
                .iter()
                .any(|end| path.ends_with(end))
    });
    source
        .filter(|path| !path.contains(['[', '(']))
        .is_some_and(|path| {
            is_std_set(path)
                || path.starts_with("hashbrown::")
                || ["DashSet", "IndexSet"]
                    .iter()
                    .any(|end| path.ends_with(end))
        })
}
