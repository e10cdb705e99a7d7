//! A refresh as `background` makes it, on the caller's thread: the engine's side of that is private.

use crate::Cache;
use crate::cache::engine::CallMode;
use crate::cache::outcome::Plain;
use crate::key::query::{Part, Shaped};
use crate::key::shape::Whole;

impl Cache<u32, u32> {
    /// Says whether this call claimed the refresh.
    pub fn refresh_if_claimed(&self, key: u32, body: impl FnOnce() -> u32) -> bool {
        let (engine, query) = (self.engine(), &Part::<_, Shaped<Whole<_>>>::new(&key));
        let claim = engine.claim(query, &|failure| panic!("a refresh {failure}"));
        if claim.is_some() {
            let start = engine.start(CallMode::Background, engine.no_hit(query), query, &Plain);
            start.or_run(&Plain, body);
        }
        claim.is_some()
    }
}
