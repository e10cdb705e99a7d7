//! How a store follows tags and dependencies.
//!
//! A *marker* is a small record that stands for a tag or for keys of a function. Its owner is a random
//! token, which each dependent result keeps. A change removes the marker, so no dependent matches it
//! again, and a store that loses a marker loses nothing but time.
//!
//! Markers are the results of a function of their own, the store's *marker function*. Its log tells
//! running processes which ones have changed.

use std::any::Any;
use std::fmt::Display;
use std::sync::Arc;

use once_cell::sync::Lazy;
use twox_hash::XxHash3_64;

use super::entry::{KEEP_UNUSED, StoredEntry, finished, time_since_write};
use super::health::in_time;
use super::identity::Identity;
use super::keyspace::Keyspace;
use super::local::LocalCache;
use super::log::{self, Invalidation, InvalidationLog, Position};
use super::trim;
use super::write::write_if;
use crate::cache::dependency::registry::{ANY, Selection};
use crate::cache::dependency::{LeafKind, Registry, tag};
use crate::store::backend::{Expect, RecordId, Stored, millis};
use crate::store::background::block_on;
use crate::store::{Error, Kind, Owner, Store};

/// How many tokens a process remembers between two changes.
const MAX_KNOWN: usize = 4096;
const BYTES_PER_MARKER: u64 = 320;

/// A marker's number, and its token.
pub(super) type MarkerToken = (u64, Owner);

/// The markers of other functions' keys, on which results from a store depend.
pub(super) static KEYS: Lazy<Arc<Registry>> = Lazy::new(|| Registry::new(LeafKind::Keys));

pub(super) const VERSION: &str = "1";
pub(super) static IDENTITY: Lazy<Identity> =
    Lazy::new(|| Identity::of_version("memo:markers".into(), VERSION));

/// Which of a function's changes remove a marker.
pub(super) enum MarkerScope<'a> {
    Key(&'a [u8]),
    /// Those that name no key, such as `clear`.
    AllKeys,
    AnyKey,
}

pub(super) fn number(digest: &str, scope: &MarkerScope<'_>) -> u64 {
    let (seed, key) = match scope {
        MarkerScope::Key(key) => (0, *key),
        MarkerScope::AllKeys => (1, &[][..]),
        MarkerScope::AnyKey => (2, &[][..]),
    };
    XxHash3_64::oneshot_with_seed(seed, &[digest.as_bytes(), key].concat()).min(ANY - 1)
}

pub(super) fn invalidation(number: u64) -> Invalidation {
    Invalidation::Key(number.to_le_bytes().into())
}

pub(super) fn version_of(digest: &str) -> u64 {
    XxHash3_64::oneshot(digest.as_bytes())
}

/// While a function has this record, its changes go to the marker function too. Its dependents keep
/// its token.
fn followed_id(store: &Store, version: u64) -> Result<RecordId, Error> {
    RecordId::new(
        store.namespace(),
        Kind::Bulletin,
        "followed",
        format!("{version:016x}"),
    )
}

/// Which records some numbers stand for.
#[derive(Clone, Copy)]
pub(super) enum MarkerKind {
    Dependency,
    Version,
}

/// What the marker function must be told of a function's invalidations, once those are published.
pub(super) async fn invalidations_for(
    store: &Store,
    digest: &str,
    invalidations: &[Invalidation],
) -> Result<Vec<Invalidation>, Error> {
    if invalidations.is_empty()
        || in_time(store.get(&followed_id(store, version_of(digest))?))
            .await?
            .is_none()
    {
        return Ok(Vec::new());
    }
    let scopes = invalidations.iter().map(|invalidation| {
        invalidation
            .key()
            .map_or(MarkerScope::AllKeys, MarkerScope::Key)
    });
    Ok((scopes.chain([MarkerScope::AnyKey]))
        .map(|scope| invalidation(number(digest, &scope)))
        .collect())
}

/// [`log::exchange`] for the marker function. The first append beats the runs that have yet to get
/// a token, and the second reaches those who read a result before its marker went.
pub(super) async fn exchange(
    store: &Store,
    invalidations: &[Invalidation],
) -> Result<Vec<(InvalidationLog, Position)>, Error> {
    // Too many invalidations have been folded into this one, so all markers go.
    let invalidations = if invalidations.contains(&Invalidation::Local) {
        &[Invalidation::Everything]
    } else {
        invalidations
    };
    let mut appends = vec![log::exchange(store, &IDENTITY, invalidations).await?];
    let (keyspace, mut had_dependents) = (
        Keyspace::new(store.clone(), &IDENTITY, appends[0].1)?,
        false,
    );
    for number in invalidations.iter().filter_map(Invalidation::key) {
        had_dependents |= keyspace.remove_any(&keyspace.id(number)).await?.is_some();
    }
    if had_dependents {
        appends.push(log::exchange(store, &IDENTITY, invalidations).await?);
    }
    Ok(appends)
}

