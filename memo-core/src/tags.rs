//! Invalidating by tag, in memory and in every store.

use std::fmt::Display;

use crate::cache::dependency::tag;

/// A store could not be told of an invalidated tag.
#[cfg(feature = "store")]
pub type TagError = crate::store::Error;

/// A store could not be told of an invalidated tag. With the `store` feature it is `store::Error`.
#[cfg(not(feature = "store"))]
#[derive(Clone, Debug)]
pub struct TagError(std::convert::Infallible);

#[cfg(not(feature = "store"))]
impl Display for TagError {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0 {}
    }
}

#[cfg(not(feature = "store"))]
impl std::error::Error for TagError {}

/// Removes every result that has this tag, from `tags` or [`depends_on`](crate::depends_on), and all
/// that was computed from those.
///
/// It reaches the stores of all the program's functions with `persist`, whether or not they have run.
/// Other processes follow within a second.
///
/// ```standalone_crate
/// #[memo_core::memoize(handle, tags = [format!("product:{product_id}"), "fees"])]
/// fn get_fee(product_id: u64) -> f64 { 0.1 }
///
/// get_fee(100);
/// get_fee(7);
/// memo_core::invalidate_tag("product:100")?;
/// assert_eq!((get_fee::peek(100), get_fee::peek(7)), (None, Some(0.1)));
/// # Ok::<(), memo_core::TagError>(())
/// ```
///
/// # Errors
/// A store failed. This process's memory has changed all the same, and so have the other stores.
pub fn invalidate_tag(tag: impl Display) -> Result<(), TagError> {
    #[cfg(feature = "store")]
    return crate::store::background::block_here(invalidate_tag_async(tag));
    #[cfg(not(feature = "store"))]
    {
        tag::invalidate(tag::id_of(&tag));
        Ok(())
    }
}

/// [`invalidate_tag`] without blocking the thread.
///
/// # Errors
/// A store failed.
pub fn invalidate_tag_async<T: Display>(
    tag: T,
) -> impl Future<Output = Result<(), TagError>> + Send + use<T> {
    let id = tag::id_of(&tag);
    async move {
        tag::invalidate(id);
        #[cfg(feature = "store")]
        if crate::persist::has_stores() {
            let told =
                crate::store::background::unblock(move || crate::persist::invalidate_tag(id)).await;
            // A call may have brought a stored result back meanwhile.
            tag::invalidate(id);
            told?;
        }
        Ok(())
    }
}
