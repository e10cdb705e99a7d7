//! The runs on a thread that hold no slot, so that a call can still tell that it re-enters one.

use crate::thread_state::thread_state;

/// A set of hashes that are removed newest first.
#[derive(Default)]
struct Unreserved {
    /// Each with the position, from 1, of the one before it in its bucket.
    runs: Vec<(u64, usize)>,
    /// The position of each bucket's newest.
    buckets: Vec<usize>,
}

thread_state! {
    fn with(Unreserved) = Unreserved { runs: Vec::new(), buckets: Vec::new() };
}

/// Adds a run, by a hash of its cache and its key.
#[inline]
pub fn push(hash: u64) {
    with(|runs| runs.push(hash));
}

#[inline]
pub fn contains(hash: u64) -> bool {
    with(|runs| runs.contains(hash))
}

pub fn pop() {
    with(|runs| {
        runs.pop();
        if runs.is_empty() && is_exiting() {
            *runs = Unreserved::default();
        }
    });
}

impl Unreserved {
    fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    #[inline]
    fn bucket(&self, hash: u64) -> usize {
        (hash >> 32) as usize & (self.buckets.len() - 1)
    }

    #[inline]
    fn contains(&self, hash: u64) -> bool {
        if self.runs.is_empty() {
            return false;
        }
        let mut position = self.buckets[self.bucket(hash)];
        while position > 0 && self.runs[position - 1].0 != hash {
            position = self.runs[position - 1].1;
        }
        position > 0
    }

    #[inline]
    fn push(&mut self, hash: u64) {
        if self.runs.len() * 4 >= self.buckets.len() {
            self.grow();
        }
        let (bucket, position) = (self.bucket(hash), self.runs.len() + 1);
        self.runs
            .push((hash, std::mem::replace(&mut self.buckets[bucket], position)));
    }

    #[inline]
    fn pop(&mut self) {
        if let Some((hash, before)) = self.runs.pop() {
            let bucket = self.bucket(hash);
            self.buckets[bucket] = before;
        }
    }

    #[cold]
    fn grow(&mut self) {
        free_at_exit();
        self.buckets = vec![0; (self.buckets.len() * 2).max(64)];
        for (hash, _) in std::mem::take(&mut self.runs) {
            self.push(hash);
        }
    }
}
