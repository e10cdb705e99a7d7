//! The latency and errors of a backend's operations.

#[cfg(feature = "metrics")]
use super::OperationTimer;
use crate::store::backend::{
    Backend, Batch, Draft, Expect, Insertion, RecordId, Reply, Scan, Stored,
};

/// A store's backend. With the `metrics` feature, its replies report when they arrive.
#[derive(Clone, Copy)]
pub(crate) struct Measured<'a> {
    pub unmeasured: &'a dyn Backend,
    #[cfg(feature = "metrics")]
    pub(in crate::store) store: &'a std::sync::Arc<str>,
}

macro_rules! operations {
    ($($operation:ident($($argument:ident: $type:ty),*) -> $answer:ty;)*) => {$(
        #[inline(always)]
        pub fn $operation(self, $($argument: $type),*) -> Reply<$answer> {
            #[cfg(feature = "metrics")]
            let timer = OperationTimer::start(self.store, stringify!($operation));
            let reply = self.unmeasured.$operation($($argument),*);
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
        self.unmeasured.capacity()
    }

    pub fn epoch(self) -> u128 {
        self.unmeasured.epoch()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::background::block_on;
    use crate::store::{Error, ErrorKind, Store};

    /// Fails each operation with its name.
    struct Naming;

    macro_rules! fail_with_name {
        ($($operation:ident($($type:ty),*) -> $answer:ty;)*) => {$(
            fn $operation(&self, $(_: $type),*) -> Reply<$answer> {
                Reply::ready(Err(Error::new(ErrorKind::Other, stringify!($operation))))
            }
        )*};
    }

    impl Backend for Naming {
        fail_with_name! {
            insert(&RecordId, &Draft<'_>) -> Insertion;
            replace(&RecordId, Expect, &Draft<'_>) -> bool;
            remove(&RecordId, Expect) -> bool;
            get(&RecordId) -> Option<Stored>;
            get_many(&[RecordId]) -> Vec<Option<Stored>>;
            read_ahead(&RecordId, &[u8], usize, usize) -> Vec<(RecordId, Stored)>;
            scan(&Scan) -> Batch;
            purge(usize) -> usize;
            clear(&[u8], usize) -> usize;
            next_number() -> u64;
        }
    }

    fn reached<T: std::fmt::Debug>(reply: Reply<T>) -> String {
        block_on(reply).unwrap_err().to_string()
    }

    #[test]
    fn a_backends_own_batched_reads_are_used() {
        let store = Store::builder().backend(Naming).unwrap();
        let (backend, ids) = (store.backend(), [RecordId::from_bytes(vec![1])]);
        assert_eq!(reached(backend.get_many(&ids)), "get_many");
        assert_eq!(
            reached(backend.read_ahead(&ids[0], &[], 1, 1)),
            "read_ahead"
        );
    }
}
