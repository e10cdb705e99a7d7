//! `fork-worker URL LEDGER SCENARIO`: uses stores after a fork, or while a thread or the process ends.
//!
//! It notes each effect as a line in the ledger, and fails if an assertion in any of its processes
//! does. An alarm ends one that hangs.

#[cfg(unix)]
#[path = "fork_scenarios.rs"]
mod scenarios;

fn main() {
    #[cfg(unix)]
    scenarios::run();
}
