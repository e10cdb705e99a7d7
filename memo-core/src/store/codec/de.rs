//! Bytes to values.

use std::mem;

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, Deserialize, DeserializeSeed, IgnoredAny, Visitor};

use super::fault::Fault;
use super::format::{descend, tag};

/// What a decoder noticed of the way in which a type read its value.
#[derive(Default)]
pub(super) struct Observations<'a> {
    /// The encoded names of the fields, other than `None`, that a struct passed over.
    pub ignored: Vec<&'a [u8]>,
    /// Some struct has a field that the value lacked.
    pub has_unfilled: bool,
    /// Serde read part of the value from a copy, where nothing is seen.
    pub has_unseen: bool,
}

impl Observations<'_> {
    /// With no field left to fill, one that was passed over has simply been removed.
    #[inline]
    pub(super) fn call_for_check(&self) -> bool {
        self.has_unseen || self.has_unfilled && !self.ignored.is_empty()
    }
}

pub(super) struct Decoder<'de> {
    rest: &'de [u8],
    depth: usize,
    pub observed: Observations<'de>,
    /// Whether the value that was just read was passed over.
    was_ignored: bool,
}

/// The name by which `serde_json::value::RawValue` asks for the struct that it wrote.
const RAW_JSON: &str = "$serde_json::private::RawValue";

fn malformed() -> Fault {
    Fault::new("it is damaged, or longer than this type")
}

impl<'de> Decoder<'de> {
    #[inline]
    pub(super) fn new(rest: &'de [u8]) -> Self {
        Decoder {
            rest,
            depth: 0,
            observed: Observations::default(),
            was_ignored: false,
        }
    }

    /// The bytes of the next value.
    pub(super) fn next_encoded(&mut self) -> Result<&'de [u8], Fault> {
        let start = self.rest;
        IgnoredAny::deserialize(&mut *self)?;
        Ok(&start[..start.len() - self.rest.len()])
    }

    #[inline]
    pub(super) fn finish(&self) -> Result<(), Fault> {
        self.rest.is_empty().then_some(()).ok_or_else(malformed)
    }

    #[inline]
    fn take<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(malformed)?;
        self.rest = rest;
        Ok(*bytes)
    }

    /// Consumes the tag if it is next.
    #[inline]
    pub(super) fn skip(&mut self, tag: u8) -> bool {
        let rest = self.rest.strip_prefix(&[tag]);
        rest.map(|rest| self.rest = rest).is_some()
    }

    #[inline]
    fn number(&mut self) -> Result<u128, Fault> {
        let mut number = 0;
        for shift in (0..u128::BITS).step_by(7) {
            let [byte] = self.take()?;
            number |= u128::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(malformed())
    }

    #[inline]
    fn bytes(&mut self) -> Result<&'de [u8], Fault> {
        let length = usize::try_from(self.number()?).map_err(|_| malformed())?;
        self.rest.split_off(..length).ok_or_else(malformed)
    }

    #[inline]
    fn text(&mut self) -> Result<&'de str, Fault> {
        str::from_utf8(self.bytes()?).map_err(|_| malformed())
    }

    #[inline]
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        descend(&mut self.depth)?;
        let value = read(self)?;
        self.depth -= 1;
        Ok(value)
    }

    /// Items that the type leaves unread are an error, since it would be another value.
    #[inline]
    fn items<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        let value = self.nested(read)?;
        self.skip(tag::END).then_some(value).ok_or_else(malformed)
    }

    #[inline]
    fn item<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        match self.rest.first() {
            Some(&tag::END) => Ok(None),
            _ => seed.deserialize(self).map(Some),
        }
    }

    /// The name of a field or variant.
    #[inline]
    fn name<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        let has_unseen = self.observed.has_unseen;
        let name = self.item(seed);
        self.observed.has_unseen = has_unseen;
        name
    }

    #[inline]
    fn fields<V: Visitor<'de>>(&mut self, declared: usize, visitor: V) -> Result<V::Value, Fault> {
        if !self.skip(tag::MAP) {
            return self.value(visitor);
        }
        self.items(|decoder| {
            let mut fields = Fields {
                decoder,
                taken: 0,
                name: &[],
            };
            let value = visitor.visit_map(&mut fields)?;
            fields.decoder.observed.has_unfilled |= fields.taken < declared;
            Ok(value)
        })
    }

    #[inline]
    fn value<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value, Fault> {
        match self.take::<1>()?[0] {
            small @ ..tag::UINT => visitor.visit_u64(small.into()),
            tag::UINT => {
                let number = self.number()?;
                match u64::try_from(number) {
                    Ok(number) => visitor.visit_u64(number),
                    Err(_) => visitor.visit_u128(number),
                }
            }
            tag::NEGATIVE => {
                let number = !i128::try_from(self.number()?).map_err(|_| malformed())?;
                match i64::try_from(number) {
                    Ok(number) => visitor.visit_i64(number),
                    Err(_) => visitor.visit_i128(number),
                }
            }
            tag::F32 => visitor.visit_f32(f32::from_le_bytes(self.take()?)),
            tag::F64 => visitor.visit_f64(f64::from_le_bytes(self.take()?)),
            tag::FALSE => visitor.visit_bool(false),
            tag::TRUE => visitor.visit_bool(true),
            tag::UNIT => visitor.visit_unit(),
            tag::NONE => visitor.visit_none(),
            tag::SOME => self.nested(|decoder| visitor.visit_some(decoder)),
            tag::TEXT => visitor.visit_borrowed_str(self.text()?),
            tag::BYTES => visitor.visit_borrowed_bytes(self.bytes()?),
            tag::SEQUENCE => self.items(|decoder| visitor.visit_seq(decoder)),
            tag::MAP => self.items(|decoder| visitor.visit_map(decoder)),
            _ => Err(malformed()),
        }
    }
}

