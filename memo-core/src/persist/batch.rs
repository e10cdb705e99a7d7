//! A batch's business with the store: one request reads all its items, and each then goes on as a
//! single miss would, side by side with the others.
//!
//! It waits for other processes only before it claims anything, so two batches cannot wait for each other.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::future::poll_fn;
use std::mem;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;
use std::time::Instant;

use super::call::note_call;
use super::errand::{Ending, Errand};
use super::inquiry::FirstRead;
use super::instance::Instance;
use super::wait::Wait;
use crate::cache::engine::{Batch, ItemResult, Manner, Ran};
use crate::cache::items::{BatchResult, Item, ItemMap};
use crate::cache::outcome::{Outcome, Plain, Status};
use crate::key::query::Query;
use crate::store::background::block_here;
use crate::store::{Error, State};

/// Enough to share round trips and commits, and few enough to poll them all at each wake.
const AT_ONCE: usize = 128;

type ItemErrand<K, V> = Box<Errand<K, Option<V>>>;

/// `V` is the value of an item that is not absent.
pub struct BatchTier<K: 'static, V: 'static> {
    instance: Option<&'static Instance<K, Option<V>>>,
    is_forced: bool,
    /// For each item of the next load, in order.
    errands: Vec<Option<ItemErrand<K, V>>>,
    endings: Vec<(ItemErrand<K, V>, Ending)>,
    failure: Option<Error>,
}

impl<K: Send + Sync, V: Clone + Send + Sync> BatchTier<K, V> {
    pub fn new(instance: Option<&'static Instance<K, Option<V>>>, manner: Manner) -> Self {
        Self {
            instance,
            is_forced: manner.is_forced(),
            errands: Vec::new(),
            endings: Vec::new(),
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
        block_here(self.read_async(batch));
    }

    /// Answers the items of the next load that the store has, and gets tickets for the others.
    pub async fn read_async<T: Item<M::Key>, M: ItemMap<Value = V>>(
        &mut self,
        batch: &mut Batch<'_, '_, T, M>,
    ) {
        let Some(instance) = self.instance.filter(|_| batch.is_ready()) else {
            return;
        };
        let forced_after = self.is_forced.then(|| instance.inquiries.load(SeqCst));
        let (mut errands, mut has_errand) = (Vec::new(), Vec::new());
        for missing in &mut batch.running {
            let key = missing.miss.copy_key().and_then(|key| key.downcast().ok());
            has_errand.push(key.is_some());
            errands.extend(key.map(|key| Errand::new(instance, *key, forced_after)));
            missing.miss.note_verdict();
        }
        if !self.is_forced {
            let patience = batch.running[0].miss.patience();
            // Each errand finds a failure again, at once, and reports it.
            let _ = read_together(instance, &mut errands, patience).await;
        }
        let inquiries = errands
            .into_iter()
            .map(|errand| errand.inquire(None))
            .collect();
        let (mut errands, mut has_errand) =
            (all(inquiries).await.into_iter(), has_errand.into_iter());
        batch.answer(|miss| {
            let mut errand = has_errand.next()?.then(|| errands.next()).flatten();
            let done = errand
                .as_mut()
                .and_then(|errand| errand.answer(miss, &Plain));
            if done.is_none() {
                self.errands.push(errand);
            }
            Some(done?.0)
        });
    }

    /// After a failure the errands are dropped, which releases their claims in the background.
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
        let mut errands = mem::take(&mut self.errands).into_iter();
        let done = batch.finish_with(outcome, ran, |miss, result| {
            if let Some(errand) = errands.next().flatten() {
                let ending = errand.ending(result.as_ref().ok(), Status::Computed, miss);
                self.endings.push((errand, ending));
            }
        });
        for mut errand in errands.flatten() {
            self.failure = errand.account().or(self.failure.take());
        }
        done
    }

    pub fn write(&mut self) {
        if !self.endings.is_empty() {
            block_here(self.write_async());
        }
    }

    pub async fn write_async(&mut self) {
        let writes = (self.endings.drain(..))
            .map(|(errand, ending)| errand.conclude(ending))
            .collect();
        let failure = all(writes).await.into_iter().flatten().next();
        self.failure = self.failure.take().or(failure);
    }

    pub fn or_failure<R>(&mut self, result: R) -> Result<R, Error> {
        self.failure.take().map_or(Ok(result), Err)
    }
}

/// Gives each errand its record, once no other run has a claim on one or the wait is over.
async fn read_together<K: Send + Sync, V: Clone + Send + Sync>(
    instance: &'static Instance<K, V>,
    errands: &mut [Box<Errand<K, V>>],
    patience: u64,
) -> Result<(), Error> {
    let (function, max_wait) = (instance.function, instance.engine.terms().max_wait);
    let shelf = function.shelf().await?;
    let (mut named, mut ids) = (Vec::new(), Vec::new());
    for errand in errands {
        if let Ok(id) = errand.name().and_then(|name| shelf.id(name)) {
            named.push(errand);
            ids.push(id);
        }
    }
    let mut wait = Wait::new(Instant::now(), max_wait, patience);
    let (records, asked_at) = loop {
        function.reads.admit()?;
        let asked_at = Instant::now();
        let records = shelf.get_many(&ids).await;
        let records = records.map_err(|error| function.failed(&function.reads, &shelf, error))?;
        function.reads.reset();
        let claim =
            (records.iter().flatten()).find(|record| record.current_state() == State::Running);
        match claim {
            Some(claim) if wait.goes_on(claim).await => {}
            _ => break (records, asked_at),
        }
    };
    for ((errand, id), record) in named.into_iter().zip(ids).zip(records) {
        errand.first_read = Some(FirstRead {
            id,
            record,
            asked_at,
        });
    }
    Ok(())
}

/// Runs futures side by side, and gives their outputs in order.
pub(super) async fn all<F: Future>(futures: Vec<F>) -> Vec<F::Output> {
    let mut outputs = Vec::from_iter(futures.iter().map(|_| None));
    let (mut unstarted, mut running) = (futures.into_iter().enumerate(), Vec::new());
    poll_fn(|context| {
        let mut is_pending = |(index, future): &mut (usize, std::pin::Pin<Box<F>>)| {
            let polled = future.as_mut().poll(context);
            polled
                .map(|output| outputs[*index] = Some(output))
                .is_pending()
        };
        running.retain_mut(&mut is_pending);
        while running.len() < AT_ONCE
            && let Some((index, future)) = unstarted.next()
        {
            let mut started = (index, Box::pin(future));
            if is_pending(&mut started) {
                running.push(started);
            }
        }
        if running.is_empty() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
    .await;
    outputs.into_iter().flatten().collect()
}
