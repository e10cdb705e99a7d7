//! A call as `persist` makes it, with no store: the engine's side of that is private.

use std::task::Poll;

use crate::Cache;
use crate::cache::engine::{CallMode, Life, Start, TierValue};
use crate::cache::expiry::NEVER;
use crate::cache::outcome::Plain;
use crate::key::query::{Part, Shaped};
use crate::key::shape::Whole;

impl Cache<u32, u32> {
    /// On a miss, `read_store` answers in place of a body.
    pub fn get_or_recall(&self, key: u32, read_store: impl FnOnce() -> u32) -> u32 {
        let (engine, query) = (self.engine(), &Part::<_, Shaped<Whole<_>>>::new(&key));
        let start = engine.try_hit::<true, _, u32>(query);
        let mut miss =
            match start.map_err(|no_hit| engine.start(CallMode::Wait, no_hit, query, &Plain)) {
                Ok(value) | Err(Start::Done((value, _))) => return value,
                Err(Start::Miss(miss)) => miss,
            };
        if let Poll::Ready(Some((value, _))) = miss.join(&Plain, None) {
            return value;
        }
        let (value, life, backoff) = (read_store(), Life::at_age(NEVER, 0), 0);
        miss.answer_with(
            &key,
            TierValue {
                value,
                life,
                backoff,
                node: None,
            },
        );
        value
    }
}
