//! A loopback relay for one connection, which holds requests back and cuts at a chosen one.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

/// Requests count from 0. To the server, either is also the death of its client.
#[derive(Clone, Copy, Debug)]
pub enum Cut {
    RequestLost(usize),
    ReplyLost(usize),
}

#[derive(Default)]
pub struct State {
    pub requests: usize,
    pub cut: Option<Cut>,
}

pub struct Relay {
    pub port: u16,
    /// No request passes while this is locked.
    pub state: Arc<Mutex<State>>,
    thread: JoinHandle<()>,
}

impl Relay {
    pub fn to(host: &str, port: u16) -> Relay {
        let server = TcpStream::connect((host, port)).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, state) = (listener.local_addr().unwrap().port(), Arc::default());
        let shared = Arc::clone(&state);
        let thread =
            std::thread::spawn(move || relay(&listener.accept().unwrap().0, &server, &shared));
        Relay {
            port,
            state,
            thread,
        }
    }

    /// Waits until the server has closed its end, and so has ended the transaction.
    pub fn join(self) {
        self.thread.join().unwrap();
    }
}

fn relay(client: &TcpStream, server: &TcpStream, state: &Mutex<State>) {
    client.set_nodelay(true).unwrap();
    server.set_nodelay(true).unwrap();
    let is_cut = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            read_while(client, |request| {
                let mut state = state.lock().unwrap();
                let index = state.requests;
                state.requests += 1;
                if matches!(state.cut, Some(Cut::RequestLost(at)) if at == index) {
                    return false;
                }
                let loses_reply = matches!(state.cut, Some(Cut::ReplyLost(at)) if at == index);
                is_cut.store(loses_reply, SeqCst);
                { server }.write_all(request).is_ok() && !loses_reply
            });
            let _ = server.shutdown(Shutdown::Write);
        });
        read_while(server, |reply| {
            if !is_cut.load(SeqCst) {
                let _ = { client }.write_all(reply);
            }
            true
        });
        let _ = client.shutdown(Shutdown::Both);
    });
}

fn read_while(mut stream: &TcpStream, mut take: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = stream.read(&mut buffer)
        && take(&buffer[..length])
    {}
}
