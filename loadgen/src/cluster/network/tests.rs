use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use super::*;
use crate::cluster::port::Port;

const SERVER: NodeId = 1;
const DIALLER: NodeId = 2;
/// How long a test listens before it believes in silence.
const SILENCE: Duration = Duration::from_millis(50);

/// One proxied listener. This process plays the dialling node.
struct Rig {
    network: Network,
    front: Port,
    server: TcpListener,
}

impl Rig {
    fn new(traffic: Traffic) -> Self {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let front = Port::reserve([127, 0, 0, 1].into(), None).unwrap();
        let back = server.local_addr().unwrap();
        let route = Route {
            node: SERVER,
            traffic,
            front: front.address(),
            back,
        };
        Self {
            network: Network::start(vec![route], BTreeMap::new()).unwrap(),
            front,
            server,
        }
    }

    fn dial(&self) -> io::Result<TcpStream> {
        TcpStream::connect(self.front.address())
    }
}

struct Connected {
    rig: Rig,
    near: TcpStream,
    far: TcpStream,
    /// Stands for the listening node, so that it is not mistaken for the dialler.
    stand_in: std::process::Child,
}

impl Connected {
    fn new(traffic: Traffic) -> Self {
        let rig = Rig::new(traffic);
        let stand_in = std::process::Command::new("sleep")
            .arg("60")
            .spawn()
            .unwrap();
        rig.network
            .apply(Change::Started(SERVER, stand_in.id()))
            .unwrap();
        rig.network
            .apply(Change::Started(DIALLER, std::process::id()))
            .unwrap();
        let near = rig.dial().unwrap();
        let (far, _) = rig.server.accept().unwrap();
        Self {
            rig,
            near,
            far,
            stand_in,
        }
    }
}

impl Drop for Connected {
    fn drop(&mut self) {
        let _ = self.stand_in.kill();
        let _ = self.stand_in.wait();
    }
}

fn receive(socket: &mut TcpStream, length: usize) -> Vec<u8> {
    socket
        .set_read_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    let mut bytes = Vec::new();
    match socket.take(length as u64).read_to_end(&mut bytes) {
        Err(error) if error.kind() != ErrorKind::ConnectionReset => panic!("{error}"),
        _ => bytes,
    }
}

fn assert_silent(socket: &mut TcpStream) {
    socket.set_read_timeout(Some(SILENCE)).unwrap();
    assert_eq!(
        socket.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
}

#[test]
fn a_proxy_refuses_while_its_node_is_down() {
    assert_eq!(
        Rig::new(Traffic::Replication).dial().unwrap_err().kind(),
        ErrorKind::ConnectionRefused
    );
    let link = Connected::new(Traffic::Replication);
    link.rig.network.apply(Change::Dying(SERVER)).unwrap();
    assert_eq!(
        link.rig.dial().unwrap_err().kind(),
        ErrorKind::ConnectionRefused
    );
}

#[test]
fn delayed_bytes_arrive_late_whole_and_in_order() {
    let mut link = Connected::new(Traffic::Replication);
    let delay = Duration::from_millis(20);
    link.rig.network.apply(Change::Delay(delay)).unwrap();
    let began = Instant::now();
    link.far.write_all(b"x").unwrap();
    assert_eq!(receive(&mut link.near, 1), b"x");
    assert!(began.elapsed() >= delay);

    let sent = (0..=250).collect::<Vec<u8>>().repeat(50_000);
    std::thread::scope(|scope| {
        scope.spawn(|| link.near.write_all(&sent).unwrap());
        assert!(receive(&mut link.far, sent.len()) == sent);
    });
}

#[test]
fn isolating_either_end_silences_both_directions_until_it_is_reconnected() {
    for node in [SERVER, DIALLER] {
        let mut link = Connected::new(Traffic::Controller);
        link.rig
            .network
            .apply(Change::Isolated(node, true))
            .unwrap();
        link.near.write_all(b"ping").unwrap();
        link.far.write_all(b"pong").unwrap();
        assert_silent(&mut link.far);
        assert_silent(&mut link.near);
        link.rig
            .network
            .apply(Change::Isolated(node, false))
            .unwrap();
        assert_eq!(receive(&mut link.far, 4), b"ping");
        assert_eq!(receive(&mut link.near, 4), b"pong");
    }
}

#[test]
fn what_an_isolated_node_sent_dies_with_it() {
    let mut link = Connected::new(Traffic::Replication);
    link.rig
        .network
        .apply(Change::Isolated(SERVER, true))
        .unwrap();
    link.far.write_all(b"unreplicated").unwrap();
    link.rig.network.apply(Change::Dying(SERVER)).unwrap();
    assert_silent(&mut link.near);
    link.rig
        .network
        .apply(Change::Isolated(SERVER, false))
        .unwrap();
    assert_eq!(receive(&mut link.near, 12), b"");
}

#[test]
fn only_a_producing_connection_loses_its_reply() {
    let (fetch, produce) = ([0, 0, 0, 4, 0, 1, 0, 0], [0, 0, 0, 4, 0, 0, 0, 9]);
    let mut link = Connected::new(Traffic::Client);
    for (request, reply) in [(fetch, &b"ok"[..]), (produce, b"")] {
        link.near.write_all(&request).unwrap();
        assert_eq!(receive(&mut link.far, 8), request);
        link.rig.network.apply(Change::DropAcks).unwrap();
        link.far.write_all(b"ok").unwrap();
        assert_eq!(receive(&mut link.near, 2), reply);
    }
}