macro_rules! by_tag {
    ($($method:ident($($unused:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $(_: $unused,)* visitor: V) -> Result<V::Value, Fault> {
            self.value(visitor)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Decoder<'de> {
    type Error = Fault;

    /// Serde reads tagged and untagged enums from a copy, where nothing here sees what it ignores.
    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.observed.has_unseen |= self.rest.first() == Some(&tag::MAP);
        self.value(visitor)
    }

    /// Outside [`Fields`], this is the key of a struct with a flattened field, which is read so too.
    #[inline]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.observed.has_unseen = true;
        self.value(visitor)
    }

    #[inline]
    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if !self.skip(tag::F64) {
            return self.value(visitor);
        }
        match f64::from_le_bytes(self.take()?) {
            wide if f64::from(wide as f32) == wide || wide.is_nan() => visitor.visit_f64(wide),
            wide => Err(Fault::new(format_args!("an `f32` would round {wide}"))),
        }
    }

    /// Serde's floats take integers too, but none past 64 bits.
    #[inline]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.skip(tag::UINT) {
            visitor.visit_f64(self.number()? as f64)
        } else if self.skip(tag::NEGATIVE) {
            visitor.visit_f64(-(self.number()?.saturating_add(1) as f64))
        } else {
            self.value(visitor)
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let value = self.value(visitor);
        self.was_ignored = true;
        value
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.rest.first() {
            Some(&(tag::NONE | tag::SOME | tag::UNIT)) => self.value(visitor),
            // A field that has become optional since it was stored.
            _ => self.nested(|decoder| visitor.visit_some(decoder)),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        match name {
            RAW_JSON => self.fields(1, visitor),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.fields(fields.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &[&str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        if self.skip(tag::TEXT) {
            let name = self.text()?;
            // A `#[serde(other)]` variant would take it in.
            if !variants.is_empty() && !variants.contains(&name) {
                return Err(Fault::new(format_args!("the type has no variant {name:?}")));
            }
            visitor.visit_enum(BorrowedStrDeserializer::new(name))
        } else if self.skip(tag::MAP) {
            self.items(|decoder| visitor.visit_enum(decoder))
        } else {
            self.value(visitor)
        }
    }

    by_tag! {
        deserialize_bool() deserialize_char()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_unit() deserialize_unit_struct(&str) deserialize_seq() deserialize_map()
        deserialize_tuple(usize) deserialize_tuple_struct(&str, usize)
    }
}

/// A struct's fields, and what became of them.
struct Fields<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    taken: usize,
    /// The bytes from the latest name on.
    name: &'de [u8],
}

impl<'de> de::MapAccess<'de> for Fields<'_, 'de> {
    type Error = Fault;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        self.name = self.decoder.rest;
        self.decoder.name(seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        let start = self.decoder.rest;
        let value = seed.deserialize(&mut *self.decoder)?;
        if !mem::take(&mut self.decoder.was_ignored) {
            self.taken += 1;
        } else if start.first() != Some(&tag::NONE) {
            let name = &self.name[..self.name.len().saturating_sub(start.len())];
            let ignored = &mut self.decoder.observed.ignored;
            if !ignored.contains(&name) {
                ignored.push(name);
            }
        }
        Ok(value)
    }
}

impl<'de> de::EnumAccess<'de> for &mut Decoder<'de> {
    type Error = Fault;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Fault> {
        Ok((self.name(seed)?.ok_or_else(malformed)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Decoder<'de> {
    type Error = Fault;

    fn unit_variant(self) -> Result<(), Fault> {
        Deserialize::deserialize(self)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Fault> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Fault> {
        self.value(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.fields(fields.len(), visitor)
    }
}

impl<'de> de::SeqAccess<'de> for Decoder<'de> {
    type Error = Fault;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        self.item(seed)
    }
}

impl<'de> de::MapAccess<'de> for Decoder<'de> {
    type Error = Fault;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        self.item(seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        seed.deserialize(self)
    }
}
