//! What `#[memoize]` expands to: finding a function's cache, and the registry of all of them.

pub(crate) mod background;
pub(crate) mod call;
pub(crate) mod checks;
pub(crate) mod handle;
pub(crate) mod instantiations;
pub(crate) mod listing;
pub(crate) mod local;
pub(crate) mod registry;
pub(crate) mod returns;
pub(crate) mod site;
pub(crate) mod switch;
pub(crate) mod within;
