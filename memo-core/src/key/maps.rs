//! Maps and sets as keys, where `std` gives them no `Hash`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::{FoldHasher, RandomState};
use once_cell::sync::Lazy;

use super::{ByBits, Key};

/// A sum of the items' hashes, which is the same in any order.
fn hash_unordered<T>(
    items: impl Iterator<Item = T>,
    hasher: &mut impl Hasher,
    hash_item: impl Fn(T, &mut FoldHasher<'_>),
) {
    static SEED: Lazy<RandomState> = Lazy::new(RandomState::default);
    let hashes = items.map(|item| {
        let mut hasher = SEED.build_hasher();
        hash_item(item, &mut hasher);
        hasher.finish()
    });
    hasher.write_u64(hashes.fold(0, u64::wrapping_add));
}

#[diagnostic::do_not_recommend]
impl<T: Hash + Eq, S: BuildHasher> Key<ByBits<()>> for HashSet<T, S> {
    fn hash_key<H: Hasher>(&self, hasher: &mut H) {
        hash_unordered(self.iter(), hasher, |item, hasher| item.hash(hasher));
    }

    fn same_key(&self, other: &Self) -> bool {
        self == other
    }
}

macro_rules! map_key {
    ([$($generics:tt)*] $map:ty, $value_marker:ty) => {
        #[diagnostic::do_not_recommend]
        impl<M, V: Key<$value_marker>, $($generics)*> Key<ByBits<M>> for $map {
            fn hash_key<H: Hasher>(&self, hasher: &mut H) {
                hash_unordered(self.iter(), hasher, |(key, value), hasher| {
                    key.hash(hasher);
                    value.hash_key(hasher);
                });
            }

            fn same_key(&self, other: &Self) -> bool {
                let is_in_other = |(key, ours): (&K, &V)| {
                    other.get(key).is_some_and(|theirs| ours.same_key(theirs))
                };
                self.len() == other.len() && self.iter().all(is_in_other)
            }
        }
    };
}
map_key!([K: Hash + Eq, S: BuildHasher] HashMap<K, V, S>, M);
map_key!([K: Hash + Ord] BTreeMap<K, V>, ByBits<M>);
