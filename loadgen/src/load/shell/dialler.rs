//! Connects to brokers.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use acklog_protocol::client::{self, Client};
use acklog_protocol::connection::Connection;

use crate::load::actor::Endpoint;

/// The largest fetch that a workload can ask for, and one record above that.
const MAX_REPLY_BYTES: usize = 170 << 20;

pub(super) struct Dialler(pub client::Options);

/// Takes `HOST:PORT`. Prefers IPv4, as Java does: `localhost` often has an IPv6 address that no
/// broker listens on.
pub(super) fn resolve(name: &str) -> Option<Endpoint> {
    let address = (name.to_socket_addrs().ok()?).min_by_key(SocketAddr::is_ipv6)?;
    let name = name.to_owned();
    Some(Endpoint { name, address })
}

impl Dialler {
    /// Does not block.
    pub fn connection(&self, to: &Endpoint) -> io::Result<Connection> {
        let host = to.name.rsplit_once(':').map_or("", |(host, _)| host);
        let mut connection = Connection::dial(to.address, MAX_REPLY_BYTES)?;
        connection.secure_as_client(&self.0.security, host.trim_matches(['[', ']']))?;
        Ok(connection)
    }

    pub fn client(&self, to: &Endpoint, timeout: Duration) -> Option<Client> {
        Client::connect_with(&to.name, &self.0.clone().with_timeout(timeout)).ok()
    }
}
