//! `memo locks`.

use memo_core::store::{Kind, Record};

use crate::arguments::Options;
use crate::output::{Cell, Row, plain};
use crate::{Result, records};

pub fn run(options: &Options) -> Result {
    let locks = options.open()?.records().kind(Kind::Lock);
    options.list(records::each(&locks).map(|lock| Ok(row(&lock?))))
}

fn row(lock: &Record) -> Row {
    vec![
        ("name", plain(lock.id().key())),
        ("owner", plain(lock.owner().to_string())),
        ("age", Cell::Span(lock.age())),
        ("lease_left", Cell::Span(lock.lease_left())),
    ]
}
