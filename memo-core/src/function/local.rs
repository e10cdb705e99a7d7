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
use super::site::{self, Configure, Instance, Site};
use crate::cache::Builder;
use crate::cache::engine::{Change, Control, CopyKey, Engine, Hash};
use crate::cache::outcome::Outcome;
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

impl<K: 'static, V: 'static> Local<K, V> {
    pub fn invalidate_on_other_threads(&self, query: &impl Query) {
        let hash = self.engine.core.hash(query);
        for mailbox in self.function.controls() {
            if !std::ptr::addr_eq(Arc::as_ptr(&mailbox), Arc::as_ptr(&self.mailbox)) {
                mailbox.apply(Change::InvalidateHash(hash));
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
        heap: fn(&O::Value) -> usize,
    ) -> Rc<Local<Q::Stored, O::Value>> {
        let instance = Instance::of::<Marker>();
        let address = (instance.id, current_sandbox());
        let found = find(address).and_then(|local| (local as Rc<dyn Any>).downcast().ok());
        let local = found.unwrap_or_else(|| {
            let options = self.statics.get(TypeKey::<OnceCell<_>>::of::<Marker>());
            self.create_local(
                instance,
                address,
                options.get_or_init(|| site::options(configure, heap)),
                site::copy_key::<Q>,
            )
        });
        local.mailbox.read(&local.engine);
        local
    }

    #[cold]
    fn create_local<K: 'static, V: Clone + 'static>(
        &self,
        instance: Instance,
        address: Address,
        options: &Builder<K, V>,
        copy_key: CopyKey<K>,
    ) -> Rc<Local<K, V>> {
        let mailbox = Arc::new(Mailbox {
            address,
            has_mail: AtomicBool::new(false),
            mail: Mutex::default(),
        });
        let control = Arc::downgrade(&mailbox);
        let engine = Engine::new(options, control.clone());
        engine.copy_keys_with(copy_key);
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
    overflow: Option<u64>,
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
            self.deliver(engine);
        }
    }

    #[cold]
    fn deliver(&self, engine: &dyn Control) {
        // One change at a time: a listener may call the function, or panic, between any two.
        loop {
            let mut mail = self.mail.lock();
            let change = if mem::take(&mut mail.clear) {
                Change::Clear
            } else if let Some(hash) = mail.invalid.pop() {
                Change::InvalidateHash(hash)
            } else if let Some(capacity) = mail.capacity.take() {
                Change::SetCapacity(capacity)
            } else if let Some(bytes) = mail.overflow.take() {
                Change::ShrinkOverflow(bytes)
            } else if mem::take(&mut mail.purge) {
                Change::PurgeExpired
            } else {
                return self.has_mail.store(false, Release);
            };
            drop(mail);
            engine.apply(change);
        }
    }
}

impl Control for Mailbox {
    /// Acts on the engine at once if it is this thread's. Otherwise leaves mail.
    fn apply(&self, change: Change<'_, '_>) -> usize {
        if let Some(local) = find(self.address).filter(|local| std::ptr::eq(local.parts().1, self))
        {
            self.read(local.parts().0);
            return local.parts().0.apply(change);
        }
        let mut mail = self.mail.lock();
        match change {
            // A predicate cannot be sent, and the thread cannot be paused, so it forgets everything.
            Change::Clear | Change::InvalidateIf(_) | Change::Resume => mail.clear = true,
            Change::SetCapacity(capacity) => mail.capacity = Some(capacity),
            Change::PurgeExpired => mail.purge = true,
            Change::InvalidateHash(hash) => mail.invalid.push(hash),
            Change::ShrinkOverflow(bytes) => mail.overflow = Some(bytes),
            Change::Pause => {}
        }
        if mail.clear || mail.invalid.len() > MAX_UNREAD {
            (mail.clear, mail.invalid) = (true, Vec::new());
        }
        self.has_mail.store(true, Release);
        0
    }
}
