//! Room lent to recursions, where the user has stated no bound.
//!
//! A borrowed entry stays until every loan that was open when it was made has ended. So work that a
//! recursion hands to other threads, which take loans of their own, lasts as long as the recursion.

use std::collections::VecDeque;
use std::mem;
use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::Mutex;

use super::admit::Fit;
use super::departures::Departures;
use super::shard::{Annex, Place, Shard};
use super::{Core, Engine, SharedControl};
use crate::cache::Cause;
use crate::cache::flight::{Loan, Repay};

use crate::cache::table::{Entry, Table};

const MAX_BORROWED: u64 = 10_000_000;
/// An empty annex up to this size is kept for the next recursion.
const SMALL_ANNEX: usize = 32;

pub(super) struct Lender {
    lends: AtomicBool,
    /// The number of the next loan. Changed only under the lock of `open`; it wraps.
    next: AtomicU32,
    /// Oldest first.
    open: Mutex<VecDeque<u32>>,
    /// One bit for each shard whose annex is in use.
    shards: AtomicU32,
    control: Weak<SharedControl>,
}

impl Lender {
    pub fn new(lends: bool, control: Weak<SharedControl>) -> Self {
        let (next, shards) = (AtomicU32::new(0), AtomicU32::new(0));
        Self {
            lends: AtomicBool::new(lends),
            next,
            open: Mutex::default(),
            shards,
            control,
        }
    }

    pub fn lend(&self, cache: usize) -> Option<Loan> {
        self.lends.load(Relaxed).then(|| {
            let mut open = self.open.lock();
            let number = self.next.load(Relaxed);
            self.next.store(number.wrapping_add(1), Relaxed);
            open.push_back(number);
            Loan {
                cache,
                number,
                lender: self.control.clone(),
            }
        })
    }

    /// Ends a loan. If it was the oldest, returns the number below which none is open any more.
    fn end(&self, number: u32) -> Option<u32> {
        let mut open = self.open.lock();
        let position = open.iter().position(|&open| open == number)?;
        open.remove(position);
        (position == 0).then(|| open.front().copied().unwrap_or(self.next.load(Relaxed)))
    }
}

/// Not generic, so it is compiled once.
fn forget_oldest(queue: &mut VecDeque<(u32, u32)>, count: usize) {
    queue.drain(..count);
}

impl Core {
    #[inline]
    pub(super) fn can_borrow(&self) -> bool {
        self.lender.lends.load(Relaxed) && self.meter.room.borrowed.load(Relaxed) < MAX_BORROWED
    }
}

impl<K, V> Repay for Engine<K, V> {
    fn repay(&self, loan: u32) {
        if let Some(oldest_open) = self.core.lender.end(loan) {
            let mut shards = self.core.lender.shards.load(Relaxed);
            let borrowed = self.core.meter.room.borrowed.load(Relaxed);
            while shards != 0 {
                self.repay_shard(shards.trailing_zeros() as usize, oldest_open, borrowed);
                shards &= shards - 1;
            }
        }
    }
}

impl<K, V> Engine<K, V> {
    /// `insert` puts the entry in the table that it is given.
    #[inline(always)]
    pub(super) fn borrow(
        &self,
        number: usize,
        shard: &mut Shard<K, V>,
        insert: impl FnOnce(&mut Table<K, V>) -> u32,
    ) {
        let Core { lender, meter, .. } = &self.core;
        let annex = shard.annex.get_or_insert_with(|| {
            Box::new(Annex {
                table: Table::default(),
                queue: VecDeque::new(),
            })
        });
        if annex.queue.is_empty() {
            lender.shards.fetch_or(1 << number, Relaxed);
        }

        // Before the stores that miss the processor's cache, which an atomic addition would wait for.
        meter.room.borrowed.fetch_add(1, Relaxed);
        let slot = insert(&mut annex.table);
        annex
            .queue
            .push_back((slot, lender.next.load(Relaxed).wrapping_sub(1)));
    }

    /// For when a bound is stated after all.
    pub(super) fn call_in_loans(&self) {
        self.core.lender.lends.store(false, Relaxed);
        let borrowed = self.core.meter.room.borrowed.load(Relaxed);
        for (number, _) in self.live_shards() {
            self.repay_shard(number, self.core.lender.next.load(Relaxed), borrowed);
        }
    }

    /// Moves the newest of the entries that are due under the bound, as many as are this shard's
    /// part of a full cache, and drops the rest.
    fn repay_shard(&self, number: usize, oldest_open: u32, borrowed: u64) {
        let room = &self.core.meter.room;
        let mut gone = Departures::new(self);
        let mut shard = self.shard(number).write();
        let Some(mut annex) = shard.annex.take() else {
            return;
        };
        let due = annex
            .queue
            .partition_point(|(_, loan)| (loan.wrapping_sub(oldest_open) as i32) < 0);
        let capacity = room.entries.limit();
        let dropped =
            due - (due as u64 * capacity).div_ceil(borrowed.max(capacity).max(1)) as usize;

        let before = annex.table.len();
        let all_due = due == annex.queue.len();
        // Entries to drop can stay in a table that is about to go, which is much quicker.
        for position in if all_due { dropped } else { 0 }..due {
            let slot = annex.queue[position].0;
            if annex.table.slots()[slot as usize].key().is_some() {
                let entry = annex.table.remove(slot);
                match position < dropped {
                    true => gone.add(entry, Cause::Evicted),
                    false => self.adopt(number, &mut shard, entry, &mut gone),
                }
            }
        }
        forget_oldest(&mut annex.queue, due);
        let left = if all_due { 0 } else { annex.table.len() };
        room.borrowed.fetch_sub((before - left) as u64, Relaxed);
        if all_due {
            self.core.lender.shards.fetch_and(!(1 << number), Relaxed);
        }
        if !all_due || (annex.table.len() == 0 && annex.queue.capacity() <= SMALL_ANNEX) {
            shard.annex = Some(annex);
        } else {
            drop(shard);
            gone.add_table(mem::take(&mut annex.table), Cause::Evicted);
        }
    }

    fn adopt(
        &self,
        number: usize,
        shard: &mut Shard<K, V>,
        entry: Entry<K, V>,
        gone: &mut Departures<'_, K, V>,
    ) {
        while !self.core.hold(&mut gone.held, 1) {
            if shard.kept.len() == 0 {
                return gone.add(entry, Cause::Evicted);
            }
            let now = self.core.can_expire().then(|| self.core.clock.now());
            match now.and_then(|now| shard.kept.dead(now, &self.core.settings.lifetimes)) {
                Some(slot) => gone.remove(shard, Place::Kept(slot), Cause::Expired),
                None => gone.evict(shard, false),
            }
        }
        let claim = self.core.untimed_claim(1);
        self.place(number, shard, entry, claim, Fit::Kept, gone);
    }
}
