//! `gather`: callers within a window of time share one run of the body.
//!
//! The first caller opens a window and sleeps. Others with the same arguments hand it the loads that
//! they have reserved, and then wait for those as for any other caller's.

use std::borrow::Cow;
use std::task::{Poll, Waker, ready};

use super::gathering::{Gathering, Handed};
use super::{Batch, Missing};
use crate::cache::engine::CallMode;
use crate::cache::erased::cast;
use crate::cache::items::{Item, ItemMap};
use crate::cache::load::windows::Window;
use crate::cache::load::{Patience, WaitList, new_id, of_batch};
use crate::key::query::Query;
use crate::raw;

/// After this many takeovers a call loads alone, so that it does not queue through failures.
const MAX_TAKEOVERS: u32 = 2;

impl<T: Item<M::Key> + Send + 'static, M: ItemMap> Batch<'_, '_, T, M> {
    /// Hands the next load to a caller that is gathering, or else starts to gather.
    pub fn gather(&mut self, other_arguments: &impl Query) {
        let (engine, settings) = (self.engine, &self.engine.settings);
        if settings.gather == 0
            || settings.max_wait == Some(0)
            || !matches!(self.mode, CallMode::Wait | CallMode::ServeDue)
            || self.takeovers >= MAX_TAKEOVERS
            || !(1..settings.max_batch).contains(&self.running.len())
            || self.running.iter().any(|it| !it.miss.is_reserved)
        {
            return;
        }
        // Copies are made before the lock is taken and dropped after it, so only `Eq` runs under it.
        let mut copies: Vec<T> = self.running.iter().map(|it| T::clone(&it.item)).collect();
        let (hash, stored) = (engine.hash(other_arguments).0, other_arguments.store());
        let _filled;
        let (mut windows, now) = (engine.windows().lock(), raw::now());
        // Only the newest can be open. On a busy runtime, many older ones wait for their callers.
        let newest = windows
            .range_mut((hash, u64::MIN)..=(hash, u64::MAX))
            .rfind(|(_, window)| {
                window.items.is::<Vec<Handed<T>>>()
                    && other_arguments.matches(cast(&*window.other_arguments))
            });
        if let Some((_, window)) = newest
            && window.vacancies > 0
            && now < window.closes_at
            && let Some(items) = window.items.downcast_mut::<Vec<Handed<T>>>()
        {
            let count = window.vacancies.min(copies.len());
            for (missing, copy) in self.running.drain(..count).zip(copies.drain(..count)) {
                items.push((copy, missing.hash, missing.miss.detach()));
                if let Cow::Borrowed(item) = missing.item {
                    self.handed_over.push(item);
                }
            }
            window.vacancies -= count;
            _filled = window.opener.take_if(|_| window.vacancies == 0);
            return;
        }
        let id = (hash, new_id());
        let load = of_batch(id.1);
        let opener = WaitList::new(load, None);
        let Some(waiter) = opener.join(load, now) else {
            return;
        };
        let window = Window {
            other_arguments: Box::new(stored),
            closes_at: now.saturating_add(settings.gather),
            vacancies: settings.max_batch - self.running.len(),
            items: Box::new(Vec::<Handed<T>>::new()),
            opener: Some(opener),
        };
        windows.insert(id, window);
        self.gathering = Some(Gathering::new(engine, id, waiter));
    }
}

impl<T: Clone, M> Batch<'_, '_, T, M> {
    /// Ready when its window, if it has one, is full or has had its time.
    pub(super) fn poll_gathering(&mut self, task: Option<&Waker>) -> Poll<()> {
        if let Some(gathering) = &mut self.gathering {
            let time = Patience::Fixed(self.engine.settings.gather);
            ready!(gathering.waiter.wait(task, &|| time));
            for (item, hash, miss) in gathering.close() {
                let item = Cow::Owned(item);
                self.running.push(Missing::new(item, hash, miss));
            }
            self.gathering = None;
        }
        Poll::Ready(())
    }
}
