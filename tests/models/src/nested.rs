//! Calls from inside a run, whose side in the engine is private.

use crate::Cache;
use crate::cache::engine::{Start, run};
use crate::cache::load::stack::Tracking;
use crate::cache::outcome::Plain;
use crate::key::query::{Part, Shaped};
use crate::key::shape::Whole;

pub fn nested_call(cache: &Cache<u32, u32>, key: u32, body: impl FnOnce() -> u32) -> u32 {
    let (engine, query) = (cache.engine(), &Part::<_, Shaped<Whole<_>>>::new(&key));
    let start = engine.try_hit::<true, _, u32>(query);
    match start.map_err(|no_hit| engine.start_nested(no_hit, query, &Plain)) {
        Ok(value) | Err(Start::Done((value, _))) => value,
        Err(Start::Miss(ref mut miss)) => run::<true, _, _>(miss, &Plain, body).0,
    }
}

/// Reads that the enclosing run gets no link to, as if another thread made them for it.
pub fn unlinked<T>(read: impl FnOnce() -> T) -> T {
    let _elsewhere = Tracking::of_load((0, 0));
    read()
}
