use std::env;
use std::io::{Read, Write};
use std::sync::OnceLock;
use std::time::Duration;

use memo_core::idempotency::{Call, Error};
use memo_core::memoize;
use memo_core::store::{ErrorKind, Store};

const LEASE: Duration = Duration::from_secs(30);

unsafe extern "C" {
    safe fn fork() -> i32;
    safe fn alarm(seconds: u32) -> u32;
    safe fn atexit(handler: extern "C" fn()) -> i32;
    safe fn waitpid(child: i32, status: &mut i32, options: i32) -> i32;
    safe fn _exit(status: i32) -> !;
}

pub fn run() {
    alarm(60);
    match &*argument(3) {
        "race" => race(),
        "inherit" => inherit(),
        "busy" => busy(),
        "outlive" => outlive(),
        "persist" => persist(),
        "exit" => exit(),
        other => panic!("no such scenario: {other}"),
    }
}

fn argument(index: usize) -> String {
    env::args().nth(index).unwrap()
}

fn open() -> Store {
    Store::open(argument(1)).unwrap()
}

fn note(effect: &str) {
    let ledger = std::fs::File::options()
        .create(true)
        .append(true)
        .open(argument(2));
    ledger
        .unwrap()
        .write_all(format!("{effect}\n").as_bytes())
        .unwrap();
}

fn pay(store: &Store, key: &str) -> Result<(), Error> {
    Call::new(store, "pay", key).max_wait(LEASE).run(
        |_| false,
        || {
            note(key);
            std::thread::sleep(Duration::from_millis(100));
            Ok(())
        },
    )
}

/// Runs `work` in a child, and returns what waits for it to succeed.
fn in_child(work: impl FnOnce()) -> Box<dyn FnOnce()> {
    let child = fork();
    if child == 0 {
        alarm(60);
        let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        _exit(ended.is_err().into());
    }
    Box::new(move || {
        let mut status = -1;
        assert_eq!((waitpid(child, &mut status, 0), status), (child, 0));
    })
}

fn race() {
    let warm_up = Call::new(&Store::open("memory://").unwrap(), "warm up", 0);
    warm_up.run(|_| false, || Ok::<_, Error>(())).unwrap();
    let children = [(); 4].map(|()| in_child(|| pay(&open(), "shared").unwrap()));
    children.into_iter().for_each(|wait| wait());
}

fn inherit() {
    let mut parents = Some((open(), None));
    let (store, lock) = parents.as_mut().unwrap();
    pay(store, "before").unwrap();
    *lock = Some(store.lock("held", LEASE).unwrap());
    in_child(|| {
        let inherited = parents.take().unwrap();
        let refusal = pay(&inherited.0, "inherited").unwrap_err();
        assert!(refusal.to_string().contains("forked"), "{refusal}");
        drop(inherited);
        let own = open();
        for key in ["before", "child"] {
            pay(&own, key).unwrap();
        }
        assert!(own.try_lock("held", LEASE).unwrap().is_none());
    })();
    let (store, lock) = parents.unwrap();
    for key in ["child", "after"] {
        pay(&store, key).unwrap();
    }
    lock.unwrap().release().unwrap();
}

/// Forks while another thread is always writing.
fn busy() {
    let store = open();
    std::thread::spawn(move || {
        loop {
            match store.try_lock("busy", LEASE) {
                Err(error) if error.kind() != ErrorKind::Busy => _exit(1),
                _ => {}
            }
        }
    });
    for _ in 0..10 {
        in_child(|| pay(&open(), "shared").unwrap())();
    }
}

/// The parent closes its store while the child goes on writing to its own.
fn outlive() {
    let store = open();
    pay(&store, "before").unwrap();
    let (mut parent, mut child) = std::os::unix::net::UnixStream::pair().unwrap();
    let wait = in_child(|| {
        // As for `transaction =`, and opened first.
        let _connection = store.sqlite_file().map(rusqlite::Connection::open);
        let own = open();
        pay(&own, "early").unwrap();
        child
            .write_all(&[0])
            .and_then(|()| child.read_exact(&mut [0]))
            .unwrap();
        pay(&own, "late").unwrap();
        _exit(0);
    });
    drop(child);
    parent.read_exact(&mut [0]).unwrap();
    drop(store);
    // The connection closes on another thread.
    std::thread::sleep(Duration::from_millis(300));
    parent.write_all(&[0]).unwrap();
    wait();
    for key in ["before", "early", "late"] {
        pay(&open(), key).unwrap();
    }
}

fn persist() {
    #[memoize(persist = argument(1), version = 1, handle)]
    fn fee(product: &str) -> u32 {
        note(product);
        1
    }
    #[memoize(persist)]
    fn tax(product: &str) -> u32 {
        note(product);
        1
    }
    assert_eq!(fee("fee") + tax("tax"), 2);
    let wait = in_child(|| {
        assert_eq!(fee("child's fee") + tax("child's tax"), 2);
        assert_eq!(fee::stats().store_errors, 0);
    });
    wait();
    assert_eq!(fee("child's fee") + tax("child's tax"), 2);

    // This child has only hits, and must still hear of the change.
    let wait = in_child(|| {
        while fee("fee") != 2 {
            std::thread::sleep(Duration::from_millis(10));
        }
    });
    fee::insert("fee", 2).unwrap();
    wait();
}

fn exit() {
    static STORE: OnceLock<Store> = OnceLock::new();
    fn use_store(key: &str) {
        let store = STORE.get_or_init(open);
        let lock = store.lock(key, LEASE).unwrap();
        let wait = Duration::from_millis(20);
        assert!(store.lock_within(key, LEASE, wait).unwrap().is_none());
        for store in [store, &open()] {
            pay(store, key).unwrap();
        }
        lock.release().unwrap();
    }
    struct Last(&'static str);
    impl Drop for Last {
        fn drop(&mut self) {
            use_store(self.0);
        }
    }
    extern "C" fn at_exit() {
        use_store("at exit");
    }
    thread_local!(static LAST: OnceLock<Last> = const { OnceLock::new() });

    // Thread-locals are dropped newest first, so those that the thread's work makes go before it.
    let end_thread = |key, work: fn()| {
        let thread = std::thread::spawn(move || {
            LAST.with(|last| _ = last.set(Last(key)));
            work();
        });
        thread.join().unwrap();
    };
    end_thread("first use", || {
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        runtime.unwrap().block_on(async {});
    });
    end_thread("later use", || use_store("thread"));
    atexit(at_exit);
    use_store("main");
}
