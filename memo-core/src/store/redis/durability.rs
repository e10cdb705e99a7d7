//! Whether a Redis server's settings keep every record that it acknowledges.

use std::collections::HashMap;

use redis::{InfoDict, Pipeline};

use crate::store::{Error, ErrorKind};

const POLICY: &str = "maxmemory-policy";
const DURABLE_SETTINGS: [(&str, &str); 4] = [
    (POLICY, "noeviction"),
    ("appendonly", "yes"),
    ("appendfsync", "always"),
    ("no-appendfsync-on-rewrite", "no"),
];

pub(super) fn config_request() -> Pipeline {
    let mut commands = redis::pipe();
    for (name, _) in DURABLE_SETTINGS {
        commands.cmd("CONFIG").arg("GET").arg(name);
    }
    commands.cmd("CONFIG").arg("GET").arg("maxmemory");
    commands
}

/// Judges the answers to [`config_request`] and `INFO`, either of which a host may hide.
pub(super) fn check(
    config: Result<Vec<HashMap<String, String>>, Error>,
    info: Option<&InfoDict>,
    assume_durable: bool,
) -> Result<(), Error> {
    if let Err(error) = &config
        && error.is_transient()
    {
        return Err(error.clone());
    }
    let setting = |name: &str| {
        let configured = config.iter().flatten().find_map(|reply| reply.get(name));
        let reported = || info?.get(&name.replace('-', "_"));
        configured.cloned().or_else(reported)
    };
    // Eviction loses records while all is well, so it is no risk to accept.
    if let Some(policy) = setting(POLICY).filter(|policy| policy != "noeviction")
        && setting("maxmemory").is_none_or(|bytes| bytes != "0")
    {
        let message = format_args!(
            "this Redis server evicts records when it is full: \
             {POLICY} is {policy} and must be noeviction"
        );
        return Err(Error::new(ErrorKind::NotDurable, message));
    }
    if assume_durable {
        return Ok(());
    }
    if let Err(error) = &config {
        return Err(not_durable(&format!("its settings are hidden ({error})")));
    }
    let wrong = DURABLE_SETTINGS.iter().filter_map(|&(name, needed)| {
        let actual = setting(name).unwrap_or("hidden".into());
        (actual != needed).then(|| format!("{name} is {actual} and must be {needed}"))
    });
    let wrong: Vec<_> = wrong.collect();
    match wrong.is_empty() {
        true => Ok(()),
        false => Err(not_durable(&wrong.join(", "))),
    }
}

fn not_durable(cause: &str) -> Error {
    let message = format_args!(
        "this Redis server could lose records: {cause}; \
         change its settings, or accept the risk with assume_durable"
    );
    Error::new(ErrorKind::NotDurable, message)
}

/// Without an append-only file, each run of a server begins from its last snapshot.
pub(super) fn epoch(info: &InfoDict) -> Option<u128> {
    let run: String = info.get("run_id")?;
    let has_log = info.get::<u8>("aof_enabled")? == 1;
    (!has_log).then(|| twox_hash::XxHash3_128::oneshot(run.as_bytes()))
}

/// The bytes past which the server refuses writes.
pub(super) fn capacity(info: &InfoDict) -> Option<u64> {
    let refuses_writes = info.get::<String>("maxmemory_policy")? == "noeviction";
    info.get("maxmemory")
        .filter(|&bytes| refuses_writes && bytes > 0)
}
