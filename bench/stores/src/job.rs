//! How long a job takes to resume, beside reading its records in bulk, and its memory meanwhile.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use memo_core::idempotency::{Error, Job};
use memo_core::store::Store;
use tokio::runtime::Runtime;

use crate::resident_mib;
use crate::servers::Database;

/// Side by side only to make the first run bearable; the job resumes on one thread.
const FIRST_RUN_TASKS: usize = 128;

pub fn run(backend: &str) {
    let (database, runtime) = (Database::new(backend), Runtime::new().unwrap());
    let store = Store::open(&database.url).unwrap();
    println!("\n{backend}, one job");
    for steps in [10_000, 100_000, 1_000_000] {
        let open = || store.job("import", steps).unwrap();
        let (job, next) = (Arc::new(open()), Arc::default());
        let task = |_| runtime.spawn(run_steps(Arc::clone(&job), Arc::clone(&next), steps));
        for task in (0..FIRST_RUN_TASKS).map(task).collect::<Vec<_>>() {
            runtime.block_on(task).unwrap();
        }
        let read = seconds(|| assert!(job.records().count().unwrap() as u64 >= steps));
        let resume = seconds(|| {
            let job = open();
            for item in 0..steps {
                assert_eq!(
                    job.step(item, || panic!("it ran again")),
                    Ok::<_, Error>(item)
                );
            }
        });
        let (finish, mib) = (seconds(|| job.finish().unwrap()), resident_mib());
        println!(
            "  {steps:>7} steps: resume {resume:.3} s, {:.2} of reading them ({read:.3} s); \
             finish {finish:.2} s; {mib:.1} MiB",
            resume / read
        );
    }
}

async fn run_steps(job: Arc<Job>, next: Arc<AtomicU64>, steps: u64) {
    while let item = next.fetch_add(1, Relaxed)
        && item < steps
    {
        job.step_async(item, async || Ok::<_, Error>(item))
            .await
            .unwrap();
    }
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}
