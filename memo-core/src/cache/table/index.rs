//! Maps hashes to slot numbers. A bucket holds tags and numbers in half a cache line, so a hit
//! touches one line here and one in the slots. Removal leaves no tombstones: each bucket counts the
//! entries that overflowed past it.

/// Byte `n` of the header is the 7-bit tag of slot `n`, or `FREE`. Its top byte is the overflow count.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Bucket {
    header: u64,
    slots: [u32; 6],
}

const FREE: u64 = 0x80;
const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
const TAG_TOPS: u64 = 0x0000_8080_8080_8080;

impl Bucket {
    const EMPTY: Self = Self {
        header: TAG_TOPS,
        slots: [0; 6],
    };

    /// A bit for each word that may belong to this hash.
    #[inline]
    fn candidates(&self, hash: u32) -> u64 {
        let difference = self.header ^ (tag(hash) * EACH_BYTE);
        difference.wrapping_sub(EACH_BYTE) & !difference & TAG_TOPS
    }

    #[inline]
    fn overflow(&self) -> u8 {
        (self.header >> 56) as u8
    }

    /// A count that has reached its maximum stays there, since its true value is lost.
    #[inline]
    fn count_overflow(&mut self, change: i64) {
        if self.overflow() != u8::MAX {
            self.header = self.header.wrapping_add_signed(change << 56);
        }
    }
}

#[inline]
fn tag(hash: u32) -> u64 {
    u64::from(hash & 0x7f)
}

#[inline]
fn first_word(bits: u64) -> usize {
    bits.trailing_zeros() as usize / 8
}

#[derive(Default)]
pub(in crate::cache) struct Index(Box<[Bucket]>);

impl Index {
    pub fn with_room_for(entries: usize) -> Self {
        Self(vec![Bucket::EMPTY; (entries * 2).div_ceil(7)].into())
    }

    /// At 3.5 entries to a bucket of 6, three in a hundred are not in their own.
    #[inline]
    pub fn room(&self) -> usize {
        self.0.len() * 7 / 2
    }

    #[inline]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.0.len() as u64) >> 32) as usize
    }

    #[inline]
    fn after(&self, at: usize) -> usize {
        if at + 1 == self.0.len() { 0 } else { at + 1 }
    }

    /// The first slot that may have this hash. With none, `is_absent` says if surely no slot has it.
    #[inline(always)]
    pub fn guess(&self, hash: u32, is_absent: &mut bool) -> Option<u32> {
        let Some(bucket) = self.0.get(self.home(hash)) else {
            *is_absent = true;
            return None;
        };
        let candidates = bucket.candidates(hash);
        if candidates == 0 {
            *is_absent = bucket.overflow() == 0;
            return None;
        }
        bucket.slots.get(first_word(candidates)).copied()
    }

    /// Offers `accept` each slot that may have this hash, until it takes one.
    #[inline]
    pub fn find<T>(&self, hash: u32, mut accept: impl FnMut(u32) -> Option<T>) -> Option<T> {
        let home = self.home(hash);
        let mut at = home;
        loop {
            let bucket = self.0.get(at)?;
            let mut candidates = bucket.candidates(hash);
            while candidates != 0 {
                if let Some(found) = accept(bucket.slots[first_word(candidates)]) {
                    return Some(found);
                }
                candidates &= candidates - 1;
            }
            at = self.after(at);
            if bucket.overflow() == 0 || at == home {
                return None;
            }
        }
    }

    /// The index must have room.
    #[inline]
    pub fn insert(&mut self, hash: u32, slot: u32) {
        let mut at = self.home(hash);
        loop {
            let bucket = &mut self.0[at];
            let free = bucket.header & TAG_TOPS;
            if free != 0 {
                let word = first_word(free);
                bucket.slots[word] = slot;
                bucket.header ^= (FREE | tag(hash)) << (word * 8);
                return;
            }
            bucket.count_overflow(1);
            at = self.after(at);
        }
    }

    /// The slot must be in the index under this hash.
    #[inline]
    pub fn remove(&mut self, hash: u32, slot: u32) {
        let mut at = self.home(hash);
        loop {
            let bucket = &mut self.0[at];
            let mut candidates = bucket.candidates(hash);
            while candidates != 0 {
                let word = first_word(candidates);
                if bucket.slots[word] == slot {
                    bucket.header ^= (FREE | tag(hash)) << (word * 8);
                    return;
                }
                candidates &= candidates - 1;
            }
            bucket.count_overflow(-1);
            at = self.after(at);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Index;

    #[test]
    fn finds_exactly_what_is_in_it_however_hashes_collide() {
        let mut random = fastrand::Rng::with_seed(1);
        for distinct_hashes in [1, 5, u32::MAX] {
            let mut index = Index::with_room_for(400);
            let mut held = [None; 400];
            for _ in 0..20_000 {
                let slot = random.u32(..400);
                let hash = held[slot as usize]
                    .unwrap_or(random.u32(..distinct_hashes).wrapping_mul(0x9e37_79b9));
                let found = index.find(hash, |offered| (offered == slot).then_some(()));
                assert_eq!(found.is_some(), held[slot as usize].take().is_some());
                if found.is_some() {
                    index.remove(hash, slot);
                }
                if found.is_none() || random.u8(..) < 230 {
                    index.insert(hash, slot);
                    held[slot as usize] = Some(hash);
                }
            }
        }
    }
}
