//! The metrics of one backend operation.

use std::sync::Arc;
use std::time::Instant;

use crate::store::Error;

#[derive(Debug)]
pub(in crate::store) struct OperationTimer {
    store: Arc<str>,
    operation: &'static str,
    start: Instant,
}

impl OperationTimer {
    pub(super) fn start(store: &Arc<str>, operation: &'static str) -> OperationTimer {
        OperationTimer {
            store: store.clone(),
            operation,
            start: Instant::now(),
        }
    }

    pub(in crate::store) fn stop(self, error: Option<&Error>) {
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
