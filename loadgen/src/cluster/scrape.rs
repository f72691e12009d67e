//! Reading an acklog node's metrics.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

const SCRAPE_TIMEOUT: Duration = Duration::from_secs(1);
const SCRAPE_BYTES_MAX: u64 = 16 << 20;

pub(crate) fn get_metrics(address: SocketAddr) -> io::Result<String> {
    http_get(address, "/metrics", SCRAPE_TIMEOUT)
}

/// The whole reply, headers included.
pub fn http_get(address: SocketAddr, path: &str, timeout: Duration) -> io::Result<String> {
    let mut socket = TcpStream::connect_timeout(&address, timeout)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    io::read_to_string(socket.take(SCRAPE_BYTES_MAX))
}
