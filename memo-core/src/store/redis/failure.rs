//! Turning the driver's errors into the store's.

use redis::{RedisError, ServerError};

use super::script::Script;
use crate::store::{Error, ErrorKind};

pub(super) fn failure(error: RedisError) -> Error {
    use redis::ErrorKind::*;
    let server_errors = error.clone().into_server_errors();
    let first = server_errors.as_deref().and_then(<[_]>::first);
    let kind = match (first.map(|(_, refusal)| code(refusal)), error.kind()) {
        (Some("OOM"), _) => ErrorKind::Full,
        (Some("WRONGTYPE"), _) => ErrorKind::Unreadable,
        // Nothing ran, and a new connection may find a server that is ready.
        (Some("NOSCRIPT" | "LOADING" | "READONLY" | "MASTERDOWN" | "BUSY"), _) => {
            ErrorKind::Unreachable
        }
        // The cluster's client may have tried another node first.
        (Some("MOVED" | "ASK" | "TRYAGAIN" | "CLUSTERDOWN"), _) => ErrorKind::NoReply,
        (Some(_), _) | (None, AuthenticationFailed) => ErrorKind::Other,
        (None, MasterNameNotFoundBySentinel) => {
            let message = "Redis: the sentinel knows of no primary that is up";
            return Error::new(ErrorKind::Unreachable, message);
        }
        (None, ClusterConnectionNotFound) => ErrorKind::NoReply,
        (None, _) if error.is_io_error() || error.is_unrecoverable_error() => ErrorKind::NoReply,
        (None, _) => ErrorKind::Other,
    };
    let text = error.to_string();
    let mut failure = Error::new(kind, &text);
    if let Some(command) = Script::command_at_fault(&text) {
        failure = failure.context(format_args!("the command {command} failed"));
    }
    if error.code() == Some("NOPERM") && text.contains(" key") {
        failure = failure.context("the user's ACL must cover the store's keys; see ?prefix=");
    }
    failure.context("Redis")
}

/// Before version 7, Redis reports a command that fails in a script as `ERR Error running script
/// (call to f_...): @user_script:29: @user_script: 29: -READONLY You can't write ...`.
fn code(refusal: &ServerError) -> &str {
    let details = refusal.details().unwrap_or_default();
    let is_code = |word: &&str| word.len() > 1 && word.bytes().all(|b| b.is_ascii_uppercase());
    let wrapped = details.strip_prefix("Error running script");
    let inner = wrapped.and_then(|text| text.split([' ', '-']).find(is_code));
    inner.unwrap_or(refusal.code())
}
