//! About how many bytes a key owns. It shows its hasher all that it holds, so this works for any type.

use std::hash::Hasher;

/// A string or list also has a header, and a block of its own.
const OVERHEAD: usize = 32;

/// Counts what it passes on to another hasher.
pub struct Measuring<H> {
    hasher: H,
    pub bytes: usize,
}

impl<H> Measuring<H> {
    #[inline(always)]
    pub fn new(hasher: H) -> Self {
        Self { hasher, bytes: 0 }
    }
}

macro_rules! integers {
    ($($write:ident: $integer:ty),*) => {$(
        #[inline(always)]
        fn $write(&mut self, integer: $integer) {
            self.bytes += size_of::<$integer>();
            self.hasher.$write(integer);
        }
    )*};
}

impl<H: Hasher> Hasher for Measuring<H> {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() + OVERHEAD;
        self.hasher.write(bytes);
    }

    // The signed ones call these.
    integers!(write_u8: u8, write_u16: u16, write_u32: u32, write_u64: u64, write_u128: u128, write_usize: usize);

    #[inline(always)]
    fn finish(&self) -> u64 {
        self.hasher.finish()
    }
}

/// For measuring alone.
pub struct Nothing;

impl Hasher for Nothing {
    #[inline(always)]
    fn write(&mut self, _: &[u8]) {}

    fn finish(&self) -> u64 {
        0
    }
}
