//! Serves `/metrics`, `/health` and `/ready` from a thread of its own, one request at a time.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::Page;

const MAX_REQUEST_BYTES: usize = 8 << 10;
/// For a whole request, and again for the reply.
const PATIENCE: Duration = Duration::from_secs(2);
const REST_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Dropping it closes the listener.
pub(crate) struct Endpoint(Arc<TcpListener>);

impl Endpoint {
    /// `scrape` gives `None` if the node does not answer.
    pub(crate) fn start(
        listener: TcpListener,
        scrape: impl Fn() -> Option<Page> + Send + 'static,
    ) -> io::Result<Self> {
        let endpoint = Self(Arc::new(listener));
        let listener = endpoint.0.clone();
        thread::Builder::new().name("http".into()).spawn(move || {
            for stream in listener.incoming() {
                match stream {
                    // A scraper that fails has only itself to tell.
                    Ok(stream) => drop(answer(stream, &scrape)),
                    Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
                    Err(_) => thread::sleep(REST_AFTER_FAILURE),
                }
            }
        })?;
        Ok(endpoint)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // This fails the thread's `accept` with `InvalidInput`.
        let _ = rustix::net::shutdown(&*self.0, rustix::net::Shutdown::Both);
    }
}

fn answer(mut stream: TcpStream, scrape: impl Fn() -> Option<Page>) -> io::Result<()> {
    let request = read_head(&mut stream)?;
    let mut words = request.split([' ', '?']);
    let (status, body) = match (words.next(), words.next()) {
        (Some("GET"), Some(path @ ("/metrics" | "/health" | "/ready"))) => match scrape() {
            None => ("503 Service Unavailable", "not answering\n".into()),
            Some(page) if path == "/metrics" => ("200 OK", page.text),
            Some(page) if path == "/health" || page.is_ready => ("200 OK", "ok\n".into()),
            Some(_) => ("503 Service Unavailable", "not ready\n".into()),
        },
        _ => ("404 Not Found", "GET /metrics, /health or /ready\n".into()),
    };
    stream.set_write_timeout(Some(PATIENCE))?;
    let reply = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(reply.as_bytes())
}

fn read_head(stream: &mut TcpStream) -> io::Result<String> {
    let deadline = Instant::now() + PATIENCE;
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
