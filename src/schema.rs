//! `memo schema`.

use std::io::{self, Write};

use memo_core::store::postgres_schema;

use crate::Result;
use crate::arguments::Options;
use crate::output::plain;

pub fn run(options: &Options, schema: Option<&str>, role: Option<&str>) -> Result {
    let scheme = options.store.as_ref().and_then(|url| url.split_once(':'));
    if scheme.is_some_and(|(scheme, _)| !scheme.to_lowercase().contains("postgres")) {
        return Err(
            "only a PostgreSQL store has a schema to migrate; others set themselves up".into(),
        );
    }
    let mut sql = postgres_schema(schema, role);
    if role.is_none() {
        sql += "-- For the grants that a role needs, pass --role NAME.\n";
    }
    match options.json {
        true => options.print(&vec![("sql", plain(sql))]),
        false => Ok(io::stdout().write_all(sql.as_bytes())?),
    }
}
