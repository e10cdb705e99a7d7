//! Small races, each tried under every schedule with up to two preemptions. `scripts/mutants` shows
//! that each fails without the code that it is about.

mod batches;
mod bounds;
mod dependencies;
mod invalidation;
mod leases;
mod recursion;
mod refreshing;
mod single_flight;
mod support;
mod tier;
