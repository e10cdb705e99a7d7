//! What differs in a module with no imports.

use std::future::pending;
use std::pin::pin;

use futures_lite::future::{block_on, poll_once};
use memo_core::Cache;

crate::checks! {
    pub fn check_a_task_outwaits_a_stalled_run() {
        let cache = Cache::<u32, u32>::new(10);
        let stalled = pin!(cache.get_or_insert_with_async(&1, pending));
        assert_eq!(block_on(poll_once(stalled)), None);
        assert_eq!(block_on(cache.get_or_insert_with_async(&1, async || 7)), 7);
    }

    #[cfg(feature = "ttl")]
    #[memo_core::memoize(ttl = "1s")]
    pub fn never_builds() -> u32 {
        crate::run_number()
    }
}
