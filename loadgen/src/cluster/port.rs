//! Ports that stay ours while the process that listens on them comes and goes.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::error::{Context, Error};

/// A port held by a socket that is bound but never listens.
///
/// The kernel hands such a port to nobody who asks for a free one, yet a server that sets
/// `SO_REUSEADDR` (as Rust's and Java's do) can listen on it. With no server, connections are refused.
pub(super) struct Port {
    address: SocketAddr,
    _reservation: OwnedFd,
}

impl Port {
    /// Takes a free one unless it is told which.
    pub fn reserve(ip: IpAddr, port: Option<u16>) -> Result<Self, Error> {
        match (Self::bind((ip, port.unwrap_or(0)).into()), port) {
            (Err(error), Some(port)) if error.kind() == io::ErrorKind::AddrInUse => {
                Err(Error::PortInUse(port))
            }
            (outcome, Some(port)) => outcome.context(format!("reserve port {port}")),
            (outcome, None) => outcome.context("reserve a free port"),
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn bind(address: SocketAddr) -> io::Result<Self> {
        let family = match address {
            SocketAddr::V4(_) => AddressFamily::INET,
            SocketAddr::V6(_) => AddressFamily::INET6,
        };
        let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        net::bind(&socket, &address)?;
        let address = net::getsockname(&socket)?.try_into()?;
        Ok(Self {
            address,
            _reservation: socket,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_reserved_port_refuses_until_a_server_listens() {
        let loopback = [127, 0, 0, 1].into();
        let port = Port::reserve(loopback, None).unwrap();
        let refusal = TcpStream::connect(port.address()).unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::ConnectionRefused);
        let _server = TcpListener::bind(port.address()).unwrap();
        TcpStream::connect(port.address()).unwrap();
        assert!(matches!(
            Port::reserve(loopback, Some(port.address().port())),
            Err(Error::PortInUse(_))
        ));
    }
}
