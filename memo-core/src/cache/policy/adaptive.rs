//! The default policy. Its clock counts insertions, and all it learns from hits is one mark an entry.
//!
//! New entries pass through a first-in-first-out *window*. At its end an entry must outscore the
//! weakest of a few entries of the *main* area to take its place. A score estimates the time saved
//! per unit of room: worth × frequency ÷ time between uses. For an entry of the main area that time
//! is how long it has been idle; for a newcomer it is the gap between its last two uses, so keys of
//! a scan or a long loop do not push out keys that come round sooner.
//!
//! The window's size follows a running comparison with LRU: it grows on a miss that LRU would have
//! hit, and shrinks on reuse from further back than LRU reaches.

use std::collections::VecDeque;

use super::history::History;
use crate::cache::table::grow_to;

/// Entries of the main area examined for each eviction. More gain little, and cost time.
const SAMPLES: u32 = 4;
/// The gap assumed for a key never seen before, in multiples of the shard's size. Loops up to this
/// long keep part of their keys.
const UNSEEN_GAP: u32 = 16;
/// As much as a history record holds.
const MAX_FREQUENCY: u8 = 15;
/// The window's least and greatest share: each area needs some entries to show that it is useful.
const WINDOW_SHARE: (f32, f32) = (0.01, 0.95);
/// The window grows by one entry and shrinks by this, since the main area goes on earning distant
/// hits well past the point at which a larger window would earn more.
const SHRINK: f32 = 0.2;

/// Scores are base-2 logarithms in fixed point, so that products are sums.
const OCTAVE: i32 = 1 << 23;

/// Close to `log2(value)` plus a constant, in units of [`OCTAVE`].
#[inline]
fn log(value: f32) -> i32 {
    value.to_bits() as i32
}

/// The time an entry saves per unit of weight, as a logarithm in sixteenths of an octave.
#[derive(Clone, Copy, Default)]
pub(crate) struct Worth(i16);

impl Worth {
    /// Below this, differences in run time are mostly the processor's caches at work.
    pub const FLOOR_NANOS: u64 = 1_000;

    #[inline]
    pub fn new(nanos: u64, weight: u64) -> Self {
        if nanos <= Self::FLOOR_NANOS && weight == 1 {
            return Self::default();
        }
        let saved = nanos.max(Self::FLOOR_NANOS) as f32 / Self::FLOOR_NANOS as f32;
        Self(((log(saved) - log(weight as f32)) / (OCTAVE / 16)) as i16)
    }

