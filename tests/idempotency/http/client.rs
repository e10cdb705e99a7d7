//! A blocking client that opens a connection for each request.

use std::net::SocketAddr;
use std::sync::LazyLock;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Request, Response, request};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::runtime::Runtime;

use crate::support::PATIENCE;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn wait<T>(work: impl Future<Output = T>) -> T {
    let in_time = RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, work).await });
    in_time.expect("waited in vain")
}

/// A POST by the user `ann`.
pub fn post(path: &str, key: &str) -> request::Builder {
    keyless(path).header("idempotency-key", key)
}

pub fn keyless(path: &str) -> request::Builder {
    Request::post(path).header("user", "ann")
}

#[derive(Clone, Copy)]
pub struct Client(pub SocketAddr);

impl Client {
    pub fn post(self, path: &str, key: &str) -> Answer {
        self.send(post(path, key), "")
    }

    pub fn send(self, request: request::Builder, body: impl Into<Body>) -> Answer {
        let (head, body) = self.start(request, body).into_parts();
        let body = wait(body.collect()).unwrap();
        Answer {
            status: head.status.as_u16(),
            headers: head.headers,
            trailers: body.trailers().cloned(),
            body: body.to_bytes(),
        }
    }

    /// Returns with the response's head.
    pub fn start(self, request: request::Builder, body: impl Into<Body>) -> Response<Incoming> {
        self.try_start(request, body).unwrap()
    }

    pub fn try_start(
        self,
        request: request::Builder,
        body: impl Into<Body>,
    ) -> hyper::Result<Response<Incoming>> {
        let request = request
            .header("host", "localhost")
            .body(body.into())
            .unwrap();
        wait(async {
            let socket = TokioIo::new(tokio::net::TcpStream::connect(self.0).await.unwrap());
            let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
            tokio::spawn(connection);
            sender.send_request(request).await
        })
    }

    /// Sends what [`post`] would, with more header lines and no body, on a socket to hang up on.
    pub fn open(self, path: &str, key: &str, lines: &str) -> std::net::TcpStream {
        let mut socket = std::net::TcpStream::connect(self.0).unwrap();
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: localhost\r\nUser: ann\r\nIdempotency-Key: {key}\r\n{lines}\r\n"
        );
        std::io::Write::write_all(&mut socket, head.as_bytes()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    /// Repeats a request for as long as it is in progress.
    pub fn settle(self, path: &str, key: &str) -> Answer {
        crate::support::eventually(|| self.post(path, key).status != 409);
        self.post(path, key)
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: Option<HeaderMap>,
}

impl Answer {
    pub fn is_replay(&self) -> bool {
        self.headers
            .get("idempotent-replayed")
            .is_some_and(|value| value == "true")
    }

    /// The status, the body and whether it is a replay.
    pub fn summary(&self) -> (u16, &str, bool) {
        (
            self.status,
            str::from_utf8(&self.body).unwrap(),
            self.is_replay(),
        )
    }

    /// Checks that it is this problem, and gives the detail.
    #[track_caller]
    pub fn assert_problem(&self, status: u16, code: &str) -> String {
        assert_eq!(self.status, status, "{self:?}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
        let problem: serde_json::Value = serde_json::from_slice(&self.body).unwrap();
        assert_eq!(
            (&problem["status"], &problem["code"]),
            (&status.into(), &code.into())
        );
        problem["detail"].as_str().unwrap().into()
    }
}
