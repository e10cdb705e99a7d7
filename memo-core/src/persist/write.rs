//! The conditional write of a cached record.

use super::trim;
use crate::store::backend::{Draft, Expect, RecordId};
use crate::store::background::Retries;
use crate::store::{Error, Store};

/// Writes over the record that `expect` describes, or where there is none. Says whether it did.
pub(super) async fn write_if(
    store: &Store,
    id: &RecordId,
    expect: Option<Expect>,
    draft: &Draft<'_>,
) -> Result<bool, Error> {
    let write = || async {
        match expect {
            Some(expect) => Retries::run(|| store.backend().replace(id, expect, draft)).await,
            None => Ok(store.insert(id, draft).await?.is_none()),
        }
    };
    trim::evicting_if_full(store, write).await
}
