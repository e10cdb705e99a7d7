//! ChangeGuard a value atomically, with no lock held meanwhile.
//!
//! An update runs beside whatever load the key has, and reads the value only once it is a runner. Any
//! change to the key ends that load, so if the update gets to commit it, what it read is still current.

use super::commit::KeyOrigin;
use super::{CallMode, Engine, Miss, Start};
use crate::cache::dependency::Sources;
use crate::cache::dependency::registry::Selection;
use crate::cache::erased::{Copies, NewValue, same};
use crate::cache::hash::Hash;
use crate::cache::load::stack::Tracking;
use crate::cache::outcome::{Answer, Plain};
use crate::key::query::Query;

impl Engine {
    pub(crate) fn update<Q: Query, V: Clone + 'static>(
        &self,
        query: &Q,
        mut update: impl FnMut(Option<V>) -> V,
        sources: &mut dyn FnMut() -> Sources,
    ) -> V {
        loop {
            let (no_hit, sources) = (self.no_hit(query), sources());
            let Start::<V>::Miss(mut miss) = self.start(CallMode::Update, no_hit, query, &Plain)
            else {
                unreachable!("an update looks for no answer")
            };
            miss.close_inputs();
            assert!(
                miss.is_reserved || self.is_stuck(),
                "`update` was called while its own key was being computed or updated"
            );
            let old = self.peek(query);
            let entered = Tracking::of_load(self.load_id(miss.load()));
            let value = update(old);
            drop(entered);
            if !miss.is_reserved {
                self.insert(
                    no_hit.hash,
                    query.store(),
                    value.clone(),
                    same::<Q>,
                    &sources,
                );
                return value;
            }
            let (original, first) = (&value, Some(value.clone()));
            if miss.commit_update(self, no_hit.hash, &mut Copies { original, first }, &sources) {
                return value;
            }
        }
    }
}

impl Miss<'_> {
    /// Says whether it was in time.
    fn commit_update(
        &mut self,
        engine: &Engine,
        hash: Hash,
        value: &mut dyn NewValue,
        sources: &Sources,
    ) -> bool {
        let key = self
            .extra
            .as_ref()
            .and_then(|extra| extra.key_to_weigh.as_ref());
        let key = key.map_or(&() as _, |key| key.get());
        let admission = &mut engine.admission_of_given(hash, key, value.get(), sources);
        let _changing = engine.changing(Selection::One(hash.leaf()));
        self.is_reserved = false;
        engine.commit_rarely(
            KeyOrigin::Load(self.load()),
            admission,
            Answer::Value(value),
        )
    }
}
