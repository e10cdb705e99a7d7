//! Inputs on which the cache has gone wrong, a module for each kind.

mod blocking_clone;
mod borrowed_tuples;
#[cfg(feature = "test-util")]
mod cancelled_refreshes;
mod closures_that_use_caches;
mod computed_keys;
mod control_in_recursion;
mod expired_errors;
mod generic_clear;
mod generic_keys;
mod input_costs;
mod input_identity;
mod no_recursion;
mod overlapping_invalidate_if;
mod overlapping_recursions;
#[cfg(feature = "store")]
mod persisted_closures;
mod quick_reentry;
mod rayon_stalls;
mod recursion_in_tasks;
mod recursion_loops;
mod return_lifetimes;
mod slow_recursion;
mod within;
