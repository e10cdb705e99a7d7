//! What other versions of Redis say and write, imitated on the installed one.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use memo_core::store::{ErrorKind, Store};

use super::redis::send;
use crate::support::server::Server;
use crate::support::*;

/// An address that leads new connections to the primary, and words errors as Redis 6.2 does.
struct OldRedis {
    url: String,
    primary: Arc<Mutex<String>>,
}

impl OldRedis {
    fn before(server: &Server) -> OldRedis {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let primary = Arc::new(Mutex::new(server.url.clone()));
        let target = Arc::clone(&primary);
        std::thread::spawn(move || {
            for client in listener.incoming() {
                let address = target.lock().unwrap().replace("redis://", "");
                let (client, server) = (client.unwrap(), TcpStream::connect(address).unwrap());
                std::thread::spawn(move || relay(&client, &server));
            }
        });
        OldRedis { url, primary }
    }
}

fn relay(mut client: &TcpStream, mut server: &TcpStream) {
    const WRAPPING: &[u8] =
        b"-ERR Error running script (call to f_0a1b): @user_script:29: @user_script: 29: ";
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let _ = std::io::copy(&mut client, &mut server);
            server.shutdown(Shutdown::Both)
        });
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = server.read(&mut buffer) {
            let reply = &buffer[..length];
            let is_wrapped = reply.starts_with(b"-READONLY") || reply.starts_with(b"-OOM");
            let wrapping = if is_wrapped { WRAPPING } else { b"" };
            let _ = client.write_all(&[wrapping, reply].concat());
        }
    });
}

#[test]
fn a_demoted_primary_is_left_though_its_error_is_wrapped() {
    let [old, new] = [(); 2].map(|()| Server::start(&["redis"]));
    let (address, ledger) = (OldRedis::before(&old), Ledger::default());
    let store = Store::open(&address.url).unwrap();
    assert_eq!(ledger.pay(call(&store, "a")), Ok(1));
    let port = new.url.rsplit(':').next().unwrap();
    send(&old, &format!("REPLICAOF 127.0.0.1 {port}"));
    address.primary.lock().unwrap().clone_from(&new.url);
    assert_eq!(ledger.pay(call(&store, "b")), Ok(2));
}

#[test]
fn a_full_server_is_recognised_though_its_error_is_wrapped() {
    let server = Server::start(&["redis"]);
    let store = Store::open(OldRedis::before(&server).url).unwrap();
    send(&server, "CONFIG SET maxmemory 1");
    let error = store_error(Ledger::default().pay(call(&store, "a")));
    assert_eq!(error.kind(), ErrorKind::Full, "{error}");
}

#[test]
fn a_time_with_an_exponent_is_read() {
    let server = Server::start(&["redis"]);
    let (store, ledger) = (Store::open(&server.url).unwrap(), Ledger::default());
    assert_eq!(ledger.pay(call(&store, "a")), Ok(1));
    let mut client = redis::Client::open(&*server.url).unwrap();
    let key: Vec<u8> = redis::cmd("RANDOMKEY").query(&mut client).unwrap();
    let times = ["started_at", "1.799e+12", "lease_until", "1.79900003e+12"];
    let mut write = redis::cmd("HSET");
    write.arg(key).arg(&times).exec(&mut client).unwrap();
    assert_eq!(ledger.pay(call(&store, "a")), Ok(1));
    assert_eq!(store.records().count(), Ok(1));
}
