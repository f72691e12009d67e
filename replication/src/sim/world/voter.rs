//! Drives a [`Voter`] as its thread does in a real process.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::net::{Holder, Packet, Port, Socket};
use super::{Host, World};
use crate::controller::{Effect, Link, Voter, VoterConfig, VoterError};
use crate::metadata::{Revision, VoterId};
use crate::sim::checks::Checker;

/// Small, so that a voter that was away needs a snapshot.
const COMPACT_AFTER_BYTES: u64 = 1 << 10;
/// How a snapshot's frame goes on after its version. The wire format never renumbers variants.
const SNAPSHOT_VARIANTS: [u8; 2] = [1, 8];

pub struct VoterShell {
    pub voter: Voter,
    /// The latest that the checkers have been shown.
    pub observed: Revision,
    /// Its disk has failed, which ends the process.
    pub has_failed: bool,
    host: Host,
    sockets: BTreeMap<Link, Socket>,
    has_news: bool,
    deadline: Instant,
}

impl VoterShell {
    pub fn open(host: Host, world: &mut World) -> Result<Self, VoterError> {
        let config = VoterConfig {
            session_timeout: world.setup.session_timeout,
            rebalance_interval: world.setup.rebalance_interval,
            compact_after_bytes: COMPACT_AFTER_BYTES,
            ..VoterConfig::new(VoterId(host as i32), world.voter_ids())
        };
        let disk = Arc::new(world.machines[host].voter_disk.clone());
        let (seed, now) = (world.random.u64(..), world.agenda.now().instant);
        Ok(Self {
            voter: Voter::open(disk, Path::new("/controller"), config, seed, now)?,
            observed: Revision(0),
            has_failed: false,
            host,
            sockets: BTreeMap::new(),
            has_news: false,
            deadline: now,
        })
    }

    pub fn take(&mut self, socket: Socket, packet: Packet, now: Instant, world: &mut World) {
        self.has_news = true;
        let link = match world.net.holder(socket) {
            Some(&Holder::Voter(voter)) => Link::Dialled(voter),
            Some(Holder::Probe(probe)) => {
                if matches!(packet, Packet::Refused) {
                    self.voter.handle_probe_refused(probe);
                }
                return world.close(socket);
            }
            _ => Link::Accepted(socket.link as u64),
        };
        match (packet, link) {
            (Packet::Dial(_), Link::Accepted(number)) => {
                self.sockets.insert(link, socket);
                self.voter.handle_accepted(number, now);
            }
            (Packet::Connected, Link::Dialled(voter)) => self.voter.handle_connected(voter, now),
            (Packet::Frame(frame), _) => {
                if frame[1..].starts_with(&SNAPSHOT_VARIANTS) {
                    world.history.count("Raft snapshots sent", 1);
                }
                if let Err(error) = self.voter.handle_frame(link, &frame, now) {
                    world.blame(Checker::Healing, format!("voter {}: {error}", self.host));
                }
            }
            (packet, _) => {
                self.sockets.remove(&link);
                world.net.release(socket);
                (self.voter).handle_closed(link, matches!(packet, Packet::Refused), now);
            }
        }
    }

    /// Returns the next deadline.
    pub fn advance(&mut self, now: Instant, world: &mut World) -> Instant {
        if !std::mem::take(&mut self.has_news) && now < self.deadline {
            return self.deadline;
        }
        if let Err(error) = self.voter.advance(now) {
            world.note_voter_error(self.host, &error);
            self.has_failed = true;
            return now;
        }
        while let Some(effect) = self.voter.poll_effect() {
            match effect {
                Effect::Dial(voter) => {
                    self.close(Link::Dialled(voter), world);
                    let (from, to) = (Holder::Voter(voter), (voter.0 as Host, Port::Voter));
                    let socket = world.net.dial((self.host, from), to, &mut world.agenda);
                    self.sockets.insert(Link::Dialled(voter), socket);
                }
                Effect::Close(link) => self.close(link, world),
                Effect::Send(link, frame) => {
                    if let Some(&socket) = self.sockets.get(&link) {
                        world.send(socket, Packet::Frame(frame));
                    }
                }
                Effect::Probe(probe) => {
                    let to = (Host::from(probe.address.port), Port::Broker);
                    let from = (self.host, Holder::Probe(Box::new(probe)));
                    world.net.dial(from, to, &mut world.agenda);
                }
            }
        }
        self.deadline = self.voter.next_deadline();
        self.deadline
    }

    fn close(&mut self, link: Link, world: &mut World) {
        if let Some(socket) = self.sockets.remove(&link) {
            world.close(socket);
        }
    }
}

impl World {
    pub(super) fn note_voter_error(&mut self, host: Host, error: &VoterError) {
        match error {
            VoterError::Disk { .. } => self.history.count("voters stopped by their disks", 1),
            _ => self.blame(Checker::Healing, format!("voter {host}: {error}")),
        }
    }

    pub(super) fn voter_ids(&self) -> Vec<VoterId> {
        let hosts = self.setup.voter_hosts();
        hosts.map(|host| VoterId(host as i32)).collect()
    }
}
