//! What a leader spends on two followers' positions: moving the high watermark and releasing the
//! writes that waited. The cluster is in memory, and its clock stands still once it has formed.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_engine::batch::{BatchBuilder, Codec};
use acklog_engine::sim::MemDisk;
use acklog_engine::{DataDir, LogConfig, Now};
use acklog_replication::controller::{self, Link, Voter, VoterConfig};
use acklog_replication::membership::{self, MembershipConfig};
use acklog_replication::metadata::{
    AdminRequest, BrokerId, NewTopic, PartitionId, Placement, Registration, VoterId,
};
use acklog_replication::replica::wire::ToLeader;
use acklog_replication::replica::{
    Acks, Effect, PartitionError, ReplicaConfig, ReplicaManager, Storage, Write,
};
use criterion::{BenchmarkId, Criterion, Throughput};

const VOTER: VoterId = VoterId(9);
const BROKERS: [BrokerId; 3] = [BrokerId(0), BrokerId(1), BrokerId(2)];
const WAIT_LIMIT: Duration = Duration::from_secs(60);

struct Cluster {
    voter: Voter,
    nodes: Vec<ReplicaManager<()>>,
    now: Now,
    /// While set, what followers send to the leader is kept here instead.
    held: Option<Vec<(BrokerId, ToLeader)>>,
}

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("high_watermark");
    for writes in [1, 64] {
        let (mut cluster, partition) = Cluster::form();
        group.throughput(Throughput::Elements(writes));
        group.bench_function(BenchmarkId::new("waiting_writes", writes), |bencher| {
            bencher
                .iter_custom(|rounds| (0..rounds).map(|_| cluster.round(partition, writes)).sum());
        });
    }
    group.finish();
}

impl Cluster {
    fn form() -> (Self, PartitionId) {
        let now = Now::read();
        let config = VoterConfig::new(VOTER, vec![VOTER]);
        let voter = Voter::open(
            Arc::new(MemDisk::new()),
            Path::new("/v"),
            config,
            1,
            now.instant,
        );
        let mut cluster = Self {
            voter: voter.expect("an empty disk"),
            nodes: BROKERS.iter().map(|&id| node(id, now)).collect(),
            now,
            held: None,
        };
        cluster.run_until(|nodes| nodes.iter_mut().all(|node| node.membership().is_active()));
        let topic = NewTopic {
            name: "bench".into(),
            placement: Placement::Manual(vec![BROKERS.to_vec()]),
            config: [("retention.bytes".into(), "1".into())].into(),
        };
        let request = AdminRequest::CreateTopics {
            topics: vec![topic],
            validate_only: false,
        };
        let deadline = cluster.now.instant + WAIT_LIMIT;
        cluster.nodes[0].membership().forward(request, deadline);
        let settled_at = cluster.now.instant + Duration::from_secs(2);
        while cluster.now.instant < settled_at {
            cluster.tick();
        }
        let (partition, _) = cluster.nodes[0].logs().next().expect("the topic is made");
        (cluster, partition)
    }

    /// Replicates some writes, and times only what the leader does with the answers.
    fn round(&mut self, partition: PartitionId, writes: u64) -> Duration {
        self.held = Some(Vec::new());
        let mut batch = BatchBuilder::new();
        batch.push(self.now.wall, None, Some(b"record"));
        let batch = batch.finish(Codec::None, None);
        let write = Write {
            acks: Acks::All,
            deadline: self.now.instant + WAIT_LIMIT,
            ticket: (),
        };
        for _ in 0..writes {
            while let Err(refusal) =
                self.nodes[0].on_leader(partition, None, |l| l.produce(batch, write))
            {
                assert_eq!(refusal, PartitionError::NotYet);
                self.exchange();
            }
        }
        self.exchange();
        let positions = self.held.take().unwrap_or_default();
        let (mut released, mut other) = (0, Vec::new());
        let start = Instant::now();
        for (follower, position) in positions {
            self.nodes[0].handle_from_follower(follower.into(), position);
        }
        while let Some(effect) = self.nodes[0].poll_effect() {
            match effect {
                Effect::WriteCompleted(settled) => released += u64::from(settled.outcome.is_ok()),
                Effect::Readable(_) => {}
                effect => other.push(effect),
            }
        }
        let spent = start.elapsed();
        assert_eq!(released, writes);
        other
            .into_iter()
            .for_each(|effect| self.carry_out(BROKERS[0], effect));
        spent
    }

