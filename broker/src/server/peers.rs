//! The sockets to voters, leaders and followers.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use acklog_protocol::connection::{Connection, Output};
use acklog_protocol::security::Connector;
use acklog_replication::membership;
use acklog_replication::metadata::{BrokerId, Endpoint, VoterId};
use acklog_replication::replica::PeerLoop;
use acklog_replication::replica::wire::{self, Hello};
use acklog_replication::transport::links::{Arrival, LinkId, Links};
use mio::{Registry, Token};

use crate::api::ReplicaManager;
use crate::settings::Network;

/// Credit bounds what is pushed, so only a peer that has stopped reading comes near this.
const MAX_UNSENT_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Peer {
    Voter(VoterId),
    Leader(PeerLoop),
    Follower(PeerLoop),
}

pub(super) struct Peers {
    me: BrokerId,
    pub(super) links: Links<Peer>,
    open: BTreeMap<Peer, LinkId>,
    /// Names being looked up, one at a time for each peer, and whether the dial is still wanted.
    resolving: BTreeMap<Peer, bool>,
    /// Moves on with each lookup, so that every address of a name gets its turn.
    address_turns: BTreeMap<Peer, usize>,
    /// What each peer's certificate must name.
    hosts: BTreeMap<Peer, String>,
    to_voters: Connector,
    to_leaders: Connector,
}

impl Peers {
    pub(super) fn new(
        me: BrokerId,
        network: &Network,
        registry: &Registry,
        first: Token,
    ) -> io::Result<Self> {
        let max_frame_bytes = wire::MAX_FRAME_BYTES.max(membership::MAX_FRAME_BYTES);
        Ok(Self {
            me,
            links: Links::new(registry, first, max_frame_bytes, MAX_UNSENT_BYTES)?,
            open: BTreeMap::new(),
            resolving: BTreeMap::new(),
            address_turns: BTreeMap::new(),
            hosts: BTreeMap::new(),
            to_voters: network.to_voters.clone(),
            to_leaders: network.to_leaders.clone(),
        })
    }

    /// Returns the endpoint if its name must be looked up first; pass the result to `resolved`.
    pub(super) fn dial(
        &mut self,
        peer: Peer,
        endpoint: Endpoint,
        node: &mut ReplicaManager,
        now: Instant,
    ) -> Option<Endpoint> {
        self.close(peer);
        self.hosts.insert(peer, endpoint.host.clone());
        if let Ok(ip) = endpoint.host.parse::<IpAddr>() {
            self.connect(peer, Some(SocketAddr::new(ip, endpoint.port)), node, now);
            return None;
        }
        let is_under_way = self.resolving.insert(peer, true).is_some();
        (!is_under_way).then_some(endpoint)
    }

    pub(super) fn resolved(
        &mut self,
        peer: Peer,
        addresses: &[SocketAddr],
        node: &mut ReplicaManager,
        now: Instant,
    ) {
        if self.resolving.remove(&peer) == Some(true) {
            let turn = self.address_turns.entry(peer).or_default();
            let address = turn.checked_rem(addresses.len()).map(|at| addresses[at]);
            *turn += 1;
            self.connect(peer, address, node, now);
        }
    }

    pub(super) fn close(&mut self, peer: Peer) {
        if let Some(is_wanted) = self.resolving.get_mut(&peer) {
            *is_wanted = false;
        }
        if let Some(link) = self.open.remove(&peer) {
            self.links.close(link);
        }
    }

    /// Takes over a client connection that turned out to be a follower's.
    pub(super) fn adopt(
        &mut self,
        connection: Connection,
        hello: Hello,
        node: &mut ReplicaManager,
    ) -> io::Result<()> {
        if (hello.cluster, hello.leader) != (node.image().cluster_id(), self.me) {
            return Err(io::Error::other(format!(
                "it wants broker {} of cluster {}; check advertised.listeners",
                hello.leader, hello.cluster
            )));
        }
        // A follower may not have heard yet that we restarted with fewer loops.
        if node.image().broker(hello.follower).is_none() || hello.leader_loop != node.event_loop() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let follower = PeerLoop {
            broker: hello.follower,
            event_loop: hello.follower_loop,
        };
        let peer = Peer::Follower(follower);
        let link = self.links.adopt(connection, peer)?;
        self.close(peer);
        self.open.insert(peer, link);
        node.handle_follower_connected(follower);
        Ok(())
    }

    /// `None` if the link is closed, which the state machines hear of by themselves.
    pub(super) fn output(&mut self, peer: Peer) -> Option<&mut Output> {
        self.links.output(*self.open.get(&peer)?)
    }

    pub(super) fn send_to_voter(&mut self, voter: VoterId, body: &[u8]) {
        if let Some(&link) = self.open.get(&Peer::Voter(voter)) {
            self.links.send(link, body);
        }
    }

    pub(super) fn receive(&mut self, node: &mut ReplicaManager, now: Instant) {
        self.links.receive(|_, &mut peer, arrival| {
            match (arrival, peer) {
                (Arrival::Frame(frame), Peer::Leader(leader)) => {
                    let (message, payload) = wire::read(frame)?;
                    node.handle_from_leader(leader, message, payload);
                }
                (Arrival::Frame(frame), Peer::Follower(follower)) => {
                    node.handle_from_follower(follower, wire::read(frame)?.0);
                }
                (Arrival::Frame(frame), Peer::Voter(voter)) => {
                    let outcome = node.membership().handle_frame(voter, frame, now);
                    outcome.map_err(io::Error::other)?;
                }
                (Arrival::Connected, Peer::Voter(voter)) => {
                    node.membership().handle_connected(voter, now);
                }
                (Arrival::Connected, Peer::Leader(leader)) => node.handle_leader_connected(leader),
                (Arrival::Connected, Peer::Follower(_)) => {}
                (Arrival::Closed(error), _) => {
                    if matches!(
                        error.kind(),
                        io::ErrorKind::Other | io::ErrorKind::InvalidData
                    ) {
                        tracing::warn!("closing the link to {peer:?}: {error}");
                    }
                    self.open.remove(&peer);
                    report_closed(peer, node, now);
                }
            }
            Ok(())
        });
    }

    fn connect(
        &mut self,
        peer: Peer,
        address: Option<SocketAddr>,
        node: &mut ReplicaManager,
        now: Instant,
    ) {
        let security = match peer {
            Peer::Voter(_) => &self.to_voters,
            _ => &self.to_leaders,
        };
        let dial = |address| {
            self.links
                .dial(address, &self.hosts[&peer], security, peer)
                .ok()
        };
        let Some(link) = address.and_then(dial) else {
            return report_closed(peer, node, now);
        };
        self.open.insert(peer, link);
        if let (Peer::Leader(leader), Some(output)) = (peer, self.links.output(link)) {
            let hello = Hello {
                cluster: node.image().cluster_id(),
                follower: self.me,
                follower_loop: node.event_loop(),
                leader: leader.broker,
                leader_loop: leader.event_loop,
            };
            hello.write(output);
        }
    }
}

fn report_closed(peer: Peer, node: &mut ReplicaManager, now: Instant) {
    match peer {
        Peer::Voter(voter) => node.membership().handle_closed(voter, now),
        Peer::Leader(leader) => node.handle_leader_closed(leader),
        Peer::Follower(follower) => node.handle_follower_closed(follower),
    }
}
