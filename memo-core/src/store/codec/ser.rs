//! Values to bytes: serde's data model in the tags of the stored format.
//!
//! What is done with the bytes, and in which order a map's entries go, is up to an [`Output`].

use serde::ser::{self, Serialize};

use super::fault::Fault;
use super::format::{MAX_VALUE_BYTES, descend, tag};

pub(super) type Written = Result<(), Fault>;

/// What a sequence or map stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Container {
    List,
    /// A sequence that serde got from a collection of this type, which may have no order.
    Collection(&'static str),
    /// A sequence whose items were given one by one.
    Sequence,
    Map,
    Struct,
    /// A variant's name and its contents.
    Variant,
}

/// Takes the bytes. The defaults keep everything in the order in which it comes.
pub trait Output: Sized {
    /// What is remembered about a container while it is open.
    type Open;

    fn bytes(&mut self) -> &mut Vec<u8>;
    /// Appends a text or a blob, which may be large.
    fn append(&mut self, bytes: &[u8]) -> Written;
    /// Follows the container's tag.
    fn open(&mut self, container: Container) -> Self::Open;

    fn element<T: Serialize + ?Sized>(to: &mut Items<'_, Self>, element: &T) -> Written;

    #[inline]
    fn key<T: Serialize + ?Sized>(to: &mut Items<'_, Self>, key: &T) -> Written {
        Self::element(to, key)
    }

    #[inline]
    fn value_of_key<T: Serialize + ?Sized>(to: &mut Items<'_, Self>, value: &T) -> Written {
        Self::value(to.encoder, value)
    }

    #[inline]
    fn value<T: Serialize + ?Sized>(to: &mut Encoder<Self>, value: &T) -> Written {
        value.serialize(to)
    }

    /// Precedes the container's end.
    #[inline]
    fn close(&mut self, _: Self::Open) {}

    #[inline]
    fn tag_of_text(&mut self) -> u8 {
        tag::TEXT
    }
}

/// A value as it is stored, up to the limit on its size.
impl Output for Vec<u8> {
    type Open = ();

    #[inline]
    fn bytes(&mut self) -> &mut Vec<u8> {
        self
    }

    #[inline]
    fn append(&mut self, bytes: &[u8]) -> Written {
        check_size(self.len() + bytes.len())?;
        // With room for what follows, or the next tag would copy a long text again.
        self.reserve(bytes.len() + 32);
        self.extend_from_slice(bytes);
        Ok(())
    }

    #[inline]
    fn open(&mut self, _: Container) {}

    #[inline]
    fn element<T: Serialize + ?Sized>(to: &mut Items<'_, Self>, element: &T) -> Written {
        check_size(to.encoder.output.len())?;
        element.serialize(&mut *to.encoder)
    }
}

#[inline]
pub(super) fn check_size(length: usize) -> Written {
    match length {
        ..=MAX_VALUE_BYTES => Ok(()),
        _ => Err(Fault::new("it is larger than 16 MiB")),
    }
}

pub struct Encoder<O> {
    pub(super) output: O,
    pub(super) depth: usize,
}

/// An open sequence or map.
pub struct Items<'a, O: Output> {
    pub(super) encoder: &'a mut Encoder<O>,
    pub(super) open: O::Open,
    is_in_variant: bool,
}

impl<O: Output> Encoder<O> {
    #[inline]
    pub(super) fn new(output: O) -> Self {
        Encoder { output, depth: 0 }
    }

