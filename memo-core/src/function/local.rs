//! `thread_local`: an engine for each thread. Other threads cannot touch its values, so they leave
//! their changes in a mailbox, which the owner reads before each call.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::cell::RefCell;
use std::mem;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;

use super::registry::FunctionCache;
use super::site::{Configure, EngineSpec, Instantiation, Site};
use crate::cache::Cause;
use crate::cache::dependency::Registry;
use crate::cache::dependency::registry::Selection;
use crate::cache::engine::{Change, Control, Engine, Hash};
use crate::cache::outcome::Outcome;
use crate::key::query::Query;
use crate::raw::{ThreadSlot, TypeKey};
use crate::scoped::Scoped;

/// Past this many unread invalidations, a thread forgets everything instead.
const MAX_UNREAD: usize = 1024;

/// Numbers an instantiation in one sandbox, and so is its place in each thread's list.
struct EngineIndex(usize);

#[derive(Default)]
struct LocalStatics {
    spec: Scoped<EngineSpec>,
    index: Scoped<EngineIndex>,
}

thread_local! {
    static ENGINES: RefCell<Vec<Option<Rc<Local>>>> = const { RefCell::new(Vec::new()) };
}

#[inline(always)]
fn find(index: usize) -> Option<Rc<Local>> {
    (ENGINES.try_with(|engines| engines.borrow().get(index)?.clone())).ok()?
}

pub struct Local {
    engine: Engine,
    mailbox: Arc<Mailbox>,
    function: FunctionCache,
}

impl Deref for Local {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl Local {
    pub fn invalidate_on_other_threads(&self, query: &impl Query) {
        let hash = self.engine.hash(query);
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
    ) -> Rc<Local> {
        let statics: &LocalStatics = self.statics.get(TypeKey::of::<Marker>());
        let found = statics.index.get().and_then(|index| find(index.0));
        let local = match found {
            Some(local) => local,
            None => self.create_local(Instantiation::of::<Marker>(), statics, &|| {
                EngineSpec::new::<Q, _>(configure, heap)
            }),
        };
        local.mailbox.read(&local.engine);
        local
    }

    #[cold]
    fn create_local(
        &self,
        instantiation: Instantiation,
        statics: &LocalStatics,
        spec: &dyn Fn() -> EngineSpec,
    ) -> Rc<Local> {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let &EngineIndex(index) =
            (statics.index).get_or_init(|| EngineIndex(NEXT.fetch_add(1, Relaxed)));
        let spec = statics.spec.get_or_init(|| spec().sharing_keys());
        let mailbox = Arc::new(Mailbox {
            index,
            has_mail: AtomicBool::new(false),
            mail: Mutex::default(),
            keys: spec.options.shared_keys.clone(),
        });
        let control = Arc::downgrade(&mailbox);
        let engine = Engine::new(&spec.options, spec.types, control.clone());
        engine.copy_with(spec.copiers);
        let function = self.register(instantiation, &engine, None, control);
        let local = Rc::new(Local {
            engine,
            mailbox,
            function,
        });
        // A thread that is exiting has the cache for this one call.
        let _ = ENGINES.try_with(|engines| {
            let mut engines = engines.borrow_mut();
            if engines.len() <= index {
                engines.resize(index + 1, None);
            }
            engines[index].replace(local.clone())
        });
        local
    }
}

#[derive(Default)]
struct Mail {
    clear: bool,
    purge: bool,
    switch: bool,
    capacity: Option<usize>,
    overflow: Option<u64>,
    group: Option<Cause>,
    /// With a cause, only those whose sources have changed.
    invalid: Vec<(Hash, Option<Cause>)>,
}

struct Mailbox {
    index: usize,
    has_mail: AtomicBool,
    mail: Mutex<Mail>,
    keys: Option<Arc<Registry>>,
}

impl Mailbox {
    #[inline]
    fn read(&self, engine: &Engine) {
        // A call from under a lock cannot change the cache, and does not read it either.
        if self.has_mail.load(Acquire) && !ThreadSlot::new().holds_a_lock() {
            self.deliver(engine);
        }
    }

    #[cold]
    fn deliver(&self, engine: &Engine) {
        // One change at a time: a listener may call the function, or panic, between any two.
        loop {
            let mut mail = self.mail.lock();
            let change = if mem::take(&mut mail.clear) {
                Change::Clear
            } else if let Some((hash, cause)) = mail.invalid.pop() {
                cause.map_or(Change::InvalidateHash(hash), |it| {
                    Change::RemoveChanged(hash, it)
                })
            } else if let Some(cause) = mail.group.take() {
                Change::RemoveGroup {
                    cause,
                    is_own: false,
                }
            } else if let Some(capacity) = mail.capacity.take() {
                Change::SetCapacity(capacity)
            } else if let Some(bytes) = mail.overflow.take() {
                Change::ShrinkOverflow(bytes)
            } else if mem::take(&mut mail.switch) {
                Change::FollowSwitch
            } else if mem::take(&mut mail.purge) {
                Change::PurgeExpired
            } else {
                return self.has_mail.store(false, Release);
            };
            drop(mail);
            engine.apply_here(change);
        }
    }
}

impl Control for Mailbox {
    /// Acts on the engine at once if it is this thread's. Otherwise leaves mail.
    fn apply(&self, change: Change<'_, '_>) -> usize {
        if let Some(local) = find(self.index).filter(|local| std::ptr::eq(&*local.mailbox, self)) {
            self.read(&local.engine);
            return local.engine.apply(change);
        }
        let (selection, mut mail) = (change.selection(), self.mail.lock());
        match change {
            // A predicate cannot be sent, and the thread cannot be paused, so it forgets everything.
            Change::Clear | Change::InvalidateIf(_) | Change::Resume => mail.clear = true,
            Change::SetCapacity(capacity) => mail.capacity = Some(capacity),
            Change::PurgeExpired => mail.purge = true,
            Change::InvalidateHash(hash) => mail.invalid.push((hash, None)),
            Change::RemoveChanged(hash, cause) => mail.invalid.push((hash, Some(cause))),
            Change::RemoveGroup { cause, .. } => mail.group = Some(cause),
            Change::ShrinkOverflow(bytes) => mail.overflow = Some(bytes),
            Change::FollowSwitch => mail.switch = true,
            Change::Pause | Change::ListKeys(_) => {}
        }
        if mail.clear || mail.invalid.len() > MAX_UNREAD {
            (mail.clear, mail.invalid) = (true, Vec::new());
        }
        self.has_mail.store(true, Release);
        drop(mail);
        // `FunctionCache` does this once for a change to many keys.
        if let (Some(keys), Some(one @ Selection::One(_))) = (&self.keys, selection) {
            keys.change(one, None);
        }
        0
    }

    fn is_behind(&self) -> bool {
        // The lock orders this with a change that has missed the caller's link.
        let mail = self.mail.lock();
        mail.clear || !mail.invalid.is_empty()
    }
}
