//! Sorting a container that does not fit in memory twice, by going through it several times.
//!
//! Each pass keeps the smallest items that are left, as many as fit. The pass after it begins with
//! the smallest key that did not fit, and that item is never kept, so it may have any size.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

const MIN_BYTES: usize = 6 << 20;
/// What an item takes in the heap and the allocator's books.
const OVERHEAD_BYTES: usize = 48;
/// A window grows to this share of what came before it, so that passes stay few.
const SHARE: usize = 32;

#[derive(Default)]
pub(super) struct SortWindow {
    /// The key that is being looked at.
    key: Vec<u8>,
    from: Vec<u8>,
    until: Option<Vec<u8>>,
    /// Each is a key and its value, and the key's length. No key is the start of another.
    items: BinaryHeap<(Box<[u8]>, usize)>,
    bytes: usize,
    bytes_before: usize,
}

pub(super) enum KeyPosition<'a> {
    Outside,
    /// Nothing in this window goes before this key.
    First(&'a [u8]),
    Inside,
}

impl SortWindow {
    /// Each large value takes a pass, so this allows for a hundred GiB of them.
    pub const MAX_PASSES: usize = 100_000;

    pub fn new_key(&mut self) -> &mut Vec<u8> {
        self.key.clear();
        &mut self.key
    }

    pub fn key_position(&self) -> KeyPosition<'_> {
        match self.key.cmp(&self.from) {
            Ordering::Equal => KeyPosition::First(&self.key),
            Ordering::Greater if self.until.as_ref().is_none_or(|until| self.key < *until) => {
                KeyPosition::Inside
            }
            _ => KeyPosition::Outside,
        }
    }

    /// Keeps the current key with this value, and leaves the largest items for a later pass.
    pub fn keep(&mut self, value: &[u8]) {
        let item = [&self.key, value].concat();
        self.bytes += item.len() + OVERHEAD_BYTES;
        self.items.push((item.into(), self.key.len()));
        while self.bytes > MIN_BYTES.max(self.bytes_before / SHARE)
            && let Some((largest, key_length)) = self.items.peek()
        {
            self.end_at(largest[..*key_length].to_vec());
        }
    }

    /// Leaves the current key, and all after it, for a later pass.
    pub fn end_here(&mut self) {
        self.end_at(self.key.clone());
    }

    fn end_at(&mut self, key: Vec<u8>) {
        while let Some((largest, _)) = self.items.peek()
            && **largest >= *key
        {
            self.bytes -= largest.len() + OVERHEAD_BYTES;
            self.items.pop();
        }
        self.until = Some(key);
    }

    /// Gives up the items in order, and returns the next window if any are left.
    pub fn finish(self, mut take: impl FnMut(&[u8])) -> Option<Box<SortWindow>> {
        let mut items = self.items.into_vec();
        items.sort_unstable();
        items.iter().for_each(|(item, _)| take(item));
        Some(Box::new(SortWindow {
            from: self.until?,
            bytes_before: self.bytes_before + self.bytes,
            ..SortWindow::default()
        }))
    }
}
