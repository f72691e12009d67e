//! What the core asks of the process around it.

use acklog_engine::Job;
use acklog_protocol::connection::Output;
use acklog_replication::metadata::{Endpoint, PartitionId, VoterId};
use acklog_replication::replica::wire::{self, Hello, ToFollower, ToLeader};
use acklog_replication::replica::{LogTask, PeerLoop};
use bytes::Bytes;

use super::connection::socket::Socket;

/// Carry them out in order, and write to the links before starting the jobs, so that followers
/// sync while the leader does.
pub enum Effect {
    /// The broker has joined the cluster, so connections may be accepted. It comes once.
    Ready,
    /// The controlled shutdown is over: close every loop.
    Stop,
    /// Replace any link to the peer. Answer with `handle_peer_connected` or `handle_peer_closed`.
    Dial(Peer, Endpoint),
    /// Close the link or the attempt, without calling `handle_peer_closed`.
    Close(Peer),
    /// Drop it if the link is closed.
    Send(Peer, PeerMessage),
    /// A connection has turned out to be this peer's. It replaces any link to that peer,
    /// and may hold unread frames. Answer with `handle_peer_connected`.
    Adopt(Peer, Box<dyn Socket>),
    /// Run it anywhere, and pass the outcome to `handle_job`.
    Job(PartitionId, Job),
    /// Run it anywhere, and pass the outcome to `handle_task`.
    Task(LogTask),
}

/// The other end of a link between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Voter(VoterId),
    /// We dialled it, to follow its partitions.
    Leader(PeerLoop),
    /// It dialled us.
    Follower(PeerLoop),
    /// We dialled it, to send markers and to ask about transactions.
    Callee(PeerLoop),
    /// It dialled us, to send markers and to ask about transactions.
    Caller(PeerLoop),
}

#[derive(Debug)]
pub enum PeerMessage {
    /// The first frame on a link to a leader, which receives it as a client's connection.
    Hello(Hello),
    /// The same on a link to a callee.
    CallerHello(Hello),
    ToLeader(ToLeader),
    /// The payload may be a view of a log.
    ToFollower(ToFollower, Bytes),
    ToVoter(Bytes),
    /// A call or its answer.
    Rpc(Bytes),
}

impl PeerMessage {
    /// Queues it as one frame.
    #[inline]
    pub fn write(self, output: &mut Output) {
        match self {
            Self::Hello(hello) => hello.write(output),
            Self::ToLeader(message) => wire::write(&message, Bytes::new(), output),
            Self::ToFollower(message, payload) => wire::write(&message, payload, output),
            Self::CallerHello(hello) => hello.write_for_calls(output),
            Self::ToVoter(body) | Self::Rpc(body) => {
                let frame = output.begin_frame();
                output.share(body);
                output.end_frame(frame);
            }
        }
    }

    /// The whole frame, with its length.
    pub fn into_frame(self) -> Vec<u8> {
        let (mut output, mut frame) = (Output::default(), Vec::new());
        self.write(&mut output);
        output.flush_to(&mut frame).expect("a vector takes it all");
        frame
    }
}
