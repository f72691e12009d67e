//! `host:port` as settings files write it.

use std::fmt;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use acklog_replication::metadata::Endpoint;

/// A host name or IP address, and a port. An empty host stands for every interface.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    /// An IPv6 address is held without its brackets.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub(super) fn loopback(port: u16) -> Self {
        let host = "127.0.0.1".to_owned();
        Self { host, port }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        /// The longest name that DNS allows.
        const MAX_HOST_BYTES: usize = 253;
        let (host, port) = text.trim().rsplit_once(':')?;
        let in_brackets = host.strip_prefix('[').and_then(|h| h.strip_suffix(']'));
        let valid = match in_brackets {
            Some(ip) => ip.parse::<IpAddr>().is_ok(),
            None => (host.bytes()).all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b)),
        };
        (valid && host.len() <= MAX_HOST_BYTES).then_some(Self {
            host: in_brackets.unwrap_or(host).to_owned(),
            port: port.parse().ok()?,
        })
    }

    /// The address to bind or dial, preferring IPv4. Blocks while a name is looked up.
    pub(crate) fn resolve(&self) -> io::Result<SocketAddr> {
        let host = match self.host.as_str() {
            "" => "0.0.0.0",
            host => host,
        };
        let found = (host, self.port).to_socket_addrs()?;
        found
            .min_by_key(SocketAddr::is_ipv6)
            .ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "the name has no address"))
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        Endpoint {
            host: self.host.clone(),
            port: self.port,
        }
    }

    pub(super) fn is_wildcard(&self) -> bool {
        self.host.is_empty() || self.ip().is_some_and(|ip| ip.is_unspecified())
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost") || self.ip().is_some_and(|ip| ip.is_loopback())
    }

    fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}
