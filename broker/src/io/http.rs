//! Serves `/metrics`, `/health` and `/ready` from a few threads of its own.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::metrics::{Depth, Page, text};

/// Each serves one request at a time, so that a stuck scraper does not fail a health probe.
const THREADS: usize = 4;
const MAX_REQUEST_BYTES: usize = 8 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Dropping it closes the listener.
pub(crate) struct Endpoint(Arc<TcpListener>);

impl Endpoint {
    /// `scrape` gives `None` if the node does not answer.
    pub(crate) fn start(
        listener: TcpListener,
        scrape: impl Fn(Depth) -> Option<Page> + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let endpoint = Self(Arc::new(listener));
        for _ in 0..THREADS {
            let (listener, scrape) = (endpoint.0.clone(), scrape.clone());
            let thread = thread::Builder::new().name("http".into());
            thread.spawn(move || serve(&listener, scrape))?;
        }
        Ok(endpoint)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // This fails each thread's `accept` with `InvalidInput`.
        let _ = rustix::net::shutdown(&*self.0, rustix::net::Shutdown::Both);
    }
}

fn serve(listener: &TcpListener, scrape: impl Fn(Depth) -> Option<Page>) {
    for stream in listener.incoming() {
        match stream {
            // A scraper that fails has only itself to tell.
            Ok(stream) => drop(answer(stream, &scrape)),
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(_) => thread::sleep(RETRY_INTERVAL),
        }
    }
}

fn answer(mut stream: TcpStream, scrape: impl Fn(Depth) -> Option<Page>) -> io::Result<()> {
    let request = read_head(&mut stream)?;
    let mut words = request.split([' ', '?']);
    let plain = |status, body: &str| (status, "text/plain", format!("{body}\n"));
    let reply = match (words.next(), words.next()) {
        (Some("GET"), Some("/metrics")) => {
            scrape(Depth::Metrics).map(|page| ("200 OK", text::CONTENT_TYPE, text::render(page)))
        }
        (Some("GET"), Some("/health")) => scrape(Depth::Probe).map(|_| plain("200 OK", "ok")),
        (Some("GET"), Some("/ready")) => scrape(Depth::Probe).map(|page| match page.is_ready {
            true => plain("200 OK", "ok"),
            false => plain("503 Service Unavailable", "not ready"),
        }),
        _ => Some(plain("404 Not Found", "GET /metrics, /health or /ready")),
    };
    let (status, kind, body) =
        reply.unwrap_or_else(|| plain("503 Service Unavailable", "not answering"));
    let reply = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    let (deadline, mut rest) = (Instant::now() + REPLY_TIMEOUT, reply.as_bytes());
    while !rest.is_empty() {
        stream.set_write_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        rest = &rest[stream.write(rest)?..];
    }
    Ok(())
}

fn read_head(stream: &mut TcpStream) -> io::Result<String> {
    let deadline = Instant::now() + REQUEST_TIMEOUT;
    let (mut head, mut length) = (vec![0; MAX_REQUEST_BYTES], 0);
    while !head[..length].windows(4).any(|end| end == b"\r\n\r\n") {
        // A timeout of zero is an error, which ends the request.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match stream.read(&mut head[length..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => length += count,
        }
    }
    Ok(String::from_utf8_lossy(&head[..length]).into_owned())
}
