//! The default policy. Its clock counts insertions, and all it learns from hits is one mark an entry.
//!
//! New entries pass through a first-in-first-out *window*. At its end an entry must outscore the
//! weakest of a few entries of the *main* area to take its place. A score estimates the time saved
//! per unit of room: cost × frequency ÷ time between uses. For an entry of the main area that time
//! is how long it has been idle; for a newcomer it is the gap between its last two uses, so keys of
//! a scan or a long loop do not push out keys that come round sooner.
//!
//! The window's size follows a running comparison with LRU: it grows on a miss that LRU would have
//! hit, and shrinks on reuse from further back than LRU reaches.

use std::collections::VecDeque;
use std::hint::select_unpredictable;

use super::Cost;
use super::history::History;
use crate::cache::table::grow_to;

/// Entries of the main area examined for an eviction. More gain little, and cost time.
const SAMPLES: u32 = 4;
/// The gap assumed for a key never seen before, in multiples of the shard's size. Loops up to this
/// long keep part of their keys.
const UNSEEN_GAP: u32 = 16;
/// As much as a history record holds.
const MAX_FREQUENCY: u8 = 15;
/// The window grows by one entry at a time and shrinks by a quarter of one, since the main area goes
/// on earning distant hits well past the point at which a larger window would earn more.
const STEPS_PER_ENTRY: u64 = 4;
/// The estimate of LRU's reach is a moving average over this many samples.
const REACH_MEMORY: u64 = 256;

#[derive(Clone, Copy, Default, PartialEq)]
enum Area {
    #[default]
    Vacant,
    /// Vacant, but its number is still in the window's queue.
    Abandoned,
    Window,
    Main,
    /// In the main area, and hit there.
    Reused,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    /// When the entry was last seen to be used. In the window: the use before the one that added it.
    last_used: u32,
    cost: Cost,
    frequency: u8,
    area: Area,
}

#[derive(Clone, Copy)]
struct Candidate {
    slot: u32,
    gap: u32,
    frequency: u8,
    cost: Cost,
}

impl Candidate {
    /// Marks are read late, so gaps much shorter than the shard's size cannot be told apart.
    #[inline]
    fn beats(self, other: Self, len: u32) -> bool {
        let score =
            |a: Self, b: Self| u64::from(a.frequency) * (u64::from(b.gap) + u64::from(len / 8 + 1));
        if self.cost == other.cost {
            return score(self, other) > score(other, self);
        }
        score(self, other) << self.cost.doublings_over(other.cost)
            > score(other, self) << other.cost.doublings_over(self.cost)
    }
}

#[derive(Default)]
pub(crate) struct Adaptive {
    now: u32,
    len: u32,
    window_len: u32,
    /// That of the last entry added: a sample of what a miss costs.
    latest_cost: Cost,
    /// The slot at which sampling goes on.
    hand: u32,
    /// The size that the window should have, times `STEPS_PER_ENTRY`.
    window_steps: u64,
    /// How long an idle entry would last under LRU, times `REACH_MEMORY`.
    lru_reach: u64,
    usages: Vec<Usage>,
    /// One bit for each slot in the main area.
    main: Vec<u64>,
    window: VecDeque<u32>,
    history: History,
}

impl Adaptive {
    /// A recursion reuses what it has just made, and a miss there costs a whole subtree, so its window
    /// is three quarters of the room; the rest keeps what was hit, as LRU would. Otherwise the window
    /// has from 1/128 to 15/16: each area needs some entries to show that it is useful.
    #[inline]
    fn window_limit(&self, recursive: bool) -> u32 {
        let adapted = ((self.window_steps / STEPS_PER_ENTRY) as u32).max(self.len / 128);
        if recursive {
            self.len - self.len / 4
        } else {
            adapted
        }
        .max(1)
    }

    #[inline]
    fn resize_window(&mut self, steps: i64) {
        let [least, most] =
            [self.len / 128, self.len - self.len / 16].map(|len| u64::from(len) * STEPS_PER_ENTRY);
        self.window_steps = self
            .window_steps
            .saturating_add_signed(steps)
            .max(least)
            .min(most);
    }

