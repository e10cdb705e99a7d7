//! Which results were computed from what.
//!
//! A run that reads something changeable gets a [`Node`], which its entry keeps. A node holds its
//! sources, and they know it only weakly, so links last as long as the dependent result and survive the
//! eviction of anything below it. A change walks from a source to its dependents and removes them, so a
//! hit has nothing to check but files.

pub(crate) use change::{invalidate, renew_group};
pub(crate) use file::File;
pub use file_links::depends_on_file;
pub(super) use group::Group;
pub(crate) use node::{Node, Registry, Target};
pub(crate) use registry::LeafKind;
pub use sources::Sources;
pub use tag::depends_on;
pub use tracker::{Tracker, tracker};

mod change;
mod file;
mod file_links;
mod group;

mod node;
pub(crate) mod registry;
mod sources;
pub(crate) mod tag;
mod tracker;