    #[inline]
    pub(super) fn value<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        O::value(self, value)
    }

    #[inline]
    fn tagged(&mut self, tag: u8, rest: &[u8]) -> Written {
        let bytes = self.output.bytes();
        bytes.push(tag);
        bytes.extend_from_slice(rest);
        Ok(())
    }

    #[inline]
    fn number(&mut self, tag: u8, mut number: u128) -> Written {
        let bytes = self.output.bytes();
        bytes.push(tag);
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
        Ok(())
    }

    #[inline]
    fn with_length(&mut self, tag: u8, bytes: &[u8]) -> Written {
        self.number(tag, bytes.len() as u128)?;
        self.output.append(bytes)
    }

    #[inline]
    pub(super) fn begin(&mut self, tag: u8) -> Written {
        descend(&mut self.depth)?;
        self.tagged(tag, &[])
    }

    #[inline]
    pub(super) fn end(&mut self) -> Written {
        self.depth -= 1;
        self.tagged(tag::END, &[])
    }

    #[inline]
    fn open(&mut self, container: Container) -> Result<Items<'_, O>, Fault> {
        self.begin(match container {
            Container::List | Container::Collection(_) | Container::Sequence => tag::SEQUENCE,
            Container::Map | Container::Struct | Container::Variant => tag::MAP,
        })?;
        Ok(Items {
            open: self.output.open(container),
            encoder: self,
            is_in_variant: false,
        })
    }

    fn open_variant(&mut self, variant: &str, container: Container) -> Result<Items<'_, O>, Fault> {
        self.begin(tag::MAP)?;
        self.with_length(tag::TEXT, variant.as_bytes())?;
        let mut items = self.open(container)?;
        items.is_in_variant = true;
        Ok(items)
    }
}

impl<O: Output> Items<'_, O> {
    #[inline]
    fn field(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Written {
        O::key(self, name)?;
        O::value_of_key(self, value)
    }

    #[inline]
    fn close(self) -> Written {
        self.encoder.output.close(self.open);
        if self.is_in_variant {
            self.encoder.end()?;
        }
        self.encoder.end()
    }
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
impl<'a, O: Output> ser::Serializer for &'a mut Encoder<O> {
    type Ok = ();
    type Error = Fault;
    type SerializeSeq = Items<'a, O>;
    type SerializeTuple = Items<'a, O>;
    type SerializeTupleStruct = Items<'a, O>;
    type SerializeTupleVariant = Items<'a, O>;
    type SerializeMap = Items<'a, O>;
    type SerializeStruct = Items<'a, O>;
    type SerializeStructVariant = Items<'a, O>;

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
        let tag = self.output.tag_of_text();
        self.with_length(tag, text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Written {
        self.with_length(tag::BYTES, bytes)
    }

    fn serialize_none(self) -> Written {
        self.tagged(tag::NONE, &[])
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        self.begin(tag::SOME)?;
        self.value(value)?;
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
        let mut items = self.open(Container::Variant)?;
        items.field(variant, value)?;
        items.close()
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self::SerializeSeq, Fault> {
        self.open(Container::Sequence)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, values: I) -> Written {
        let mut items = self.open(Container::Collection(std::any::type_name::<I>()))?;
        values
            .into_iter()
            .try_for_each(|value| O::element(&mut items, &value))?;
        items.close()
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Self::SerializeSeq, Fault> {
        self.open(Container::List)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self::SerializeSeq, Fault> {
        self.open(Container::List)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Self::SerializeSeq, Fault> {
        self.open_variant(variant, Container::List)
    }

    /// A struct with a flattened field comes as a map of unknown length.
    fn serialize_map(self, length: Option<usize>) -> Result<Self::SerializeMap, Fault> {
        self.open(length.map_or(Container::Struct, |_| Container::Map))
    }

    #[inline]
    fn serialize_struct(self, _: &str, _: usize) -> Result<Self::SerializeMap, Fault> {
        self.open(Container::Struct)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Self::SerializeMap, Fault> {
        self.open_variant(variant, Container::Struct)
    }
}

macro_rules! items {
    ($($kind:ident { $($method:ident($($name:ident)?) => $body:expr),* })*) => {$(
        impl<O: Output> ser::$kind for Items<'_, O> {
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
    SerializeSeq { serialize_element() => O::element }
    SerializeTuple { serialize_element() => O::element }
    SerializeTupleStruct { serialize_field() => O::element }
    SerializeTupleVariant { serialize_field() => O::element }
    SerializeStruct { serialize_field(name) => Self::field }
    SerializeStructVariant { serialize_field(name) => Self::field }
    SerializeMap { serialize_key() => O::key, serialize_value() => O::value_of_key }
}
