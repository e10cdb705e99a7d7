//! Two processes take turns on one account. Each locks, deposits and unlocks in separate calls, as
//! separate requests would, with only the text of a token passed between them.
//!
//! `cargo run --example account_lock --features sqlite [-- --store URL]`

mod support;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use clap::Parser;
use memo_core::store::{LockToken, Store};
use support::{Failure, StoreOption};

const LEASE: Duration = Duration::from_secs(30);
const TURNS: u64 = 5;

#[derive(Parser)]
#[command(about = "Two processes take turns on one account", long_about = None)]
struct Options {
    #[command(flatten)]
    store: StoreOption,
    /// Be one of the two processes, on this file
    #[arg(long, hide = true)]
    account: Option<PathBuf>,
}

fn lock(store: &Store) -> Result<String, Failure> {
    Ok(store.lock("account-7", LEASE)?.into_token()?.to_string())
}

/// Reads and then writes, so without the lock one process would undo the other's deposit.
fn deposit(store: &Store, token: &str, account: &Path) -> Result<(), Failure> {
    let token: LockToken = token.parse()?;
    token.extend(store, LEASE)?;
    let balance = read_balance(account)? + 10;
    std::thread::sleep(Duration::from_millis(20));
    std::fs::write(account, balance.to_string())?;
    let (process, fence) = (std::process::id(), token.fence());
    println!("process {process} with fence {fence}: the balance is {balance}");
    Ok(())
}

fn unlock(store: &Store, token: &str) -> Result<(), Failure> {
    Ok(token.parse::<LockToken>()?.release(store)?)
}

fn read_balance(account: &Path) -> Result<u64, Failure> {
    Ok(std::fs::read_to_string(account)?.parse()?)
}

fn take_turns(store: &Store, account: &Path) -> Result<(), Failure> {
    for _ in 0..TURNS {
        let token = lock(store)?;
        deposit(store, &token, account)?;
        unlock(store, &token)?;
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn run_two_processes(url: &str) -> Result<(), Failure> {
    if url.to_lowercase().contains("memory://") {
        return Err("two processes cannot share memory://; choose another store".into());
    }
    let account = tempfile::NamedTempFile::new()?.into_temp_path();
    std::fs::write(&account, "0")?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--store", url, "--account"]).arg(&account);
    for mut process in [command.spawn()?, command.spawn()?] {
        if !process.wait()?.success() {
            return Err("one of the processes failed".into());
        }
    }
    let balance = read_balance(&account)?;
    println!(
        "After {} deposits of 10, the balance is {balance}",
        2 * TURNS
    );
    assert_eq!(balance, 2 * TURNS * 10);
    Ok(())
}

fn main() {
    let options = Options::parse();
    let setting = options.store.open();
    support::or_exit(match options.account {
        Some(account) => take_turns(&setting.store, &account),
        None => run_two_processes(&setting.url),
    });
}
