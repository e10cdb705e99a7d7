//! `memo records`.

use memo_core::store::{Kind, Record, Records, State, Store};
use serde_json::Value;

use crate::arguments::{Address, Filter, Options, Qualifiers, RecordsVerb};
use crate::output::{self, Cell, PAGE, Row, plain};
use crate::{Result, value};

pub fn run(options: &Options, verb: RecordsVerb) -> Result {
    let store = options.open()?;
    match verb {
        RecordsVerb::List(filter) => list(options, &store, &filter),
        RecordsVerb::Show(address) => options.print(&with_value(&find(&store, &address)?)),
        RecordsVerb::Resolve {
            address,
            resolution,
        } => {
            let record = find_settled(&store, &address)?;
            match resolution.done {
                Some(json) => resolve_done(options, &store, &record, &json),
                None => resolve_not_done(options, &store, &record),
            }
        }
        RecordsVerb::Forget(address) => {
            let record = find_settled(&store, &address)?;
            let question = "Forget it? A repeat will run, even if this call took effect.";
            options.confirm(&with_value(&record), question)?;
            store.records().forget(&record)?;
            options.print(&changed(&record, "forgotten"))
        }
    }
}

/// Goes through records with only a page of them in memory.
pub fn each(records: &Records) -> impl Iterator<Item = Result<Record>> + use<> {
    records.pages(PAGE).flat_map(|page| match page {
        Ok(records) => records.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error.into())],
    })
}

fn list(options: &Options, store: &Store, filter: &Filter) -> Result {
    let mut records = filter.qualifiers.records(store);
    if let Some(name) = &filter.name {
        records = records.name(name);
    }
    if let Some(state) = filter.state {
        records = records.state(state);
    }
    let records = records.older_than(filter.older_than.unwrap_or_default());
    let is_wanted = |record: &Record| {
        filter.qualifiers.holds(record)
            && filter
                .key
                .as_ref()
                .is_none_or(|key| key == record.id().key())
            && filter.newer_than.is_none_or(|age| record.age() < age)
    };
    let found = each(&records).filter(|record| record.as_ref().map_or(true, is_wanted));
    let row = if options.json { details } else { outline };
    let rows = found.map(|record| Ok(row(&record?)));
    options.list(rows.take(filter.limit.unwrap_or(usize::MAX)))
}

impl Qualifiers {
    fn records(&self, store: &Store) -> Records {
        self.kind.into_iter().fold(store.records(), Records::kind)
    }

    fn holds(&self, record: &Record) -> bool {
        let scope = record.id().scope().unwrap_or_default();
        self.scope.as_ref().is_none_or(|wanted| wanted == scope)
    }
}

/// A step, or a record whose scope was not given, has to be searched for.
fn find(
    store: &Store,
    Address {
        name,
        key,
        qualifiers,
    }: &Address,
) -> Result<Record> {
    let records = qualifiers.records(store).name(name);
    let scope = qualifiers
        .scope
        .as_deref()
        .filter(|scope| !scope.is_empty());
    if let Some(record) = records.get(name, scope, key)? {
        return Ok(record);
    }
    let (_bar, mut found) = (output::progress("searching"), None::<Record>);
    for record in each(&records) {
        let record = record?;
        if record.id().key() != key || !qualifiers.holds(&record) {
            continue;
        }
        if let Some(other) = found.filter(|other| other.id() != record.id()) {
            let (one, other) = (record.id(), other.id());
            return Err(format!("there are both {other} and {one}; pick one with --scope").into());
        }
        found = Some(record);
    }
    let current = found.map(|record| records.reload(&record)).transpose()?;
    let missing = || format!("{name:?} has no record with the key {key:?}").into();
    current.flatten().ok_or_else(missing)
}

fn find_settled(store: &Store, address: &Address) -> Result<Record> {
    let record = find(store, address)?;
    if record.state() == State::Running {
        let message = "is still running; it turns unknown if its process has died";
        return Err(format!("{} {message}", record.id()).into());
    }
    Ok(record)
}

fn resolve_done(options: &Options, store: &Store, record: &Record, json: &str) -> Result {
    let result = value::parse(json, record.id().kind() == Some(Kind::Request))?;
    let question = format!("Resolve it as done? Repeats will get {}.", json.trim());
    options.confirm(&with_value(record), &question)?;
    store.records().resolve_done(record, &result)?;
    options.print(&changed(record, "resolved as done"))
}

fn resolve_not_done(options: &Options, store: &Store, record: &Record) -> Result {
    // A retry may have recovered it since the operator looked.
    if record.is_recovered() {
        let message = "was found to be done by `recover`; if that is wrong, use `records forget`";
        return Err(format!("{} {message}", record.id()).into());
    }
    let question = "Resolve it as not done? A retry will run.";
    options.confirm(&with_value(record), question)?;
    store.records().resolve_not_done(record)?;
    options.print(&changed(record, "resolved as not done"))
}

fn address(record: &Record) -> Row {
    let id = record.id();
    vec![
        ("kind", plain(id.kind().map(Kind::as_str))),
        ("name", plain(id.name())),
        ("scope", plain(id.scope())),
        ("key", plain(id.key())),
    ]
}

pub fn changed(record: &Record, change: &str) -> Row {
    let mut row = address(record);
    row.push(("change", plain(change)));
    row
}

fn outline(record: &Record) -> Row {
    let mut row = address(record);
    row.extend([
        ("state", plain(record.state().as_str())),
        ("age", Cell::Span(record.age())),
        ("label", plain(record.label())),
    ]);
    row
}

pub fn details(record: &Record) -> Row {
    let mut row = outline(record);
    row.extend([
        ("started_at", output::time(record.started_at())),
        ("owner", plain(record.owner().to_string())),
        ("cause", plain(record.cause())),
    ]);
    row
}

fn with_value(record: &Record) -> Row {
    let mut row = details(record);
    row.push(match value::of(record) {
        Ok(Some(value)) => ("value", Cell::Json(value)),
        Ok(None) => ("value", plain(Value::Null)),
        // A damaged value must not keep its record from being corrected.
        Err(error) => ("value_error", plain(error.to_string())),
    });
    row
}
