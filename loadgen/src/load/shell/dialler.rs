//! Connects to brokers by address, and remembers the host that each one's certificate must name.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Mutex;
use std::time::Duration;

use acklog_protocol::client::{self, Client};
use acklog_protocol::connection::Connection;
use acklog_protocol::security::Connector;

use crate::load::requests::CLIENT_ID;

/// The largest fetch that a workload can ask for, and one record above that.
const MAX_REPLY_BYTES: usize = 130 << 20;

pub(super) struct Dialler {
    security: Connector,
    /// Only those that were given by name.
    hosts: Mutex<BTreeMap<SocketAddr, String>>,
}

impl Dialler {
    pub fn new(security: Connector) -> Self {
        let hosts = Mutex::default();
        Self { security, hosts }
    }

    /// Takes `HOST:PORT`.
    pub fn resolve(&self, address: &str) -> Option<SocketAddr> {
        let (host, port) = address.rsplit_once(':')?;
        self.resolve_host(host.trim_matches(['[', ']']), port.parse().ok()?)
    }

    /// Prefers IPv4, as Java does: `localhost` often has an IPv6 address that no broker listens on.
    pub fn resolve_host(&self, host: &str, port: u16) -> Option<SocketAddr> {
        let found = (host, port).to_socket_addrs().ok()?;
        let address = found.min_by_key(SocketAddr::is_ipv6)?;
        if host.parse::<IpAddr>().is_err() {
            let mut hosts = self.hosts.lock().expect("no panic holds the lock");
            hosts.insert(address, host.to_owned());
        }
        Some(address)
    }

    /// Does not block.
    pub fn connection(&self, address: SocketAddr) -> io::Result<Connection> {
        let host = (self.host(address)).unwrap_or_else(|| address.ip().to_string());
        let mut connection = Connection::dial(address, MAX_REPLY_BYTES)?;
        connection.secure_as_client(&self.security, &host)?;
        Ok(connection)
    }

    pub fn client(&self, address: SocketAddr, timeout: Duration) -> Option<Client> {
        let mut options = client::Options::from(self.security.clone());
        options.client_id = CLIENT_ID.into();
        (options.connect_timeout, options.request_timeout) = (timeout, timeout);
        let named = (self.host(address)).map(|host| format!("{host}:{}", address.port()));
        Client::connect_with(&named.unwrap_or_else(|| address.to_string()), &options).ok()
    }

    fn host(&self, address: SocketAddr) -> Option<String> {
        let hosts = self.hosts.lock().expect("no panic holds the lock");
        hosts.get(&address).cloned()
    }
}
