//! The latency and errors of a backend's operations.

#[cfg(feature = "metrics")]
use super::OperationTimer;
use crate::store::backend::{
    Backend, Batch, Draft, Expect, Insertion, RecordId, Reply, Scan, Stored,
};

/// A store's backend. With the `metrics` feature, its replies report when they arrive.
#[derive(Clone, Copy)]
pub(crate) struct Measured<'a> {
    pub(in crate::store) backend: &'a dyn Backend,
    #[cfg(feature = "metrics")]
    pub(in crate::store) store: &'a std::sync::Arc<str>,
}

macro_rules! operations {
    ($($operation:ident($($argument:ident: $type:ty),*) -> $answer:ty;)*) => {$(
        #[inline(always)]
        pub fn $operation(self, $($argument: $type),*) -> Reply<$answer> {
            #[cfg(feature = "metrics")]
            let timer = OperationTimer::start(self.store, stringify!($operation));
            let reply = self.backend.$operation($($argument),*);
            #[cfg(feature = "metrics")]
            let reply = reply.timed(timer);
            reply
        }
    )*};
}

impl Measured<'_> {
    operations! {
        insert(id: &RecordId, draft: &Draft<'_>) -> Insertion;
        replace(id: &RecordId, expect: Expect, draft: &Draft<'_>) -> bool;
        renew(id: &RecordId, expect: Expect, draft: &Draft<'_>) -> bool;
        remove(id: &RecordId, expect: Expect) -> bool;
        get(id: &RecordId) -> Option<Stored>;
        get_many(ids: &[RecordId]) -> Vec<Option<Stored>>;
        read_ahead(id: &RecordId, prefix: &[u8], limit: usize, max_bytes: usize) -> Vec<(RecordId, Stored)>;
        scan(scan: &Scan) -> Batch;
        scan_for_counts(scan: &Scan) -> (Batch, Vec<RecordId>);
        purge(limit: usize) -> usize;
        clear(group: &[u8], limit: usize) -> usize;
        next_number() -> u64;
        count(prefix: &[u8]) -> Option<u64>;
        check_durability() -> ();
    }

    pub fn capacity(self) -> Option<u64> {
        self.backend.capacity()
    }

    pub fn epoch(self) -> u128 {
        self.backend.epoch()
    }
}
