//! Bounds outside the bound is earned. Each time that a recursion meets a state again, it may add a few
//! dozen values.

const CREDIT_PER_HIT: u32 = 64;

/// Hits long ago do not pay for a phase that has none.
const MAX_CREDIT: u32 = 4096;

/// A shard's overflow values.
#[derive(Default)]
pub(crate) struct Overflow {
    pub len: u32,
    /// How many more values have been earned.
    pub credit: u32,
    /// The slot at which eviction goes on. Slots are filled in order, so it meets old values first.
    pub hand: u32,
    pub bytes: u64,
    /// What the shard has taken from the budget, which is at least `bytes`.
    pub charged: u64,
    computed: Option<Box<Sample>>,
}

/// Some of the states that were computed with no credit, so that a recursion which comes back to
/// them after they were evicted earns room too. Row `n` samples one state in `2 << n`, and so reaches
/// twice as far back as the row before it.
struct Sample([[u32; 16]; 16]);

impl Sample {
    /// Notes a state. If it was here already, returns how many states it stands for.
    fn repeats(&mut self, hash: u32) -> u32 {
        let row = ((hash >> 4) | 1 << 15).trailing_zeros();
        let cell = &mut self.0[row as usize][hash as usize % 16];
        if std::mem::replace(cell, hash) == hash {
            2 << row
        } else {
            0
        }
    }
}

impl Overflow {
    #[inline]
    pub fn deposit(&mut self, hits: u32) {
        if self.credit < MAX_CREDIT {
            self.credit += hits.min(MAX_CREDIT / CREDIT_PER_HIT) * CREDIT_PER_HIT;
        }
    }

    /// Says whether there is credit for a value.
    #[inline]
    pub fn earn(&mut self, hash: u32, hits: u32) -> bool {
        self.deposit(hits);
        if self.credit == 0 {
            self.earn_by_repeats(hash);
        }
        self.credit > 0
    }

    #[inline(never)]
    fn earn_by_repeats(&mut self, hash: u32) {
        let sample = self
            .computed
            .get_or_insert_with(|| Box::new(Sample([[0; 16]; 16])));
        self.credit = sample.repeats(hash) * CREDIT_PER_HIT;
    }

    pub fn charged(&self) -> u64 {
        self.charged
    }

    pub fn restart_hand(&mut self) {
        self.hand = 0;
    }
}
