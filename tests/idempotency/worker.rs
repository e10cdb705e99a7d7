//! Makes idempotent calls whose effect is a line in a ledger file, and prints each answer.
//!
//! `idempotency-worker URL LEDGER STOP_AT KEY...`. At the point `STOP_AT` it prints that word and
//! waits for a line on standard input, so that a test can kill or pause it exactly there.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use memo_core::idempotency::Call;
use memo_core::store::Store;

type Failure = Box<dyn std::error::Error>;

fn main() -> Result<(), Failure> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [url, ledger, stop_at, keys @ ..] = &arguments[..] else {
        return Err("usage: idempotency-worker URL LEDGER STOP_AT KEY...".into());
    };
    let reach = |point: &str| {
        let mut order = String::new();
        if point == stop_at {
            println!("{point}");
            std::io::stdin().read_line(&mut order)?;
        }
        match order.trim() {
            "decline" => Err::<(), Failure>("declined".into()),
            _ => Ok(()),
        }
    };
    reach("start")?;
    let builder = Store::builder().on_event(|event| println!("{:?}", event.kind));
    let store = builder.open(url)?;
    let mut ledger = File::options().create(true).append(true).open(ledger)?;
    let lease = Duration::from_secs(if stop_at == "start" { 60 } else { 1 });
    for key in keys {
        let call = Call::new(&store, "pay", key).lease(lease);
        let answer = call.max_wait(Duration::from_secs(60)).run(
            |error: &Failure| error.to_string() == "declined",
            || {
                reach("before")?;
                ledger.write_all(format!("{key}\n").as_bytes())?;
                reach("during")?;
                Ok(std::process::id())
            },
        );
        reach("after")?;
        println!("{answer:?}");
    }
    Ok(())
}
