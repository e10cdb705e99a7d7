//! The persisted functions of a store, as a program that has none of them sees them.
//!
//! A result's id holds only digests and a generation. The log of that generation has the name.

use std::collections::{BTreeMap, HashMap};

use super::entry::stored_size;
use super::identity::{Identity, generation_of};
use super::log::{self, Invalidation, InvalidationLog};
use super::markers;
use super::trim::{self, PAGE_SIZE};
use crate::store::background::block_on;
use crate::store::{Error, Kind, Record, State, Store};

/// What a store holds for one function with `persist`, in all its versions and builds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Persisted {
    /// Its `name` or its path; a digest if only an earlier release has used it. `None` stands for
    /// results that were cleared and still take room.
    pub name: Option<String>,
    /// How many results it has.
    pub results: u64,
    /// The room that they take, as [`max_result_bytes`](crate::store::Builder::max_result_bytes) counts it.
    pub bytes: u64,
}

impl Store {
    /// Goes through the persisted results, and adds them up by function.
    ///
    /// ```
    /// use std::sync::LazyLock;
    /// use memo_core::{memoize, store::Store};
    ///
    /// static STORE: LazyLock<Store> = LazyLock::new(|| Store::open("memory://").unwrap());
    ///
    /// #[memoize(persist = STORE, name = "fee", version = "1")]
    /// fn fee(product: u32) -> u32 { product / 10 }
    ///
    /// fee(100);
    /// assert_eq!(STORE.persisted()?[0].results, 1);
    /// STORE.clear_persisted(Some("fee"))?;
    /// assert_eq!(STORE.persisted()?[0].results, 0);
    /// # Ok::<(), memo_core::store::Error>(())
    /// ```
    pub fn persisted(&self) -> Result<Vec<Persisted>, Error> {
        block_on(self.persisted_async())
    }

    /// [`Store::persisted`] without blocking the thread.
    pub async fn persisted_async(&self) -> Result<Vec<Persisted>, Error> {
        let functions = functions(self).await?;
        let names = functions.values().map(|function| Some(&function.name));
        let mut totals: BTreeMap<_, _> = names.map(|name| (name, (0, 0))).collect();
        let results = self.records().kind(Kind::Memoized).state(State::Done);
        let mut pages = results.pages(PAGE_SIZE);
        while let Some(page) = pages.next_async().await {
            for record in page?
                .iter()
                .filter(|record| record.id.name() != markers::IDENTITY.family)
            {
                let function =
                    generation_of(&record.id).and_then(|generation| functions.get(&generation));
                let total = totals
                    .entry(function.map(|function| &function.name))
                    .or_default();
                *total = (total.0 + 1, total.1 + stored_size(&record.stored));
            }
        }
        let persisted = |(name, (results, bytes)): (Option<&String>, _)| Persisted {
            name: name.cloned(),
            results,
            bytes,
        };
        Ok(totals.into_iter().map(persisted).collect())
    }

    /// Does what a handle's `clear` does, for the function with this name or with `None` for all.
    /// Running processes hear of it within a second.
    pub fn clear_persisted(&self, name: Option<&str>) -> Result<(), Error> {
        block_on(self.clear_persisted_async(name))
    }

    /// [`Store::clear_persisted`] without blocking the thread.
    pub async fn clear_persisted_async(&self, name: Option<&str>) -> Result<(), Error> {
        let mut functions = functions(self).await?;
        functions.retain(|_, function| name.is_none_or(|name| name == function.name));
        for function in functions.values() {
            let invalidations = [Invalidation::Everything];
            log::exchange(self, function, &invalidations).await?;
            let for_markers =
                markers::invalidations_for(self, &function.digest, &invalidations).await?;
            if !for_markers.is_empty() {
                markers::exchange(self, &for_markers).await?;
            }
        }
        let is_cleared = |generation| functions.contains_key(&generation);
        trim::remove_if(self, self.records().kind(Kind::Memoized), |id, _| {
            name.is_none() || generation_of(id).is_some_and(is_cleared)
        })
        .await
    }
}

/// Each function that has a log, by its generation.
async fn functions(store: &Store) -> Result<HashMap<u64, Identity>, Error> {
    let mut functions = HashMap::new();
    let mut pages = store.records().kind(Kind::Bulletin).pages(PAGE_SIZE);
    while let Some(page) = pages.next_async().await {
        for Record { id, .. } in page? {
            if id.key() != markers::IDENTITY.digest
                && let Some(record) = store.get(&id).await?
                && let Some(log) = InvalidationLog::decode(&record)
            {
                let label = Some(record.label()).filter(|label| !label.is_empty());
                let identity = Identity {
                    name: label.unwrap_or(id.key()).into(),
                    digest: id.key().into(),
                    // They only place results.
                    family: String::new(),
                    revision: String::new(),
                };
                functions.insert(log.position.generation, identity);
            }
        }
    }
    Ok(functions)
}
