//! 64 callers of one key, whose source takes 50 ms and whose value lasts 200 ms.

use std::time::{Duration, Instant};

use memo_core::memoize;
use tokio::runtime::Runtime;
use tokio::time::sleep;

const SOURCE: Duration = Duration::from_millis(50);
const LIFE: Duration = Duration::from_millis(200);
const ROUND: Duration = Duration::from_secs(2);

async fn source(id: u64) -> u64 {
    sleep(SOURCE).await;
    id
}

#[memoize(refresh_after = LIFE, ttl = "1m", background = tokio::spawn)]
async fn rate(id: u64) -> u64 {
    source(id).await
}

/// The time of each call after the first load. Each caller pauses a millisecond between calls.
async fn latencies<F: Future<Output = u64> + Send>(
    call: impl Fn() -> F + Clone + Send + 'static,
) -> Vec<Duration> {
    call().await;
    let end = Instant::now() + ROUND;
    let caller = |_| {
        let call = call.clone();
        tokio::spawn(async move {
            let mut times = Vec::new();
            while let Some(start) = Some(Instant::now()).filter(|&now| now < end) {
                assert_eq!(call().await, 1);
                times.push(start.elapsed());
                sleep(Duration::from_millis(1)).await;
            }
            times
        })
    };
    let mut times = Vec::new();
    for caller in Vec::from_iter((0..64).map(caller)) {
        times.extend(caller.await.unwrap());
    }
    times
}

pub fn beside_moka() {
    let runtime = Runtime::new().unwrap();
    // It has no refresh, so its values expire and the callers share the next load.
    let moka = moka::future::Cache::builder().time_to_live(LIFE).build();
    let moka: &moka::future::Cache<u64, u64> = Box::leak(Box::new(moka));
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        ours.extend(runtime.block_on(latencies(|| rate(1))));
        theirs.extend(runtime.block_on(latencies(|| moka.get_with(1, source(1)))));
    }
    println!("\n### Refreshing\n\n| cache | calls | median | p99.9 | longest | calls over 25 ms |");
    println!("|---|--:|--:|--:|--:|--:|");
    for (name, mut times) in [("memo", ours), ("moka", theirs)] {
        times.sort();
        let (calls, waits) = (
            times.len(),
            times.iter().filter(|&&time| time > SOURCE / 2).count(),
        );
        let [median, tail, longest] = [500, 999, 1000].map(|rank| times[(calls - 1) * rank / 1000]);
        println!("| {name} | {calls} | {median:.1?} | {tail:.1?} | {longest:.1?} | {waits} |");
    }
}
