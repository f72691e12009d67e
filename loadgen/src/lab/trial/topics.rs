//! The topics of one trial: made for it, and deleted after it.

use std::time::Duration;

use acklog_protocol::batch::Codec;
use acklog_protocol::client::{self, NewTopic, Producer, Topic};
use acklog_protocol::security::Connector;

use crate::cluster::{NodeId, zone_of};
use crate::lab::context::Lab;
use crate::lab::error::Error;
use crate::lab::plan::{CellPlan, Settings, TargetKind};
use crate::lab::storage::LogLimits;
use crate::load::{TopicFacts, TopicSpec};
use crate::results::ReadBack;

const READY_TIMEOUT: Duration = Duration::from_secs(60);

/// Only topics that were created here are ever deleted here.
pub(super) struct Topics {
    bootstrap: String,
    security: Connector,
    pub names: Vec<String>,
    /// The settings in force, as a broker reports them.
    pub read_back: ReadBack,
}

impl Topics {
    pub fn create(lab: &Lab, bootstrap: &str, cell: &CellPlan) -> Result<Self, Error> {
        let mut topics = Self {
            bootstrap: bootstrap.to_owned(),
            security: lab.security(cell),
            names: Vec::new(),
            read_back: ReadBack::default(),
        };
        let mut admin = topics.connect()?;
        // Segments and retention of an external cluster are left to it.
        let limits = (cell.target != TargetKind::External).then(|| lab.storage.limits(cell));
        let settings = settings(cell, limits);
        for _ in 0..cell.topics {
            let name = format!("acklog-lab-{}", uuid::Uuid::new_v4().simple());
            let topic = settings
                .iter()
                .fold(layout(&name, cell), |topic, (key, value)| {
                    topic.config(key, value)
                });
            admin.create_topic(&topic)?;
            topics.names.push(name);
        }
        for name in &topics.names {
            prime(topics.connect()?, name, cell.partitions)?;
        }
        let others = cell.other_topic_settings();
        let asked = Vec::from_iter(others.keys().map(String::as_str));
        topics.read_back = TopicFacts::read(&mut admin, &topics.names[0], &asked)?.read_back;
        Ok(topics)
    }

    /// Says which topics are left, if any are.
    pub fn delete(&mut self) -> Result<(), String> {
        let mut names = std::mem::take(&mut self.names);
        let outcome = self.connect().and_then(|mut admin| {
            while let Some(name) = names.last() {
                admin.delete_topic(name)?;
                names.pop();
            }
            Ok(())
        });
        outcome.map_err(|error| format!("could not delete {}: {error}", names.join(", ")))
    }

    /// For topics that will go with their cluster.
    pub fn abandon(&mut self) {
        self.names.clear();
    }

    fn connect(&self) -> Result<client::Cluster, client::Error> {
        client::Cluster::connect_with(&self.bootstrap, self.security.clone().into())
    }
}

impl Drop for Topics {
    fn drop(&mut self) {
        if !self.names.is_empty() {
            // The trial has already failed, and that error is the one to report.
            let _ = self.delete();
        }
    }
}

fn layout(name: &str, cell: &CellPlan) -> NewTopic {
    let topic = NewTopic::new(name);
    if cell.fault.is_none() && cell.zones == 0 {
        return topic
            .partitions(cell.partitions as i32)
            .replication_factor(cell.replication_factor as i16);
    }
    (0..cell.partitions as usize).fold(topic, |topic, index| topic.assign(&replicas(cell, index)))
}

/// Without zones all partitions share their leader and followers, so that a fault hits them all
/// alike. With zones leaders take turns, and no zone gets a second replica before each has one.
fn replicas(cell: &CellPlan, partition: usize) -> Vec<NodeId> {
    let mut brokers = Vec::from_iter(1..=cell.brokers as NodeId);
    if cell.zones > 0 {
        brokers.rotate_left(partition % cell.brokers);
        let (order, zone) = (brokers.clone(), |id| zone_of(id, cell.zones.into()));
        brokers.sort_by_cached_key(|&id| {
            let before = order.iter().take_while(|&&other| other != id);
            before.filter(|&&other| zone(other) == zone(id)).count()
        });
    }
    brokers.truncate(cell.replication_factor.into());
    brokers
}

fn settings(cell: &CellPlan, limits: Option<LogLimits>) -> Settings {
    let durability = TopicSpec {
        min_isr: Some(cell.min_isr),
        fsync: Some(cell.fsync),
        ..TopicSpec::default()
    };
    let mut settings = Settings::from_iter(durability.named_settings());
    let unclean = cell.unclean_election.to_string();
    settings.insert("unclean.leader.election.enable".into(), unclean);
    if let Some(limits) = limits {
        settings.insert("segment.bytes".into(), limits.segment_bytes.to_string());
        settings.insert("retention.bytes".into(), limits.retention_bytes.to_string());
    }
    settings.extend(cell.other_topic_settings());
    settings
}

/// Metadata lists a new replica as in sync before it has begun to follow, which in Kafka can take
/// a second. One record acknowledged by all of them keeps that out of the measurement.
fn prime(mut admin: client::Cluster, name: &str, partitions: u32) -> Result<(), client::Error> {
    admin.wait_for_topic(name, READY_TIMEOUT, Topic::is_healthy)?;
    let mut producer = Producer::new(admin, name, client::Acks::All, Codec::None)?;
    for partition in 0..partitions {
        let partition = Some(partition as i32);
        producer.push(partition, Some(b"acklog-lab"), Some(b"ready"), &[])?;
    }
    producer.flush()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::Plan;

    #[test]
    fn with_zones_leaders_take_turns_and_no_zone_holds_two_replicas() {
        let plan: Plan = "zones = 3\nbrokers = 4".parse().unwrap();
        let cell = &plan.expand().unwrap().cells[0];
        let placed = [0, 1, 2, 3].map(|partition| replicas(cell, partition));
        assert_eq!(placed, [[1, 2, 3], [2, 3, 4], [3, 4, 2], [4, 2, 3]]);
    }
}
