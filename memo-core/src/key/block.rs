//! `Vec<u32>` hashes its items as one block of bytes, so a list of references to them must too.

use std::hash::Hasher;

/// A longer block is gathered on the heap.
const SHORT: usize = 256;

#[inline]
pub fn is_integer<T>() -> bool {
    macro_rules! is_one_of {
        ($($integer:ty)*) => { $(typeid::of::<T>() == typeid::of::<$integer>())||* };
    }
    is_one_of!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize)
}

/// Gathers the bytes that are hashed into it.
pub struct Block {
    len: usize,
    short: [u8; SHORT],
    long: Vec<u8>,
}

impl Block {
    #[inline]
    pub fn new() -> Self {
        Self {
            len: 0,
            short: [0; SHORT],
            long: Vec::new(),
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.short.get(..self.len).unwrap_or(&self.long)
    }
}

impl Hasher for Block {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        match self.short.get_mut(self.len..self.len + bytes.len()) {
            Some(free) => free.copy_from_slice(bytes),
            None => {
                if self.long.is_empty() {
                    self.long.extend_from_slice(&self.short[..self.len]);
                }
                self.long.extend_from_slice(bytes);
            }
        }
        self.len += bytes.len();
    }

    fn finish(&self) -> u64 {
        unreachable!("keys only write to a hasher")
    }
}