    /// Evidence about the window counts for more when it comes from an expensive entry. In doublings.
    #[inline]
    fn weight_of(&self, cost: Cost) -> u32 {
        if cost == self.latest_cost {
            0
        } else {
            cost.doublings_over(self.latest_cost)
        }
    }

    #[inline]
    fn is_within_lru_reach(&self, gap: u32) -> bool {
        u64::from(gap) * REACH_MEMORY < self.lru_reach
    }

    #[inline]
    pub fn insert(&mut self, slot: u32, hash: u32, cost: Cost, recursive: bool) {
        self.now = self.now.wrapping_add(1);
        let (mut gap, mut frequency) = (self.len.min(u32::MAX / 2 / UNSEEN_GAP) * UNSEEN_GAP, 1);
        if let Some((since, earlier)) = self.history.take(hash, self.now) {
            (gap, frequency) = (since.min(gap), (earlier + 1).min(MAX_FREQUENCY));
            let steps = if self.is_within_lru_reach(gap) {
                STEPS_PER_ENTRY as i64
            } else {
                -1
            };
            self.resize_window(steps << self.weight_of(cost));
        }
        self.latest_cost = cost;
        let usage = grow_to(&mut self.usages, slot, Usage::default);
        if usage.area != Area::Abandoned {
            self.window.push_back(slot);
        }
        *usage = Usage {
            last_used: self.now.wrapping_sub(gap),
            cost,
            frequency,
            area: Area::Window,
        };
        self.len += 1;
        self.window_len += 1;

        // The cache had room, or the window is shrinking: the oldest moves on unopposed.
        if self.window_len > self.window_limit(recursive) {
            let oldest = self.leave_window();
            self.enter_main(oldest, self.window_len);
        }
    }

    pub fn remove(&mut self, slot: u32) {
        if self.usages[slot as usize].area != Area::Window {
            self.leave_main(slot);
        } else {
            self.usages[slot as usize].area = Area::Abandoned;
            self.window_len -= 1;
        }
        self.len -= 1;
    }

    /// Also of a slot that was just removed.
    pub fn cost(&self, slot: u32) -> Cost {
        self.usages[slot as usize].cost
    }

    /// Takes out the window's oldest entry. There must be one.
    #[inline]
    fn leave_window(&mut self) -> u32 {
        self.window_len -= 1;
        loop {
            let slot = self.window.pop_front().expect("the window is not empty");
            if std::mem::take(&mut self.usages[slot as usize].area) == Area::Window {
                return slot;
            }
        }
    }

    #[inline]
    fn enter_main(&mut self, slot: u32, idle: u32) {
        let usage = &mut self.usages[slot as usize];
        (usage.area, usage.last_used) = (Area::Main, self.now.wrapping_sub(idle));
        *grow_to(&mut self.main, slot / 64, || 0) |= 1 << (slot % 64);
    }

    #[inline]
    fn leave_main(&mut self, slot: u32) {
        self.usages[slot as usize].area = Area::Vacant;
        self.main[slot as usize / 64] &= !(1 << (slot % 64));
    }

