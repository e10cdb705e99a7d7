//! 100 keys that only a store holds, or that nothing does: one batch beside a loop of single calls.

use std::collections::HashMap;
use std::sync::OnceLock;

use memo_core::memoize;

use memo_bench_support::race::{Track, ours, peer};
use memo_bench_support::throwaway::Server;

macro_rules! race_on {
    ($track:ident, $kind:literal) => {{
        static URL: OnceLock<String> = OnceLock::new();
        #[memoize(persist = URL, name = "many", version = 1, batch = ids, handle)]
        fn many(ids: &[u64]) -> HashMap<u64, u64> {
            ids.iter().map(|&id| (id, id + 1)).collect()
        }
        #[memoize(persist = URL, name = "single", version = 1, handle)]
        fn single(id: u64) -> u64 {
            id + 1
        }
        let server = Server::start($kind);
        URL.get_or_init(|| server.url.clone());
        let each = |ids: &Vec<u64>| HashMap::from_iter(ids.iter().map(|&id| (id, single(id))));
        let contenders = [ours(|ids: &Vec<u64>| many(ids)), peer("single calls", each)];
        let new = |seed: u64| vec![Vec::from_iter((seed * 100..).take(100))];
        // Above those of any seed.
        let batches = Vec::from_iter((1 << 40..).take(3).flat_map(new));
        (batches.iter()).for_each(|ids| assert_eq!(many(ids), each(ids)));
        let stored = |_| {
            memo_core::clear_all();
            batches.clone()
        };
        $track.race(concat!("100 stored keys, ", $kind), 1, stored, &contenders);
        $track.race(concat!("100 new keys, ", $kind), 1, new, &contenders);
        assert_eq!(many::stats().store_hits, single::stats().store_hits);
        assert_eq!(many::stats().store_errors + single::stats().store_errors, 0);
    }};
}

pub fn beside_single_calls() {
    let mut track = Track::new(String::new(), 11);
    race_on!(track, "redis");
    race_on!(track, "postgres");
    track.report("Batches in a store");
}
