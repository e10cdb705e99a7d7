//! The bits of a lock's state word. Below these flags, each of `groups` groups of readers has one.

pub const LOCKED: u64 = 1 << 63;
pub const FENCED: u64 = 1 << 62;
/// No writer has met another thread's reads since a reader last checked.
pub const QUIET: u64 = 1 << 61;
/// A writer gave up on a change that had to be made, so nobody may rely on the data.
pub const POISONED: u64 = 1 << 60;
/// The first thread of the one group that is present may write without setting `LOCKED`.
pub const EXCLUSIVE: u64 = 1 << 59;

pub const fn all_absent(groups: usize) -> u64 {
    (1 << groups) - 1
}

/// The bits of a lock's state that send the reader with this index down the slow path.
pub const fn slow_path_bits(index: usize, groups: usize) -> u64 {
    let exclusive = if index < groups { 0 } else { EXCLUSIVE };
    LOCKED | FENCED | POISONED | exclusive | 1 << (index % groups)
}

/// The state of a lock that is exclusive to the thread with this index, or one that no lock has.
pub const fn exclusive_state(index: usize, groups: usize) -> u64 {
    match index < groups {
        true => EXCLUSIVE | (all_absent(groups) ^ 1 << index),
        false => EXCLUSIVE | FENCED,
    }
}
