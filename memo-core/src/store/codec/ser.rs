//! Values to bytes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::ser::{self, Serialize};

use super::{Fault, MAX_VALUE_BYTES, descend, tag};

type Written = Result<(), Fault>;

/// If `CANONICAL`, whatever has no order of its own is sorted, and size has no limit.
pub(super) struct Encoder<const CANONICAL: bool> {
    pub bytes: Vec<u8>,
    depth: usize,
    /// Writes equal paths, such as `a/b` and `a//b/`, in one way.
    pub cleans_paths: bool,
    is_in_path: bool,
}

/// An open sequence or map.
pub struct Items<'a, const CANONICAL: bool> {
    encoder: &'a mut Encoder<CANONICAL>,
    /// Where each item starts, if they are to be sorted.
    starts: Option<Vec<usize>>,
    is_in_variant: bool,
}

impl<const CANONICAL: bool> Encoder<CANONICAL> {
    #[inline]
    pub(super) fn new(bytes: Vec<u8>) -> Self {
        Encoder {
            bytes,
            depth: 0,
            cleans_paths: false,
            is_in_path: false,
        }
    }

    #[inline]
    pub(super) fn value<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        if CANONICAL && self.cleans_paths {
            self.is_in_path = is_path::<T>();
        }
        value.serialize(self)
    }

    #[inline]
    pub(super) fn check_size(&self, more: usize) -> Written {
        if !CANONICAL && self.bytes.len() + more > MAX_VALUE_BYTES {
            return Err(Fault::new("it is larger than 16 MiB"));
        }
        Ok(())
    }

    #[inline]
    fn tagged(&mut self, tag: u8, bytes: &[u8]) -> Written {
        self.bytes.push(tag);
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    #[inline]
    fn number(&mut self, tag: u8, mut number: u128) -> Written {
        self.bytes.push(tag);
        while number >= 0x80 {
            self.bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.bytes.push(number as u8);
        Ok(())
    }

    #[inline]
    fn with_length(&mut self, tag: u8, bytes: &[u8]) -> Written {
        self.check_size(bytes.len())?;
        // With room for what follows, or the next tag would copy a long text again.
        self.bytes.reserve(bytes.len() + 32);
        self.number(tag, bytes.len() as u128)?;
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    #[inline]
    fn open(&mut self, tag: u8, is_unordered: bool) -> Result<Items<'_, CANONICAL>, Fault> {
        descend(&mut self.depth)?;
        self.bytes.push(tag);
        Ok(Items {
            encoder: self,
            starts: (CANONICAL && is_unordered).then(Vec::new),
            is_in_variant: false,
        })
    }

    fn open_variant(&mut self, variant: &str, tag: u8) -> Result<Items<'_, CANONICAL>, Fault> {
        self.open(tag::MAP, false)?.item(variant)?;
        let mut items = self.open(tag, tag == tag::MAP)?;
        items.is_in_variant = true;
        Ok(items)
    }

    #[inline]
    fn close(&mut self) {
        self.depth -= 1;
        self.bytes.push(tag::END);
    }

    fn sort(&mut self, starts: &[usize]) {
        let Some(&first) = starts.first() else { return };
        let unsorted = self.bytes.split_off(first);
        let ends = starts[1..].iter().copied().chain([first + unsorted.len()]);
        let item = |(start, end): (&usize, usize)| &unsorted[start - first..end - first];
        let mut items: Vec<_> = starts.iter().zip(ends).map(item).collect();
        items.sort_unstable();
        for item in items {
            self.bytes.extend_from_slice(item);
        }
    }
}

impl<const CANONICAL: bool> Items<'_, CANONICAL> {
    #[inline]
    fn item(&mut self, value: &(impl Serialize + ?Sized)) -> Written {
        self.encoder.check_size(0)?;
        if let Some(starts) = &mut self.starts {
            starts.push(self.encoder.bytes.len());
        }
        self.rest_of_item(value)
    }

    #[inline]
    fn rest_of_item(&mut self, value: &(impl Serialize + ?Sized)) -> Written {
        self.encoder.value(value)
    }

    #[inline]
    fn field(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Written {
        self.item(name)?;
        self.rest_of_item(value)
    }

    #[inline]
    fn close(self) -> Written {
        if let Some(starts) = &self.starts {
            self.encoder.sort(starts);
        }
        self.encoder.close();
        if self.is_in_variant {
            self.encoder.close();
        }
        Ok(())
    }
}

/// Serde hands over a path as plain text.
#[inline]
fn is_path<T: ?Sized>() -> bool {
    macro_rules! is_one_of {
        ($($path:ty),*) => { $([typeid::of::<$path>(), typeid::of::<&$path>()].contains(&typeid::of::<T>()))||* };
    }
    is_one_of!(Path, PathBuf, Box<Path>, Arc<Path>, Arc<PathBuf>)
}

