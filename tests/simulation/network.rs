//! A backend that hands each operation to the simulation, which decides what becomes of it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::Wake;

use futures_lite::future::block_on;
use memo_core::store::backend::*;
use memo_core::store::{Error, ErrorKind};
use tokio::sync::oneshot;

use crate::support::map::Map;

pub type Operation = Box<dyn FnOnce(&Map) + Send>;

pub enum Event {
    Woken,
    Request(Request),
}

/// The two halves of an operation, so that either can happen without the other.
pub struct Request {
    pub name: &'static str,
    pub apply: Operation,
    /// `Ok` lets the answer of `apply` through.
    pub reply: oneshot::Sender<Result<(), ErrorKind>>,
}

/// One process's way to the store.
pub struct Link {
    pub map: Arc<Map>,
    pub events: mpsc::Sender<Event>,
    /// If set, operations are answered at once and the simulation does not see them.
    pub is_direct: AtomicBool,
}

impl Wake for Link {
    fn wake(self: Arc<Link>) {
        let _ = self.events.send(Event::Woken);
    }
}

pub struct Remote(pub Arc<Link>);

impl Remote {
    fn send<T: Send + 'static>(
        &self,
        name: &'static str,
        operation: impl FnOnce(&Map) -> Reply<T> + Send + 'static,
    ) -> Reply<T> {
        if self.0.is_direct.load(SeqCst) {
            return operation(&self.0.map);
        }
        let ((answer, answered), (reply, replied)) = (oneshot::channel(), oneshot::channel());
        let apply = Box::new(move |map: &Map| drop(answer.send(block_on(operation(map)))));
        let request = Request { name, apply, reply };
        let _ = self.0.events.send(Event::Request(request));
        Reply::spawn(async move {
            let delivery = replied.await.unwrap_or(Err(ErrorKind::Unreadable));
            delivery.map_err(|kind| Error::new(kind, "a simulated fault"))?;
            answered.await.unwrap()
        })
    }
}

impl Backend for Remote {
    fn insert(&self, id: &RecordId, draft: &Draft<'_>) -> Reply<Insertion> {
        let (id, draft) = (id.clone(), OwnedDraft::from(draft));
        self.send("insert", move |map| map.insert(&id, &draft.as_draft()))
    }

    fn replace(&self, id: &RecordId, expect: Expect, draft: &Draft<'_>) -> Reply<bool> {
        let (id, draft) = (id.clone(), OwnedDraft::from(draft));
        self.send("replace", move |map| {
            map.replace(&id, expect, &draft.as_draft())
        })
    }

    fn remove(&self, id: &RecordId, expect: Expect) -> Reply<bool> {
        let id = id.clone();
        self.send("remove", move |map| map.remove(&id, expect))
    }

    fn get(&self, id: &RecordId) -> Reply<Option<Stored>> {
        let id = id.clone();
        self.send("get", move |map| map.get(&id))
    }

    fn scan(&self, scan: &Scan) -> Reply<Batch> {
        let scan = scan.clone();
        self.send("scan", move |map| map.scan(&scan))
    }

    /// It goes by the real clock, so counting it would make a seed's run vary.
    fn purge(&self, limit: usize) -> Reply<usize> {
        self.0.map.purge(limit)
    }

    fn clear(&self, group: &[u8], limit: usize) -> Reply<usize> {
        let group = group.to_vec();
        self.send("clear", move |map| map.clear(&group, limit))
    }

    fn next_number(&self) -> Reply<u64> {
        self.send("next_number", Map::next_number)
    }
}
