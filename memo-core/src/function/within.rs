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

use super::site::{Configure, Instance, Recipe, Site};
use crate::cache::engine::Engine;
use crate::cache::outcome::SharedOutcome;
use crate::key::address::Address;
use crate::key::query::Query;
use crate::raw::TypeKey;
use crate::scoped::{Scoped, current_sandbox};
use crate::thread_state::thread_state;

pub type Reference = (Address, TypeId);

#[inline(always)]
pub fn reference<T: ?Sized>(value: &T) -> Reference {
    (Address::of(value), typeid::of::<T>())
}

type Name = (Box<[Reference]>, Option<usize>);

/// The caches for one list of references, in one sandbox.
struct Scope {
    name: Name,
    engines: Engines,
}

/// A list that only grows, with an engine for each function that has been called.
#[derive(Default)]
struct Engines(OnceCell<Box<(TypeId, Arc<Engine>, Engines)>>);

impl Engines {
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
static PUBLISHED: Lazy<Mutex<HashMap<Name, Arc<Scope>>>> = Lazy::new(Mutex::default);

type Entered = Vec<Arc<Scope>>;

thread_state! {
    fn with(Entered) = Vec::new();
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

/// A call's hold on a scope that its thread was not in.
struct Hold {
    scope: Arc<Scope>,
    is_entered: bool,
    is_publisher: bool,
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.is_entered {
            leave();
        }
        if self.is_publisher {
            let _published = PUBLISHED.lock().remove(&self.scope.name);
        }
    }
}

/// A nested future also gets a hold, since it may be polled after the call that made it.
fn find(
    references: &[Reference],
    is_async: bool,
    function: TypeId,
    make: &dyn Fn() -> Arc<Engine>,
) -> (Arc<Engine>, Option<Box<Hold>>) {
    let sandbox = current_sandbox();
    let is_wanted = |scope: &&Arc<Scope>| *scope.name.0 == *references && scope.name.1 == sandbox;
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
        let (name, mut published) = ((references.into(), sandbox), PUBLISHED.lock());
        published.get(&name).cloned().unwrap_or_else(|| {
            let scope = Arc::new(Scope {
                name,
                engines: Engines::default(),
            });
            if !is_async {
                is_publisher = true;
                published.insert(scope.name.clone(), scope.clone());
            }
            scope
        })
    });
    let is_entered = is_new_here && !is_async;
    if is_entered {
        enter(&scope);
    }
    let hold = Hold {
        scope,
        is_entered,
        is_publisher,
    };
    let engine = hold.scope.engines.get(function, make).clone();
    (engine, (is_new_here || is_async).then(|| Box::new(hold)))
}

/// The function's cache for the references of one call. It lasts as long as that call.
pub struct Within {
    engine: Arc<Engine>,
    hold: Option<Box<Hold>>,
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
        let scope = self.hold.as_ref().map(|hold| hold.scope.clone());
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
        let _hold = this.scope.clone().map(|scope| {
            enter(&scope);
            Hold {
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
        (references, is_async): (&[Reference], bool),
    ) -> Within {
        let instance = Instance::of::<Marker>();
        let make = || {
            let recipe = self.statics.get(TypeKey::<Scoped<_>>::of::<Marker>());
            self.new_engine(
                instance,
                recipe.get_or_init(|| Recipe::new::<Q, _>(configure, heap).sharing_keys()),
            )
        };
        let (engine, hold) = find(references, is_async, instance.id, &make);
        Within { engine, hold }
    }
}
