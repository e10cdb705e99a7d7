//! Listing records: a job's from its group, and others from each primary in turn.

use std::sync::Arc;

use super::group::{self, Page, StepGroup};
use super::keys::pattern;
use super::record::{self, Extent, parse};
use super::script::NOT_DONE;
use super::server::{Link, Server};
use crate::store::Error;
use crate::store::backend::{Batch, RecordId, Scan};
use crate::store::id::group_of;

/// Some keys, and the cursor of the next batch.
type KeyBatch = (Vec<RedisKey>, Option<Vec<u8>>);
type RedisKey = Vec<u8>;

const START: &[u8] = b"0";
/// Begins a cursor into a group's index.
const IN_INDEX: &[u8] = b"index ";

pub(super) async fn scan(server: &Arc<Server>, scan: &Scan) -> Result<Batch, Error> {
    let link = server.link().await?;
    let (mut keys, next) = list(server, &link, scan).await?;
    if scan.unfinished_only {
        // In a cluster, a job's steps are spread over all primaries, and a script sees only one.
        if group_of(&scan.prefix).is_none() {
            split_off_done(&link, &mut keys).await?;
        }
        keys = link
            .connection
            .select(keys, |state| !record::is_done(state))
            .await?;
    }
    read_heads(server, &link, (keys, next)).await
}

pub(super) async fn for_counts(
    server: &Arc<Server>,
    scan: &Scan,
) -> Result<(Batch, Vec<RecordId>), Error> {
    if scan.unfinished_only {
        return Ok((self::scan(server, scan).await?, Vec::new()));
    }
    let link = server.link().await?;
    let (mut keys, next) = list(server, &link, scan).await?;
    let done = split_off_done(&link, &mut keys).await?;
    let done = done.iter().map(|key| server.keys.id_of(key)).collect();
    Ok((read_heads(server, &link, (keys, next)).await?, done))
}

/// Takes out keys of records that are done, with one script in place of a command for each key. It may
/// leave some in.
async fn split_off_done(link: &Link, keys: &mut Vec<RedisKey>) -> Result<Vec<RedisKey>, Error> {
    let Some(first) = keys.first() else {
        return Ok(Vec::new());
    };
    let mut request = NOT_DONE.call(&[first]);
    request.arg(&*keys);
    let positions: Vec<usize> = match link.connection.query(first, request).await {
        // A user who may only read may be refused scripts.
        Err(error) if !error.is_transient() => return Ok(Vec::new()),
        answer => answer?,
    };
    let mut done = std::mem::take(keys);
    keys.extend(positions.into_iter().rev().map(|at| done.swap_remove(at)));
    Ok(done)
}

async fn read_heads(server: &Server, link: &Link, (keys, next): KeyBatch) -> Result<Batch, Error> {
    let heads = link.connection.records(&keys, Extent::Head).await?;
    let record = |(key, head): (&RedisKey, Option<_>)| Some((server.keys.id_of(key), head?));
    let records = keys.iter().zip(heads).filter_map(record).collect();
    Ok(Batch { records, next })
}

async fn list(server: &Arc<Server>, link: &Arc<Link>, scan: &Scan) -> Result<KeyBatch, Error> {
    let start = server.keys.record(&scan.prefix);
    let (mut keys, next) = match group_of(&scan.prefix) {
        Some(group)
            if group::cleared(server, link)
                .await?
                .iter()
                .any(|c| c == group) =>
        {
            (Vec::new(), None)
        }
        Some(group) => in_group(StepGroup::new(server, link, group), scan).await?,
        None => on_primaries(link, &start, scan).await?,
    };
    keys.retain(|key| key.starts_with(&start));
    let may_be_cleared = |key: &Vec<u8>| server.keys.id_of(key).group().is_some();
    if group_of(&scan.prefix).is_none() && keys.iter().any(may_be_cleared) {
        for group in group::cleared(server, link).await? {
            let start = server.keys.record(&group);
            keys.retain(|key| !key.starts_with(&start));
        }
    }
    Ok((keys, next))
}

async fn in_group(group: StepGroup, scan: &Scan) -> Result<KeyBatch, Error> {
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
async fn on_primaries(link: &Link, start: &[u8], scan: &Scan) -> Result<KeyBatch, Error> {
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
