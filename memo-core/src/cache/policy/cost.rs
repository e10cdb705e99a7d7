//! What a general cache cannot know: how much time an entry saves.

/// The time saved per unit of weight, as a base-2 logarithm in sixteenths.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Cost(i16);

impl Cost {
    /// Below this, differences in run time are mostly the processor's caches at work.
    pub const FLOOR_NANOS: u64 = 1_000;

    #[inline]
    pub fn new(nanos: u64, weight: u64) -> Self {
        if nanos <= Self::FLOOR_NANOS && weight == 1 {
            return Self::default();
        }
        let saved = nanos.max(Self::FLOOR_NANOS) as f32 / Self::FLOOR_NANOS as f32;
        Self(((saved / weight as f32).log2() * 16.0) as i16)
    }

    /// How many doublings this is worth over the other. Under a factor of 4 counts as noise. Over
    /// 128 counts as 128, so that one preempted run, or one old expensive value, ages out.
    #[inline]
    pub(super) fn doublings_over(self, other: Self) -> u32 {
        let lead = i32::from(self.0) - i32::from(other.0);
        if lead < 2 * 16 {
            0
        } else {
            ((lead as u32 + 8) / 16).min(7)
        }
    }
}
