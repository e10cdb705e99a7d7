//! One instantiation of a persisted function: its cache, and how its keys and values become bytes.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::Any;
use std::hash::Hasher;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use once_cell::sync::OnceCell;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::definition::CodeLocation;
use super::entry::StoredEntry;
use super::function::{Function, Leaves};
use super::identity::invalid_input;
use super::local::{LocalCache, Uses};
use super::touch::TouchTimer;
use crate::cache::counts::StoreCount;
use crate::cache::engine::{Change, Control, Engine};
use crate::cache::erased::{Same, same};
use crate::cache::expiry::Lifetimes;
use crate::cache::outcome::Outcome;
use crate::key::query::{Lookup, Query};
use crate::raw::TypeKey;
use crate::scoped::current_sandbox;
use crate::store::codec::RoundTrip;
use crate::store::{Error, codec};

/// Ends the instantiation's digest in a stored key.
const SEPARATOR: u8 = b':';

#[diagnostic::on_unimplemented(
    message = "`persist` cannot store `{Self}`",
    label = "keys and values need `Serialize` and `Deserialize`, and cannot borrow",
    note = "derive both with serde; if it is an argument that does not affect the result, leave it out with `skip(...)`"
)]
pub trait Storable: Sized {
    const SERDE: Serde<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Storable for T {
    const SERDE: Serde<T> = Serde {
        canonical: codec::append_canonical,
        encode: RoundTrip::encode,
        decode: |bytes| codec::decode(bytes),
    };
}

/// A type's serde impls as values, so that their absence is reported once.
pub struct Serde<T> {
    canonical: fn(Vec<u8>, &T) -> Result<Vec<u8>, Error>,
    encode: fn(&RoundTrip<T>, &T) -> Result<Vec<u8>, Error>,
    pub(super) decode: fn(&[u8]) -> Result<T, Error>,
}

pub fn storable<T: Storable>(_: Option<Result<T, ()>>) -> Serde<T> {
    T::SERDE
}

pub fn key_of<Q: Query>(_: &Q) -> Option<Result<Q::Stored, ()>> {
    None
}

pub fn value_of<R, O: Outcome<R>>(_: &O) -> Option<Result<O::Value, ()>> {
    None
}

pub struct PersistedInstance<K: 'static, V: 'static> {
    pub(super) function: &'static Function,
    pub(super) engine: &'static Engine,
    /// What its stored keys begin with.
    prefix: Result<Vec<u8>, Error>,
    keys: Serde<K>,
    pub(super) same: Same,
    invalidate: fn(&Engine, &K),
    pub(super) values: Serde<V>,
    round_trip: RoundTrip<V>,
    /// How many calls have begun to ask the store.
    pub(super) lookups: AtomicU64,
    touch_timer: TouchTimer,
}

/// `None` in a test's sandbox, which starts empty and leaves nothing behind.
pub fn instance<Marker, Q: Query, V: Send + Sync + 'static>(
    function: &'static Function,
    marker: Marker,
    engine: &'static Engine,
    _: &Q,
    (keys, values): (Serde<Q::Stored>, Serde<V>),
    round_trip: RoundTrip<V>,
) -> Option<&'static PersistedInstance<Q::Stored, V>> {
    if current_sandbox().is_some() {
        return None;
    }
    let cell: &OnceCell<_> = function.instances.get(TypeKey::of::<Marker>());
    let make = || {
        let digest = function.definition.instantiation(CodeLocation::of(marker));
        let instance: &PersistedInstance<_, _> = Box::leak(Box::new(PersistedInstance {
            function,
            engine,
            prefix: digest.map(|digest| [digest.as_bytes(), &[SEPARATOR]].concat()),
            keys,
            same: same::<Q>,
            invalidate: |engine, key| _ = engine.invalidate(&StoredKey::<Q>(key, PhantomData)),
            values,
            round_trip,
            lookups: AtomicU64::new(0),
            touch_timer: TouchTimer::new(),
        }));
        (engine.keys().stored).get_or_init(|| Box::new(Leaves::InMemory(function)));
        function.local_caches.lock().push(instance);
        instance
    };
    Some(*cell.get_or_init(make))
}

/// A key that came from the store, looked up as the function's own queries are.
struct StoredKey<'a, Q: Query>(&'a Q::Stored, PhantomData<Q>);

impl<Q: Query> Lookup for StoredKey<'_, Q> {
    type Stored = Q::Stored;

    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Q::hash_stored(self.0, hasher);
    }
    fn matches(&self, stored: &Q::Stored) -> bool {
        Q::same(self.0, stored)
    }
}

impl<K, V> PersistedInstance<K, V> {
    /// The key's stored form. Since that must decode to an equal key, no other key has the same.
    pub(super) fn name(&self, key: &K) -> Result<Vec<u8>, Error> {
        let prefix = self.prefix.as_ref().map_err(Error::clone)?;
        let mut bytes = Vec::with_capacity(128);
        bytes.extend_from_slice(prefix);
        let bytes = (self.keys.canonical)(bytes, key)?;
        match (self.keys.decode)(&bytes[prefix.len()..]) {
            Ok(decoded) if (self.same)(key, &decoded) => Ok(bytes),
            _ => Err(invalid_input(format_args!(
                "a key of type `{}` does not decode back to itself; look for a field that serde \
                 skips, or an untagged enum",
                std::any::type_name::<K>()
            ))),
        }
    }

    /// `None` for another instantiation's.
    fn decode_key(&self, name: &[u8]) -> Option<Result<K, Error>> {
        let prefix = self.prefix.as_ref().ok()?;
        name.strip_prefix(&prefix[..]).map(self.keys.decode)
    }

    pub(super) fn encode(&self, value: &V) -> Result<Vec<u8>, Error> {
        (self.values.encode)(&self.round_trip, value)
    }
}

/// The key in a stored name, of whichever instantiation.
pub(super) fn key_in(name: &[u8]) -> &[u8] {
    let mut parts = name.splitn(2, |&byte| byte == SEPARATOR);
    parts.nth(1).unwrap_or_default()
}

impl<K: Send + Sync, V: Send + Sync> LocalCache for PersistedInstance<K, V> {
    fn forget(&self, name: &[u8]) {
        match self.decode_key(name) {
            Some(Ok(key)) => (self.invalidate)(self.engine, &key),
            Some(Err(_)) => self.clear(),
            None => {}
        }
    }

    fn decode(&self, entry: &StoredEntry<'_>) -> Option<[Box<dyn Any>; 2]> {
        let key = self.decode_key(entry.key)?.ok()?;
        let value = (self.values.decode)(entry.value).ok()?;
        Some([Box::new(key), Box::new(value)])
    }

    fn clear(&self) {
        self.engine.apply(Change::Clear);
    }

    fn begin_touch(&self) -> Option<u64> {
        self.touch_timer.begin(self.engine)
    }

    fn uses_within(&self, span: u64) -> (Uses, Lifetimes) {
        let now = Instant::now();
        let named = |(key, ago): (Box<dyn Any>, u64)| {
            let name = self.name(key.downcast_ref()?).ok()?;
            Some((name, now.checked_sub(Duration::from_nanos(ago))?))
        };
        let uses = self
            .engine
            .keys_used_within(span)
            .into_iter()
            .filter_map(named);
        (uses.collect(), self.engine.tier_options().lifetimes)
    }

    fn fail(&self, error: &Error) {
        self.engine.counters.count_store(StoreCount::Errors);
        self.function.report(error);
    }
}
