//! Makes a broker's loops from its settings and what is on its disk.

use std::collections::VecDeque;
use std::sync::Arc;

use acklog_engine::{DataDir, DataDirError, LogConfig, Now};
use acklog_replication::membership::MembershipConfig;
use acklog_replication::replica::{ReplicaConfig, Storage};

use super::{BrokerConfig, BrokerLoop};
use crate::core::connection::budget::BufferBudget;
use crate::core::coordinator::Coordinators;
use crate::core::host::Host;
use crate::core::internal_topics::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::core::limits::Limits;
use crate::core::produce::append::Appender;
use crate::core::purgatory::Purgatory;
use crate::core::router::Router;
use crate::core::shared::SharedCounters;
use crate::core::state::LoopState;
use crate::core::ticket::ReplicaManager;
use crate::settings::Settings;

impl BrokerConfig {
    /// A simulation starts transactional ids near their last epoch, so that they reach it.
    pub fn set_first_transaction_epoch(&mut self, epoch: i16) {
        self.settings.transactions.first_epoch = epoch;
    }

    /// The listeners must have been bound, if any asks for a free port.
    pub fn new(settings: Settings) -> Self {
        let producer_expiry = settings.producer_id_expiration;
        let cleaner = (
            settings.cleaner_memory_bytes,
            settings.cleaner_bytes_per_second,
        );
        let adjust_log = move |log: &mut LogConfig| {
            log.producer_expiry = producer_expiry;
            if let Some(compaction) = &mut log.compaction {
                (compaction.key_memory_bytes, compaction.bytes_per_second) = cleaner;
            }
        };
        let replicas = ReplicaConfig {
            membership: MembershipConfig {
                id: settings.node_id,
                voters: settings.network.voters.keys().copied().collect(),
                registration: settings.registration(),
                heartbeat_interval: settings.heartbeat_interval,
            },
            topic_defaults: settings.topic_defaults.clone(),
            adjust_log: Arc::new(adjust_log),
            lag_time_max: settings.replica_lag_time_max,
            clamp_min_isr: settings.clamp_min_isr,
            internal_topics: [OFFSETS_TOPIC, TRANSACTIONS_TOPIC]
                .map(str::to_owned)
                .into(),
            redirects_readers: settings.redirects_readers,
            windows: Default::default(),
            observer: None,
        };
        Self {
            settings,
            limits: Limits::default(),
            replicas,
        }
    }
}

impl BrokerLoop {
    /// **Blocks** to recover the logs, and returns `num.network.threads` loops in the order of their
    /// ids. `seed` must differ between any two processes.
    pub fn open(
        config: BrokerConfig,
        host: Arc<dyn Host>,
        dir: Arc<DataDir>,
        seed: u64,
        now: Now,
    ) -> Result<Vec<Self>, DataDirError> {
        let (settings, limits) = (Arc::new(config.settings), config.limits);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut storage = Storage::open(dir.clone(), now)?;
        storage.expect_cluster(settings.cluster_id);
        let managers = ReplicaManager::for_each_loop(config.replicas, storage, random.u64(..), now);
        let shared = Arc::new(SharedCounters::new(settings.event_loops, now.instant));
        let routers = Router::connect(settings.event_loops, limits.mailbox_capacity);
        let loops = managers.into_iter().zip(routers).map(|(replicas, router)| {
            let state = LoopState {
                id: replicas.event_loop(),
                settings: settings.clone(),
                limits,
                host: host.clone(),
                shared: shared.clone(),
                now,
                random: random.fork(),
                replicas,
                coordinators: Coordinators::new(&settings, random.u64(..)),
                connections: Default::default(),
                budget: BufferBudget::new(shared.clone(), settings.max_buffered_bytes),
                purgatory: Purgatory::new(),
                router,
                gathers: Default::default(),
                forwarded: Default::default(),
                appender: Appender::new(),
                produce_items: Vec::new(),
                fetch_scratch: Default::default(),
                held_session_changes: Default::default(),
                meters: Default::default(),
                steps: 0,
                drain: None,
            };
            Self {
                state,
                dir: dir.clone(),
                effects: VecDeque::new(),
                failure: None,
                metadata_updates: 0,
                memory_releases: 0,
                flushing: Vec::new(),
                next_turn: now.instant,
                next_sweep: now.instant,
                warnings_since_sweep: 0,
                has_joined: false,
                is_stopping: false,
                sees_stall: false,
                sees_hung_disk: false,
            }
        });
        Ok(loops.collect())
    }
}
