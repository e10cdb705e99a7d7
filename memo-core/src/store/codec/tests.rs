use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::fingerprint::exact as fingerprint;
use super::format::tag;
use super::{decode, decode_own, encode};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Tree {
    Leaf,
    Unsigned(u128),
    Signed(i128),
    Text(char, String),
    Maybe(Option<Option<Box<Tree>>>),
    Branch {
        flag: bool,
        children: BTreeMap<(u8, i16), Tree>,
    },
    List(Vec<Tree>),
}

fn tree(random: &mut fastrand::Rng, depth: u8) -> Tree {
    match random.u8(..if depth == 0 { 6 } else { 9 }) {
        0 => Tree::Leaf,
        1 => Tree::Unsigned(random.u128(..) >> random.u8(..128)),
        2 => Tree::Signed(random.i128(..) >> random.u8(..128)),
        3 => Tree::Text(random.char(..), "é\0".repeat(random.usize(..90))),
        4 => Tree::Maybe(None),
        5 => Tree::Maybe(Some(None)),
        6 => Tree::Maybe(Some(Some(Box::new(tree(random, depth - 1))))),
        7 => Tree::Branch {
            flag: random.bool(),
            children: (0..random.u8(..4))
                .map(|n| ((n, random.i16(..)), tree(random, depth - 1)))
                .collect(),
        },
        _ => Tree::List((0..3).map(|_| tree(random, depth - 1)).collect()),
    }
}

#[test]
fn values_come_back_equal_and_cut_ones_are_errors() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..3000 {
        let value = tree(&mut random, 4);
        let bytes = encode(&value).unwrap();
        assert_eq!(decode::<Tree>(&bytes).unwrap(), value);
        assert!(decode::<Tree>(&bytes[..random.usize(..bytes.len())]).is_err());
    }
}

#[test]
fn floats_keep_their_bits() {
    for number in [f64::NAN, -f64::NAN, -0.0, f64::INFINITY, f64::MIN_POSITIVE] {
        let (wide, narrow): (f64, f32) =
            decode(&encode(&(number, number as f32)).unwrap()).unwrap();
        assert_eq!(wide.to_bits(), number.to_bits());
        assert_eq!(narrow.to_bits(), (number as f32).to_bits());
    }
}

#[test]
fn tagged_and_flattened_types_come_back() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Tagged {
        Peer {
            address: IpAddr,
            #[serde(flatten)]
            rest: BTreeMap<String, Option<Option<u8>>>,
        },
    }
    let value = Tagged::Peer {
        address: [10, 0, 0, 1].into(),
        rest: [("a".into(), Some(None)), ("b".into(), None)].into(),
    };
    assert_eq!(decode::<Tagged>(&encode(&value).unwrap()).unwrap(), value);
}

#[test]
fn fields_go_by_name() {
    #[derive(Serialize)]
    struct Before {
        from: u8,
        to: u8,
    }
    #[derive(Serialize, Deserialize)]
    struct After {
        to: u64,
        from: u64,
    }
    let before = Before { from: 1, to: 2 };
    let after: After = decode(&encode(&before).unwrap()).unwrap();
    assert_eq!((after.from, after.to), (1, 2));
    assert_eq!(fingerprint(&before), fingerprint(&after));
    assert!(decode::<(u8,)>(&encode(&(1, 2)).unwrap()).is_err());
}

#[test]
fn fingerprints_ignore_hash_order_and_nothing_else() {
    let hashed = || {
        let set = || (0..50).collect::<HashSet<u32>>();
        (0..50).map(|n| (n, set())).collect::<HashMap<u32, _>>()
    };
    assert_eq!(fingerprint(&hashed()), fingerprint(&hashed()));
    assert_ne!(fingerprint(&vec![1, 2]), fingerprint(&vec![2, 1]));
    assert_ne!(fingerprint(&("ab", "c")), fingerprint(&("a", "bc")));
    assert_ne!(fingerprint(&Some(None::<u8>)), fingerprint(&None::<u8>));
}

