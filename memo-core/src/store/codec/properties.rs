//! Round trips and injectivity over all of serde's data model, on random values that differ little.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::fingerprint::exact as fingerprint;
use super::format::tag;
use super::{Blob, decode, encode};

/// A float that is equal to another by its bits.
macro_rules! by_bits {
    ($($name:ident($float:ty)),*) => {$(
        #[derive(Debug, Serialize, Deserialize)]
        struct $name($float);

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.0.to_bits() == other.0.to_bits()
            }
        }
    )*};
}
by_bits!(Narrow(f32), Wide(f64));

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Marker;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Pair(Value, Value);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Fields {
    first: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    second: Option<Option<Value>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Value {
    Unit,
    Units(Option<()>, Option<Marker>, Vec<()>),
    Unsigned(u8, u64, u128),
    Signed(i8, i64, i128),
    Floats(Narrow, Wide),
    Texts(String, char, String),
    Bytes(Blob<Vec<u8>>, Vec<u8>),
    Lists(Vec<Vec<bool>>),
    Pair(Box<Pair>),
    Fields(Box<Fields>),
    Map { entries: BTreeMap<Vec<u8>, Value> },
}

/// Next to a power of two or to the first tag, where the length of the encoding changes.
fn number(random: &mut Rng) -> u128 {
    let edge = match random.u8(..4) {
        0 => 1 << random.u8(..128),
        1 => tag::UINT.into(),
        _ => 0_u128,
    };
    edge.wrapping_sub(random.u128(..2))
}

fn few<T, C: FromIterator<T>>(random: &mut Rng, item: impl Fn(&mut Rng) -> T) -> C {
    (0..random.u8(..3)).map(|_| item(random)).collect()
}

fn value(r: &mut Rng, depth: u8) -> Value {
    // Content that looks like structure.
    let byte = |r: &mut Rng| [0, tag::TEXT, tag::END][r.usize(..3)];
    let letter = |r: &mut Rng| char::from(byte(r));
    let inner = |r: &mut Rng| value(r, depth - 1);
    match r.u8(..if depth == 0 { 8 } else { 11 }) {
        0 => Value::Unit,
        1 => Value::Units(
            r.bool().then_some(()),
            r.bool().then_some(Marker),
            few(r, |_| ()),
        ),
        2 => Value::Unsigned(number(r) as _, number(r) as _, number(r)),
        3 => Value::Signed(number(r) as _, number(r) as _, number(r) as _),
        4 => Value::Floats(
            Narrow(f32::from_bits(!number(r) as _)),
            Wide(f64::from_bits(!number(r) as _)),
        ),
        5 => Value::Texts(few(r, letter), letter(r), few(r, letter)),
        6 => Value::Bytes(Blob(few(r, byte)), few(r, byte)),
        7 => Value::Lists(few(r, |r| few(r, Rng::bool))),
        8 => Value::Pair(Box::new(Pair(inner(r), inner(r)))),
        9 => Value::Fields(Box::new(Fields {
            first: inner(r),
            second: r.bool().then(|| r.bool().then(|| inner(r))),
        })),
        _ => Value::Map {
            entries: few(r, |r| (few(r, byte), inner(r))),
        },
    }
}

fn values(count: usize) -> impl Iterator<Item = Value> {
    let mut random = Rng::with_seed(11);
    (0..count).map(move |_| value(&mut random, 3))
}

/// So no two values share an encoding.
#[test]
fn every_value_comes_back_bit_for_bit() {
    for value in values(10_000) {
        assert_eq!(decode::<Value>(&encode(&value).unwrap()).unwrap(), value);
    }
}

#[test]
fn values_share_a_fingerprint_only_if_they_are_equal() {
    let mut seen = HashMap::new();
    for value in values(10_000) {
        let copy: Value = decode(&encode(&value).unwrap()).unwrap();
        let first = seen.entry(fingerprint(&copy).unwrap()).or_insert(copy);
        assert_eq!(*first, value);
        assert!(seen.contains_key(&fingerprint(&value).unwrap()));
    }
    assert!((3_000..9_000).contains(&seen.len()), "{}", seen.len());
}

#[test]
fn damaged_bytes_give_an_error_or_a_whole_value_and_never_a_panic() {
    let mut random = Rng::with_seed(12);
    let mut refused = 0;
    for value in values(10_000) {
        let mut bytes = encode(&value).unwrap();
        let at = random.usize(..bytes.len());
        match random.u8(..4) {
            0 => bytes[at] ^= 1 << random.u8(..8),
            1 => bytes[at] = random.u8(tag::UINT..),
            2 => bytes.insert(at, random.u8(..)),
            _ => _ = bytes.remove(at),
        }
        match decode::<Value>(&bytes) {
            Ok(other) => assert_eq!(decode::<Value>(&encode(&other).unwrap()).unwrap(), other),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 5_000);
}