    fn run_until(&mut self, holds: impl Fn(&mut [ReplicaManager<()>]) -> bool) {
        while !holds(&mut self.nodes) {
            self.tick();
        }
    }

    fn tick(&mut self) {
        self.now = self.now + Duration::from_millis(5);
        for node in &mut self.nodes {
            node.set_time(self.now);
            node.handle_timeout();
        }
        self.exchange();
        self.voter.advance(self.now.instant).expect("a sound disk");
        while let Some(effect) = self.voter.poll_effect() {
            if let controller::Effect::Send(Link::Accepted(broker), frame) = effect {
                let membership = self.nodes[broker as usize].membership();
                membership
                    .handle_frame(VOTER, &frame, self.now.instant)
                    .expect("a sound frame");
            }
        }
    }

    fn exchange(&mut self) {
        let next = |nodes: &mut [ReplicaManager<()>]| {
            let mut nodes = BROKERS.iter().zip(nodes);
            nodes.find_map(|(&id, node)| Some((id, node.poll_effect()?)))
        };
        while let Some((from, effect)) = next(&mut self.nodes) {
            self.carry_out(from, effect);
        }
    }

    fn carry_out(&mut self, from: BrokerId, effect: Effect<()>) {
        let (own, link, now) = (from.0 as usize, from.0 as u64, self.now.instant);
        match effect {
            Effect::DialLeader(to) => {
                self.nodes[to.broker.0 as usize].handle_follower_connected(from.into());
                self.nodes[own].handle_leader_connected(to);
            }
            Effect::ToLeader(to, message) => match &mut self.held {
                Some(held) => held.push((from, message)),
                None => self.nodes[to.broker.0 as usize].handle_from_follower(from.into(), message),
            },
            Effect::ToFollower(to, message, payload) => {
                self.nodes[to.broker.0 as usize].handle_from_leader(from.into(), message, &payload);
            }
            Effect::Job(partition, job) => self.nodes[own].handle_job(partition, job.run()),
            Effect::Task(task) => self.nodes[own].handle_task(task.run()),
            Effect::Membership(membership::Effect::Dial(_)) => {
                self.voter.handle_accepted(link, now);
                self.nodes[own].membership().handle_connected(VOTER, now);
            }
            Effect::Membership(membership::Effect::Send(_, frame)) => {
                let outcome = self.voter.handle_frame(Link::Accepted(link), &frame, now);
                outcome.expect("a sound frame");
            }
            _ => {}
        }
    }
}

fn node(id: BrokerId, now: Now) -> ReplicaManager<()> {
    let dir = DataDir::open(Arc::new(MemDisk::new()), Path::new("/data"), id.0);
    let storage = dir.and_then(|dir| Storage::open(Arc::new(dir), now));
    let config = ReplicaConfig {
        membership: MembershipConfig {
            id,
            voters: vec![VOTER],
            registration: Registration::default(),
            heartbeat_interval: Duration::from_millis(500),
        },
        topic_defaults: Default::default(),
        adjust_log: Arc::new(|log: &mut LogConfig| log.segment_bytes = 4 << 20),
        lag_time_max: WAIT_LIMIT,
        redirects_readers: false,
        clamp_min_isr: false,
        internal_topics: Vec::new(),
        windows: Default::default(),
        observer: None,
    };
    ReplicaManager::new(config, storage.expect("an empty disk"), id.0 as u64, now)
}