async fn read_all(store: &Store, ids: &[RecordId]) -> Result<Vec<Option<Stored>>, Error> {
    let mut records = Vec::with_capacity(ids.len());
    for some in ids.chunks(1000) {
        match some {
            [id] => records.push(in_time(store.get(id)).await?),
            _ => records.extend(in_time(store.backend().get_many(some)).await?),
        }
    }
    Ok(records)
}

/// Makes a record with no value unless there is one, and keeps it from expiring. Returns its owner.
async fn keep(store: &Store, id: &RecordId, mut found: Option<Stored>) -> Result<Owner, Error> {
    loop {
        let owner = match &found {
            Some(record) if time_since_write(record) < KEEP_UNUSED / 32 => return Ok(record.owner),
            Some(record) => record.owner,
            None => Owner::random()?,
        };
        let draft = finished(owner, &[], millis(KEEP_UNUSED * 2));
        if write_if(store, id, found.as_ref().map(Expect::unchanged), &draft).await? {
            return trim::charge(store, BYTES_PER_MARKER).await.map(|()| owner);
        }
        found = in_time(store.get(id)).await?;
    }
}

/// For the marker function's keyspace.
impl Keyspace {
    fn known_token(&self, number: u64) -> Option<Owner> {
        self.tokens.lock().get(&number).copied()
    }

    fn remember(&self, (number, token): MarkerToken) {
        let mut tokens = self.tokens.lock();
        if tokens.len() >= MAX_KNOWN {
            tokens.clear();
        }
        tokens.insert(number, token);
    }

    fn ids(
        &self,
        of: MarkerKind,
        numbers: impl Iterator<Item = u64>,
    ) -> Result<Vec<RecordId>, Error> {
        let id = |number: u64| match of {
            MarkerKind::Dependency => Ok(self.id(&number.to_le_bytes())),
            MarkerKind::Version => followed_id(&self.store, number),
        };
        numbers.map(id).collect()
    }

    /// Whether the markers still have these tokens.
    pub(super) async fn has_tokens(
        &self,
        of: MarkerKind,
        tokens: &[MarkerToken],
    ) -> Result<bool, Error> {
        let is_unknown = |&(number, token): &MarkerToken| self.known_token(number) != Some(token);
        let unknown: Vec<_> = tokens.iter().copied().filter(is_unknown).collect();
        let ids = self.ids(of, unknown.iter().map(|token| token.0))?;
        for ((token, id), record) in unknown
            .into_iter()
            .zip(&ids)
            .zip(read_all(&self.store, &ids).await?)
        {
            if record.as_ref().is_none_or(|record| record.owner != token.1) {
                return Ok(false);
            }
            // A store that refuses writes still has the answer.
            let _ = keep(&self.store, id, record).await;
            self.remember(token);
        }
        Ok(true)
    }

    /// The tokens of these markers, which are made if need be.
    pub(super) async fn tokens(
        &self,
        of: MarkerKind,
        numbers: &[u64],
    ) -> Result<Vec<MarkerToken>, Error> {
        let (mut tokens, mut unknown) = (Vec::new(), Vec::new());
        for &number in numbers {
            match self.known_token(number) {
                Some(token) => tokens.push((number, token)),
                None => unknown.push(number),
            }
        }
        let ids = self.ids(of, unknown.iter().copied())?;
        for ((number, id), record) in unknown
            .into_iter()
            .zip(&ids)
            .zip(read_all(&self.store, &ids).await?)
        {
            let token = (number, keep(&self.store, id, record).await?);
            self.remember(token);
            tokens.push(token);
        }
        Ok(tokens)
    }
}

/// What a process does about the marker function's invalidations.
pub(super) struct Dependents;

impl LocalCache for Dependents {
    fn forget(&self, name: &[u8]) {
        let number = name.try_into().map(u64::from_le_bytes);
        for registry in [&*KEYS, tag::registry()] {
            registry.change(number.map_or(Selection::All, Selection::One), None);
        }
    }

    fn clear(&self) {
        self.forget(&[]);
    }

    fn decode(&self, _: &StoredEntry<'_>) -> Option<[Box<dyn Any>; 2]> {
        None
    }

    fn fail(&self, _: &Error) {}
}

impl Store {
    /// Does what [`invalidate_tag`](crate::invalidate_tag) does, for this store alone, in a program
    /// that has none of its functions. Running processes hear of it within a second.
    pub fn invalidate_tag(&self, tag: impl Display) -> Result<(), Error> {
        block_on(self.invalidate_tag_async(tag.to_string()))
    }

    /// [`Store::invalidate_tag`] without blocking the thread.
    pub async fn invalidate_tag_async(&self, tag: impl Display) -> Result<(), Error> {
        let invalidations = [invalidation(tag::id_of(&tag))];
        exchange(self, &invalidations).await.map(drop)
    }
}
