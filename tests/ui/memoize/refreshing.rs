use memo_core::memoize;

struct Connection;

#[memoize(background)]
fn nothing_to_refresh() {}

#[memoize(refresh_after = "1m", background)]
async fn no_spawner() {}

#[memoize(refresh_after = "1m", background = std::thread::spawn)]
fn needless_spawner() {}

#[memoize(refresh_after = "1m", background, skip(_connection))]
fn without_clone(_connection: &Connection) {}

#[memoize(refresh_after = "1m", background, skip(_connection))]
fn exclusive(_connection: &mut Connection) {}

#[memoize(jitter = 0.1)]
fn no_lifetime() {}

#[memoize(ttl = "1m", jitter = 10)]
fn percent() {}

#[memoize(force_refresh = { true })]
fn force_refresh() {}

#[memoize(expires = true)]
fn expires() {}

#[memoize(shards = 4)]
fn shards() {}

#[memoize(unsync_reads = true)]
fn unsync_reads() {}

#[memoize(durable = true)]
fn durable() {}

#[memoize(cache_prefix_block = "{ \"a\" }")]
fn cache_prefix_block() {}

#[memoize(companions = false)]
fn companions() {}

fn main() {}
