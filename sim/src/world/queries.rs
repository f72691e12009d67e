//! Questions about the cluster's state. They look into the nodes, and send no request.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use acklog_broker::core::BrokerLoop;
use acklog_engine::{Disk, LeaderEpoch, Log};
use acklog_replication::controller::Voter;
use acklog_replication::metadata::{Image, Partition, PartitionId};

use super::state::World;
use crate::ids::{Host, broker_id, host_of};
use crate::machine::DATA_DIR;

impl World {
    pub fn elapsed(&self) -> Duration {
        self.events.elapsed()
    }

    /// None if the broker is not running.
    pub fn loops(&self, host: Host) -> impl Iterator<Item = &BrokerLoop> {
        let brokers = self.machines[host].broker.iter();
        brokers
            .flat_map(|broker| &broker.loops)
            .map(|own| &own.core)
    }

    /// Whether the broker runs, and this holds for the metadata of each of its loops.
    pub fn knows(&self, host: Host, holds: impl Fn(&Image) -> bool) -> bool {
        self.machines[host].broker.is_some()
            && self.loops(host).all(|core| holds(core.replicas().image()))
    }

    pub fn voter(&self, host: Host) -> Option<&Voter> {
        Some(&self.machines[host].voter.as_ref()?.voter)
    }

    /// The active controller with the latest term.
    pub fn controller(&self) -> Option<Host> {
        let stats = |host| Some((self.voter(host)?.stats(), host));
        let voters = self.setup.voter_hosts().filter_map(stats);
        let active = voters.filter(|(stats, _)| stats.is_active);
        Some(active.max_by_key(|(stats, _)| stats.term)?.1)
    }

    pub fn is_running(&self, host: Host) -> bool {
        self.machines[host].is_running()
    }

    /// Whether the broker's running process is the one that the controller has on record.
    pub fn is_registered(&self, host: Host) -> bool {
        let epoch = (self.loops(host).next()).and_then(|core| core.replicas().broker_epoch());
        let known = self.image.broker(broker_id(host));
        known.is_some_and(|known| Some(known.epoch) == epoch)
    }

    /// Whether it is unfenced too, and knows it.
    pub fn is_active(&self, host: Host) -> bool {
        self.is_registered(host)
            && self.image.is_active(broker_id(host))
            && self.knows(host, |image| image.is_active(broker_id(host)))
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

    /// The epoch in which the broker believes that it leads the partition.
    pub fn led_epoch(&self, host: Host, id: PartitionId) -> Option<LeaderEpoch> {
        Some(
            self.loops(host)
                .find_map(|core| core.replicas().leadership(id))?
                .0,
        )
    }

    pub fn log(&self, host: Host, id: PartitionId) -> Option<&Log> {
        self.loops(host).find_map(|core| core.replicas().log(id))
    }

    pub(super) fn folder(&self, id: PartitionId) -> PathBuf {
        Path::new(DATA_DIR).join(&self.history.partitions[&id].name)
    }

    /// The names in a replica's folder.
    pub fn files(&self, host: Host, id: PartitionId) -> Vec<String> {
        (self.machines[host].disk.list(&self.folder(id))).unwrap_or_default()
    }

    /// Whether the broker's disk has the partition. A folder without a topic id never held a log.
    pub fn has_files(&self, host: Host, id: PartitionId) -> bool {
        let is_of_a_log = |name: &String| name == "topic-id" || name.ends_with(".log");
        self.files(host, id).iter().any(is_of_a_log)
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
}
