//! The computations that this thread is inside. A task's are pushed for each poll, so two equal
//! calls under `join!` are siblings, while a call inside the other's body is re-entry.

use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::FlightId;
use crate::cache::engine::Loan;

/// The outermost computation of one cache.
struct Root {
    cache: usize,
    /// The lowest root that was re-entered from above this one. The two are mutually recursive.
    cycle_start: usize,
    loans: Vec<Loan>,
}

struct Stack {
    flights: Vec<Option<FlightId>>,
    roots: Vec<Root>,
    next_id: u64,
    thread_is_exiting: bool,
}

struct FreeAtExit;

thread_local! {
    // Has no destructor, so it stays usable inside those of other thread-locals.
    static STACK: ManuallyDrop<RefCell<Stack>> = const {
        ManuallyDrop::new(RefCell::new(Stack {
            flights: Vec::new(),
            roots: Vec::new(),
            next_id: 0,
            thread_is_exiting: false,
        }))
    };
    static FREE_AT_EXIT: FreeAtExit = const { FreeAtExit };
}

#[inline]
fn with<T>(use_stack: impl FnOnce(&mut Stack) -> T) -> T {
    STACK.with(|stack| use_stack(&mut stack.borrow_mut()))
}

impl Stack {
    #[cold]
    fn free_if_unused(&mut self) {
        if self.flights.is_empty() {
            (self.flights, self.roots) = (Vec::new(), Vec::new());
        }
    }
}

impl Drop for FreeAtExit {
    fn drop(&mut self) {
        with(|stack| {
            stack.thread_is_exiting = true;
            stack.free_if_unused();
        });
    }
}

/// Threads take ids in blocks, so that a miss writes no shared counter.
#[inline]
pub fn new_id() -> FlightId {
    const BLOCK: u64 = 1 << 16;
    static NEXT_BLOCK: AtomicU64 = AtomicU64::new(BLOCK);
    with(|stack| {
        if stack.next_id.is_multiple_of(BLOCK) {
            stack.next_id = NEXT_BLOCK.fetch_add(BLOCK, Relaxed);
        }
        stack.next_id += 1;
        FlightId::new(stack.next_id).expect("ids start at one block")
    })
}

pub fn flights() -> Vec<FlightId> {
    with(|stack| stack.flights.iter().flatten().copied().collect())
}

/// One computation's place on the stack. Frames end in the reverse of the order they began.
pub struct Frame {
    is_root: bool,
}

impl Frame {
    /// `loans` are those that [`suspend`](Self::suspend) returned for this computation.
    #[inline]
    pub fn enter(cache: usize, flight: Option<FlightId>, loans: Vec<Loan>) -> Self {
        with(|stack| {
            if stack.flights.capacity() == 0 {
                stack.thread_is_exiting |= FREE_AT_EXIT.try_with(|_| ()).is_err();
            }
            stack.flights.push(flight);
            let outer = stack.roots.iter().rposition(|root| root.cache == cache);
            match (outer, stack.roots.last_mut()) {
                (Some(outer), Some(top)) => {
                    top.cycle_start = top.cycle_start.min(outer);
                    if !loans.is_empty() {
                        top.loans.extend(loans);
                    }
                }
                _ => stack.roots.push(Root {
                    cache,
                    cycle_start: stack.roots.len(),
                    loans,
                }),
            }
            Self {
                is_root: outer.is_none(),
            }
        })
    }

    /// Whether a computation of the same cache encloses this one.
    #[inline]
    pub fn is_nested(&self) -> bool {
        !self.is_root
    }

    /// Whether this computation is part of a recursion that goes on after it. If so, and the
    /// recursion has no loan from this cache yet, `borrow` is asked for one.
    #[inline]
    pub fn is_recursive(&self, cache: usize, borrow: impl FnOnce() -> Option<Loan>) -> bool {
        with(|stack| {
            let top = stack.roots.len() - 1;
            let lent = |root: &Root| root.loans.iter().any(|loan| loan.is_from(cache));
            if self.is_root && stack.roots[top].cycle_start == top {
                return stack.roots[..top].iter().any(lent);
            }
            if !stack.roots.iter().any(lent) {
                stack.roots[top].loans.extend(borrow());
            }
            true
        })
    }

    /// Ends the loans of a recursion that ends with this computation.
    #[inline]
    pub fn repay(&self) {
        if self.is_root {
            drop(with(|stack| {
                let top = stack.roots.len() - 1;
                let root = &mut stack.roots[top];
                (root.cycle_start == top).then(|| mem::take(&mut root.loans))
            }));
        }
    }

    /// Leaves the stack with the loans that end when this computation does.
    #[inline]
    pub fn suspend(self) -> Vec<Loan> {
        ManuallyDrop::new(self).leave()
    }

    #[inline]
    fn leave(&mut self) -> Vec<Loan> {
        with(|stack| {
            stack.flights.pop();
            if !self.is_root {
                return Vec::new();
            }
            let mut root = stack.roots.pop().expect("this frame pushed a root");
            let depth = stack.roots.len();
            if let Some(below) = stack.roots.last_mut().filter(|_| root.cycle_start < depth) {
                below.cycle_start = below.cycle_start.min(root.cycle_start);
                below.loans.append(&mut root.loans);
            }
            if stack.thread_is_exiting {
                stack.free_if_unused();
            }
            mem::take(&mut root.loans)
        })
    }
}

impl Drop for Frame {
    #[inline]
    fn drop(&mut self) {
        drop(self.leave());
    }
}
