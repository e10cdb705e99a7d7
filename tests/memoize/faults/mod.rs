//! Inputs on which the cache has gone wrong, a module for each kind.

mod return_lifetimes;
