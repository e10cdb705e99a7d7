//! `memo status`.

use std::io::{self, Write};
use std::process::ExitCode;

use memo_core::store::{ErrorKind, Kind, Summary};
use serde_json::{Map, Value, json};

use crate::arguments::{Options, STATES};
use crate::output::{self, Object, Row, plain};
use crate::{Result, records};

/// The exit codes. An unknown outcome goes first, since somebody is waiting for it.
const HAS_UNKNOWN: u8 = 1;
const NOT_DURABLE: u8 = 3;

pub fn run(options: &Options) -> Result<ExitCode> {
    let store = options.open()?;
    let bar = output::progress("counting");
    let summary = store.summary()?;
    let risk = match store.check_durability() {
        Err(error) if error.kind() != ErrorKind::NotDurable => return Err(error.into()),
        verdict => verdict.err().map(|error| error.to_string()),
    };
    drop(bar);
    let code = match (summary.unknown(), &risk) {
        (1.., _) => HAS_UNKNOWN.into(),
        (0, Some(_)) => NOT_DURABLE.into(),
        (0, None) => ExitCode::SUCCESS,
    };
    let text = match options.json {
        true => as_json(&summary, risk)?.into(),
        false => as_tables(&summary, risk)?,
    };
    // The exit code must tell, even if nobody reads this.
    match io::stdout().write_all(&text) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(code),
    }
}

fn counts(summary: &Summary, kind: Kind) -> Row {
    let count = |state| plain(summary.count(kind, state));
    STATES.map(|state| (state.as_str(), count(state))).into()
}

fn as_json(summary: &Summary, risk: Option<String>) -> Result<String> {
    let of_kind = |kind: Kind| (kind.as_str().into(), json!(Object(&counts(summary, kind))));
    let oldest = summary.oldest_unknown().map(records::details);
    let status = json!({
        "counts": Kind::ALL.map(of_kind).into_iter().collect::<Map<_, Value>>(),
        "unknown": summary.unknown(),
        "oldest_unknown": oldest.as_ref().map(Object),
        "durable": risk.is_none(),
        "not_durable_because": risk,
    });
    Ok(output::json(&status)? + "\n")
}

fn as_tables(summary: &Summary, risk: Option<String>) -> io::Result<Vec<u8>> {
    let mut rows = Vec::new();
    for kind in Kind::ALL {
        if kind == Kind::Call || STATES.iter().any(|&state| summary.count(kind, state) > 0) {
            let mut row = counts(summary, kind);
            row.insert(0, ("kind", plain(kind.as_str())));
            rows.push(row);
        }
    }
    let mut text = Vec::new();
    output::table(&mut text, &rows)?;
    match risk {
        None => writeln!(text, "\nThe store is durable.")?,
        Some(risk) => writeln!(
            text,
            "\nThe store is not durable: {}",
            output::escape(&risk)
        )?,
    }
    match summary.oldest_unknown() {
        None => writeln!(text, "No outcome is unknown.")?,
        Some(oldest) => {
            writeln!(
                text,
                "Unknown outcomes: {}. The oldest:\n",
                summary.unknown()
            )?;
            output::fields(&mut text, &records::details(oldest))?;
        }
    }
    Ok(text)
}
