//! One key in the other instantiations of a generic function.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::sync::Arc;

use super::site::Site;
use crate::cache::counters::Counters;
use crate::cache::engine::{Change, Engine, Hash};
use crate::key::query::Query;

/// It holds the key's hash alone, since they need not agree on the key's type.
pub struct OtherInstantiations {
    site: &'static Site,
    own: Arc<Counters>,
    hash: Hash,
}

impl OtherInstantiations {
    pub fn new(site: &'static Site, engine: &Engine, query: &impl Query) -> Self {
        Self {
            site,
            own: engine.counters.clone(),
            hash: engine.hash(query),
        }
    }

    /// Says whether any had a value.
    pub fn invalidate(&self) -> bool {
        let caches = self
            .site
            .caches()
            .filter(|cache| !cache.includes(&self.own));
        let controls = caches.flat_map(|cache| cache.controls());
        controls
            .filter(|cache| cache.apply(Change::InvalidateHash(self.hash)) > 0)
            .count()
            > 0
    }
}
