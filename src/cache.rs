//! `memo cache`.

use memo_core::Persisted;

use crate::Result;
use crate::arguments::{CacheVerb, Options, hide_urls};
use crate::output::{self, Row, plain};

pub fn run(options: &Options, verb: Option<CacheVerb>) -> Result {
    let store = options.open()?;
    let functions = || {
        let _bar = output::progress("adding up results");
        store.persisted()
    };
    match verb.unwrap_or(CacheVerb::List) {
        CacheVerb::List => {
            let row = |function: &Persisted| Ok(size(function.name.as_deref(), &[function]));
            options.list(functions()?.iter().map(row))
        }
        CacheVerb::InvalidateTag { tag } => {
            let mut row = vec![("tag", plain(hide_urls(tag.clone())))];
            options.confirm(
                &row,
                "Invalidate it? Its results will be computed again when they are needed.",
            )?;
            store.invalidate_tag(&tag)?;
            row.push(("change", plain("invalidated")));
            options.print(&row)
        }
        CacheVerb::Clear { name, .. } => {
            let is_picked = |function: &&Persisted| name.is_none() || function.name == name;
            let functions = functions()?;
            let picked: Vec<_> = functions.iter().filter(is_picked).collect();
            if let (Some(name), []) = (&name, &picked[..]) {
                return Err(
                    format!("no function is called {name:?}; `memo cache` lists them").into(),
                );
            }
            let mut row = size(name.as_deref().or(Some("all")), &picked);
            options.confirm(
                &row,
                "Clear them? Each will be computed again when it is needed.",
            )?;
            let bar = output::progress("removing results");
            store.clear_persisted(name.as_deref())?;
            drop(bar);
            row.push(("change", plain("cleared")));
            options.print(&row)
        }
    }
}

fn size(name: Option<&str>, functions: &[&Persisted]) -> Row {
    let sum = |field: fn(&&Persisted) -> u64| plain(functions.iter().map(field).sum::<u64>());
    vec![
        ("function", plain(name)),
        ("results", sum(|function| function.results)),
        ("bytes", sum(|function| function.bytes)),
    ]
}
