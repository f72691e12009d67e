//! The sockets to voters, leaders and followers.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};

use acklog_protocol::connection::Connection;
use acklog_protocol::security::Connector;
use acklog_replication::membership;
use acklog_replication::metadata::Endpoint;
use acklog_replication::replica::wire;
use acklog_replication::transport::links::{Arrival, LinkId, Links};
use mio::{Registry, Token};

use crate::core::{BrokerLoop, Peer, PeerMessage};
use crate::settings::Network;

/// Credit bounds what is pushed, so only a peer that has stopped reading comes near this.
const MAX_UNSENT_BYTES: usize = 256 << 20;

pub(super) struct Peers {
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
    pub(super) fn new(network: &Network, registry: &Registry, first: Token) -> io::Result<Self> {
        let max_frame_bytes = wire::MAX_FRAME_BYTES.max(membership::MAX_FRAME_BYTES);
        Ok(Self {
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
        core: &mut BrokerLoop,
    ) -> Option<Endpoint> {
        self.close(peer);
        self.hosts.insert(peer, endpoint.host.clone());
        if let Ok(ip) = endpoint.host.parse::<IpAddr>() {
            self.connect(peer, Some(SocketAddr::new(ip, endpoint.port)), core);
            return None;
        }
        let is_under_way = self.resolving.insert(peer, true).is_some();
        (!is_under_way).then_some(endpoint)
    }

    pub(super) fn resolved(&mut self, peer: Peer, addresses: &[SocketAddr], core: &mut BrokerLoop) {
        if self.resolving.remove(&peer) == Some(true) {
            let turn = self.address_turns.entry(peer).or_default();
            let address = turn.checked_rem(addresses.len()).map(|at| addresses[at]);
            *turn += 1;
            self.connect(peer, address, core);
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

    /// Takes over a connection that turned out to be a peer's.
    pub(super) fn adopt(&mut self, peer: Peer, connection: Connection, core: &mut BrokerLoop) {
        self.close(peer);
        match self.links.adopt(connection, peer) {
            Ok(link) => {
                self.open.insert(peer, link);
                core.handle_peer_connected(peer);
            }
            Err(_) => core.handle_peer_closed(peer),
        }
    }

    /// Dropped if the link is closed, which the core hears of by itself.
    #[inline]
    pub(super) fn send(&mut self, peer: Peer, message: PeerMessage) {
        if let Some(output) = (self.open.get(&peer)).and_then(|&link| self.links.output(link)) {
            message.write(output);
        }
    }

    pub(super) fn receive(&mut self, core: &mut BrokerLoop) {
        self.links.receive(|_, &mut peer, arrival| {
            match arrival {
                Arrival::Frame(frame) => core.handle_peer_frame(peer, frame)?,
                Arrival::Connected => core.handle_peer_connected(peer),
                Arrival::Closed(error) => {
                    if matches!(
                        error.kind(),
                        io::ErrorKind::Other | io::ErrorKind::InvalidData
                    ) {
                        tracing::warn!("closing the link to {peer:?}: {error}");
                    }
                    self.open.remove(&peer);
                    core.handle_peer_closed(peer);
                }
            }
            Ok(())
        });
    }

    fn connect(&mut self, peer: Peer, address: Option<SocketAddr>, core: &mut BrokerLoop) {
        let security = match peer {
            Peer::Voter(_) => &self.to_voters,
            _ => &self.to_leaders,
        };
        let dial = |address| self.links.dial(address, &self.hosts[&peer], security, peer);
        match address.map(dial) {
            Some(Ok(link)) => drop(self.open.insert(peer, link)),
            _ => core.handle_peer_closed(peer),
        }
    }
}
