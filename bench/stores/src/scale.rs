//! The cost of a call in a store of a thousand records and in one of a million, and of counting those.

use std::time::Instant;

use memo_core::store::{Kind, State, Store};
use tokio::runtime::Runtime;

use crate::servers::Database;
use crate::{CENTS, Timing, compare, new_keys, pay, pay_each};

/// Few, so that the small store stays small.
const KEYS_PER_ROUND: usize = 100;

struct Filled {
    store: Store,
    /// Replayed at random, so that records are no warmer than the size of the store allows.
    keys: Vec<String>,
    replayed: usize,
    _database: Database,
}

impl Filled {
    fn new(backend: &str, records: usize) -> Filled {
        let database = Database::new(backend);
        let (store, mut keys) = (Store::open(&database.url).unwrap(), new_keys(records));
        let runtime = Runtime::new().unwrap();
        let fill = |share: &[String]| runtime.spawn(pay_each(store.clone(), share.to_vec()));
        for task in keys.chunks(records / 250).map(fill).collect::<Vec<_>>() {
            runtime.block_on(task).unwrap();
        }
        keys.sort_by_cached_key(|key| key[20..].to_owned());
        Filled {
            store,
            keys,
            replayed: 0,
            _database: database,
        }
    }

    fn time(&mut self, new: &[String]) -> Timing {
        let old = self.keys[self.replayed % self.keys.len()..][..new.len()].to_vec();
        self.replayed += new.len();
        let mut phases = [new, &old].into_iter();
        crate::time_twice(new, || {
            for key in phases.next().unwrap() {
                assert_eq!(pay(&self.store, key, CENTS), Ok(CENTS));
            }
        })
    }
}

pub fn run(backend: &str) {
    let [mut large, mut small] = [1_000_000, 1_000].map(|records| Filled::new(backend, records));
    compare(
        &format!("{backend}, one caller"),
        21,
        KEYS_PER_ROUND,
        &mut [
            ("a thousand records", &mut |keys| small.time(keys)),
            ("a million records", &mut |keys| large.time(keys)),
        ],
    );
    let start = Instant::now();
    let done = large
        .store
        .summary()
        .unwrap()
        .count(Kind::Call, State::Done);
    println!("  a summary of {done} records: {:.2?}", start.elapsed());
}
