//! What a process with many persisted functions costs while it does nothing.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::fleet::{Fleet, Member};
use crate::support::proxy::Proxy;
use crate::support::*;

#[cfg(target_os = "linux")]
on_durable_stores!(fifty_functions_have_no_thread_each_and_still_hear);

mod on_servers {
    use super::*;

    on!([postgres: "postgres", redis: "redis"] [fifty_functions_share_one_poll]);
}

fn with_fifty_functions(fleet: &Fleet) -> Member {
    let mut member = fleet.start("sync");
    assert_eq!(member.ask("fifty"), "50 old");
    member
}

#[cfg(target_os = "linux")]
fn fifty_functions_have_no_thread_each_and_still_hear(place: &Place) {
    let fleet = Fleet::new(place);
    let (mut other, mut idle) = (with_fifty_functions(&fleet), with_fifty_functions(&fleet));
    let store_threads = std::thread::available_parallelism().unwrap().get().min(4);
    // Beside those, the main thread, SQLite's, and one that has not yet ended after its last job.
    eventually(|| idle.ask("threads").parse::<usize>().unwrap() <= store_threads + 4);
    fleet.set_truth("new");
    assert_eq!(other.ask("invalidate_fifty"), "done");
    eventually(|| idle.ask("fifty") == "50 new");
}

#[allow(dead_code, reason = "it needs a server's feature")]
fn fifty_functions_share_one_poll(place: &Place) {
    let (proxy, place) = Proxy::before(place);
    let _idle = with_fifty_functions(&Fleet::new(&place));
    let (before, start) = (proxy.round_trips.load(SeqCst), Instant::now());
    std::thread::sleep(Duration::from_secs(3));
    let requests = proxy.round_trips.load(SeqCst) - before;
    assert!(
        f64::from(requests) <= 5.0 * start.elapsed().as_secs_f64(),
        "{requests}"
    );
}

#[cfg(feature = "redis")]
#[test]
fn fifty_functions_share_one_poll_of_each_primary_in_a_cluster() {
    let server = server::Server::start(&["cluster"]);
    let place = Place::at(&server.url);
    let fleet = Fleet::new(&place);
    let (mut other, mut idle) = (with_fifty_functions(&fleet), with_fifty_functions(&fleet));
    fleet.set_truth("new");
    assert_eq!(other.ask("invalidate_fifty"), "done");
    eventually(|| idle.ask("fifty") == "50 new");
    drop(other);

    let connect = |node| ::redis::Client::open(server.node(node))?.get_connection();
    let mut nodes = [0, 1, 2].map(|node| connect(node).unwrap());
    let mut requests = || {
        nodes.each_mut().map(|node| {
            let stats: ::redis::InfoDict = ::redis::cmd("INFO").arg("stats").query(node).unwrap();
            stats.get::<u32>("total_reads_processed").unwrap()
        })
    };
    let (start, before) = (Instant::now(), requests());
    std::thread::sleep(Duration::from_secs(6));
    for (after, before) in requests().into_iter().zip(before) {
        let rate = f64::from(after - before) / start.elapsed().as_secs_f64();
        assert!(rate <= 5.0, "{rate}");
    }
}
