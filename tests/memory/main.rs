//! The bytes that caches hold. The tests take turns, since they count for the whole process.

mod allocator;

mod divide_and_conquer;
mod ended_threads;
mod links;
mod recursion_budget;
