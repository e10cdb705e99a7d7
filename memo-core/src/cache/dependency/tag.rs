//! Tags, of which only a hash is kept.

use std::fmt::Display;
use std::sync::Arc;

use super::registry::{ANY, Selection};
use super::{LeafKind, Registry};
use crate::cache::load::stack;
use crate::raw::ThreadSlot;
use crate::scoped::Scoped;

pub(crate) fn registry() -> &'static Arc<Registry> {
    static TAGS: Scoped<Arc<Registry>> = Scoped::new();
    TAGS.get_or_init(|| Registry::new(LeafKind::Tags))
}

pub(crate) fn id_of(tag: &dyn Display) -> u64 {
    let text = tag.to_string();
    // Stores keep this one, so it is the same in every process.
    #[cfg(feature = "store")]
    let hash = twox_hash::XxHash3_64::oneshot(text.as_bytes());
    #[cfg(not(feature = "store"))]
    let hash = {
        let mut hasher = crate::key::seed::SEED.hasher();
        std::hash::Hash::hash(&text, &mut hasher);
        std::hash::Hasher::finish(&hasher)
    };
    hash.min(ANY - 1)
}

/// Removes this process's results that have the tag.
pub(crate) fn invalidate(id: u64) {
    ThreadSlot::new().assert_holds_no_lock();
    // Tags have no lock of a cache to order this with a run that is about to read their data.
    std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
    registry().change(Selection::One(id), None);
}

/// Ties the result that is being computed to a tag, for [`invalidate_tag`](crate::invalidate_tag).
/// Call it before reading what the tag stands for. Outside a memoized body it does nothing.
///
/// Tags are compared by their text, which may have any length.
///
/// ```standalone_crate
/// #[memo_core::memoize(handle)]
/// fn seller_of(product_id: u64) -> u64 {
///     let seller = product_id / 100;
///     memo_core::depends_on(format_args!("seller:{seller}"));
///     seller
/// }
///
/// seller_of(701);
/// memo_core::invalidate_tag("seller:7")?;
/// assert_eq!(seller_of::peek(701), None);
/// # Ok::<(), memo_core::TagError>(())
/// ```
pub fn depends_on(tag: impl Display) {
    link(&tag);
}

fn link(tag: &dyn Display) {
    if let Some(node) = stack::node() {
        node.link_leaf(registry(), id_of(tag));
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
    }
}
