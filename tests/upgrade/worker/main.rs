//! `upgrade-worker URL NAME`: a process that obeys commands, one to a line.
//!
//! It is built against the released code too, so it uses only the API that both have. An answer is
//! the number of bodies that ran, a space, and the result. Each result holds `NAME`, so a replay
//! shows who wrote it.

mod body;
mod calls;
mod jobs;
mod locks;
mod persisted;
mod records;
mod requests;
mod transactions;

use std::sync::{LazyLock, mpsc};

use memo_core::store::Store;

static STORE: LazyLock<Store> = LazyLock::new(|| {
    let builder = Store::builder().on_event(|_| ());
    builder.open(url()).unwrap()
});

fn url() -> String {
    std::env::args().nth(1).unwrap()
}

fn name() -> String {
    std::env::args().nth(2).unwrap()
}

fn runtime() -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap()
}

fn obey(line: &str) -> String {
    let words: Vec<_> = line.split(' ').collect();
    match words[..] {
        ["call", shape, key, number, ending] => {
            calls::call(shape, key, number.parse().unwrap(), ending)
        }
        ["request", shape, key, number, ending] => {
            requests::request(shape, key, number.parse().unwrap(), ending)
        }
        ["transaction", shape, key, number, ending] => {
            transactions::transaction(shape, key, number.parse().unwrap(), ending)
        }
        ["ticket", seconds] => calls::issue_ticket(seconds.parse().unwrap()),
        ["job", key, ref order @ ..] => jobs::obey(key, order),
        ["lock", ref order @ ..] => locks::obey(order),
        ["persisted", ref order @ ..] => persisted::obey(order),
        ["records", ref order @ ..] => records::obey(order),
        _ => panic!("no such command: {line}"),
    }
}

fn main() {
    for line in std::io::stdin().lines() {
        let (line, (answer, answered)) = (line.unwrap(), mpsc::channel());
        let answer_early = answer.clone();
        // On a thread, which a body that stalls keeps.
        std::thread::spawn(move || {
            body::on_stall(answer_early);
            let result = std::panic::catch_unwind(|| obey(&line));
            answer.send(result.unwrap_or_else(|_| std::process::exit(1)))
        });
        let answer = answered.recv().unwrap();
        println!("{} {answer}", body::take_runs());
    }
}
