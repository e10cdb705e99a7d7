//! Listing records: a job's from its group, and others from each primary in turn.

use std::sync::Arc;

use super::group::{self, Group};
use super::keys::pattern;
use super::record::{self, Extent, parse};
use super::server::{Link, Server};
use crate::store::Error;
use crate::store::backend::{Batch, Scan};
use crate::store::id::group_of;

/// Redis's cursor, and some keys.
pub(super) type Page = (Vec<u8>, Vec<Vec<u8>>);
/// Some keys, and the cursor of the next batch.
type Keys = (Vec<Vec<u8>>, Option<Vec<u8>>);

const START: &[u8] = b"0";
/// Begins a cursor into a group's index.
const IN_INDEX: &[u8] = b"index ";

pub(super) async fn scan(server: &Arc<Server>, scan: &Scan) -> Result<Batch, Error> {
    let link = server.link().await?;
    let start = server.keys.record(&scan.prefix);
    let (mut keys, next) = match group_of(&scan.prefix) {
        Some(group)
            if group::cleared(server, &link)
                .await?
                .iter()
                .any(|c| c == group) =>
        {
            (Vec::new(), None)
        }
        Some(group) => in_group(Group::new(server, &link, group), scan).await?,
        None => on_primaries(&link, &start, scan).await?,
    };
    keys.retain(|key| key.starts_with(&start));
    let may_be_cleared = |key: &Vec<u8>| server.keys.id_of(key).group().is_some();
    if group_of(&scan.prefix).is_none() && keys.iter().any(may_be_cleared) {
        for group in group::cleared(server, &link).await? {
            let start = server.keys.record(&group);
            keys.retain(|key| !key.starts_with(&start));
        }
    }
    if scan.unfinished_only {
        keys = (link
            .connection
            .select(keys, |state| !record::is_done(state)))
        .await?;
    }
    let heads = link.connection.records(&keys, Extent::Head).await?;
    let record = |(key, head): (&Vec<u8>, Option<_>)| Some((server.keys.id_of(key), head?));
    let records = keys.iter().zip(heads).filter_map(record).collect();
    Ok(Batch { records, next })
}

async fn in_group(group: Group, scan: &Scan) -> Result<Keys, Error> {
    let cursor = match &scan.cursor {
        Some(cursor) => cursor.clone(),
        None if scan.unfinished_only && group.is_indexed().await? => [IN_INDEX, START].concat(),
        None => START.into(),
    };
    let (mark, (next, keys)) = match cursor.strip_prefix(IN_INDEX) {
        Some(cursor) => (IN_INDEX, group.scan_index(cursor, scan.size).await?),
        None => (&[][..], group.scan(&cursor, scan.size).await?),
    };
    Ok((keys, (next != START).then(|| [mark, &next].concat())))
}

/// A cursor is a primary's first slot, its id and its own cursor, which no other server can use.
async fn on_primaries(link: &Link, start: &[u8], scan: &Scan) -> Result<Keys, Error> {
    let cursor = String::from_utf8_lossy(scan.cursor.as_deref().unwrap_or_default());
    let mut parts = cursor.split(' ');
    let slot = parts.next().and_then(|slot| slot.parse().ok()).unwrap_or(0);
    let mut nodes = link.shards.iter().map(|shard| &shard.node);
    let Some(node) = nodes.find(|node| node.first_slot >= slot) else {
        return Ok((Vec::new(), None));
    };
    let own = parts.next().filter(|id| *id == node.id).and(parts.next());
    let mut request = redis::pipe();
    request.cmd("SCAN").arg(own.map_or(START, str::as_bytes));
    request
        .arg("MATCH")
        .arg(pattern(start))
        .arg("COUNT")
        .arg(scan.size);
    let (own, keys): Page = parse(node.ask(request).await?.remove(0))?;
    let next = match own == START {
        true => nodes.next().map(|node| node.first_slot.to_string().into()),
        false => Some([format!("{} {} ", node.first_slot, node.id).as_bytes(), &own].concat()),
    };
    Ok((keys, next))
}
