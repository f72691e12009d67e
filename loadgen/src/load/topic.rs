//! Making a topic for a run, and reading back what the broker made of it.

use std::time::Duration;

use acklog_protocol::client::{Cluster, Error, NewTopic};
use kafka_protocol::ResponseError::{TopicAlreadyExists, UnknownTopicOrPartition};

use super::shell::{SETUP_TIMEOUT, with_retries};
use crate::results::{Fsync, ReadBack};

const MIN_ISR: &str = "min.insync.replicas";
const FLUSH_MESSAGES: &str = "flush.messages";
const FLUSH_MS: &str = "flush.ms";
const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";
/// Kafka's way to say never.
const NEVER: u64 = i64::MAX as u64;

/// The settings that bear on a result.
const REPORTED: [&str; 9] = [
    MIN_ISR,
    FLUSH_MESSAGES,
    FLUSH_MS,
    UNCLEAN_ELECTION,
    "cleanup.policy",
    "compression.type",
    "retention.bytes",
    "retention.ms",
    "segment.bytes",
];

/// How to make a topic that is missing.
#[derive(Clone, Debug, Default)]
pub struct TopicSpec {
    /// By default one.
    pub partitions: Option<i32>,
    /// By default three, or as many as there are brokers.
    pub replication_factor: Option<i16>,
    /// By default two from three replicas on, and else one.
    pub min_isr: Option<u16>,
    /// By default the broker's.
    pub fsync: Option<Fsync>,
    /// Any others, by their Kafka names.
    pub settings: Vec<(String, String)>,
}

/// A topic as the broker describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicFacts {
    pub partitions: u32,
    pub fsync: Fsync,
    pub unclean_election: bool,
    pub read_back: ReadBack,
}

impl TopicSpec {
    /// Makes the topic unless it exists. An existing one is left as it is.
    pub fn ensure(&self, cluster: &mut Cluster, name: &str) -> Result<(), Error> {
        match cluster.topic(name) {
            Err(error) if error.kind() == Some(UnknownTopicOrPartition) => {}
            found => return found.map(drop),
        }
        let brokers = cluster.brokers()?.len();
        let replicas = self
            .replication_factor
            .unwrap_or(brokers.clamp(1, 3) as i16);
        let mut topic = NewTopic::new(name)
            .partitions(self.partitions.unwrap_or(1))
            .replication_factor(replicas);
        let mut settings = self.named_settings();
        if !settings.iter().any(|(name, _)| name == MIN_ISR) {
            settings.push((MIN_ISR.into(), if replicas >= 3 { "2" } else { "1" }.into()));
        }
        for (name, value) in settings {
            topic = topic.config(&name, value);
        }
        match cluster.create_topic(&topic) {
            Err(error) if error.kind() == Some(TopicAlreadyExists) => Ok(()),
            outcome => outcome,
        }
    }

    /// What was asked for and is not so, such as `min ISR 2, not 3`.
    pub fn differences(&self, facts: &TopicFacts) -> Vec<String> {
        fn differs(
            what: &str,
            found: Option<impl ToString>,
            asked: Option<impl ToString>,
        ) -> Option<String> {
            let (found, asked) = (found?.to_string(), asked?.to_string());
            (found != asked).then(|| format!("{what} {found}, not {asked}"))
        }
        let found = &facts.read_back;
        let others = self
            .settings
            .iter()
            .map(|(name, value)| differs(name, found.settings.get(name), Some(value)));
        let main = [
            differs("partitions", Some(facts.partitions), self.partitions),
            differs(
                "replication factor",
                found.replication_factor,
                self.replication_factor,
            ),
            differs("min ISR", found.min_isr, self.min_isr),
            differs("fsync", Some(facts.fsync), self.fsync),
        ];
        main.into_iter().chain(others).flatten().collect()
    }

    /// By their Kafka names. An fsync policy sets both flush limits, so that no default adds syncs.
    pub(crate) fn named_settings(&self) -> Vec<(String, String)> {
        let flush = self.fsync.map(|fsync| match fsync {
            Fsync::Never => (NEVER, NEVER),
            Fsync::Every(interval) => (NEVER, interval.as_millis() as u64),
            Fsync::Records(count) => (count, NEVER),
            Fsync::Always => (1, NEVER),
        });
        let flush = flush
            .into_iter()
            .flat_map(|(count, ms)| [(FLUSH_MESSAGES, count), (FLUSH_MS, ms)]);
        let numbers = flush.chain(self.min_isr.map(|count| (MIN_ISR, count.into())));
        let numbers = numbers.map(|(name, value)| (name.into(), value.to_string()));
        numbers.chain(self.settings.iter().cloned()).collect()
    }
}

impl TopicFacts {
    /// Waits until the cluster knows the topic. `also` names settings to keep beside the usual.
    pub fn read(cluster: &mut Cluster, name: &str, also: &[&str]) -> Result<Self, Error> {
        let topic =
            cluster.wait_for_topic(name, SETUP_TIMEOUT, |topic| !topic.partitions.is_empty())?;
        let all = with_retries(|| cluster.topic_settings(name))?;
        let settings = all
            .into_iter()
            .filter(|(name, _)| REPORTED.iter().chain(also).any(|kept| kept == name));
        let mut read_back = ReadBack {
            replication_factor: topic.replication_factor().try_into().ok(),
            min_isr: None,
            settings: settings
                .filter_map(|(name, setting)| Some((name, setting.value?)))
                .collect(),
        };
        let number = |name| {
            read_back
                .settings
                .get(name)?
                .parse()
                .ok()
                .filter(|&n: &u64| n < NEVER)
        };
        let fsync = match (number(FLUSH_MESSAGES), number(FLUSH_MS)) {
            (Some(..=1), _) => Fsync::Always,
            (_, Some(ms)) => Fsync::Every(Duration::from_millis(ms.max(1))),
            (Some(count), None) => Fsync::Records(count),
            (None, None) => Fsync::Never,
        };
        read_back.min_isr = number(MIN_ISR).and_then(|count| count.try_into().ok());
        Ok(Self {
            partitions: topic.partitions.len() as u32,
            fsync,
            unclean_election: read_back
                .settings
                .get(UNCLEAN_ELECTION)
                .is_some_and(|on| on == "true"),
            read_back,
        })
    }
}
