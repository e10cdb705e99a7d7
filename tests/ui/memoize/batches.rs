use std::collections::HashMap;

use memo_core::memoize;

#[memoize(batch = id)]
fn no_such_argument(ids: &[u64]) -> HashMap<u64, u64> {
    ids.iter().map(|&id| (id, id)).collect()
}

#[memoize(batch = id)]
fn not_a_list(id: u64) -> HashMap<u64, u64> {
    [(id, id)].into()
}

#[memoize(gather = "1ms")]
fn without_batch(id: u64) -> u64 {
    id
}

#[memoize(batch = ids, max_batch = 0)]
fn empty_loads(ids: &[u64]) -> HashMap<u64, u64> {
    ids.iter().map(|&id| (id, id)).collect()
}

#[memoize(batch = ids, key = ids.len())]
fn key_of_the_list(ids: &[u64]) -> HashMap<u64, u64> {
    ids.iter().map(|&id| (id, id)).collect()
}

#[memoize(batch = names, gather = "1ms")]
fn gathers_borrowed_items(names: &[&str]) -> HashMap<String, usize> {
    names.iter().map(|&name| (name.to_owned(), 1)).collect()
}

#[memoize(batch = ids)]
fn not_a_map(ids: &[u64]) -> Vec<u64> {
    ids.to_vec()
}

struct Connection;

#[memoize(batch = ids, skip(_connection))]
fn used_up_by_one_run(_connection: Connection, ids: &[u64]) -> HashMap<u64, u64> {
    ids.iter().map(|&id| (id, id)).collect()
}

fn main() {}
