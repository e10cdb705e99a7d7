//! For each shape of argument, on random keys that differ little: two calls share an entry only if
//! their arguments are equal, and the stored key is the argument, to be found by hand as well.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use memo_core::{Cache, memoize};

/// Of any length that is compared in a way of its own, with one odd letter at most.
fn text(random: &mut Rng) -> String {
    let mut letters = vec!['a'; [0, 1, 3, 4, 7, 8, 9, 16, 17, 32, 33][random.usize(..11)]];
    let odd = random.usize(..=letters.len());
    if let Some(letter) = letters.get_mut(odd) {
        *letter = ['b', '\0'][random.usize(..2)];
    }
    letters.into_iter().collect()
}

/// Short enough that `("ab", "")` meets `("a", "b")`.
fn word(random: &mut Rng) -> String {
    list(random, |random| random.char('a'..='b'))
        .iter()
        .collect()
}

/// `Debug` tells these apart, as their bits do.
fn float(random: &mut Rng) -> f64 {
    [0.0, -0.0, 1.0, f64::NAN, f64::INFINITY][random.usize(..5)]
}

fn list<T>(random: &mut Rng, item: impl Fn(&mut Rng) -> T) -> Vec<T> {
    (0..random.u8(..4)).map(|_| item(random)).collect()
}

fn maybe<T>(random: &mut Rng, item: impl Fn(&mut Rng) -> T) -> Option<T> {
    random.bool().then(|| item(random))
}

fn strs(words: &[String]) -> Vec<&str> {
    words.iter().map(String::as_str).collect()
}

/// Each line gives the argument's type, the stored key's, a random key, and that key as an argument.
macro_rules! shapes {
    ($($name:ident: $argument:ty => $stored:ty, |$random:ident| $make:expr, |$key:ident| $borrow:expr;)*) => {$(
        #[test]
        fn $name() {
            // In a table this small a key is often compared with others, whatever their hashes.
            static CACHE: Cache<$stored, String> = Cache::new(6);
            #[memoize(cache = CACHE)]
            fn describe(argument: $argument) -> String {
                format!("{argument:?}")
            }
            let $random = &mut Rng::with_seed(7);
            for _ in 0..3_000 {
                let $key: $stored = $make;
                let description = format!("{:?}", $key);
                let (was_held, hits) = (CACHE.peek(&$key).is_some(), CACHE.stats().hits);
                assert_eq!(describe($borrow), description);
                assert_eq!(CACHE.stats().hits - hits, u64::from(was_held), "{description}");
                assert_eq!(CACHE.peek(&$key), Some(description));
                let mut held = HashSet::new();
                for (key, description) in CACHE.iter() {
                    assert_eq!(format!("{key:?}"), description);
                    assert!(held.insert(description), "one key has two entries");
                }
            }
            assert!(CACHE.stats().hits > 0 && CACHE.stats().evictions > 0);
        }
    )*};
}

type Id = u32;

shapes! {
    borrowed_text: &str => String, |r| text(r), |key| &key;
    owned_text: String => String, |r| text(r), |key| key.clone();
    text_in_a_cow: Cow<'_, str> => String, |r| text(r), |key| Cow::Borrowed(&key);
    path: &Path => PathBuf, |r| word(r).into(), |key| &key;
    bytes: &[u8] => Vec<u8>, |r| text(r).into(), |key| &key;
    optional_text: Option<&str> => Option<String>, |r| maybe(r, word), |key| key.as_deref();
    nested_options: Option<Option<&str>> => Option<Option<String>>,
        |r| maybe(r, |r| maybe(r, word)), |key| key.as_ref().map(Option::as_deref);
    slice_of_text: &[&str] => Vec<String>, |r| list(r, word), |key| &strs(&key);
    vec_of_text: Vec<&str> => Vec<String>, |r| list(r, word), |key| strs(&key);
    array_of_text: [&str; 2] => [String; 2], |r| [word(r), word(r)], |key| [&key[0], &key[1]];
    slice_of_borrowed_integers: &[&Id] => Vec<u32>,
        |r| text(r).repeat(2).chars().map(u32::from).collect(), |key| &key.iter().collect::<Vec<_>>();
    array_of_borrowed_integers: [&u8; 2] => [u8; 2], |r| [r.u8(..4), r.u8(..4)], |key| key.each_ref();
    tuple_of_text: (&str, &str) => (String, String), |r| (word(r), word(r)), |key| (&key.0, &key.1);
    floats: &[f64] => Vec<f64>, |r| list(r, float), |key| &key;
    borrowed_floats: &[&f64] => Vec<f64>, |r| list(r, float), |key| &key.iter().collect::<Vec<_>>();
    float_beside_text: (&str, Option<f32>) => (String, Option<f32>),
        |r| (word(r), maybe(r, |r| float(r) as f32)), |key| (&key.0, key.1);
    floats_in_a_map: &BTreeMap<u8, f64> => BTreeMap<u8, f64>,
        |r| list(r, |r| (r.u8(..2), float(r))).into_iter().collect(), |key| &key;
    floats_deep_inside: &Arc<Vec<(bool, Box<[f64; 1]>)>> => Arc<Vec<(bool, Box<[f64; 1]>)>>,
        |r| Arc::new(list(r, |r| (r.bool(), Box::new([float(r)])))), |key| &key;
}

#[test]
fn hash_maps_share_an_entry_in_whatever_order_they_were_filled() {
    fn sorted(map: &HashMap<u8, f64>) -> String {
        format!("{:?}", BTreeMap::from_iter(map))
    }
    #[memoize(handle, unbounded)]
    fn describe(map: &HashMap<u8, f64>) -> String {
        sorted(map)
    }
    let (random, mut distinct) = (&mut Rng::with_seed(8), HashSet::new());
    for _ in 0..3_000 {
        let map = HashMap::from_iter(list(random, |r| (r.u8(..4), float(r))));
        assert_eq!(describe(&map), sorted(&map));
        distinct.insert(sorted(&map));
    }
    assert_eq!(describe::stats().misses, distinct.len() as u64);
}
