//! A lossy memory of evicted keys: when each was last used, and how often.

/// A record is 12 bits of the key's hash, 4 of frequency and 16 of time. Zero is no record.
#[derive(Default)]
pub(super) struct History {
    records: Box<[u32]>,
    /// Times are kept in units of `1 << shift` insertions, at most 1/256 of the shard's size.
    shift: u32,
}

impl History {
    /// Two records an entry: as far back as 8 bytes an entry can see.
    #[cold]
    fn reset(&mut self, entries: u32) {
        let records = entries as usize * 2;
        *self = Self {
            records: vec![0; records].into(),
            shift: records.ilog2().saturating_sub(9).min(16),
        };
    }

    #[inline]
    fn place(&mut self, hash: u32) -> Option<&mut u32> {
        self.records
            .get_mut(((u64::from(hash) * self.records.len() as u64) >> 32) as usize)
    }

    /// `entries` is the shard's size, which is at least 1.
    #[inline]
    pub fn put(&mut self, hash: u32, now: u32, idle: u32, frequency: u8, entries: u32) {
        if !(self.records.len() / 8..self.records.len()).contains(&(entries as usize)) {
            self.reset(entries);
        }
        // Half the range of a stored time, so that it cannot wrap before it is overwritten.
        let time = now.wrapping_sub(idle.min(0x7fff << self.shift)) >> self.shift & 0xffff;
        if let Some(record) = self.place(hash) {
            *record = hash << 20 | u32::from(frequency) << 16 | time;
        }
    }

    /// The insertions since the key's last use, and its frequency.
    #[inline]
    pub fn take(&mut self, hash: u32, now: u32) -> Option<(u32, u8)> {
        let record = self
            .place(hash)
            .filter(|record| **record != 0 && **record >> 20 == hash & 0xfff)?;
        let record = std::mem::take(record);
        let ticks = (now >> self.shift).wrapping_sub(record) & 0xffff;
        Some((
            ticks << self.shift | now & ((1 << self.shift) - 1),
            (record >> 16 & 15) as u8,
        ))
    }
}
