//! What an operator does.

use axum::http::StatusCode;
use memo_core::http::Recorded;
use memo_core::store::{Error, Kind, Record, Records, State};

use crate::STORE;
use crate::body::Receipt;
use crate::requests::response;

pub fn obey(order: &[&str]) -> String {
    carry_out(order).unwrap_or_else(|error| format!("Store {:?}", error.kind()))
}

fn list(records: &Records) -> Result<Vec<Record>, Error> {
    let pages: Result<Vec<_>, _> = records.pages(1000).collect();
    Ok(pages?.into_iter().flatten().collect())
}

fn carry_out(order: &[&str]) -> Result<String, Error> {
    if let ["resolve", key, verdict] = *order {
        let unknown = STORE.records().state(State::Unknown);
        let records = list(&unknown)?;
        let record = records
            .iter()
            .find(|record| record.id().key() == key)
            .unwrap();
        let receipt = Receipt::by("operator".into());
        match (verdict, record.id().kind()) {
            ("not-done", _) => unknown.resolve_not_done(record)?,
            (_, Some(Kind::Request)) => {
                let response = response(StatusCode::CREATED, receipt.summary());
                unknown.resolve_done(record, &Recorded::from(response))?;
            }
            _ => unknown.resolve_done(record, &receipt)?,
        }
        return Ok("resolved".into());
    }
    assert_eq!(order, ["count"]);
    use Kind::*;
    let mut counts = Vec::new();
    for kind in [
        Call, Request, Ticket, Lock, Job, Step, Recap, Memoized, Bulletin,
    ] {
        let records = list(&STORE.records().kind(kind))?;
        let [running, done, unknown] = [State::Running, State::Done, State::Unknown].map(|state| {
            records
                .iter()
                .filter(|record| record.state() == state)
                .count()
        });
        counts.push(format!("{kind:?}={running}/{done}/{unknown}"));
    }
    Ok(counts.join(" "))
}