    /// Removes the slot that is least worth keeping, and notes its key in the history. `take_mark`
    /// says whether a slot was hit since it was last asked about.
    #[inline]
    pub fn evict(
        &mut self,
        take_mark: impl Fn(u32) -> bool,
        hash_of: impl Fn(u32) -> u32,
        recursive: bool,
    ) -> u32 {
        let (in_window, in_main) = (self.window_len, self.len - self.window_len);
        let mut samples = SAMPLES;
        let mut newcomer = None;
        if in_main == 0 || in_window >= self.window_limit(recursive) {
            let slot = self.leave_window();
            let Usage {
                last_used,
                frequency,
                cost,
                ..
            } = self.usages[slot as usize];
            newcomer = Some(if take_mark(slot) {
                (
                    Candidate {
                        slot,
                        gap: 0,
                        frequency: (frequency + 1).min(MAX_FREQUENCY),
                        cost,
                    },
                    0,
                )
            } else {
                // A cheap key that was used once all but never wins, and is not worth a search.
                if frequency == 1 && cost == Cost::default() {
                    samples = 1;
                }
                let gap = self.now.wrapping_sub(last_used).saturating_sub(in_window);
                (
                    Candidate {
                        slot,
                        gap,
                        frequency,
                        cost,
                    },
                    in_window,
                )
            });
        }
        let weakest =
            (in_main > 0).then(|| self.weakest_in_main(&take_mark, samples.min(in_main), in_main));
        let (loser, idle) = match (newcomer, weakest) {
            (Some(newcomer), weakest)
                if weakest.is_none_or(|weakest| !newcomer.0.beats(weakest, self.len)) =>
            {
                newcomer
            }
            (newcomer, weakest) => {
                let weakest = weakest.expect("one of the areas has an entry");
                self.leave_main(weakest.slot);
                if let Some((winner, idle)) = newcomer {
                    self.usages[winner.slot as usize].frequency = winner.frequency;
                    self.enter_main(winner.slot, idle);
                }
                (weakest, weakest.gap)
            }
        };
        self.history.put(
            hash_of(loser.slot),
            self.now,
            idle,
            loser.frequency,
            self.len,
        );
        self.len -= 1;
        loser.slot
    }

    #[inline]
    fn weakest_in_main(
        &mut self,
        take_mark: &impl Fn(u32) -> bool,
        samples: u32,
        in_main: u32,
    ) -> Candidate {
        let mut distant_hits = 0;
        let mut weakest = self.sample(take_mark, in_main, &mut distant_hits);
        for _ in 1..samples {
            let other = self.sample(take_mark, in_main, &mut distant_hits);
            weakest = select_unpredictable(weakest.beats(other, self.len), other, weakest);
        }
        if distant_hits > 0 {
            self.resize_window(-distant_hits);
        }
        weakest
    }

    /// Examines the entry under the hand.
    #[inline(always)]
    fn sample(
        &mut self,
        take_mark: &impl Fn(u32) -> bool,
        in_main: u32,
        distant_hits: &mut i64,
    ) -> Candidate {
        let slot = self.advance_hand();
        let was_hit = take_mark(slot);
        let Usage {
            last_used,
            cost,
            frequency,
            area,
        } = self.usages[slot as usize];
        let idle = self.now.wrapping_sub(last_used);
        let is_distant = !self.is_within_lru_reach(idle);
        *distant_hits += i64::from(was_hit & is_distant) << self.weight_of(cost);
        // LRU keeps an entry for as many insertions as it has room, less the room of older entries
        // that are hit meanwhile. The average settles at the reach for which that holds.
        let is_held_by_hits = was_hit | (area == Area::Reused) & !is_distant;
        let room = self.len - select_unpredictable(is_held_by_hits, in_main, 0);
        self.lru_reach += u64::from(room);
        self.lru_reach -= self.lru_reach / REACH_MEMORY;

        // No branch: marks fall at random.
        let gap = select_unpredictable(was_hit, 0, idle);
        let frequency = (frequency + u8::from(was_hit)).min(MAX_FREQUENCY);
        let area = select_unpredictable(was_hit, Area::Reused, area);
        self.usages[slot as usize] = Usage {
            last_used: self.now.wrapping_sub(gap),
            cost,
            frequency,
            area,
        };
        Candidate {
            slot,
            gap,
            frequency,
            cost,
        }
    }

    /// The main area must not be empty.
    #[inline]
    fn advance_hand(&mut self) -> u32 {
        loop {
            let Some(word) = self.main.get(self.hand as usize / 64) else {
                self.hand = 0;
                continue;
            };
            let ahead = word >> (self.hand % 64);
            if ahead != 0 {
                let slot = self.hand + ahead.trailing_zeros();
                self.hand = slot + 1;
                return slot;
            }
            self.hand = (self.hand | 63) + 1;
        }
    }

    pub fn shrink_to_fit(&mut self) {
        self.usages.shrink_to_fit();
    }
}
