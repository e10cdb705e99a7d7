//! A recursion that never meets a state twice earns no room.

use memo_core::memoize;

use crate::allocator::{Heap, MIB};

#[test]
fn large_values_that_are_never_reused_are_not_all_kept() {
    /// How many of the numbers in the range leave each remainder.
    #[memoize]
    fn histogram(start: u32, end: u32) -> Vec<u64> {
        if end - start == 1 {
            let mut counts = vec![0; 512];
            counts[start as usize % 4] = 1;
            return counts;
        }
        let middle = start.midpoint(end);
        let (mut left, right) = (histogram(start, middle), histogram(middle, end));
        (0..4).for_each(|remainder| left[remainder] += right[remainder]);
        left
    }
    let heap = Heap::measure();
    // All the states together would take 1 GiB.
    assert_eq!(histogram(0, 1 << 17)[..4], [1 << 15; 4]);
    assert!(
        heap.peak() < 100 * MIB,
        "{} MiB at the peak",
        heap.peak() / MIB
    );
    assert!(
        heap.held() < 64 * MIB,
        "{} MiB afterwards",
        heap.held() / MIB
    );
}
