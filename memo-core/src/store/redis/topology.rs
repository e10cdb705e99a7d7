//! Reading what servers say about their primaries and replicas.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use redis::InfoDict;

/// A replica acknowledges once a second. One that is silent for longer than this is not waited for.
const MAX_LAG_SECONDS: u64 = 2;

/// A primary that serves slots.
#[derive(Debug, PartialEq)]
pub(super) struct ClusterPrimary {
    pub id: String,
    /// Never empty.
    pub slots: Vec<RangeInclusive<u16>>,
    pub replicas: usize,
}

struct ListedNode<'a> {
    id: &'a str,
    flags: Vec<&'a str>,
    follows: &'a str,
    slots: Vec<RangeInclusive<u16>>,
}

impl ListedNode<'_> {
    fn read(line: &str) -> Option<ListedNode<'_>> {
        let fields: Vec<_> = line.split(' ').collect();
        // A slot that is being moved is also listed in brackets, which does not parse.
        let range = |text: &&str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        Some(ListedNode {
            slots: fields.get(8..)?.iter().filter_map(range).collect(),
            id: fields[0],
            flags: fields[2].split(',').collect(),
            follows: fields[3],
        })
    }

    fn has(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }
}

/// The primaries in an answer to `CLUSTER NODES`, in the order of their slots.
///
/// A replica that is down counts, since it can come back and be promoted. A primary that was
/// replaced is nobody's replica until it is back.
pub(super) fn cluster_primaries(nodes: &str) -> Vec<ClusterPrimary> {
    let nodes: Vec<_> = nodes.lines().filter_map(ListedNode::read).collect();
    let serving = || nodes.iter().filter(|node| !node.slots.is_empty());
    let is_out = |node: &ListedNode| node.has("fail") && node.has("nofailover");
    let replicas = || (nodes.iter()).filter(|node| node.has("slave") && !is_out(node));
    // Just after a failover, the other replicas still name the old primary.
    let has_primary = |node: &ListedNode| serving().any(|primary| primary.id == node.follows);
    let changing_over = replicas().filter(|node| !has_primary(node) && !node.has("fail"));
    let changing_over = changing_over.count();
    let describe = |primary: &ListedNode| ClusterPrimary {
        id: primary.id.into(),
        slots: primary.slots.clone(),
        replicas: match replicas().filter(|node| node.follows == primary.id).count() {
            0 => changing_over,
            own => own,
        },
    };
    let mut primaries: Vec<_> = serving().map(describe).collect();
    primaries.sort_by_key(|primary| *primary.slots[0].start());
    primaries
}

/// How many of those in an answer to `SENTINEL REPLICAS` must have a write.
///
/// A replica that is down counts, since it can come back and be promoted. A primary that was
/// replaced is listed too, with no run id until it is back.
pub(super) fn count_sentinel_replicas(replicas: &[HashMap<String, String>]) -> usize {
    let (mut counted, mut unseen, mut unseen_and_down) = (0_usize, 0, 0);
    for replica in replicas {
        let field = |name| replica.get(name).map_or("", String::as_str);
        let is_down = field("flags").contains("s_down");
        let is_never_promoted = field("slave-priority") == "0" || field("replica-priority") == "0";
        if !(is_down && is_never_promoted) {
            counted += 1;
            unseen += usize::from(field("runid").is_empty());
            unseen_and_down += usize::from(field("runid").is_empty() && is_down);
        }
    }
    // For a while after a failover none has been seen, and one of them is the old primary.
    // A sentinel that has restarted has not seen a replica that is down either, so one must have it.
    (counted - unseen_and_down.max(unseen.min(1))).max(counted.min(1))
}

/// How many replicas a primary's `INFO` shows online, and how many of those are keeping up. One
/// that is still taking its first copy may be only a backup.
pub(super) fn online_replicas(info: &InfoDict) -> (usize, usize) {
    let lag = |index| {
        // A proxy may give the number without the lines.
        let Some(line) = info.get::<String>(&format!("slave{index}")) else {
            return Some(0);
        };
        let lag = line
            .split(',')
            .find_map(|field| field.strip_prefix("lag=")?.parse().ok());
        line.contains("state=online").then_some(lag.unwrap_or(0))
    };
    let connected: usize = info.get("connected_slaves").unwrap_or(0);
    let lags: Vec<u64> = (0..connected).filter_map(lag).collect();
    let keeping_up = lags.iter().filter(|&&lag| lag <= MAX_LAG_SECONDS);
    (lags.len(), keeping_up.count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_counts_replicas_that_are_down_or_changing_over() {
        let nodes = "\
            b :2@3 master - 0 0 2 connected 9000-16383 [77-<-a]\n\
            old :1@2 master,fail - 0 0 1 disconnected\n\
            a :4@5 myself,master - 0 0 7 connected 0-8998 8999\n\
            r1 :6@7 slave old 0 0 1 connected\n\
            r2 :8@9 slave,fail b 0 0 2 disconnected\n\
            r3 :8@9 slave b 0 0 2 connected\n\
            r4 :8@9 slave,fail,nofailover b 0 0 2 disconnected\n";
        let found = cluster_primaries(nodes).into_iter();
        let found: Vec<_> = found.map(|p| (p.id, p.slots, p.replicas)).collect();
        let a = ("a".into(), vec![0..=8998, 8999..=8999], 1);
        assert_eq!(found, [a, ("b".into(), vec![9000..=16383], 2)]);
    }

    #[test]
    fn sentinel_counts_replicas_that_are_down_but_not_the_old_primary() {
        let count = |replicas: &[[&str; 3]]| {
            let names = ["runid", "flags", "slave-priority"].map(String::from);
            let replica = |fields: &[&str; 3]| {
                names
                    .clone()
                    .into_iter()
                    .zip(fields.map(String::from))
                    .collect()
            };
            count_sentinel_replicas(&replicas.iter().map(replica).collect::<Vec<_>>())
        };
        let (up, down) = (["1", "slave", "100"], ["2", "s_down,slave", "100"]);
        let (unseen, old) = (["", "slave", "100"], ["", "s_down,slave", "100"]);
        assert_eq!(count(&[up, down]), 2);
        assert_eq!(count(&[up, ["3", "s_down,slave", "0"]]), 1);
        assert_eq!(count(&[unseen, unseen]), 1);
        assert_eq!(count(&[up, old, old]), 1);
        assert_eq!([count(&[old]), count(&[unseen]), count(&[])], [1, 1, 0]);
    }
}
