//! The options of `#[memoize]`, and the rules that hold among them whatever the function.

use quote::ToTokens;
use syn::{Error, Result};

use crate::duration;
use crate::options::OptionForm::{Flag, FlagOrNames, FlagOrValue, Names, Value};
use crate::options::{GivenOptions, Grammar, Spec};

const CAPACITY: &str = "write `capacity = 1000`";
const SKIP: &str = "write `skip(argument)`";
const SINGLE_FLIGHT: &str = "remove it: concurrent callers of one key always share one run";
const SHARED: &str = "remove it: all threads share the cache unless you write `thread_local`";
const COMPANIONS: &str = "remove it, or write `handle` and call `uncached` and `refresh`";
const OWN_CACHE: &str =
    "set `capacity`, `ttl` and so on here, or pass a `Cache` with `cache = ...`";

pub static GRAMMAR: Grammar = Grammar {
    attribute: "memoize",
    options: &[
        Spec("capacity", Value, "capacity = 1000"),
        Spec("unbounded", Flag, "unbounded"),
        Spec("max_weight", Value, "max_weight = 1_000_000"),
        Spec("weigh", Value, "weigh = |key, value| value.len()"),
        Spec("policy", Value, "policy = lru"),
        Spec("skip", Names, "skip(db, logger)"),
        Spec("within", Names, "within(graph)"),
        Spec("key", Value, "key = user.id"),
        Spec("cache_if", Value, "cache_if = |value| value.is_some()"),
        Spec("bypass_if", Value, "bypass_if = n < 10"),
        Spec("refresh_if", Value, "refresh_if = reload"),
        Spec("valid_if", Value, "valid_if = |token| !token.is_revoked()"),
        Spec("batch", Value, "batch = ids"),
        Spec("max_batch", Value, "max_batch = 500"),
        Spec("gather", Value, r#"gather = "2ms""#),
        Spec("ttl", Value, r#"ttl = "5m""#),
        Spec("idle", Value, r#"idle = "5m""#),
        Spec("refresh_after", Value, r#"refresh_after = "1m""#),
        Spec("background", FlagOrValue, "background = tokio::spawn"),
        Spec("jitter", Value, "jitter = 0.1"),
        Spec("stale_if_error", Value, r#"stale_if_error = "1h""#),
        Spec("error_ttl", FlagOrValue, r#"error_ttl = "5s""#),
        Spec(
            "on_evict",
            Value,
            "on_evict = |key, value, cause| println!(\"{cause:?}\")",
        ),
        Spec("max_wait", Value, r#"max_wait = "1s""#),
        Spec("tags", Value, r#"tags = [format!("user:{id}")]"#),
        Spec("untracked", FlagOrNames, "untracked"),
        Spec("handle", FlagOrValue, "handle = NAME"),
        Spec("cache", Value, "cache = self.cache"),
        Spec("thread_local", Flag, "thread_local"),
        Spec("persist", FlagOrValue, "persist = STORE"),
        Spec("version", Value, "version = 1"),
        Spec("name", Value, r#"name = "fees""#),
        Spec("crate", Value, "crate = memo"),
    ],
    foreign: &[
        ("size", CAPACITY),
        ("max_size", CAPACITY),
        ("max_capacity", CAPACITY),
        ("Capacity", CAPACITY),
        ("unbound", "write `unbounded`"),
        ("time", r#"write `ttl = "60s"`"#),
        ("ttl_secs", r#"write `ttl = "60s"`"#),
        ("ttl_millis", r#"write `ttl = "250ms"`"#),
        ("TimeToLive", r#"write `ttl = "60s"`"#),
        (
            "time_refresh",
            r#"write `idle = "60s"` to expire after the last use"#,
        ),
        (
            "refresh",
            r#"write `idle = "60s"` to expire after the last use, or `refresh_after = "60s"` to recompute"#,
        ),
        (
            "result",
            "remove it: an `Err` is never kept, unless you write `error_ttl`",
        ),
        ("cache_err", r#"write `error_ttl = "5s"`"#),
        ("result_fallback", r#"write `stale_if_error = "1h"`"#),
        ("force_refresh", "write `refresh_if = CONDITION`"),
        ("expires", "write `valid_if = |value| !value.is_expired()`"),
        (
            "shards",
            "remove it: the number of shards follows from the capacity",
        ),
        ("unsync_reads", "remove it: hits never wait for each other"),
        ("sync_writes_buckets", SINGLE_FLIGHT),
        (
            "durable",
            "remove it: a result is in its file when the call returns, and one that a power failure loses is computed again",
        ),
        (
            "cache_prefix_block",
            r#"write `name = "..."`, or add `?namespace=` to the store's URL"#,
        ),
        ("companions", COMPANIONS),
        ("companions_vis", COMPANIONS),
        ("option", "write `cache_if = Option::is_some`"),
        (
            "cache_none",
            "remove it: `None` is kept, unless you write `cache_if = Option::is_some`",
        ),
        (
            "convert",
            "write `key = EXPRESSION`, with no quotes and no type",
        ),
        ("ignore", SKIP),
        ("Ignore", SKIP),
        ("sync_writes", SINGLE_FLIGHT),
        ("sync_lock", SINGLE_FLIGHT),
        ("SharedCache", SHARED),
        (
            "in_impl",
            "remove it: the attribute works on methods as it is",
        ),
        ("with_cached_flag", "write `handle`, and call `with_status`"),
        ("disk", "write `persist`"),
        (
            "disk_dir",
            "write `persist`, and set the environment variable MEMO_CACHE_DIR",
        ),
        ("redis", "write `persist = STORE, version = 1`"),
        (
            "map_error",
            "remove it: if the store fails, the function computes its value",
        ),
        ("ty", OWN_CACHE),
        ("create", OWN_CACHE),
        (
            "CustomHasher",
            "remove it: the hash is fast, and seeded for each process",
        ),
    ],
};

/// The options that set up the function's own cache.
const CACHE_SETTINGS: [&str; 16] = [
    "jitter",
    "valid_if",
    "max_batch",
    "gather",
    "capacity",
    "unbounded",
    "max_weight",
    "weigh",
    "policy",
    "ttl",
    "idle",
    "refresh_after",
    "stale_if_error",
    "on_evict",
    "max_wait",
    "thread_local",
];

/// The options whose expressions do not see the arguments.
pub fn evaluated_once() -> impl Iterator<Item = &'static str> {
    CACHE_SETTINGS
        .into_iter()
        .chain(["error_ttl", "cache_if", "persist"])
}

pub fn check(options: &GivenOptions) -> Result<()> {
    let refuse = |name: &str, message: &str| refuse(options, name, message);
    for bound in ["capacity", "max_weight"] {
        options.refuse_together("unbounded", bound, "remove one")?;
    }
    for setting in CACHE_SETTINGS {
        options.refuse_together("cache", setting, "that `Cache` is set up by its builder")?;
    }
    options.refuse_together(
        "persist",
        "cache",
        "a store cannot tell one `Cache` from another",
    )?;
    options.refuse_together(
        "persist",
        "thread_local",
        "stored results are shared by all threads",
    )?;
    for (other, reason) in [
        ("cache", "each reference gets a cache of its own"),
        ("batch", "its items would go when the call returns"),
        (
            "background",
            "results go when the call that brought the reference returns",
        ),
        (
            "thread_local",
            "results are shared by the calls that get the reference, on any thread",
        ),
        (
            "persist",
            "results go when the call that brought the reference returns",
        ),
    ] {
        options.refuse_together("within", other, reason)?;
    }
    if options.names("untracked").is_empty() {
        options.refuse_together(
            "cache",
            "untracked",
            "that `Cache` is set up by its builder",
        )?;
    } else if !options.has("persist") {
        refuse(
            "untracked",
            "only `persist` makes a path argument a dependency; remove this, or write `untracked` alone so that callers do not depend on the function",
        )?;
    }
    if !options.has("persist") {
        refuse("version", "`version` is for stored results; add `persist`")?;
    }
    match (options.has("cache"), options.expr("error_ttl")) {
        (true, Some(_)) => refuse(
            "error_ttl",
            "with `cache`, write `error_ttl` alone, and give the time to that `Cache`'s builder",
        )?,
        (false, None) => refuse(
            "error_ttl",
            r#"write `error_ttl` like this: `error_ttl = "5s"`"#,
        )?,
        _ => {}
    }
    if !options.has("weigh") {
        refuse(
            "max_weight",
            "`max_weight` needs `weigh`, as in `weigh = |key, value| value.len()`",
        )?;
    }
    if !options.has("max_weight") {
        refuse(
            "weigh",
            "`weigh` needs `max_weight`, as in `max_weight = 1_000_000`",
        )?;
    }
    check_refreshing(options)?;
    if !["ttl", "idle", "refresh_if"]
        .iter()
        .any(|option| options.has(option))
    {
        refuse(
            "stale_if_error",
            "`stale_if_error` starts when a value expires; add `ttl` or `idle`",
        )?;
    }
    let literal = |name| options.expr(name).map_or(Ok(None), duration::literal);
    if literal("refresh_after")?
        .zip(literal("ttl")?)
        .is_some_and(|(refresh, ttl)| refresh >= ttl)
    {
        refuse(
            "refresh_after",
            "the value expires before it is refreshed; make `refresh_after` shorter than `ttl`",
        )?;
    }
    Ok(())
}

fn refuse(options: &GivenOptions, name: &str, message: &str) -> Result<()> {
    match options.get(name) {
        Some(given) => Err(Error::new(given.name.span(), message)),
        None => Ok(()),
    }
}

/// The rules for batches and for refreshes.
fn check_refreshing(options: &GivenOptions) -> Result<()> {
    options.refuse_together(
        "background",
        "thread_local",
        "a refresh runs on another thread",
    )?;
    options.refuse_together("gather", "thread_local", "threads would share no load")?;
    let needs: [(_, &[_], _); 4] = [
        (
            "max_batch",
            &["batch"],
            "`max_batch` splits a load of many items; add `batch = ids`",
        ),
        (
            "gather",
            &["batch"],
            "`gather` joins loads of many items; add `batch = ids`",
        ),
        (
            "background",
            &["refresh_after", "cache"],
            "`background` runs the refreshes of `refresh_after`; add that",
        ),
        (
            "jitter",
            &["ttl", "refresh_after"],
            "`jitter` shortens `ttl` and `refresh_after`; add one",
        ),
    ];
    for (option, others, message) in needs {
        if !others.iter().any(|other| options.has(other)) {
            refuse(options, option, message)?;
        }
    }
    let number = |name| {
        let text = options.expr(name)?.to_token_stream().to_string();
        text.replace(' ', "").parse::<f64>().ok()
    };
    if number("jitter").is_some_and(|part| !(0.0..=1.0).contains(&part)) {
        refuse(
            options,
            "jitter",
            "`jitter` is a part of a lifetime, from 0 to 1; write `jitter = 0.1` for a tenth",
        )?;
    }
    if number("max_batch") == Some(0.0) {
        refuse(options, "max_batch", "`max_batch` must be at least 1")?;
    }
    Ok(())
}
