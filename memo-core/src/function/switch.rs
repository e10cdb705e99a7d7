//! Turning all memoized functions off and on.

use once_cell::sync::OnceCell;

use super::registry;
use crate::cache::engine::{Change, set_switch};

/// Reads `MEMO_DISABLE`, the first time.
pub(super) fn read_environment() {
    static READ: OnceCell<()> = OnceCell::new();
    READ.get_or_init(|| {
        let value = std::env::var_os("MEMO_DISABLE").unwrap_or_default();
        set_switch(["", "0", "false"].iter().any(|off| value == *off));
    });
}

/// With `false`, every memoized call runs its body and keeps nothing, as under `MEMO_DISABLE=1`.
///
/// Entries stay, and handles still change them. `#[idempotent]` is never affected, nor is a
/// [`Cache`](crate::Cache) that serves no function.
///
/// ```
/// #[memo_core::memoize(skip(runs))]
/// fn count(runs: &mut u32) { *runs += 1 }
///
/// let mut runs = 0;
/// memo_core::set_enabled(false);
/// count(&mut runs);
/// count(&mut runs);
/// assert_eq!(runs, 2);
/// ```
pub fn set_enabled(is_enabled: bool) {
    read_environment();
    set_switch(is_enabled);
    for cache in registry::all()
        .iter()
        .flat_map(|function| function.controls())
    {
        cache.apply(Change::FollowSwitch);
    }
}
