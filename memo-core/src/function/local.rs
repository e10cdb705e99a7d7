//! `thread_local`: an engine for each thread. Other threads cannot touch its values, so they leave
//! their changes in a mailbox, which the owner reads before each call.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::HashMap;
use std::mem;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use foldhash::fast::FixedState;
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::registry::FunctionCache;
use super::site::{Configure, Instance, Site};
use crate::cache::engine::{Control, Engine, Hash, Repay};
use crate::cache::outcome::Outcome;
use crate::cache::{Builder, Cache};
use crate::key::query::Query;
use crate::raw::{Lease, TypeKey};
use crate::scoped::current_sandbox;

/// Past this many unread invalidations, a thread forgets everything instead.
const MAX_UNREAD: usize = 1024;

/// An instantiation, and the sandbox that it ran in.
type Address = (TypeId, Option<usize>);

thread_local! {
    static ENGINES: RefCell<HashMap<Address, Rc<dyn AnyLocal>, FixedState>> = RefCell::default();
}

fn find(address: Address) -> Option<Rc<dyn AnyLocal>> {
    ENGINES
        .try_with(|engines| engines.borrow().get(&address).cloned())
        .ok()?
}

pub struct Local<K, V> {
    engine: Engine<K, V>,
    mailbox: Arc<Mailbox>,
    function: FunctionCache,
}

trait AnyLocal: Any {
    fn parts(&self) -> (&dyn Control, &Mailbox);
}

impl<K: 'static, V: 'static> AnyLocal for Local<K, V> {
    fn parts(&self) -> (&dyn Control, &Mailbox) {
        (&self.engine, &self.mailbox)
    }
}

impl<K, V> Deref for Local<K, V> {
    type Target = Engine<K, V>;

    #[inline]
    fn deref(&self) -> &Engine<K, V> {
        &self.engine
    }
}

impl<K, V> Local<K, V> {
    pub fn invalidate_on_other_threads(&self, query: &impl Query) {
        let hash = self.engine.core.hash(query);
        for mailbox in self.function.controls() {
            if !std::ptr::addr_eq(Arc::as_ptr(&mailbox), Arc::as_ptr(&self.mailbox)) {
                mailbox.invalidate_hash(hash);
            }
        }
    }
}

impl Site {
    /// This thread's cache. The query and the outcome are here for their types.
    #[inline]
    pub fn local<Marker, R, Q: Query, O: Outcome<R>>(
        &self,
        _: Marker,
        _: &Q,
        _: &O,
        configure: Configure<Q::Stored, O::Value>,
    ) -> Rc<Local<Q::Stored, O::Value>> {
        let instance = Instance::of::<Marker>();
        let address = (instance.id, current_sandbox());
        let found = find(address).and_then(|local| (local as Rc<dyn Any>).downcast().ok());
        let local = found.unwrap_or_else(|| {
            let options = self.statics.get(TypeKey::<OnceCell<_>>::of::<Marker>());
            self.create_local(
                instance,
                address,
                options.get_or_init(|| configure(Cache::builder())),
            )
        });
        local.mailbox.read(&local.engine);
        local
    }

    #[cold]
    fn create_local<K: 'static, V: 'static>(
        &self,
        instance: Instance,
        address: Address,
        options: &Builder<K, V>,
    ) -> Rc<Local<K, V>> {
        let mailbox = Arc::new(Mailbox {
            address,
            has_mail: AtomicBool::new(false),
            mail: Mutex::default(),
        });
        let control = Arc::downgrade(&mailbox);
        let engine = Engine::new(options, control.clone());
        let function = self.enrol(instance, &engine.core, None, control);
        let local = Rc::new(Local {
            engine,
            mailbox,
            function,
        });
        // A thread that is exiting has the cache for this one call.
        let _ = ENGINES.try_with(|engines| engines.borrow_mut().insert(address, local.clone()));
        local
    }
}

#[derive(Default)]
struct Mail {
    clear: bool,
    purge: bool,
    capacity: Option<usize>,
    invalid: Vec<Hash>,
}

struct Mailbox {
    address: Address,
    has_mail: AtomicBool,
    mail: Mutex<Mail>,
}

impl Mailbox {
    #[inline]
    fn read(&self, engine: &dyn Control) {
        // A call from under a lock cannot change the cache, and does not read it either.
        if self.has_mail.load(Acquire) && !Lease::new().holds_a_lock() {
            self.apply(engine);
        }
    }

    #[cold]
    fn apply(&self, engine: &dyn Control) {
        // One change at a time: a listener may call the function, or panic, between any two.
        loop {
            let mut mail = self.mail.lock();
            if mem::take(&mut mail.clear) {
                drop(mail);
                engine.clear();
            } else if let Some(hash) = mail.invalid.pop() {
                drop(mail);
                engine.invalidate_hash(hash);
            } else if let Some(capacity) = mail.capacity.take() {
                drop(mail);
                engine.set_capacity(capacity);
            } else if mem::take(&mut mail.purge) {
                drop(mail);
                engine.purge_expired();
            } else {
                return self.has_mail.store(false, Release);
            }
        }
    }

    /// Acts on the engine at once if it is this thread's. Otherwise leaves mail.
    fn send<T: Default>(
        &self,
        act: impl FnOnce(&dyn Control) -> T,
        write: impl FnOnce(&mut Mail),
    ) -> T {
        match find(self.address) {
            Some(local) if std::ptr::eq(local.parts().1, self) => {
                self.read(local.parts().0);
                act(local.parts().0)
            }
            _ => {
                let mut mail = self.mail.lock();
                write(&mut mail);
                if mail.clear || mail.invalid.len() > MAX_UNREAD {
                    (mail.clear, mail.invalid) = (true, Vec::new());
                }
                self.has_mail.store(true, Release);
                T::default()
            }
        }
    }
}

impl Control for Mailbox {
    fn clear(&self) {
        self.send(|engine| engine.clear(), |mail| mail.clear = true);
    }

    fn set_capacity(&self, capacity: usize) {
        self.send(
            |engine| engine.set_capacity(capacity),
            |mail| mail.capacity = Some(capacity),
        );
    }

    fn purge_expired(&self) -> usize {
        self.send(|engine| engine.purge_expired(), |mail| mail.purge = true)
    }

    /// The predicate cannot be sent, so other threads forget everything.
    fn invalidate_if(&self, predicate: &mut dyn FnMut(&dyn Any, &dyn Any) -> bool) -> usize {
        self.send(
            |engine| engine.invalidate_if(predicate),
            |mail| mail.clear = true,
        )
    }

    fn invalidate_hash(&self, hash: Hash) {
        self.send(
            |engine| engine.invalidate_hash(hash),
            |mail| mail.invalid.push(hash),
        );
    }

    fn pause(&self) {}

    /// The thread could not be paused, so it forgets what it has stored meanwhile.
    fn resume(&self) {
        self.clear();
    }
}

impl Repay for Mailbox {
    fn repay(&self, loan: u32) {
        self.send(|engine| engine.repay(loan), |_| ());
    }
}