    /// What to add to this entry's score against the other's. Under a factor of 4 counts as noise.
    /// Over 128 counts as 128, so that one preempted run, or one old expensive value, ages out.
    #[inline]
    fn lead_over(self, other: Self) -> i32 {
        let lead = i32::from(self.0) - i32::from(other.0);
        if lead.abs() < 2 * 16 {
            0
        } else {
            lead.clamp(-7 * 16, 7 * 16) * (OCTAVE / 16)
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Vacant,
    /// Vacant, but its number is still in the window's queue.
    Abandoned,
    Window,
    Main,
}

#[derive(Clone, Copy, Default)]
struct Node {
    /// When the entry was last seen to be used. In the window: the use before the one that added it.
    last_used: u32,
    worth: Worth,
    frequency: u8,
    place: Place,
}

#[derive(Clone, Copy)]
struct Contender {
    slot: u32,
    score: i32,
    worth: Worth,
}

impl Contender {
    #[inline]
    fn beats(self, other: Self) -> bool {
        self.score + self.worth.lead_over(other.worth) > other.score
    }
}

#[derive(Default)]
pub(crate) struct Adaptive {
    now: u32,
    window_len: u32,
    main_len: u32,
    /// The slot at which sampling goes on.
    hand: u32,
    window_target: f32,
    /// An estimate of how long an idle entry would last under LRU.
    lru_reach: f32,
    nodes: Vec<Node>,
    /// One bit for each slot in the main area.
    main: Vec<u64>,
    window: VecDeque<u32>,
    history: History,
}

impl Adaptive {
    #[inline]
    fn len(&self) -> u32 {
        self.window_len + self.main_len
    }

    /// A recursion reuses what it has just made, and a miss there costs a whole subtree, so it gets
    /// nearly all the room as window.
    #[inline]
    fn window_limit(&self, recursive: bool) -> u32 {
        let len = self.len();
        let limit = if recursive {
            len - len / 64
        } else {
            self.window_target.max(len as f32 * WINDOW_SHARE.0) as u32
        };
        limit.max(1)
    }

    #[inline]
    fn resize_window(&mut self, change: f32) {
        let len = self.len() as f32;
        self.window_target = (self.window_target + change)
            .max(len * WINDOW_SHARE.0)
            .min(len * WINDOW_SHARE.1);
    }

    pub fn insert(&mut self, slot: u32, hash: u32, worth: Worth, recursive: bool) {
        self.now = self.now.wrapping_add(1);
        let unseen = self.len().saturating_mul(UNSEEN_GAP).min(u32::MAX / 2);
        let (mut gap, mut frequency) = (unseen, 1);
        if let Some((since, earlier)) = self.history.take(hash, self.now) {
            (gap, frequency) = (since.min(unseen), (earlier + 1).min(MAX_FREQUENCY));
            self.resize_window(if (gap as f32) < self.lru_reach {
                1.0
            } else {
                -SHRINK
            });
        }
        let node = grow_to(&mut self.nodes, slot, Node::default);
        if node.place != Place::Abandoned {
            self.window.push_back(slot);
        }
        *node = Node {
            last_used: self.now.wrapping_sub(gap),
            worth,
            frequency,
            place: Place::Window,
        };
        self.window_len += 1;

        // The cache had room, or the window is shrinking: the oldest moves on unopposed.
        if self.window_len > self.window_limit(recursive) {
            let oldest = self.oldest_in_window();
            self.promote(oldest, self.window_len);
        }
    }

    #[inline]
    pub fn remove(&mut self, slot: u32) -> Worth {
        let node = &mut self.nodes[slot as usize];
        if node.place == Place::Main {
            node.place = Place::Vacant;
            self.main[slot as usize / 64] &= !(1 << (slot % 64));
            self.main_len -= 1;
        } else {
            let first = self.window.pop_front_if(|first| *first == slot).is_some();
            node.place = if first {
                Place::Vacant
            } else {
                Place::Abandoned
            };
            self.window_len -= 1;
        }
        node.worth
    }

    /// The window must not be empty.
    #[inline]
    fn oldest_in_window(&mut self) -> u32 {
        loop {
            let slot = self.window[0];
            let node = &mut self.nodes[slot as usize];
            if node.place == Place::Window {
                return slot;
            }
            node.place = Place::Vacant;
            self.window.pop_front();
        }
    }

    /// Moves the window's oldest entry to the main area.
    #[inline]
    fn promote(&mut self, slot: u32, idle: u32) {
        self.window.pop_front();
        let node = &mut self.nodes[slot as usize];
        (node.place, node.last_used) = (Place::Main, self.now.wrapping_sub(idle));
        *grow_to(&mut self.main, slot / 64, || 0) |= 1 << (slot % 64);
        self.window_len -= 1;
        self.main_len += 1;
    }

    /// The slot to evict. `take_mark` says whether a slot was hit since it was last asked about.
    #[inline]
    pub fn victim(&mut self, take_mark: impl Fn(u32) -> bool, recursive: bool) -> u32 {
        if self.main_len == 0 {
            return self.oldest_in_window();
        }
        let weakest = self.weakest_in_main(&take_mark);
        if self.window_len < self.window_limit(recursive) {
            return weakest.slot;
        }
        let slot = self.oldest_in_window();
        let node = &mut self.nodes[slot as usize];
        let (gap, idle) = if take_mark(slot) {
            node.frequency = (node.frequency + 1).min(MAX_FREQUENCY);
            (0, 0)
        } else {
            (
                self.now
                    .wrapping_sub(node.last_used)
                    .saturating_sub(self.window_len),
                self.window_len,
            )
        };
        node.last_used = self.now.wrapping_sub(idle);
        if self.contender(slot, gap).beats(weakest) {
            self.promote(slot, idle);
            weakest.slot
        } else {
            slot
        }
    }

    #[inline]
    fn contender(&self, slot: u32, gap: u32) -> Contender {
        let Node {
            worth, frequency, ..
        } = self.nodes[slot as usize];
        // Marks are read late, so short gaps are not known well enough to tell apart.
        let gap = gap as f32 + (self.len() / 8 + 1) as f32;
        Contender {
            slot,
            score: log(f32::from(frequency)) - log(gap),
            worth,
        }
    }

    /// The main area must not be empty.
    #[inline]
    fn weakest_in_main(&mut self, take_mark: &impl Fn(u32) -> bool) -> Contender {
        let samples = SAMPLES.min(self.main_len);
        let reach = self.lru_reach as u32;
        let mut weakest: Option<Contender> = None;
        let (mut distant_hits, mut out_of_reach) = (0_u8, 0_u8);
        for _ in 0..samples {
            let slot = self.advance_hand();
            let node = &mut self.nodes[slot as usize];
            let mut idle = self.now.wrapping_sub(node.last_used);
            if take_mark(slot) {
                distant_hits += u8::from(idle > reach);
                node.frequency = (node.frequency + 1).min(MAX_FREQUENCY);
                (node.last_used, idle) = (self.now, 0);
            }
            out_of_reach += u8::from(idle > reach);
            let contender = self.contender(slot, idle);
            if weakest.is_none_or(|weakest| weakest.beats(contender)) {
                weakest = Some(contender);
            }
        }
        if distant_hits > 0 {
            self.resize_window(-SHRINK * f32::from(distant_hits));
        }
        // LRU would give the room of the entries beyond its reach to newcomers. A moving average
        // over some 64 evictions finds the reach at which the two amounts agree.
        let spare = self.main_len as f32 * f32::from(out_of_reach) / SAMPLES as f32;
        self.lru_reach += (self.window_len as f32 + spare - self.lru_reach) / 64.0;
        weakest.expect("the main area is not empty")
    }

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

    /// Notes a victim in the history.
    #[inline]
    pub fn remember(&mut self, slot: u32, hash: u32) {
        let node = self.nodes[slot as usize];
        let idle = match node.place {
            Place::Main => self.now.wrapping_sub(node.last_used),
            _ => self.now.wrapping_sub(node.last_used).min(self.window_len),
        };
        self.history.fit(self.len());
        self.history.put(hash, self.now, idle, node.frequency);
    }
}
