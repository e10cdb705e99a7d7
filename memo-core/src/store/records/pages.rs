//! Turning a backend's batches into pages.

use std::collections::VecDeque;

use super::Record;
use super::filter::Filter;
use crate::store::backend::Scan;
use crate::store::background::{Retries, block_on};
use crate::store::{Error, State, Store, id};

pub(super) const SCAN_SIZE: usize = 1000;

/// Records a page at a time, in no particular order; see [`Records::pages`](super::Records::pages).
#[derive(Debug)]
#[must_use]
pub struct Pages {
    store: Store,
    filter: Filter,
    size: usize,
    found: VecDeque<Record>,
    cursor: Option<Vec<u8>>,
    kinds_done: usize,
    is_exhausted: bool,
}

impl Pages {
    pub(super) fn new(store: Store, filter: Filter, size: usize) -> Pages {
        Pages {
            store,
            filter,
            size: size.max(1),
            found: VecDeque::new(),
            cursor: None,
            kinds_done: 0,
            is_exhausted: false,
        }
    }

    /// [`Iterator::next`] without blocking the thread.
    pub async fn next_async(&mut self) -> Option<Result<Vec<Record>, Error>> {
        while self.found.len() < self.size && !self.is_exhausted {
            if let Err(error) = self.scan().await {
                self.is_exhausted = true;
                return Some(Err(error));
            }
        }
        let length = self.size.min(self.found.len());
        (length > 0).then(|| Ok(self.found.drain(..length).collect()))
    }

    async fn scan(&mut self) -> Result<(), Error> {
        let store = &self.store;
        let Filter {
            kinds, name, group, ..
        } = &self.filter;
        let scan = Scan {
            prefix: match group {
                Some(group) => group.clone(),
                None => id::prefix(store.namespace(), kinds[self.kinds_done], name.as_deref())?,
            },
            unfinished_only: !self.filter.states.contains(&State::Done),
            cursor: self.cursor.clone(),
            size: SCAN_SIZE,
        };
        let batch = Retries::run(|| store.backend().scan(&scan)).await?;
        let records = batch.records.into_iter();
        let records = records.map(|(id, stored)| Record { id, stored });
        self.found
            .extend(records.filter(|record| self.filter.admits(record)));
        self.kinds_done += usize::from(batch.next.is_none());
        self.is_exhausted = self.kinds_done == kinds.len();
        self.cursor = batch.next;
        Ok(())
    }
}

impl Iterator for Pages {
    type Item = Result<Vec<Record>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        block_on(self.next_async())
    }
}
