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
    #[inline]
    pub fn fit(&mut self, entries: u32) {
        let wanted = entries as usize * 2;
        if self.records.len() < wanted / 2 + 1 || self.records.len() > wanted * 4 {
            self.reset(wanted.max(2));
        }
    }

    #[cold]
    fn reset(&mut self, records: usize) {
        *self = Self {
            records: vec![0; records].into(),
            shift: records.ilog2().saturating_sub(9),
        };
    }

    #[inline]
    fn place(&mut self, hash: u32) -> Option<&mut u32> {
        self.records
            .get_mut(((u64::from(hash) * self.records.len() as u64) >> 32) as usize)
    }

    #[inline]
    pub fn put(&mut self, hash: u32, now: u32, idle: u32, frequency: u8) {
        // Half the range of a stored time, so that it cannot wrap before it is overwritten.
        let idle = idle.min((0x7fff_u64 << self.shift).try_into().unwrap_or(u32::MAX));
        let time = now.wrapping_sub(idle) >> self.shift & 0xffff;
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
