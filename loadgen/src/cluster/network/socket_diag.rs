//! Asks the kernel for one TCP socket, as `ss` does (see sock_diag(7)).
//!
//! Reading `/proc/net/tcp` instead takes tens of milliseconds, during which the proxy would hold up
//! every link.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};

use bytes::BufMut;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
/// A `nlmsghdr` and an `inet_diag_req_v2`.
const REQUEST_BYTES: u32 = 16 + 56;
/// Where a reply has its type, and a `nlmsgerr` its negated error number.
const TYPE_AT: usize = 4;
const ERROR_AT: usize = 16;
/// Where a reply has the `idiag_inode` of its `inet_diag_msg`.
const INODE_AT: usize = 16 + 68;

/// The inode of the socket with these two ends. Java's IPv6 sockets are found by their IPv4 ends.
pub(super) fn inode(local: SocketAddr, remote: SocketAddr) -> io::Result<u64> {
    let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
    let kernel =
        rustix::net::socket_with(family, SocketType::RAW, flags, Some(netlink::SOCK_DIAG))?;
    rustix::net::send(&kernel, &request(local, remote), SendFlags::empty())?;
    let mut reply = [0; 1024];
    rustix::net::recv(&kernel, &mut reply, RecvFlags::empty())?;
    let word = |at: usize| [reply[at], reply[at + 1], reply[at + 2], reply[at + 3]];
    match reply[TYPE_AT..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes()) {
        true => Ok(u32::from_ne_bytes(word(INODE_AT)).into()),
        false => Err(io::Error::from_raw_os_error(-i32::from_ne_bytes(word(
            ERROR_AT,
        )))),
    }
}

/// Fails if the kernel does not answer. The proxy could then not tell whose links to cut.
pub(super) fn check() -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let dialler = TcpStream::connect(listener.local_addr()?)?;
    let found = inode(dialler.local_addr()?, listener.local_addr()?);
    found.map(drop).map_err(|error| {
        io::Error::other(format!(
            "network faults need the kernel's tcp_diag; try `modprobe tcp_diag`: {error}"
        ))
    })
}

fn request(local: SocketAddr, remote: SocketAddr) -> Vec<u8> {
    let family = match local {
        SocketAddr::V4(_) => AddressFamily::INET,
        SocketAddr::V6(_) => AddressFamily::INET6,
    };
    let mut request = Vec::new();
    request.put_u32_ne(REQUEST_BYTES);
    request.put_u16_ne(SOCK_DIAG_BY_FAMILY);
    request.put_u16_ne(NLM_F_REQUEST);
    request.put_u64_ne(0); // sequence and port id
    request.put_slice(&[family.as_raw() as u8, IPPROTO_TCP, 0, 0]);
    request.put_u32_ne(u32::MAX); // in any state
    request.put_u16(local.port());
    request.put_u16(remote.port());
    for end in [local, remote] {
        request.put_u128(match end.ip() {
            IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
            IpAddr::V6(address) => address.to_bits(),
        });
    }
    request.put_u32_ne(0); // on any interface
    request.put_u64_ne(u64::MAX); // with any cookie
    request
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    #[test]
    fn the_dialling_end_of_a_connection_is_found() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let front = listener.local_addr().unwrap();
        let dialler = TcpStream::connect(front).unwrap();
        let found = super::inode(dialler.local_addr().unwrap(), front).unwrap();
        assert_eq!(found, rustix::fs::fstat(&dialler).unwrap().st_ino);
    }
}
