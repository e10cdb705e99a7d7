//! The computations that this thread is inside. A task's are pushed for each poll, so two equal
//! calls under `join!` are siblings, while a call inside the other's body is re-entry.

use std::cell::{Cell, RefCell};
use std::mem::{self, ManuallyDrop};

use super::{FlightId, Loan};

/// The outermost computation of one cache.
struct Root {
    cache: usize,
    /// The lowest root that was re-entered from above this one. The two are mutually recursive.
    cycle_start: usize,
    loans: Vec<Loan>,
}

struct Lists {
    flights: Vec<Option<FlightId>>,
    roots: Vec<Root>,
    thread_is_exiting: bool,
}

/// Most computations contain no other, and never touch the lists.
#[derive(Clone, Copy, PartialEq)]
enum Depth {
    Empty,
    Lone {
        cache: usize,
        flight: Option<FlightId>,
    },
    Listed,
}

struct FreeAtExit;

thread_local! {
    // These two have no destructor, so they stay usable inside those of other thread-locals.
    static DEPTH: Cell<Depth> = const { Cell::new(Depth::Empty) };
    static LISTS: ManuallyDrop<RefCell<Lists>> = const {
        ManuallyDrop::new(RefCell::new(Lists {
            flights: Vec::new(),
            roots: Vec::new(),
            thread_is_exiting: false,
        }))
    };
    static FREE_AT_EXIT: FreeAtExit = const { FreeAtExit };
}

#[inline]
fn with_lists<T>(use_lists: impl FnOnce(&mut Lists) -> T) -> T {
    LISTS.with(|lists| use_lists(&mut lists.borrow_mut()))
}

impl Drop for FreeAtExit {
    fn drop(&mut self) {
        with_lists(|lists| {
            lists.thread_is_exiting = true;
            lists.free_if_exiting();
        });
    }
}

impl Lists {
    fn free_if_exiting(&mut self) {
        if self.thread_is_exiting && self.flights.is_empty() {
            (self.flights, self.roots) = (Vec::new(), Vec::new());
        }
    }

    fn has_loan(&self, cache: usize) -> bool {
        self.roots
            .iter()
            .any(|root| root.loans.iter().any(|loan| loan.cache == cache))
    }

    /// Moves a lone computation into the lists.
    #[cold]
    fn take_over(&mut self) {
        self.thread_is_exiting |= FREE_AT_EXIT.try_with(|_| ()).is_err();
        if let Depth::Lone { cache, flight } = DEPTH.replace(Depth::Listed) {
            self.flights.push(flight);
            self.roots.push(Root {
                cache,
                cycle_start: 0,
                loans: Vec::new(),
            });
        }
    }

    /// Says whether the computation is a root.
    #[inline]
    fn push(&mut self, cache: usize, flight: Option<FlightId>) -> bool {
        if self.flights.is_empty() {
            self.take_over();
        }
        self.flights.push(flight);
        let outer = self.roots.iter().rposition(|root| root.cache == cache);
        match (outer, self.roots.last_mut()) {
            (Some(outer), Some(top)) => top.cycle_start = top.cycle_start.min(outer),
            _ => self.roots.push(Root {
                cache,
                cycle_start: self.roots.len(),
                loans: Vec::new(),
            }),
        }
        outer.is_none()
    }

    fn pop_root(&mut self) -> Vec<Loan> {
        self.flights.pop();
        let mut root = self.roots.pop().expect("the frame pushed a root");
        let depth = self.roots.len();
        match self.roots.last_mut() {
            Some(below) if root.cycle_start < depth => {
                below.cycle_start = below.cycle_start.min(root.cycle_start);
                below.loans.append(&mut root.loans);
            }
            Some(_) => {}
            None => {
                DEPTH.set(Depth::Empty);
                self.free_if_exiting();
            }
        }
        root.loans
    }
}

pub fn flights() -> Vec<FlightId> {
    match DEPTH.get() {
        Depth::Lone { flight, .. } => flight.into_iter().collect(),
        _ => with_lists(|lists| lists.flights.iter().flatten().copied().collect()),
    }
}

/// One computation's place on the stack. Frames end in the reverse of the order they began.
pub struct Frame {
    is_root: bool,
}

impl Frame {
    #[inline]
    pub fn enter(cache: usize, flight: Option<FlightId>) -> Self {
        if matches!(DEPTH.get(), Depth::Empty) {
            DEPTH.set(Depth::Lone { cache, flight });
            return Self { is_root: true };
        }
        Self::enter_listed(cache, flight)
    }

    fn enter_listed(cache: usize, flight: Option<FlightId>) -> Self {
        Self {
            is_root: with_lists(|lists| lists.push(cache, flight)),
        }
    }

    /// Takes back the loans that [`suspend`](Self::suspend) returned.
    #[cold]
    pub fn resume(&self, loans: Vec<Loan>) {
        with_lists(|lists| {
            lists.take_over();
            lists
                .roots
                .last_mut()
                .expect("the frame is on the stack")
                .loans
                .extend(loans);
        });
    }

    /// Whether a computation of the same cache encloses this one.
    #[inline]
    pub fn is_nested(&self) -> bool {
        !self.is_root
    }

    /// Asks `borrow` for a loan, unless the recursion already has one from this cache.
    pub fn open_loan(&self, cache: usize, borrow: &dyn Fn() -> Option<Loan>) {
        with_lists(|lists| {
            if !lists.has_loan(cache) {
                lists
                    .roots
                    .last_mut()
                    .expect("the frame is on the stack")
                    .loans
                    .extend(borrow());
            }
        });
    }

    /// Says whether this computation is part of a recursion that goes on after it. If so, it has a
    /// loan. If a recursion ends here, so do its loans.
    #[inline]
    pub fn conclude(&self, cache: usize, borrow: &dyn Fn() -> Option<Loan>) -> bool {
        self.is_nested()
            || matches!(DEPTH.get(), Depth::Listed) && self.conclude_root(cache, borrow)
    }

    fn conclude_root(&self, cache: usize, borrow: &dyn Fn() -> Option<Loan>) -> bool {
        let ended = with_lists(|Lists { roots, .. }| {
            let top = roots.len() - 1;
            (roots[top].cycle_start == top).then(|| mem::take(&mut roots[top].loans))
        });
        match ended {
            Some(loans) => {
                drop(loans);
                with_lists(|lists| lists.has_loan(cache))
            }
            None => {
                self.open_loan(cache, borrow);
                true
            }
        }
    }

    /// Leaves the stack with the loans that end when this computation does.
    pub fn suspend(self) -> Vec<Loan> {
        ManuallyDrop::new(self).leave().unwrap_or_default()
    }

    #[inline]
    fn leave(&mut self) -> Option<Vec<Loan>> {
        if matches!(DEPTH.get(), Depth::Lone { .. }) {
            DEPTH.set(Depth::Empty);
        } else if self.is_root {
            return Some(with_lists(Lists::pop_root));
        } else {
            with_lists(|lists| lists.flights.pop());
        }
        None
    }
}

impl Drop for Frame {
    #[inline]
    fn drop(&mut self) {
        if let Some(loans) = self.leave() {
            drop(loans);
        }
    }
}
