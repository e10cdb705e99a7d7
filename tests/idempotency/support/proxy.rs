//! A loopback proxy that counts requests and loses replies.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use super::Place;

/// Only requests that hold this key are counted or lose their reply.
pub const WATCHED: &str = "watched-key";

#[derive(Default)]
pub struct Proxy {
    pub requests: AtomicU32,
    /// Every exchange on any connection, watched or not.
    pub round_trips: AtomicU32,
    /// The server does the work, and the connection is cut in place of its reply.
    pub replies_to_lose: AtomicU32,
    /// How many come through before the first is lost.
    pub replies_to_spare: AtomicU32,
}

impl Proxy {
    /// The proxy, and the same records as `place` through it.
    pub fn before(place: &Place) -> (Arc<Proxy>, Place) {
        let authority = place.address.split(['/', '?']).nth(2).unwrap();
        let server = authority.rsplit('@').next().unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let own_address = listener.local_addr().unwrap().to_string();
        let mut proxied = Place::at(&place.address.replace(&server, &own_address));
        proxied.namespace = place.namespace.clone();
        if proxied.address.starts_with("postgres") && !proxied.address.contains('?') {
            proxied.address += "?sslmode=disable";
        }

        let proxy = Arc::new(Proxy::default());
        let accepting = Arc::clone(&proxy);
        std::thread::spawn(move || {
            for client in listener.incoming() {
                let (proxy, server) = (Arc::clone(&accepting), TcpStream::connect(&server));
                std::thread::spawn(move || proxy.relay(&client.unwrap(), &server.unwrap()));
            }
        });
        (proxy, proxied)
    }

    fn relay(&self, client: &TcpStream, server: &TcpStream) {
        let loses_reply = AtomicBool::new(false);
        let on_request = |bytes: &[u8]| {
            self.round_trips.fetch_add(1, SeqCst);
            if String::from_utf8_lossy(bytes).contains(WATCHED) {
                self.requests.fetch_add(1, SeqCst);
                let count_down = |left: u32| left.checked_sub(1);
                let take = |left: &AtomicU32| left.fetch_update(SeqCst, SeqCst, count_down).is_ok();
                let lose = !take(&self.replies_to_spare) && take(&self.replies_to_lose);
                loses_reply.fetch_or(lose, SeqCst);
            }
            true
        };
        std::thread::scope(|scope| {
            scope.spawn(|| copy_while(client, server, on_request));
            copy_while(server, client, |_| !loses_reply.load(SeqCst));
        });
    }
}

fn copy_while(mut from: &TcpStream, mut to: &TcpStream, passes: impl Fn(&[u8]) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    let _ = to.set_nodelay(true);
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && passes(&buffer[..length])
        && to.write_all(&buffer[..length]).is_ok()
    {}
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
