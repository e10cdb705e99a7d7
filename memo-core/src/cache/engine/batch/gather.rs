//! `gather`: callers within a window of time share one run of the body.
//!
//! The first caller opens a window and sleeps. Others with the same arguments hand it the loads that
//! they have reserved, and then wait for those as for any other caller's.

use std::any::Any;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::task::{Poll, Waker, ready};

use parking_lot::Mutex;

use super::{Batch, Missing};
use crate::cache::engine::{Engine, Hash, Manner, Miss};
use crate::cache::erased::cast;
use crate::cache::items::{Item, ItemMap};
use crate::cache::load::{Patience, WaitList, Waiter, new_id, stack};
use crate::key::query::Query;
use crate::raw;

/// After this many takeovers a call loads alone, so that it does not queue through failures.
const MAX_TAKEOVERS: u32 = 2;

/// The hash of the other arguments, and a number.
type WindowId = (u64, u64);
type Items = Box<dyn Any + Send>;

#[derive(Default)]
pub(in crate::cache::engine) struct Windows(Mutex<BTreeMap<WindowId, Window>>);

struct Window {
    other_arguments: Box<dyn Any + Send>,
    closes_at: u64,
    /// How many more items the load can take.
    room: usize,
    /// A `Vec` of items, in the order of `loads`.
    items: Items,
    loads: Vec<(Hash, Miss<'static>)>,
    /// Dropping it wakes the caller that opened the window.
    opener: Option<WaitList>,
}

/// The opener's hold on its window.
pub(super) struct Gathering<'a, T> {
    engine: &'a Engine,
    id: WindowId,
    waiter: Waiter,
    /// Made where `T` is known to be `'static`.
    unpack: fn(Items) -> Vec<T>,
}

impl<'a, T> Gathering<'a, T> {
    fn close(&self) -> Option<impl Iterator<Item = (T, Hash, Miss<'a>)> + use<'a, T>> {
        let (engine, window) = (self.engine, self.engine.windows().lock().remove(&self.id)?);
        let attach = |(hash, miss): (Hash, Miss<'static>)| (hash, miss.attach(engine));
        let loads: Vec<_> = window.loads.into_iter().map(attach).collect();
        let items = (self.unpack)(window.items).into_iter();
        Some(
            items
                .zip(loads)
                .map(|(item, (hash, miss))| (item, hash, miss)),
        )
    }
}

impl<T> Drop for Gathering<'_, T> {
    /// Abandons the loads that were handed over, so that their callers take them back.
    fn drop(&mut self) {
        self.close();
    }
}

impl Engine {
    fn windows(&self) -> &Mutex<BTreeMap<WindowId, Window>> {
        &self.windows.get_or_init(Box::default).0
    }
}

fn with_hash(hash: u64) -> RangeInclusive<WindowId> {
    (hash, u64::MIN)..=(hash, u64::MAX)
}

impl<T: Item<M::Key> + Send + 'static, M: ItemMap> Batch<'_, '_, T, M> {
    /// Hands the next load to a caller that is gathering, or else starts to gather.
    pub fn gather(&mut self, other_arguments: &impl Query) {
        let (engine, settings) = (self.engine, &self.engine.settings);
        if settings.gather == 0
            || settings.max_wait == Some(0)
            || !matches!(self.manner, Manner::Wait | Manner::ServeDue)
            || self.takeovers >= MAX_TAKEOVERS
            || !(1..settings.max_batch).contains(&self.running.len())
            || self.running.iter().any(|it| !it.miss.is_reserved)
        {
            return;
        }
        // What may run user code is made before the lock is taken, and dropped after it.
        let mut copies: Vec<T> = self.running.iter().map(|it| T::clone(&it.item)).collect();
        let (hash, stored) = (engine.hash(other_arguments).0, other_arguments.store());
        let _filled;
        let (mut windows, now) = (engine.windows().lock(), raw::now());
        let open = windows.range_mut(with_hash(hash)).find(|(_, window)| {
            window.room > 0
                && now < window.closes_at
                && window.items.is::<Vec<T>>()
                && other_arguments.matches(cast(&*window.other_arguments))
        });
        if let Some((_, window)) = open
            && let Some(items) = window.items.downcast_mut::<Vec<T>>()
        {
            let count = window.room.min(copies.len());
            items.extend(copies.drain(..count));
            for Missing {
                item, hash, miss, ..
            } in self.running.drain(..count)
            {
                window.loads.push((hash, miss.detach()));
                if let Cow::Borrowed(item) = item {
                    self.handed_over.push(item);
                }
            }
            window.room -= count;
            _filled = window.opener.take_if(|_| window.room == 0);
            return;
        }
        let id = (hash, new_id());
        let load = stack::of_batch(id.1);
        let opener = WaitList::new(load, None);
        let Some(waiter) = opener.join(load, now) else {
            return;
        };
        let window = Window {
            other_arguments: Box::new(stored),
            closes_at: now.saturating_add(settings.gather),
            room: settings.max_batch - self.running.len(),
            items: Box::new(Vec::<T>::new()),
            loads: Vec::new(),
            opener: Some(opener),
        };
        windows.insert(id, window);
        self.gathering = Some(Gathering {
            engine,
            id,
            waiter,
            unpack: |items| items.downcast().map_or_else(|_| Vec::new(), |items| *items),
        });
    }
}

impl<T: Clone, M> Batch<'_, '_, T, M> {
    /// Ready when its window, if it has one, is full or has had its time.
    pub(super) fn poll_gathering(&mut self, task: Option<&Waker>) -> Poll<()> {
        if let Some(gathering) = &mut self.gathering {
            let time = Patience::Fixed(self.engine.settings.gather);
            ready!(gathering.waiter.wait(task, &|| time));
            for (item, hash, miss) in gathering.close().into_iter().flatten() {
                let item = Cow::Owned(item);
                self.running.push(Missing::new(item, hash, miss));
            }
            self.gathering = None;
        }
        Poll::Ready(())
    }
}
