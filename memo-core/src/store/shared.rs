//! What a store's handles and its background work have in common.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::backend::{Backend, RecordId};
use super::backlog::Backlog;
use super::event::{Event, EventHook, EventKind};
use super::extensions::Extensions;
use super::inherited::Inherited;
use super::telemetry::{self, Measured};
use super::{background, fork};

pub(super) struct Shared {
    pub backend: Box<dyn Backend>,
    /// Of the process that opened it; see [`fork::generation`].
    pub generation: u32,
    /// Names the store in messages, so it never holds a password.
    pub label: Arc<str>,
    pub namespace: String,
    /// Records end with this process, so no lease can be outlived, and writes purge by themselves.
    pub in_process: bool,
    pub on_event: EventHook,
    pub backlog: Backlog,
    pub next_purge: Mutex<Instant>,
    pub extensions: Extensions,
    #[cfg(feature = "metrics")]
    pub watching: std::sync::Once,
    /// Where a call in the caller's transaction writes its record.
    #[cfg(feature = "postgres")]
    pub postgres_schema: Arc<super::postgres::Schema>,
}

impl Shared {
    #[inline]
    pub(super) fn is_inherited(&self) -> bool {
        !self.in_process && self.generation != fork::generation()
    }

    #[inline]
    pub(super) fn backend(&self) -> Measured<'_> {
        Measured {
            unmeasured: match self.is_inherited() {
                true => &Inherited,
                false => &*self.backend,
            },
            #[cfg(feature = "metrics")]
            store: &self.label,
        }
    }

    pub(super) fn report(self: &Arc<Self>, kind: EventKind, id: &RecordId, cause: impl ToString) {
        telemetry::count_event(id, kind);
        let event = Event {
            kind,
            id: id.clone(),
            cause: cause.to_string(),
        };
        let shared = Arc::clone(self);
        // A hook's panic must not take the place of a call's result.
        let call_hook = move || drop(catch_unwind(AssertUnwindSafe(|| (shared.on_event)(&event))));
        if background::is_current_thread() {
            // A slow hook would hold up every lease renewal.
            tokio::task::spawn_blocking(call_hook);
        } else {
            call_hook();
        }
    }
}
