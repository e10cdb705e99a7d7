//! `within(a, b)`: caches that serve the calls which get the very same references, and are dropped
//! when the call that brought those returns.
//!
//! References are known by their addresses, so a scope can be found only while a call that borrows
//! them is running: from its own thread during its body or a poll of it, and from other threads for as
//! long as a plain function runs. A future that is leaked therefore leaves no address behind.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::TypeId;
use std::collections::HashMap;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use once_cell::sync::{Lazy, OnceCell};
use parking_lot::Mutex;
use pin_project_lite::pin_project;

use super::site::{Configure, EngineSpec, Instantiation, Site};
use crate::cache::engine::Engine;
use crate::cache::outcome::SharedOutcome;
use crate::key::address::Address;
use crate::key::query::Query;
use crate::raw::TypeKey;
use crate::scoped::{Scoped, current_sandbox};
use crate::thread_state::thread_state;

pub type ReferenceId = (Address, TypeId);

#[inline(always)]
pub fn reference<T: ?Sized>(value: &T) -> ReferenceId {
    (Address::of(value), typeid::of::<T>())
}

type ScopeKey = (Box<[ReferenceId]>, Option<usize>);

/// The caches for one list of references, in one sandbox.
struct Scope {
    key: ScopeKey,
    engines: EngineList,
}

/// A list that only grows, with an engine for each function that has been called.
#[derive(Default)]
struct EngineList(OnceCell<Box<(TypeId, Arc<Engine>, EngineList)>>);

impl EngineList {
    fn get(&self, function: TypeId, make: &dyn Fn() -> Arc<Engine>) -> &Arc<Engine> {
        let (id, engine, rest) = &**self
            .0
            .get_or_init(|| Box::new((function, make(), Self::default())));
        if *id == function {
            engine
        } else {
            rest.get(function, make)
        }
    }
}

/// The scopes of plain functions that are running, for the threads that they hand work to.
static PUBLISHED: Lazy<Mutex<HashMap<ScopeKey, Arc<Scope>>>> = Lazy::new(Mutex::default);

type EnteredScopes = Vec<Arc<Scope>>;

thread_state! {
    fn with(EnteredScopes) = Vec::new();
}

fn enter(scope: &Arc<Scope>) {
    with(|entered| {
        if entered.capacity() == 0 {
            free_at_exit();
        }
        entered.push(scope.clone());
    });
}

fn leave() {
    drop(with(|entered| {
        let scope = entered.pop();
        if entered.is_empty() && is_exiting() {
            *entered = Vec::new();
        }
        scope
    }));
}

/// Keeps a scope for a call whose thread was not in it.
struct ScopeGuard {
    scope: Arc<Scope>,
    is_entered: bool,
    is_publisher: bool,
}

impl Drop for ScopeGuard {
    fn drop(&mut self) {
        if self.is_entered {
            leave();
        }
        if self.is_publisher {
            let _published = PUBLISHED.lock().remove(&self.scope.key);
        }
    }
}

/// A nested future also gets a guard, since it may be polled after the call that made it.
fn find(
    references: &[ReferenceId],
    is_async: bool,
    function: TypeId,
    make: &dyn Fn() -> Arc<Engine>,
) -> (Arc<Engine>, Option<Box<ScopeGuard>>) {
    let sandbox = current_sandbox();
    let is_wanted = |scope: &&Arc<Scope>| *scope.key.0 == *references && scope.key.1 == sandbox;
    let mut entered = None;
    let engine = with(|scopes| {
        let scope = scopes.iter().rev().find(is_wanted)?;
        match scope.engines.0.get() {
            Some(first) if first.0 == function && !is_async => return Some(first.1.clone()),
            _ => entered = Some(scope.clone()),
        }
        None
    });
    if let Some(engine) = engine {
        return (engine, None);
    }
    let (is_new_here, mut is_publisher) = (entered.is_none(), false);
    let scope = entered.unwrap_or_else(|| {
        let (key, mut published) = ((references.into(), sandbox), PUBLISHED.lock());
        published.get(&key).cloned().unwrap_or_else(|| {
            let scope = Arc::new(Scope {
                key,
                engines: EngineList::default(),
            });
            if !is_async {
                is_publisher = true;
                published.insert(scope.key.clone(), scope.clone());
            }
            scope
        })
    });
    let is_entered = is_new_here && !is_async;
    if is_entered {
        enter(&scope);
    }
    let guard = ScopeGuard {
        scope,
        is_entered,
        is_publisher,
    };
    let engine = guard.scope.engines.get(function, make).clone();
    (engine, (is_new_here || is_async).then(|| Box::new(guard)))
}

/// The function's cache for the references of one call. It lasts as long as that call.
pub struct Within {
    engine: Arc<Engine>,
    guard: Option<Box<ScopeGuard>>,
}

impl Deref for Within {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl Within {
    /// Lets the calls inside an async body find the scope.
    pub fn around<F>(&self, body: F) -> InScope<F> {
        let scope = self.guard.as_ref().map(|guard| guard.scope.clone());
        InScope { body, scope }
    }
}

pin_project! {
    pub struct InScope<F> {
        #[pin]
        body: F,
        scope: Option<Arc<Scope>>,
    }
}

impl<F: Future> Future for InScope<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _guard = this.scope.clone().map(|scope| {
            enter(&scope);
            ScopeGuard {
                scope,
                is_entered: true,
                is_publisher: false,
            }
        });
        this.body.poll(context)
    }
}

impl Site {
    /// The query and the outcome are here for their types.
    #[inline(never)]
    pub fn within<Marker, R, Q: Query, O: SharedOutcome<R>>(
        &self,
        _: Marker,
        _: &Q,
        _: &O,
        configure: Configure<Q::Stored, O::Value>,
        heap: fn(&O::Value) -> usize,
        (references, is_async): (&[ReferenceId], bool),
    ) -> Within {
        let instantiation = Instantiation::of::<Marker>();
        let make = || {
            let spec = self.statics.get(TypeKey::<Scoped<_>>::of::<Marker>());
            self.new_engine(
                instantiation,
                spec.get_or_init(|| EngineSpec::new::<Q, _>(configure, heap).sharing_keys()),
            )
        };
        let (engine, guard) = find(references, is_async, instantiation.id, &make);
        Within { engine, guard }
    }
}
