//! Ports that stay ours while the process that listens on them comes and goes.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::error::{Context, Error};

/// A loopback port held by a socket that is bound but never listens.
///
/// The kernel hands such a port to nobody who asks for a free one, yet a server that sets
/// `SO_REUSEADDR` (as Rust's and Java's do) can listen on it. With no server, connections are refused.
pub(super) struct Port {
    address: SocketAddr,
    _reservation: OwnedFd,
}

impl Port {
    pub fn free() -> Result<Self, Error> {
        Self::bind(0).context("reserve a free port")
    }

    pub fn exactly(port: u16) -> Result<Self, Error> {
        match Self::bind(port) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(Error::PortInUse(port)),
            outcome => outcome.context(format!("reserve port {port}")),
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn bind(port: u16) -> io::Result<Self> {
        let socket = net::socket_with(
            AddressFamily::INET,
            SocketType::STREAM,
            SocketFlags::CLOEXEC,
            None,
        )?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, port)))?;
        let address = net::getsockname(&socket)?.try_into()?;
        Ok(Self {
            address,
            _reservation: socket,
        })
    }
}

/// Where a node listens, and the proxy in front of it if there is one.
pub(super) struct Endpoint {
    pub listens: Port,
    pub proxy: Option<Port>,
}

impl Endpoint {
    /// `advertised` is the port that others dial.
    pub fn new(advertised: Port, proxied: bool) -> Result<Self, Error> {
        Ok(if proxied {
            Self {
                listens: Port::free()?,
                proxy: Some(advertised),
            }
        } else {
            Self {
                listens: advertised,
                proxy: None,
            }
        })
    }

    pub fn advertised(&self) -> SocketAddr {
        self.proxy.as_ref().unwrap_or(&self.listens).address()
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_reserved_port_refuses_until_a_server_listens() {
        let port = Port::free().unwrap();
        let refusal = TcpStream::connect(port.address()).unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::ConnectionRefused);
        let _server = TcpListener::bind(port.address()).unwrap();
        TcpStream::connect(port.address()).unwrap();
        assert!(matches!(
            Port::exactly(port.address().port()),
            Err(Error::PortInUse(_))
        ));
    }
}
