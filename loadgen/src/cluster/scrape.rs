//! Reading an acklog node's metrics.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

const SCRAPE_TIMEOUT: Duration = Duration::from_secs(1);
const SCRAPE_BYTES_MAX: u64 = 16 << 20;

/// The whole HTTP reply, headers included.
pub(crate) fn get_metrics(address: SocketAddr) -> io::Result<String> {
    let mut socket = TcpStream::connect_timeout(&address, SCRAPE_TIMEOUT)?;
    socket.set_read_timeout(Some(SCRAPE_TIMEOUT))?;
    socket.write_all(b"GET /metrics HTTP/1.0\r\nConnection: close\r\n\r\n")?;
    io::read_to_string(socket.take(SCRAPE_BYTES_MAX))
}