/// Serde hands over a hash set, or an iterator over a hash table, as a plain sequence, so only the
/// type's name gives it away.
fn is_unordered<Collection>() -> bool {
    let path = std::any::type_name::<Collection>().split('<').next();
    path.is_some_and(|path| {
        path.ends_with("HashSet")
            || path.ends_with("BinaryHeap")
            || path.starts_with("std::collections::hash")
    })
}

macro_rules! widen {
    ($wide:ident: $($method:ident($narrow:ty)),*) => {$(
        #[inline]
        fn $method(self, number: $narrow) -> Written {
            self.$wide(number.into())
        }
    )*};
}

// It stays "human readable": serde reads flattened and tagged types back as if it were.
impl<'a, const CANONICAL: bool> ser::Serializer for &'a mut Encoder<CANONICAL> {
    type Ok = ();
    type Error = Fault;
    type SerializeSeq = Items<'a, CANONICAL>;
    type SerializeTuple = Items<'a, CANONICAL>;
    type SerializeTupleStruct = Items<'a, CANONICAL>;
    type SerializeTupleVariant = Items<'a, CANONICAL>;
    type SerializeMap = Items<'a, CANONICAL>;
    type SerializeStruct = Items<'a, CANONICAL>;
    type SerializeStructVariant = Items<'a, CANONICAL>;

    widen!(serialize_u128: serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64));
    widen!(serialize_i128: serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64));

    #[inline]
    fn serialize_u128(self, number: u128) -> Written {
        match u8::try_from(number) {
            Ok(small @ ..tag::UINT) => self.tagged(small, &[]),
            _ => self.number(tag::UINT, number),
        }
    }

    #[inline]
    fn serialize_i128(self, number: i128) -> Written {
        match number {
            0.. => self.serialize_u128(number as u128),
            _ => self.number(tag::NEGATIVE, !number as u128),
        }
    }

    fn serialize_bool(self, value: bool) -> Written {
        self.tagged(if value { tag::TRUE } else { tag::FALSE }, &[])
    }

    fn serialize_f32(self, number: f32) -> Written {
        self.tagged(tag::F32, &number.to_le_bytes())
    }

    fn serialize_f64(self, number: f64) -> Written {
        self.tagged(tag::F64, &number.to_le_bytes())
    }

    fn serialize_char(self, character: char) -> Written {
        self.serialize_str(character.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Written {
        if CANONICAL && std::mem::take(&mut self.is_in_path) {
            let clean: PathBuf = Path::new(text).components().collect();
            return clean.serialize(self);
        }
        self.with_length(tag::TEXT, text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Written {
        self.with_length(tag::BYTES, bytes)
    }

    fn serialize_none(self) -> Written {
        self.tagged(tag::NONE, &[])
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        self.open(tag::SOME, false)?.item(value)?;
        self.depth -= 1;
        Ok(())
    }

    fn serialize_unit(self) -> Written {
        self.tagged(tag::UNIT, &[])
    }

    fn serialize_unit_struct(self, _: &str) -> Written {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Written {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Written {
        self.value(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Written {
        let mut items = self.open(tag::MAP, false)?;
        items.field(variant, value)?;
        items.close()
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self::SerializeSeq, Fault> {
        self.open(tag::SEQUENCE, false)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, values: I) -> Written {
        let mut items = self.open(tag::SEQUENCE, CANONICAL && is_unordered::<I>())?;
        values
            .into_iter()
            .try_for_each(|value| items.item(&value))?;
        items.close()
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Self::SerializeSeq, Fault> {
        self.open(tag::SEQUENCE, false)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self::SerializeSeq, Fault> {
        self.open(tag::SEQUENCE, false)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Self::SerializeSeq, Fault> {
        self.open_variant(variant, tag::SEQUENCE)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self::SerializeMap, Fault> {
        self.open(tag::MAP, true)
    }

    #[inline]
    fn serialize_struct(self, _: &str, _: usize) -> Result<Self::SerializeMap, Fault> {
        self.open(tag::MAP, true)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Self::SerializeMap, Fault> {
        self.open_variant(variant, tag::MAP)
    }
}

macro_rules! items {
    ($($kind:ident { $($method:ident($($name:ident)?) => $body:expr),* })*) => {$(
        impl<const CANONICAL: bool> ser::$kind for Items<'_, CANONICAL> {
            type Ok = ();
            type Error = Fault;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &str,)? value: &T) -> Written {
                $body(self, $($name,)? value)
            })*

            #[inline]
            fn end(self) -> Written {
                self.close()
            }
        }
    )*};
}

items! {
    SerializeSeq { serialize_element() => Self::item }
    SerializeTuple { serialize_element() => Self::item }
    SerializeTupleStruct { serialize_field() => Self::item }
    SerializeTupleVariant { serialize_field() => Self::item }
    SerializeStruct { serialize_field(name) => Self::field }
    SerializeStructVariant { serialize_field(name) => Self::field }
    SerializeMap { serialize_key() => Self::item, serialize_value() => Self::rest_of_item }
}