#[test]
fn depth_and_size_are_limited_both_ways() {
    let nest = |depth| (0..depth).fold(Tree::Leaf, |inner, _| Tree::List(vec![inner]));
    assert_eq!(decode::<Tree>(&encode(&nest(64)).unwrap()), Ok(nest(64)));
    assert!(encode(&nest(65)).is_err());
    assert!(decode_own::<serde::de::IgnoredAny>(&[tag::SOME; 100_000]).is_err());
    assert!(encode(&"x".repeat(16 << 20)).is_err());
}

/// Sorted by hand and hashed in one piece, as the format is documented.
fn by_the_book(tag: u8, mut items: Vec<Vec<u8>>) -> Vec<u8> {
    items.sort();
    [vec![tag], items.concat(), vec![tag::END]].concat()
}

fn entry(key: impl Serialize, value: &[u8]) -> Vec<u8> {
    [&encode(&key).unwrap(), value].concat()
}

fn hash(bytes: &[u8]) -> [u8; 16] {
    twox_hash::XxHash3_128::oneshot(bytes).to_be_bytes()
}

#[test]
fn what_is_too_large_to_sort_at_once_has_the_same_fingerprint() {
    #[derive(Serialize)]
    enum Upload<'a> {
        Files {
            zone: u8,
            text: &'a str,
            note: Option<u8>,
            files: &'a HashMap<u32, String>,
            sizes: &'a BinaryHeap<u32>,
            a: &'a str,
        },
    }
    let mut random = fastrand::Rng::with_seed(6);
    let text = "t".repeat(3 << 20);
    let mut file = |n| match n % 1000 {
        7 => "f".repeat(2 << 20 | n as usize),
        _ => "f".repeat(random.usize(..9000)),
    };
    let files: HashMap<_, _> = (0..3000).map(|n| (n, file(n))).collect();
    let sizes: BinaryHeap<_> = (0..400_000).map(|n| u32::MAX - n / 3).collect();
    let (zone, note, a) = (1, None, "a");
    let (text, files, sizes) = (&*text, &files, &sizes);
    let upload = [Upload::Files {
        zone,
        text,
        note,
        files,
        sizes,
        a,
    }];

    let files = files
        .iter()
        .map(|(n, file)| entry(n, &encode(file).unwrap()));
    let sizes = sizes.iter().map(|size| encode(size).unwrap());
    let mut fields = vec![
        entry("zone", &[1]),
        entry("text", &encode(text).unwrap()),
        entry("files", &by_the_book(tag::MAP, files.collect())),
        entry("sizes", &by_the_book(tag::SEQUENCE, sizes.collect())),
        entry("a", &encode(a).unwrap()),
    ];
    let expected = |fields: &Vec<_>| {
        let variant = entry("Files", &by_the_book(tag::MAP, fields.clone()));
        hash(&by_the_book(
            tag::SEQUENCE,
            vec![by_the_book(tag::MAP, vec![variant])],
        ))
    };
    let digests = super::fingerprint::of_value(&upload, true).unwrap();
    assert_eq!(digests.current.map(|byte| !byte), expected(&fields));
    fields.push(entry("note", &[tag::NONE]));
    assert_eq!(digests.of_format_1, expected(&fields));
}

#[test]
fn a_long_list_of_small_structs_has_the_documented_fingerprint() {
    #[derive(Serialize)]
    struct Line {
        quantity: u32,
        note: Option<u32>,
    }
    let line = |quantity| Line {
        quantity,
        note: (quantity % 2 == 0).then_some(1),
    };
    let lines: Vec<_> = (0..200_000).map(line).collect();
    let mut bytes = vec![tag::SEQUENCE];
    for Line { quantity, note } in &lines {
        let note = note.map(|_| entry("note", &[tag::SOME, 1]));
        let quantity = entry("quantity", &encode(quantity).unwrap());
        bytes.extend(by_the_book(
            tag::MAP,
            note.into_iter().chain([quantity]).collect(),
        ));
    }
    bytes.push(tag::END);
    let digests = super::fingerprint::of_value(&lines, false).unwrap();
    assert_eq!(digests.current.map(|byte| !byte), hash(&bytes));
}
