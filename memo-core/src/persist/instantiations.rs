//! One key in the other instantiations of a persisted generic function.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use super::control::remove_matching;
use super::function::Function;
use super::instance::{PersistedInstance, key_in};
use crate::function::instantiations as in_memory;
use crate::key::query::Query;
use crate::store::Error;

pub struct OtherInstantiations {
    local: in_memory::OtherInstantiations,
    /// The key's stored form in the running instantiation, if it has one.
    stored: Option<(&'static Function, Vec<u8>)>,
}

impl OtherInstantiations {
    pub fn new<Q: Query, V>(
        local: in_memory::OtherInstantiations,
        query: &Q,
        instance: Option<&'static PersistedInstance<Q::Stored, V>>,
    ) -> Self {
        let stored = instance
            .and_then(|instance| Some((instance.function, instance.name(&query.store()).ok()?)));
        Self { local, stored }
    }

    /// Walks the function's records, since some instantiations may have run only in other processes.
    pub async fn invalidate(&self) -> Result<bool, Error> {
        let from_store = match &self.stored {
            Some((function, own)) => {
                let is_same_key = |name: &[u8]| name != own && key_in(name) == key_in(own);
                remove_matching(function, |entry| Some(is_same_key(entry.key))).await
            }
            None => Ok(0),
        };
        let was_in_memory = self.local.invalidate();
        Ok(from_store? > 0 || was_in_memory)
    }
}
