//! The latency and errors of a backend's operations.

use std::ops::Deref;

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
            let timer = Timer::start(self.store, stringify!($operation));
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
        scan(scan: &Scan) -> Batch;
        purge(limit: usize) -> usize;
        clear(group: &[u8], limit: usize) -> usize;
        next_number() -> u64;
    }
}

impl Deref for Measured<'_> {
    type Target = dyn Backend;

    fn deref(&self) -> &dyn Backend {
        self.backend
    }
}

#[cfg(feature = "metrics")]
#[derive(Debug)]
pub(in crate::store) struct Timer {
    store: std::sync::Arc<str>,
    operation: &'static str,
    start: std::time::Instant,
}

#[cfg(feature = "metrics")]
impl Timer {
    fn start(store: &std::sync::Arc<str>, operation: &'static str) -> Timer {
        Timer {
            store: store.clone(),
            operation,
            start: std::time::Instant::now(),
        }
    }

    pub(in crate::store) fn stop(self, error: Option<&crate::store::Error>) {
        if let Some(error) = error {
            metrics::counter!(
                description: "Operations that a store failed",
                target: "memo_core",
                "memo_store_operation_errors_total",
                "store" => self.store.clone(),
                "operation" => self.operation,
                "error" => format!("{:?}", error.kind())
            )
            .increment(1);
        }
        metrics::histogram!(
            description: "How long a store took to answer",
            unit: metrics::Unit::Seconds,
            target: "memo_core",
            "memo_store_operation_duration_seconds",
            "store" => self.store,
            "operation" => self.operation
        )
        .record(self.start.elapsed());
    }
}
