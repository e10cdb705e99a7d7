//! Arrays by slot that grow in small steps.

/// The element for a slot, adding blanks up to it.
#[inline]
pub(crate) fn grow_to<T>(items: &mut Vec<T>, slot: u32, mut blank: impl FnMut() -> T) -> &mut T {
    while slot as usize >= items.len() {
        if items.len() == items.capacity() {
            grow(items);
        }
        items.push(blank());
    }
    &mut items[slot as usize]
}

/// By an eighth: doubling would waste more memory than all the bookkeeping takes.
#[cold]
fn grow<T>(items: &mut Vec<T>) {
    items.reserve_exact(items.len().clamp(1, 4).max(items.len() / 8));
}
