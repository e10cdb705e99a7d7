//! Loading a batch through the store: one request reads all its items, and each then goes on as a
//! single miss would, side by side with the others.
//!
//! It waits for other processes only before it claims anything, so two batches cannot wait for each other.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::mem;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::call::note_call;
use super::instance::PersistedInstance;
use super::join::join_all;
use super::load::{RunOutput, StoreLoad};
use super::lookup::Prefetched;
use super::wait::ClaimWait;
use crate::cache::engine::{Batch, CallMode, ItemResult, Ran};
use crate::cache::items::{BatchResult, Item, ItemMap};
use crate::cache::outcome::{Outcome, Plain, Status};
use crate::key::query::Query;
use crate::store::background::{block_here, block_on};
use crate::store::{Error, State};

type ItemLoad<K, V> = Box<StoreLoad<K, Option<V>>>;

/// `V` is the value of an item that is not absent.
pub struct BatchTier<K: 'static, V: 'static> {
    instance: Option<&'static PersistedInstance<K, Option<V>>>,
    is_forced: bool,
    /// For each item of the next load, in order.
    loads: Vec<Option<ItemLoad<K, V>>>,
    outputs: Vec<(ItemLoad<K, V>, RunOutput)>,
    failure: Option<Error>,
}

impl<K: Send + Sync, V: Clone + Send + Sync> BatchTier<K, V> {
    pub fn new(instance: Option<&'static PersistedInstance<K, Option<V>>>, mode: CallMode) -> Self {
        Self {
            instance,
            is_forced: mode.is_forced(),
            loads: Vec::new(),
            outputs: Vec::new(),
            failure: None,
        }
    }

    pub fn note_calls<I: Iterator, Q: Query<Stored = K>>(
        &self,
        items: I,
        key: impl Fn(I::Item) -> Q,
    ) {
        items.for_each(|item| note_call(&key(item), || self.instance));
    }

    pub fn read<T: Item<M::Key>, M: ItemMap<Value = V>>(
        &mut self,
        batch: &mut Batch<'_, '_, T, M>,
    ) {
        block(batch.running.len(), self.read_async(batch));
    }

    /// Answers the items of the next load that the store has, and gets write tokens for the others.
    pub async fn read_async<T: Item<M::Key>, M: ItemMap<Value = V>>(
        &mut self,
        batch: &mut Batch<'_, '_, T, M>,
    ) {
        let Some(instance) = self.instance.filter(|_| batch.is_ready()) else {
            return;
        };
        let forced_after = self.is_forced.then(|| instance.lookups.load(SeqCst));
        let (mut loads, mut has_load) = (Vec::new(), Vec::new());
        for missing in &mut batch.running {
            let key = missing.miss.copy_key().and_then(|key| key.downcast().ok());
            has_load.push(key.is_some());
            loads.extend(key.map(|key| StoreLoad::new(instance, *key, forced_after)));
            missing.miss.note_verdict();
        }
        if !self.is_forced {
            let patience = batch.running[0].miss.patience();
            // Each load finds a failure again, at once, and reports it.
            let _ = read_together(instance, &mut loads, patience).await;
        }
        let lookups = loads.into_iter().map(|load| load.look_up(None));
        let (mut loads, mut has_load) = (join_all(lookups).await.into_iter(), has_load.into_iter());
        batch.answer(|miss| {
            let mut load = has_load.next()?.then(|| loads.next()).flatten();
            let done = load.as_mut().and_then(|load| load.answer(miss, &Plain));
            if done.is_none() {
                self.loads.push(load);
            }
            Some(done?.0)
        });
    }

    /// After a failure the loads are dropped, which releases their claims in the background.
    pub fn finish<T: Item<M::Key>, M: ItemMap<Value = V>, R, O>(
        &mut self,
        batch: &mut Batch<'_, '_, T, M>,
        outcome: &O,
        ran: (Ran<R>, Status),
    ) -> Option<(R, Status)>
    where
        R: BatchResult<Map = M, Value = V>,
        O: Outcome<ItemResult<R>>,
    {
        let mut loads = mem::take(&mut self.loads).into_iter();
        let done = batch.finish_with(outcome, ran, |miss, result| {
            if let Some(load) = loads.next().flatten() {
                let output = load.output(result.as_ref().ok(), Status::Computed, miss);
                self.outputs.push((load, output));
            }
        });
        for mut load in loads.flatten() {
            self.failure = load.report_failure().or(self.failure.take());
        }
        done
    }

    pub fn write(&mut self) {
        if !self.outputs.is_empty() {
            block(self.outputs.len(), self.write_async());
        }
    }

    pub async fn write_async(&mut self) {
        let writes =
            Vec::from_iter((self.outputs.drain(..)).map(|(load, output)| load.finish(output)));
        let failure = join_all(writes.into_iter())
            .await
            .into_iter()
            .flatten()
            .next();
        self.failure = self.failure.take().or(failure);
    }

    pub fn or_failure<R>(&mut self, result: R) -> Result<R, Error> {
        self.failure.take().map_or(Ok(result), Err)
    }
}

/// A backend that worked on this thread would send the requests of many items one after another.
fn block(items: usize, work: impl Future<Output = ()>) {
    match items {
        0 | 1 => block_here(work),
        _ => block_on(work),
    }
}

/// Gives each load its record, once no other run has a claim on one or the wait is over.
async fn read_together<K: Send + Sync, V: Clone + Send + Sync>(
    instance: &'static PersistedInstance<K, V>,
    loads: &mut [Box<StoreLoad<K, V>>],
    patience: u64,
) -> Result<(), Error> {
    let (function, max_wait) = (instance.function, instance.engine.tier_options().max_wait);
    let keyspace = function.keyspace().await?;
    let (mut named, mut ids) = (Vec::new(), Vec::new());
    for load in loads {
        if let Ok(id) = load.name().map(|name| keyspace.id(name)) {
            named.push(load);
            ids.push(id);
        }
    }
    let mut wait = ClaimWait::new(Instant::now(), max_wait, patience);
    let (records, asked_at) = loop {
        function.reads.admit()?;
        let asked_at = Instant::now();
        let records = keyspace.get_many(&ids).await;
        let records =
            records.map_err(|error| function.failed(&function.reads, &keyspace, error))?;
        function.reads.reset();
        let claim =
            (records.iter().flatten()).find(|record| record.current_state() == State::Running);
        match claim {
            Some(claim) if wait.pause(claim).await => {}
            _ => break (records, asked_at),
        }
    };
    for ((load, id), record) in named.into_iter().zip(ids).zip(records) {
        load.prefetched = Some(Prefetched {
            id,
            record,
            asked_at,
        });
    }
    Ok(())
}
