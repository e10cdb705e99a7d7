//! How a store follows tags and dependencies.
//!
//! A *marker* is a small record that stands for a tag or for keys of a function. Its owner is a random
//! token, which each dependent result keeps. A change removes the marker, so no dependent matches it
//! again, and a store that loses a marker loses nothing but time.
//!
//! Markers are the results of a function of their own, the store's *marker log*. Its bulletin tells
//! running processes which ones have changed.

use std::any::Any;
use std::fmt::Display;
use std::sync::Arc;

use once_cell::sync::Lazy;
use twox_hash::XxHash3_64;

use super::bulletin::{self, Bulletin, Notice, Position};
use super::entry::{Entry, KEEP_UNUSED, finished, time_since_write};
use super::function::Function;
use super::health::in_time;
use super::identity::Identity;
use super::instance::Memory;
use super::shelf::{Shelf, write_if};
use super::trim;
use crate::cache::dependency::registry::{ANY, Selection};
use crate::cache::dependency::{Kind as LeafKind, Registry, tag};
use crate::store::backend::{Expect, RecordId, Stored, millis};
use crate::store::background::block_on;
use crate::store::{Error, Kind, Owner, Store};

/// How many tokens a process remembers between two changes.
const MAX_KNOWN: usize = 4096;
const BYTES_PER_MARKER: u64 = 320;

/// A marker's number, and its token.
pub(super) type Token = (u64, Owner);

/// The markers of other functions' keys, on which results from a store depend.
pub(super) static KEYS: Lazy<Arc<Registry>> = Lazy::new(|| Registry::new(LeafKind::Keys));

pub(super) const LOG_VERSION: &str = "1";
pub(super) static LOG: Lazy<Identity> =
    Lazy::new(|| Identity::of_version("memo:markers".into(), LOG_VERSION));

/// Which of a function's changes remove a marker.
pub(super) enum Reach<'a> {
    Key(&'a [u8]),
    /// Those that name no key, such as `clear`.
    AllKeys,
    AnyKey,
}

pub(super) fn number(digest: &str, reach: &Reach<'_>) -> u64 {
    let (seed, key) = match reach {
        Reach::Key(key) => (0, *key),
        Reach::AllKeys => (1, &[][..]),
        Reach::AnyKey => (2, &[][..]),
    };
    XxHash3_64::oneshot_with_seed(seed, &[digest.as_bytes(), key].concat()).min(ANY - 1)
}

pub(super) fn notice(number: u64) -> Notice {
    Notice::Key(number.to_le_bytes().into())
}

pub(super) fn version_of(digest: &str) -> u64 {
    XxHash3_64::oneshot(digest.as_bytes())
}

/// While a function has this record, its changes go to the marker log too. Its dependents keep its token.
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
pub(super) enum Numbers {
    Markers,
    Versions,
}

/// What the marker log must be told of a function's notices, once those are posted.
pub(super) async fn notices_for(
    store: &Store,
    digest: &str,
    notices: &[Notice],
) -> Result<Vec<Notice>, Error> {
    if notices.is_empty()
        || in_time(store.get(&followed_id(store, version_of(digest))?))
            .await?
            .is_none()
    {
        return Ok(Vec::new());
    }
    let reaches = notices
        .iter()
        .map(|notice| notice.key().map_or(Reach::AllKeys, Reach::Key));
    Ok((reaches.chain([Reach::AnyKey]))
        .map(|reach| notice(number(digest, &reach)))
        .collect())
}

/// [`bulletin::exchange`] for the marker log. The first post beats the runs that have yet to get a
/// token, and the second reaches those who read a result before its marker went.
pub(super) async fn exchange(
    store: &Store,
    notices: &[Notice],
) -> Result<Vec<(Bulletin, Position)>, Error> {
    // Too many notices have been folded into this one, so all markers go.
    let notices = if notices.contains(&Notice::Memory) {
        &[Notice::Everything]
    } else {
        notices
    };
    let mut posts = vec![bulletin::exchange(store, &LOG, notices).await?];
    let (shelf, mut had_dependents) = (Shelf::new(store.clone(), &LOG, posts[0].1)?, false);
    for number in notices.iter().filter_map(Notice::key) {
        had_dependents |= shelf.empty(&shelf.id(number)?).await?.is_some();
    }
    if had_dependents {
        posts.push(bulletin::exchange(store, &LOG, notices).await?);
    }
    Ok(posts)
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

/// For the marker log's.
impl Shelf {
    fn known_token(&self, number: u64) -> Option<Owner> {
        self.tokens.lock().get(&number).copied()
    }

    fn remember(&self, (number, token): Token) {
        let mut tokens = self.tokens.lock();
        if tokens.len() >= MAX_KNOWN {
            tokens.clear();
        }
        tokens.insert(number, token);
    }

    fn ids(&self, of: Numbers, numbers: impl Iterator<Item = u64>) -> Result<Vec<RecordId>, Error> {
        let id = |number: u64| match of {
            Numbers::Markers => self.id(&number.to_le_bytes()),
            Numbers::Versions => followed_id(&self.store, number),
        };
        numbers.map(id).collect()
    }

    /// Whether the markers still have these tokens.
    pub(super) async fn has_tokens(&self, of: Numbers, tokens: &[Token]) -> Result<bool, Error> {
        let is_unknown = |&(number, token): &Token| self.known_token(number) != Some(token);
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
    pub(super) async fn tokens(&self, of: Numbers, numbers: &[u64]) -> Result<Vec<Token>, Error> {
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

impl Function {
    /// For a change that its store has missed. The dependents that came from there still leave memory.
    pub(super) fn forget_dependents(&self, key: Option<&[u8]>) {
        if let Ok(identity) = self.identity() {
            for reach in [key.map_or(Reach::AllKeys, Reach::Key), Reach::AnyKey] {
                KEYS.change(Selection::One(number(&identity.digest, &reach)), None);
            }
        }
    }
}

/// What a process does about the marker log's notices.
pub(super) struct Dependents;

impl Memory for Dependents {
    fn forget(&self, name: &[u8]) {
        let number = name.try_into().map(u64::from_le_bytes);
        for registry in [&*KEYS, tag::registry()] {
            registry.change(number.map_or(Selection::All, Selection::One), None);
        }
    }

    fn clear(&self) {
        self.forget(&[]);
    }

    fn decode(&self, _: &Entry<'_>) -> Option<[Box<dyn Any>; 2]> {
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
        let notices = [notice(tag::id_of(&tag))];
        exchange(self, &notices).await.map(drop)
    }
}
