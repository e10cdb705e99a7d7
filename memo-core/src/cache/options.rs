//! A cache's options, without its types.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use once_cell::sync::OnceCell;

use super::dependency::Registry;
use super::expiry::{Lifetimes, NEVER};
use super::{Cause, Policy};

// Boxed, so that an unused hook takes one word.
type Weigher = Arc<Box<dyn Fn(&dyn Any, &dyn Any) -> u64 + Send + Sync>>;

type OfValue<T> = Arc<Box<dyn Fn(&dyn Any) -> T + Send + Sync>>;

type Listener = Arc<Box<dyn Fn(&dyn Any, &dyn Any, Cause) + Send + Sync>>;

/// The user's closures.
#[derive(Clone)]
pub(super) struct Hooks {
    pub weigh: Option<Weigher>,
    pub ttl_of: Option<OfValue<Duration>>,
    pub refresh_after_of: Option<OfValue<Duration>>,
    pub valid_if: Option<OfValue<bool>>,
    pub on_evict: Option<Listener>,
    /// A function may set it on a cache that is already in use.
    pub cache_if: OnceCell<OfValue<bool>>,
    /// The bytes that a value owns, where the macro could see its type.
    pub heap: Option<OfValue<usize>>,
}

/// A [`Builder`] without its types.
#[derive(Clone)]
pub(crate) struct Options {
    pub(super) settings: Settings,
    pub(super) hooks: Hooks,
    /// For a function whose keys are spread over several engines.
    pub shared_keys: Option<Arc<Registry>>,
}

impl Options {
    pub fn name(&self) -> Option<&str> {
        self.settings.name.as_deref()
    }

    pub fn is_changeable(&self) -> bool {
        self.settings.is_changeable
    }

    pub(super) const fn new(capacity: Option<usize>) -> Self {
        let settings = Settings {
            lifetimes: Lifetimes::UNLIMITED,
            ttl: NEVER,
            error_ttl: 0,
            capacity,
            max_weight: None,
            max_wait: None,
            jitter: 0.0,
            max_batch: usize::MAX,
            gather: 0,
            policy: Policy::Adaptive,
            name: None,
            recurses_in_tasks: false,
            is_split: false,
            is_changeable: true,
            is_untracked: false,
        };
        let hooks = Hooks {
            weigh: None,
            ttl_of: None,
            refresh_after_of: None,
            valid_if: None,
            on_evict: None,
            cache_if: OnceCell::new(),
            heap: None,
        };
        Self {
            settings,
            hooks,
            shared_keys: None,
        }
    }
}

/// The options that are plain values.
#[derive(Clone)]
pub(super) struct Settings {
    pub lifetimes: Lifetimes,
    pub ttl: u64,
    pub error_ttl: u64,
    pub capacity: Option<usize>,
    pub max_weight: Option<u64>,
    pub max_wait: Option<u64>,
    pub jitter: f32,
    pub max_batch: usize,
    pub gather: u64,
    pub policy: Policy,
    pub name: Option<Arc<str>>,
    pub recurses_in_tasks: bool,
    /// The function may call itself on other threads.
    pub is_split: bool,
    /// Something can invalidate a key, so its readers need a link to it.
    pub is_changeable: bool,
    pub is_untracked: bool,
}
