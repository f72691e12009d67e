//! One machine: its disks, and the process that may be running on it.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use acklog_broker::core::{self, BrokerLoop, ConnectionId, MemoryClient, MemorySocket, Peer};
use acklog_engine::sim::MemDisk;
use acklog_engine::{Job, JobDone, LeaderEpoch, Offset};
use acklog_protocol::connection;
use acklog_replication::controller::{Link, Voter};
use acklog_replication::metadata::{PartitionId, Revision};
use acklog_replication::replica::{LogTask, LogTaskDone, LoopId};

use crate::ids::{RecordId, Socket, Thread, Time};
use crate::net::{Packet, Port};

pub const DATA_DIR: &str = "/data";

#[derive(Default)]
pub struct Machine {
    pub disk: MemDisk,
    pub voter_disk: MemDisk,
    pub backup: Option<MemDisk>,
    pub voter_backup: Option<MemDisk>,
    /// The broker's volume, while `disk` is only its mount point.
    pub unmounted: Option<MemDisk>,
    pub was_restored: bool,
    pub broker: Option<Box<BrokerProcess>>,
    pub voter: Option<Box<VoterProcess>>,
    pub threads: BTreeMap<Thread, ThreadState>,
    pub starts: u32,
    pub is_paused: bool,
    /// Since the last process ended cleanly, nothing is unsynced.
    pub is_synced: bool,
    pub is_disk_hung: bool,
    /// Added to the time of all disk work.
    pub disk_lag: Time,
    /// Handed to the disk, and not yet carried out.
    pub work: BTreeMap<u64, (Thread, Work)>,
    pub next_work: u64,
}

#[derive(Default)]
pub struct ThreadState {
    pub inbox: VecDeque<Input>,
    pub is_hung: bool,
    pub busy_until: Time,
    pub wake_at: Option<Time>,
}

pub enum Input {
    /// On a link between nodes.
    Packet(Socket, Packet),
    Accept(Box<AcceptedSocket>),
    /// The slot of a client's connection that is readable, writable or closed.
    Ready(u32),
    JobDone(PartitionId, JobDone),
    TaskDone(LogTaskDone),
    Sigterm,
}

pub enum Work {
    Job(PartitionId, Job),
    Task(LogTask),
}

pub struct VoterProcess {
    pub voter: Voter,
    /// The latest that the checkers have been shown.
    pub observed: Revision,
    pub sockets: BTreeMap<Link, Socket>,
}

pub struct BrokerProcess {
    pub loops: Vec<EventLoop>,
    pub os: Arc<Os>,
    /// The kernel's end of each accepted connection.
    pub connections: BTreeMap<Socket, AcceptedConnection>,
    /// Until the broker is in the cluster, its callers wait in the listener's queue.
    pub backlog: Option<Vec<Input>>,
    pub leader_events: mpsc::Receiver<(PartitionId, LeaderEpoch, Observed)>,
}

pub struct EventLoop {
    pub core: BrokerLoop,
    pub links: BTreeMap<Peer, Socket>,
    /// Each log's high watermark, as the checkers last saw it.
    pub high_watermarks: BTreeMap<PartitionId, Offset>,
    /// The most that all loops have had since its last turn. One that has closed can have left it work.
    pub peak_connections: usize,
}

pub struct AcceptedConnection {
    pub pipe: MemoryClient,
    /// The client has stopped reading.
    pub is_blocked: bool,
    /// Where it was when it last got an event.
    pub place: Option<ConnectionId>,
}

/// A `LeaderEvent` that has outlived its borrow.
pub enum Observed {
    Elected {
        last_epoch: Option<LeaderEpoch>,
        end: Offset,
        high_watermark: Offset,
    },
    Appended(Offset, Vec<RecordId>),
    Deduplicated,
    Committed(Offset),
}

/// The clock within a turn, and the wake-ups between loops.
pub struct Os {
    pub origin: Instant,
    pub time: AtomicU64,
    pub tick: Time,
    /// A bit for each loop.
    pub woken: AtomicU64,
}

/// Remembers its place in the network, for when the broker hands it back as a follower's link.
pub struct AcceptedSocket(pub MemorySocket, pub Socket);

impl Work {
    pub fn run(self) -> Input {
        match self {
            Self::Job(partition, job) => Input::JobDone(partition, job.run()),
            Self::Task(task) => Input::TaskDone(task.run()),
        }
    }
}

impl Machine {
    pub fn is_running(&self) -> bool {
        self.broker.is_some() || self.voter.is_some()
    }

    pub fn listens_on(&self, port: Port) -> bool {
        match port {
            Port::Broker => self.broker.is_some(),
            Port::Voter => self.voter.is_some(),
        }
    }
}

impl core::Host for Os {
    fn now(&self) -> Instant {
        self.origin + Duration::from_micros(self.time.fetch_add(self.tick, Relaxed))
    }

    fn wake(&self, event_loop: LoopId) {
        self.woken.fetch_or(1 << event_loop.0, Relaxed);
    }

    fn disk_space(&self) -> Option<core::DiskSpace> {
        None
    }
}

impl core::Socket for AcceptedSocket {
    fn buffers(&mut self) -> (&mut connection::Input, &mut connection::Output) {
        self.0.buffers()
    }

    fn is_readable(&self) -> bool {
        self.0.is_readable()
    }

    fn has_hung_up(&self) -> bool {
        self.0.has_hung_up()
    }

    fn fill(&mut self) -> io::Result<()> {
        self.0.fill()
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }

    fn attach(&mut self, id: ConnectionId) -> io::Result<()> {
        self.0.attach(id)
    }

    fn detach(&mut self) -> io::Result<()> {
        self.0.detach()
    }
}
