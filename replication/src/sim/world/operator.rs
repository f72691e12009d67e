//! Admin requests, and questions about the cluster's state.

use std::fmt::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use acklog_engine::{Disk, Log, Offset};

use super::broker::{DATA_DIR, NOBODY};
use super::machine::Input;
use super::{Host, World, broker_id, host_of};
use crate::membership::Ticket;
use crate::metadata::{
    AdminReply, AdminRequest, ConfigChange, ConfigScope, ElectionType, Move, NewTopic, Partition,
    PartitionId, Placement, TopicRef,
};
use crate::replica::ReplicaManager;

const ADMIN_TIMEOUT: Duration = Duration::from_secs(10);

impl World {
    /// Each partition's replicas are given in order of preference.
    pub fn create_topic(
        &mut self,
        via: Host,
        name: &str,
        partitions: &[Vec<Host>],
        settings: &[(&str, &str)],
    ) -> Option<Ticket> {
        let ids = |hosts: &Vec<Host>| hosts.iter().copied().map(broker_id).collect();
        let settings = settings.iter();
        let topics = vec![NewTopic {
            name: name.to_owned(),
            placement: Placement::Manual(partitions.iter().map(ids).collect()),
            config: settings.map(|&(k, v)| (k.into(), v.into())).collect(),
        }];
        let request = AdminRequest::CreateTopics {
            topics,
            validate_only: false,
        };
        self.administer(via, request)
    }

    pub fn delete_topic(&mut self, via: Host, name: &str) -> Option<Ticket> {
        let topics = vec![TopicRef::Name(name.to_owned())];
        self.administer(via, AdminRequest::DeleteTopics { topics })
    }

    pub fn configure(
        &mut self,
        via: Host,
        id: PartitionId,
        key: &str,
        value: &str,
    ) -> Option<Ticket> {
        let scope = ConfigScope::Topic(self.image.topic(id.topic)?.name.clone());
        self.set(via, scope, key, Some(value.to_owned()))
    }

    /// Throttles every replica of the topic at one `side`, which is `leader` or `follower`.
    pub fn throttle(&mut self, via: Host, id: PartitionId, side: &str, rate: Option<u64>) {
        self.configure(
            via,
            id,
            &format!("{side}.replication.throttled.replicas"),
            "*",
        );
        let key = format!("{side}.replication.throttled.rate");
        self.set(
            via,
            ConfigScope::Cluster,
            &key,
            rate.map(|rate| rate.to_string()),
        );
    }

    pub fn set(
        &mut self,
        via: Host,
        scope: ConfigScope,
        key: &str,
        value: Option<String>,
    ) -> Option<Ticket> {
        let changes = vec![ConfigChange {
            scope,
            replace: false,
            values: vec![(key.to_owned(), value)],
        }];
        let request = AdminRequest::AlterConfigs {
            changes,
            validate_only: false,
        };
        self.administer(via, request)
    }

    /// `None` cancels the move that is under way.
    pub fn reassign(&mut self, via: Host, id: PartitionId, to: Option<&[Host]>) -> Option<Ticket> {
        let moves = vec![Move {
            topic: self.image.topic(id.topic)?.name.clone(),
            index: id.index,
            replicas: to.map(|hosts| hosts.iter().copied().map(broker_id).collect()),
        }];
        let request = AdminRequest::Reassign {
            moves,
            may_change_factor: true,
        };
        self.administer(via, request)
    }

    pub fn unregister(&mut self, via: Host, host: Host) -> Option<Ticket> {
        self.administer(via, AdminRequest::UnregisterBroker(broker_id(host)))
    }

    /// Whether the broker's disk has the partition. A folder without a topic id never held a log.
    pub fn has_files(&self, host: Host, id: PartitionId) -> bool {
        let folder = Path::new(DATA_DIR).join(&self.history.partitions[&id].name);
        let files = self.machines[host].disk.list(&folder);
        files.is_ok_and(|names| {
            names
                .iter()
                .any(|name| name == "topic-id" || name.ends_with(".log"))
        })
    }

    pub fn elect(&mut self, via: Host, id: PartitionId, election: ElectionType) -> Option<Ticket> {
        let partitions = vec![(self.image.topic(id.topic)?.name.clone(), id.index)];
        let request = AdminRequest::ElectLeaders {
            election,
            partitions,
        };
        self.administer(via, request)
    }

    /// DeleteRecords, up to `keep` records before the high watermark.
    pub fn delete_records(&mut self, id: PartitionId, keep: i64) -> Option<Offset> {
        let start = self.call(self.leader(id)?, |node, now| {
            node.on_leader(id, None, |leader| {
                let before = leader.high_watermark() - keep;
                leader.delete_before(before, now + ADMIN_TIMEOUT, NOBODY)
            })
        });
        let start = start?.ok()?;
        tracing::info!("FAULT delete the records of {id} before {start}");
        let deletable = &mut self.history.partitions.get_mut(&id)?.deletable;
        *deletable = start.max(*deletable);
        Some(start)
    }

    pub fn reply(&self, via: Host, ticket: Ticket) -> Option<&AdminReply> {
        self.machines[via].broker.as_ref()?.replies.get(&ticket)
    }

    pub fn partition_named(&self, topic: &str, index: i32) -> Option<PartitionId> {
        let topic = self.image.topic_named(topic)?.id;
        Some(PartitionId { topic, index })
    }

    /// As the controller has it.
    pub fn state(&self, id: PartitionId) -> &Partition {
        self.image.partition(id).expect("the partition exists")
    }

    pub fn leader(&self, id: PartitionId) -> Option<Host> {
        self.image.partition(id)?.leader.map(host_of)
    }

    pub fn log(&self, host: Host, id: PartitionId) -> Option<&Log> {
        self.node(host)?.log(id)
    }

    pub fn describe(&self) -> String {
        let mut text = format!(
            "at {:?}, controller {:?}",
            self.elapsed(),
            self.controller()
        );
        for (id, state) in self.image.partitions() {
            let _ = write!(text, "\n  {}: {state:?}", self.history.partitions[&id].name);
            for host in state.replicas.iter().copied().map(host_of) {
                let log = self.log(host, id).map(|log| {
                    let offsets = [log.start_offset(), log.high_watermark(), log.end_offset()];
                    (
                        offsets.map(|at| at.0),
                        log.last_epoch(),
                        log.damage(),
                        log.failure(),
                    )
                });
                let is_active = self.is_active(host);
                let _ = write!(text, "\n    {host}: active {is_active}, log {log:?}");
            }
        }
        text
    }

    /// Calls a serving broker between two of its turns.
    pub(super) fn call<R>(
        &mut self,
        host: Host,
        act: impl FnOnce(&mut ReplicaManager<usize>, Instant) -> R,
    ) -> Option<R> {
        let (machine, now) = (&mut self.machines[host], self.agenda.now());
        let broker = machine.broker.as_mut().filter(|_| !machine.is_paused)?;
        broker.node.set_time(now);
        let outcome = act(&mut broker.node, now.instant);
        self.post(host, Input::Nudge);
        Some(outcome)
    }

    fn administer(&mut self, via: Host, request: AdminRequest) -> Option<Ticket> {
        tracing::info!("FAULT via {via}: {request:?}");
        self.call(via, |node, now| {
            node.membership().forward(request, now + ADMIN_TIMEOUT)
        })
    }
}
