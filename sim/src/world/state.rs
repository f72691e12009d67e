//! All the state of a run. The other files of this folder act on it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use acklog_replication::metadata::{Image, PartitionId};
use rustc_hash::FxHasher;

use crate::budget::FaultBudget;
use crate::checks::violations::Violations;
use crate::clients::io::{SocketId, TaskId};
use crate::clients::runtime::Runtime;
use crate::events::EventQueue;
use crate::history::History;
use crate::ids::{Host, Socket, Time};
use crate::machine::Machine;
use crate::net::Net;
use crate::setup::Setup;
use crate::trace;

pub struct World {
    pub setup: Setup,
    pub history: History,
    /// The latest that any voter has applied.
    pub image: Image,
    pub(super) random: fastrand::Rng,
    pub(super) events: EventQueue,
    pub(super) net: Net,
    pub(super) machines: Vec<Machine>,
    pub(super) clients: Runtime,
    pub(super) client_sockets: BTreeMap<SocketId, Socket>,
    /// The earliest wake-up that is scheduled for each client.
    pub(super) client_timers: BTreeMap<TaskId, Time>,
    pub(super) budget: FaultBudget,
    pub(super) bad_bytes: BTreeMap<PartitionId, BadBytes>,
    pub(super) violations: Violations,
    pub(super) fingerprint: FxHasher,
    /// Events since the clock last moved by a second, to notice a livelock.
    pub(super) recent_events: (Time, u64),
    _trace: Option<tracing::subscriber::DefaultGuard>,
}

/// The corrupted batches of one file.
pub(super) struct BadBytes {
    pub host: Host,
    pub path: PathBuf,
    /// Where each begins, and its bytes as they were left.
    pub batches: Vec<(usize, Vec<u8>)>,
}

impl World {
    /// Nothing runs yet.
    pub fn new(setup: Setup, seed: u64) -> Self {
        let (mut random, hosts) = (fastrand::Rng::with_seed(seed), setup.hosts().end);
        Self {
            setup,
            history: History::default(),
            image: Image::default(),
            events: EventQueue::new(),
            net: Net::new(hosts, random.u64(..)),
            machines: (0..hosts).map(|_| Machine::default()).collect(),
            clients: Runtime::default(),
            client_sockets: BTreeMap::new(),
            client_timers: BTreeMap::new(),
            budget: FaultBudget::default(),
            bad_bytes: BTreeMap::new(),
            violations: Violations::default(),
            fingerprint: FxHasher::default(),
            recent_events: (0, 0),
            random,
            _trace: trace::start(),
        }
    }
}
