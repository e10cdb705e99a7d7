//! The real caches, behind the model's operations.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::block_on;
use memo_core::{Cache, Cause, Policy, Stats, memoize};

use super::model::{
    Answer, Effects, Id, NEVER, Operation, Options, Reply, Ttl, is_picked, passes_filter, ttl_of,
    weight_of,
};

thread_local! {
    pub static EFFECTS: RefCell<Effects> = RefCell::default();
}

/// A value or an error that tells when its last copy is dropped.
#[derive(Clone)]
struct Token(Arc<Tracked>);

struct Tracked(Id);

impl Drop for Tracked {
    fn drop(&mut self) {
        let _ = EFFECTS.try_with(|effects| effects.borrow_mut().dropped.push(self.0));
    }
}

impl Token {
    fn new(id: Id) -> Self {
        Self(Arc::new(Tracked(id)))
    }

    fn id(&self) -> Id {
        self.0.0
    }
}

fn tokens(answer: Answer) -> Result<Token, Token> {
    answer.map(Token::new).map_err(Token::new)
}

fn ids(result: Result<Token, Token>) -> Answer {
    result.map(|value| value.id()).map_err(|error| error.id())
}

fn report(key: &u32, value: &Token, cause: Cause) {
    EFFECTS.with_borrow_mut(|effects| effects.reported.push((*key, value.id(), cause)));
}

/// The cache treats deadlines within a quarter of a second differently, so both sides are met.
pub fn ticks(count: u64) -> Duration {
    match count {
        NEVER => Duration::MAX,
        _ => Duration::from_millis(40 * count),
    }
}

pub struct Subject {
    pub options: Options,
    /// `None` for an operation that it does not have.
    pub apply: Box<dyn Fn(Operation) -> Option<(Reply, Stats)>>,
}

fn build(options: Options) -> Cache<u32, Token> {
    let mut builder = Cache::builder()
        .capacity(options.capacity)
        .idle(ticks(options.idle))
        .refresh_after(ticks(options.refresh_after))
        .stale_if_error(ticks(options.stale_if_error))
        .error_ttl(ticks(options.error_ttl));
    builder = match options.ttl {
        Ttl::Fixed(ttl) => builder.ttl(ticks(ttl)),
        Ttl::ByValue => builder.ttl_with(|value: &Token| ticks(ttl_of(value.id()))),
    };
    if let Some(limit) = options.max_weight {
        builder = builder.max_weight(limit, |_, value| weight_of(value.id()));
    }
    if options.lru {
        builder = builder.policy(Policy::Lru);
    }
    if options.filters {
        builder = builder.cache_if(|value| passes_filter(value.id()));
    }
    if options.listens {
        builder = builder.on_evict(report);
    }
    builder.build()
}

/// The operations that a `Cache` and a handle spell alike, given how to call one of their functions.
macro_rules! control {
    ($operation:ident, [$($on:tt)*], [$($by_reference:tt)?]) => {
        match $operation {
            Operation::Peek(key) => Reply::Found($($on)*peek($($by_reference)? key).map(|value| value.id())),
            Operation::Invalidate(key) => Reply::Count($($on)*invalidate($($by_reference)? key).into()),
            Operation::InvalidatePicked => {
                Reply::Count($($on)*invalidate_if(|&key, value| is_picked(key, value.id())))
            }
            Operation::Purge => Reply::Count($($on)*purge_expired()),
            Operation::Insert(key, id) => {
                $($on)*insert(key, Token::new(id));
                Reply::Nothing
            }
            Operation::Clear => {
                $($on)*clear();
                Reply::Nothing
            }
            Operation::SetCapacity(capacity) => {
                $($on)*set_capacity(capacity);
                Reply::Nothing
            }
            Operation::Advance(_) => Reply::Nothing,
            _ => return None,
        }
    };
}

pub fn by_hand(options: Options) -> Subject {
    let cache = build(options);
    let apply = move |operation| {
        let reply = match operation {
            Operation::Call(key, answer) => {
                let result = cache.try_get_or_insert_keeping_errors(&key, || tokens(answer));
                Reply::Answer(ids(result), None)
            }
            Operation::Refresh(key, Ok(id)) => {
                Reply::Answer(Ok(cache.refresh(&key, || Token::new(id)).id()), None)
            }
            Operation::Get(key) => Reply::Found(cache.get(&key).map(|value| value.id())),
            Operation::List => {
                Reply::Entries(cache.iter().map(|(key, value)| (key, value.id())).collect())
            }
            _ => control!(operation, [cache.], [&]),
        };
        Some((reply, cache.stats()))
    };
    Subject {
        options,
        apply: Box::new(apply),
    }
}

/// A memoized function, and the same options for the model.
macro_rules! function {
    ($($async:ident)? ($($attribute:tt)*) { $($option:ident: $value:expr),* $(,)? }) => {{
        #[memoize(handle, skip(answer), $($attribute)*)]
        $($async)? fn lookup(key: u32, answer: Answer) -> Result<Token, Token> {
            let _ = key;
            tokens(answer)
        }
        let apply = |operation| {
            let reply = match operation {
                Operation::Call(key, answer) => {
                    let (result, status) = finish!($($async)? (lookup::with_status(key, answer)));
                    Reply::Answer(ids(result), Some(status))
                }
                Operation::Refresh(key, answer) => {
                    Reply::Answer(ids(finish!($($async)? (lookup::refresh(key, answer)))), None)
                }
                _ => control!(operation, [lookup::], []),
            };
            Some((reply, lookup::stats()))
        };
        Subject {
            options: Options { $($option: $value,)* ..PLAIN },
            apply: Box::new(apply),
        }
    }};
}

macro_rules! finish {
    (async ($call:expr)) => {
        block_on($call)
    };
    (($call:expr)) => {
        $call
    };
}

pub const PLAIN: Options = Options {
    capacity: usize::MAX,
    max_weight: None,
    lru: false,
    ttl: Ttl::Fixed(NEVER),
    idle: NEVER,
    refresh_after: NEVER,
    stale_if_error: 0,
    error_ttl: 0,
    filters: false,
    listens: false,
};

pub fn functions() -> [Subject; 5] {
    [
        function!((capacity = 12) { capacity: 12 }),
        function!((capacity = 9, policy = lru, idle = "600ms", error_ttl = "200ms", on_evict = report) {
            capacity: 9, lru: true, idle: 15, error_ttl: 5, listens: true,
        }),
        function!((
            max_weight = 30_000, weigh = |_, value| weight_of(value.id()),
            ttl = |value| ticks(ttl_of(value.id())), cache_if = |value| passes_filter(value.id())
        ) {
            max_weight: Some(30_000), ttl: Ttl::ByValue, filters: true,
        }),
        function!(async (
            capacity = 20, ttl = "1s", refresh_after = "400ms", stale_if_error = "2s",
            error_ttl = "120ms", on_evict = report
        ) {
            capacity: 20, ttl: Ttl::Fixed(25), refresh_after: 10, stale_if_error: 50,
            error_ttl: 3, listens: true,
        }),
        function!((thread_local, capacity = 7, ttl = "2s") { capacity: 7, ttl: Ttl::Fixed(50) }),
    ]
}
