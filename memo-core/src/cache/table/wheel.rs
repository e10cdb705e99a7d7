//! Finds slots whose time has come, in amortised constant time for any mix of deadlines.
//!
//! A slot is filed under the highest hexadecimal digit in which its deadline differs from `floor`.
//! When a list's range begins, its slots are either due or filed again under a lower digit.

use super::grow_to;

const LISTS: usize = 16 * 16;
/// Links from here up stand for the heads of the lists; `END` closes a list.
const HEADS: u32 = u32::MAX - LISTS as u32;
const END: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Neighbours {
    previous: u32,
    next: u32,
}

const UNLINKED: Neighbours = Neighbours {
    previous: END,
    next: END,
};

pub(super) struct Wheel {
    floor: u64,
    heads: [u32; LISTS],
    /// One bit for each list that is not empty.
    occupied: [u64; LISTS / 64],
    /// The list whose range begins at `floor`. It must be emptied before the floor moves on.
    draining: usize,
    links: Vec<Neighbours>,
}

impl Wheel {
    pub fn new() -> Self {
        Self {
            floor: 0,
            heads: [END; LISTS],
            occupied: [0; 4],
            draining: 0,
            links: Vec::new(),
        }
    }

    pub fn insert(&mut self, slot: u32, deadline: u64) {
        let deadline = deadline.max(self.floor);
        let digit = ((deadline ^ self.floor) | 1).ilog2() / 4;
        let list = digit as usize * 16 + (deadline >> (digit * 4)) as usize % 16;
        let next = std::mem::replace(&mut self.heads[list], slot);
        *grow_to(&mut self.links, slot, || UNLINKED) = Neighbours {
            previous: HEADS + list as u32,
            next,
        };
        if next != END {
            self.links[next as usize].previous = slot;
        }
        self.occupied[list / 64] |= 1 << (list % 64);
    }

    /// The slot must be in the wheel.
    pub fn remove(&mut self, slot: u32) {
        let Neighbours { previous, next } = self.links[slot as usize];
        if next != END {
            self.links[next as usize].previous = previous;
        }
        match previous.checked_sub(HEADS).map(|list| list as usize) {
            None => self.links[previous as usize].next = next,
            Some(list) => {
                self.heads[list] = next;
                self.occupied[list / 64] &= !(u64::from(next == END) << (list % 64));
            }
        }
    }

    /// The list to look at next, and the time at which its range begins.
    fn next_list(&self) -> Option<(usize, u64)> {
        if self.heads[self.draining] != END {
            return Some((self.draining, self.floor));
        }
        let word = self.occupied.iter().position(|&bits| bits != 0)?;
        let list = word * 64 + self.occupied[word].trailing_zeros() as usize;
        let shift = list / 16 * 4;
        Some((
            list,
            ((self.floor >> shift & !15) | (list as u64 % 16)) << shift,
        ))
    }

    /// No slot is due before this time.
    pub fn quiet_until(&self) -> u64 {
        self.next_list().map_or(u64::MAX, |(_, start)| start)
    }

    /// A slot that is due, left in the wheel. Deadlines may have moved later since they were filed.
    pub fn due(&mut self, now: u64, deadline_of: impl Fn(u32) -> u64) -> Option<u32> {
        loop {
            (self.draining, self.floor) = self.next_list().filter(|(_, start)| *start <= now)?;
            let slot = self.heads[self.draining];
            let deadline = deadline_of(slot);
            if deadline <= now {
                return Some(slot);
            }
            self.remove(slot);
            self.insert(slot, deadline);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Wheel;

    #[test]
    fn yields_every_due_slot_and_no_other() {
        let mut random = fastrand::Rng::with_seed(2);
        for scale in [4, 12, 40] {
            let (mut wheel, mut now) = (Wheel::new(), 0_u64);
            let mut deadlines = [None::<u64>; 200];
            for _ in 0..20_000 {
                let slot = random.usize(..200);
                let later = (random.u64(..) >> (64 - scale)) >> random.u32(..scale);
                match (deadlines[slot], random.u8(..8)) {
                    (None, forever) => {
                        let deadline = if forever == 0 { u64::MAX } else { now + later };
                        wheel.insert(slot as u32, deadline);
                        deadlines[slot] = Some(deadline);
                    }
                    (Some(_), 0) => {
                        wheel.remove(slot as u32);
                        deadlines[slot] = None;
                    }
                    (Some(old), 1) => deadlines[slot] = Some(old.saturating_add(later)),
                    _ => now += later / 8,
                }
                let earliest = deadlines
                    .iter()
                    .flatten()
                    .min()
                    .map_or(u64::MAX, |&time| time);
                assert!(wheel.quiet_until() <= earliest);
                let due = wheel.due(now, |slot| deadlines[slot as usize].unwrap());
                assert_eq!(due.is_some(), earliest <= now);
                if let Some(slot) = due {
                    assert!(deadlines[slot as usize].take().unwrap() <= now);
                    wheel.remove(slot);
                }
            }
        }
    }
}
