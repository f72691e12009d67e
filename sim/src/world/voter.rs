//! Drives a [`Voter`] as its thread does in a real process.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use acklog_replication::controller::{Effect, Link, Voter, VoterConfig, VoterError};
use acklog_replication::metadata::{Revision, VoterId};

use super::state::World;
use crate::checks::violations::Checker;
use crate::ids::{Host, Socket, Thread};
use crate::machine::{Input, VoterProcess};
use crate::net::{Holder, Packet, Port};
use crate::setup::host_at;

/// Small, so that a voter that was away needs a snapshot.
const COMPACT_AFTER_BYTES: u64 = 1 << 10;
/// How a snapshot's frame goes on after its version. The wire format never renumbers variants.
const SNAPSHOT_VARIANTS: [u8; 2] = [1, 8];

impl World {
    pub(super) fn open_voter(&mut self, host: Host) -> Result<(), VoterError> {
        let config = VoterConfig {
            session_timeout: self.setup.session_timeout,
            rebalance_interval: self.setup.rebalance_interval,
            compact_after_bytes: COMPACT_AFTER_BYTES,
            ..VoterConfig::new(VoterId(host as i32), self.setup.voter_ids())
        };
        let (seed, now) = (self.random.u64(..), self.events.now().instant);
        let machine = &mut self.machines[host];
        let disk = Arc::new(machine.voter_disk.clone());
        machine.voter = Some(Box::new(VoterProcess {
            voter: Voter::open(disk, Path::new("/controller"), config, seed, now)?,
            observed: Revision(0),
            sockets: BTreeMap::new(),
        }));
        machine.threads.insert(Thread::Voter, Default::default());
        Ok(())
    }

    /// Returns the next deadline, unless the process has ended.
    pub(super) fn voter_turn(&mut self, host: Host, inputs: VecDeque<Input>) -> Option<Instant> {
        let (mut own, now) = (self.machines[host].voter.take()?, self.events.now().instant);
        for input in inputs {
            if let Input::Packet(socket, packet) = input {
                self.tell_voter(host, &mut own, socket, packet);
            }
        }
        if let Err(error) = own.voter.advance(now) {
            self.machines[host].voter = Some(own);
            self.note_voter_error(host, &error);
            self.kill(host);
            return None;
        }
        while let Some(effect) = own.voter.poll_effect() {
            match effect {
                Effect::Dial(voter) => {
                    self.close_voter_link(&mut own, Link::Dialled(voter));
                    let (from, to) = (Holder::Voter(voter), (voter.0 as Host, Port::Voter));
                    let socket = self.net.dial((host, from), to, &mut self.events);
                    own.sockets.insert(Link::Dialled(voter), socket);
                }
                Effect::Close(link) => self.close_voter_link(&mut own, link),
                Effect::Send(link, frame) => {
                    if let Some(&socket) = own.sockets.get(&link) {
                        self.send(socket, Packet::Frame(frame));
                    }
                }
                Effect::Probe(probe) => {
                    let to = (host_at(&probe.address), Port::Broker);
                    let from = (host, Holder::Probe(Box::new(probe)));
                    self.net.dial(from, to, &mut self.events);
                }
            }
        }
        let deadline = own.voter.next_deadline();
        self.machines[host].voter = Some(own);
        self.observe_metadata(host);
        Some(deadline)
    }

    fn tell_voter(&mut self, host: Host, own: &mut VoterProcess, socket: Socket, packet: Packet) {
        let now = self.events.now().instant;
        let link = match self.net.holder(socket) {
            None => return,
            Some(&Holder::Voter(voter)) => Link::Dialled(voter),
            Some(Holder::Probe(probe)) => {
                if matches!(packet, Packet::Refused) {
                    own.voter.handle_probe_refused(probe);
                }
                return self.close(socket);
            }
            Some(_) => Link::Accepted(socket.link as u64),
        };
        match (packet, link) {
            (Packet::Dial(_), Link::Accepted(number)) => {
                own.sockets.insert(link, socket);
                own.voter.handle_accepted(number, now);
            }
            (Packet::Connected, Link::Dialled(voter)) => own.voter.handle_connected(voter, now),
            (Packet::Frame(frame), _) => {
                if frame[1..].starts_with(&SNAPSHOT_VARIANTS) {
                    self.history.count("Raft snapshots sent", 1);
                }
                if let Err(error) = own.voter.handle_frame(link, &frame, now) {
                    self.blame(Checker::Healing, format!("voter {host}: {error}"));
                }
            }
            (packet, _) => {
                own.sockets.remove(&link);
                self.net.release(socket);
                (own.voter).handle_closed(link, matches!(packet, Packet::Refused), now);
            }
        }
    }

    pub(super) fn note_voter_error(&mut self, host: Host, error: &VoterError) {
        match error {
            VoterError::Disk { .. } => self.history.count("voters stopped by their disks", 1),
            _ => self.blame(Checker::Healing, format!("voter {host}: {error}")),
        }
    }

    fn close_voter_link(&mut self, own: &mut VoterProcess, link: Link) {
        if let Some(socket) = own.sockets.remove(&link) {
            self.close(socket);
        }
    }
}
