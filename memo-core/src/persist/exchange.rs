//! One exchange with a function's invalidation log: append this process's entries, and apply others'.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::function::Function;
use super::health::{TIMEOUT, timed_out};
use super::keyspace::Keyspace;
use super::log::{self, Invalidation, InvalidationLog, Position};
use super::markers;
use super::subscription::{LogReader, PendingChange, StaleKeys};
use crate::store::background::block_here;
use crate::store::fork::PerProcess;
use crate::store::{Error, Store};

static SUBSCRIBED: PerProcess<Mutex<Vec<&'static Function>>> = PerProcess::new(Mutex::default);

/// What an exchange leaves to be done with no lock held, since it runs the user's code.
#[derive(Default)]
struct Unapplied(Vec<(&'static Function, StaleKeys, PendingChange)>);

/// The functions that have tried to read their log in this process.
pub(super) fn subscribed() -> Vec<&'static Function> {
    SUBSCRIBED.lock().clone()
}

impl Function {
    /// This blocks.
    pub(super) fn exchange_and_apply(&'static self) -> Result<Arc<Keyspace>, Error> {
        let mut unapplied = Unapplied::default();
        let (answer, corruption) = self.read_log(&mut unapplied);
        // The user's code runs from here on, and may call this function.
        if let Some((error, local)) = corruption.zip(self.local_caches().first()) {
            local.fail(&error);
        }
        for (function, stale, _change) in unapplied.0 {
            function.forget(&stale);
        }
        answer
    }

    /// Also returns the error for which a corrupt file was replaced.
    fn read_log(
        &'static self,
        unapplied: &mut Unapplied,
    ) -> (Result<Arc<Keyspace>, Error>, Option<Error>) {
        let subscription = &self.subscription;
        let request = {
            let mut outbox = subscription.outbox.lock();
            outbox.requests += 1;
            outbox.requests
        };
        let Some(mut reader) = subscription.reader.try_lock_for(TIMEOUT * 2) else {
            return (Err(timed_out()), None);
        };
        if reader.requests_served >= request
            && let Some(keyspace) = self.known_keyspace()
        {
            return (keyspace, None);
        }
        let (mut answer, mut corruption) = (self.exchange(&mut reader, unapplied), None);
        if let Err(error) = &answer
            && !self.is_marker_function()
            && self.definition.origin.discard_if_corrupt(error, None)
        {
            corruption = mem::replace(&mut answer, self.exchange(&mut reader, unapplied)).err();
        }
        *subscription.keyspace.write() = Some(answer.clone());
        drop(reader);
        if self.identity().is_ok() && !subscription.is_listed.swap(true, Relaxed) {
            SUBSCRIBED.lock().push(self);
        }
        (answer, corruption)
    }

    fn exchange(
        &'static self,
        reader: &mut LogReader,
        unapplied: &mut Unapplied,
    ) -> Result<Arc<Keyspace>, Error> {
        let identity = self.identity()?;
        let store = self.definition.origin.open(&mut reader.store)?;
        let (invalidations, requests) = {
            let mut outbox = self.subscription.outbox.lock();
            (mem::take(&mut outbox.invalidations), outbox.requests)
        };
        let published = match self.is_marker_function() {
            true => block_here(markers::exchange(&store, &invalidations)),
            false => self.append_with_markers(&store, &invalidations, unapplied),
        };
        let appends = published.map_err(|error| {
            self.subscription.outbox.lock().add(invalidations);
            error.context(store.label())
        })?;
        reader.requests_served = requests;
        let (mut is_first, mut position) = (self.known_keyspace().is_none(), appends[0].1);
        for (before, after) in appends {
            let stale = match reader.seen.replace(after) {
                _ if after.generation != before.position.generation => None,
                Some(seen) => before.keys_since(seen),
                // Otherwise memory was filled while invalidations could not be heard.
                None => mem::take(&mut is_first).then(Vec::new),
            };
            if stale.as_ref().is_none_or(|keys| !keys.is_empty()) {
                unapplied.0.push((self, stale, self.begin_change()));
            }
            position = after;
        }
        Ok(Arc::new(Keyspace::new(store, identity, position)?))
    }

    fn append_with_markers(
        &'static self,
        store: &Store,
        invalidations: &[Invalidation],
        unapplied: &mut Unapplied,
    ) -> Result<Vec<(InvalidationLog, Position)>, Error> {
        let (identity, marker_function) = (self.identity()?, self.marker_function_in(store));
        let published = block_here(log::exchange(store, identity, invalidations))?;
        let for_markers = block_here(markers::invalidations_for(
            store,
            &identity.digest,
            invalidations,
        ))?;
        if !for_markers.is_empty() {
            // No invalidation comes to its author, whose memory may hold dependents from the store.
            let own = for_markers
                .iter()
                .filter_map(Invalidation::key)
                .map(<[u8]>::to_vec)
                .collect();
            unapplied
                .0
                .push((marker_function, Some(own), marker_function.begin_change()));
            marker_function.subscription.outbox.lock().add(for_markers);
            marker_function.read_log(unapplied).0?;
        } else if !matches!(marker_function.known_keyspace(), Some(Ok(keyspace)) if keyspace.store.is_clone_of(store))
        {
            // A run may depend on tags, whose changes must be heard from before it begins.
            let _ = marker_function.read_log(unapplied);
        }
        Ok(vec![published])
    }
}
