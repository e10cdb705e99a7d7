//! Telling that two references are the very same one.

use std::hash::{Hash, Hasher};

/// Where a reference points, with its length or table of methods if it has one. It stands for the
/// value only while that is borrowed, and is never read through.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Address([usize; 2]);

impl Address {
    #[inline(always)]
    pub fn of<T: ?Sized>(value: &T) -> Self {
        // Hashing is the only stable way to see both halves of a wide pointer.
        let mut words = Words(Self::default());
        std::ptr::from_ref(value).hash(&mut words);
        words.0
    }
}

struct Words(Address);

impl Hasher for Words {
    #[inline(always)]
    fn write_usize(&mut self, word: usize) {
        self.0.0 = [word, self.0.0[0]];
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("a pointer is hashed as words")
    }

    fn finish(&self) -> u64 {
        unreachable!("pointers only write to a hasher")
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;

    use super::Address;

    #[test]
    fn both_halves_of_a_wide_pointer_count() {
        let bytes = [1_u8, 2];
        assert!(Address::of(&bytes[..]) == Address::of(&bytes[..2]));
        assert!(Address::of(&bytes[..1]) != Address::of(&bytes[..2]));
        assert!(Address::of(&bytes[..1]) != Address::of(&bytes[1..]));
        assert!(Address::of::<dyn Debug>(&bytes) != Address::of::<dyn Debug>(&bytes[0]));
    }
}
