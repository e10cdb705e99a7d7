//! The tags and limits that encoders and the decoder share.

use super::fault::Fault;

pub(super) const MAX_VALUE_BYTES: usize = 16 << 20;
/// Keeps a deep or damaged value from overflowing the stack.
const MAX_DEPTH: usize = 128;

/// Part of the stored format: a tag never changes its meaning. Numbers and lengths are LEB128.
pub(super) mod tag {
    pub const UINT: u8 = 0xF0;
    /// Followed by `-1 - n`.
    pub const NEGATIVE: u8 = 0xF1;
    /// Followed by the bits, little-endian, as is `F64`.
    pub const F32: u8 = 0xF2;
    pub const F64: u8 = 0xF3;
    pub const FALSE: u8 = 0xF4;
    pub const TRUE: u8 = 0xF5;
    pub const UNIT: u8 = 0xF6;
    pub const NONE: u8 = 0xF7;
    pub const SOME: u8 = 0xF8;
    /// Followed by a length and the bytes, as is `BYTES`. Also a `char` or a unit variant's name.
    pub const TEXT: u8 = 0xF9;
    pub const BYTES: u8 = 0xFA;
    /// Followed by values up to `END`.
    pub const SEQUENCE: u8 = 0xFB;
    /// Followed by keys and values up to `END`. Also a struct, or a variant's name and contents.
    pub const MAP: u8 = 0xFC;
    pub const END: u8 = 0xFD;
}

/// Whether a type is one of these, or a reference to one.
macro_rules! is_one_of {
    ($T:ty: $($type:ty),*) => {{
        let id = typeid::of::<$T>();
        $(id == typeid::of::<$type>() || id == typeid::of::<&$type>())||*
    }};
}
pub(super) use is_one_of;

#[inline]
pub(super) fn descend(depth: &mut usize) -> Result<(), Fault> {
    *depth += 1;
    match *depth {
        ..=MAX_DEPTH => Ok(()),
        _ => Err(Fault::new("it is nested more than 128 levels deep")),
    }
}
