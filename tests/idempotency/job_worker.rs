//! `job-worker URL LEDGER TASK`: holds locks or runs a job, with effects in a ledger file.
//!
//! It prints a line where a test may kill or pause it, and waits there for one on standard input.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use memo_core::store::Store;

type Failure = Box<dyn std::error::Error>;

fn pause(line: impl std::fmt::Display) -> Result<(), Failure> {
    println!("{line}");
    std::io::stdin().read_line(&mut String::new())?;
    Ok(())
}

fn main() -> Result<(), Failure> {
    let [_, url, ledger, task] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: job-worker URL LEDGER TASK".into());
    };
    let store = Store::builder().on_event(|_| ()).open(url)?;
    let ledger = File::options().create(true).append(true).open(ledger)?;
    let note = |line: String| (&ledger).write_all((line + "\n").as_bytes());
    let (brief, long) = (Duration::from_secs(1), Duration::from_secs(60));
    match task.as_str() {
        "take-turns" => {
            pause("ready")?;
            for _ in 0..20 {
                let lock = store.lock("account", long)?;
                note(format!("{} in", lock.fence()))?;
                std::thread::sleep(Duration::from_millis(1));
                note(format!("{} out", lock.fence()))?;
            }
        }
        "hold" => {
            // On a busy machine, so brief a lease can run out before the lock is handed over.
            let lock = (0..20).find_map(|_| store.lock("account", brief).ok());
            let lock = lock.ok_or("no lock")?;
            pause(lock.fence())?;
            println!(
                "{:?}",
                (lock.is_lost(), lock.release().map_err(|error| error.kind()))
            );
        }
        "leave-token" => println!("{}", store.lock("account", long)?.into_token()?),
        "die-in-step" | "die-in-repeatable-step" => {
            let job = store.job("mail", "today")?.lease(brief);
            for item in 0..5 {
                let body = || {
                    note(item.to_string())?;
                    if item == 3 {
                        pause("in the step")
                    } else {
                        Ok(())
                    }
                };
                match task.contains("repeatable") {
                    true => job.repeatable_step(item, body)?,
                    false => job.step(item, body)?,
                }
            }
        }
        "share-job" => {
            let job = store.job("mail", "today")?.lease(long).max_wait(long);
            pause("ready")?;
            for item in 0..100 {
                job.step(item, || Ok::<_, Failure>(note(item.to_string())?))?;
            }
        }
        _ => return Err("no such task".into()),
    }
    println!("done");
    Ok(())
}
