//! Bytes to values.

use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};
use serde::de::{self, DeserializeSeed, Visitor};

use super::{Fault, descend, tag};

pub(super) struct Decoder<'de> {
    rest: &'de [u8],
    depth: usize,
}

fn malformed() -> Fault {
    Fault::new("it is damaged, or longer than this type")
}

impl<'de> Decoder<'de> {
    #[inline]
    pub(super) fn new(rest: &'de [u8]) -> Self {
        Decoder { rest, depth: 0 }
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
    fn skip(&mut self, tag: u8) -> bool {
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
}

impl<'de> de::Deserializer<'de> for &mut Decoder<'de> {
    type Error = Fault;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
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

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.rest.first() {
            Some(&(tag::NONE | tag::SOME | tag::UNIT)) => self.deserialize_any(visitor),
            // A field that has become optional since it was stored.
            _ => self.nested(|decoder| visitor.visit_some(decoder)),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        if self.skip(tag::TEXT) {
            visitor.visit_enum(BorrowedStrDeserializer::new(self.text()?))
        } else if self.skip(tag::MAP) {
            self.items(|decoder| visitor.visit_enum(MapAccessDeserializer::new(decoder)))
        } else {
            self.deserialize_any(visitor)
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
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
