//! Finds brokers and leaders, and retries across their changes.

use std::collections::{BTreeMap, btree_map::Entry};
use std::thread::sleep;
use std::time::{Duration, Instant};

use acklog_engine::{Offset, Timestamp};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{ListOffsetsRequest, MetadataResponse};

use super::error::{check, only};
use super::{Broker, Client, Error, Metadata, Options, Topic, topic_name};
use crate::guard::Api;

const USUAL_PORT: u16 = 9092;
const BACKOFF_MIN: Duration = Duration::from_millis(5);
/// Short beside a failover, so that the client adds little to the pause.
const BACKOFF_MAX: Duration = Duration::from_millis(100);
/// Longer than a failover after a broker's process dies.
const LONG_DELAY: Duration = Duration::from_secs(1);

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest record that is kept.
    Earliest,
    /// The high watermark: just after the last record that readers may see.
    Latest,
    /// The first record at or after this time; the high watermark if there is none.
    Time(Timestamp),
}

/// A whole cluster, reached through any of its brokers. Connections are made when first needed.
#[derive(Debug)]
pub struct Cluster {
    pub(super) options: Options,
    bootstrap: Vec<String>,
    brokers: Vec<Broker>,
    connections: BTreeMap<String, Client>,
    /// The broker that last answered a request that any broker can answer.
    favourite: Option<String>,
    /// Topics as last seen, for finding leaders.
    routes: BTreeMap<String, Topic>,
}

impl Cluster {
    /// Connects to the first of the comma-separated `HOST:PORT`s that answers. Tries each once.
    pub fn connect(bootstrap: &str) -> Result<Self, Error> {
        Self::connect_with(bootstrap, Options::default())
    }

    pub fn connect_with(bootstrap: &str, options: Options) -> Result<Self, Error> {
        let mut cluster = Self {
            options,
            bootstrap: bootstrap_addresses(bootstrap),
            brokers: Vec::new(),
            connections: BTreeMap::new(),
            favourite: None,
            routes: BTreeMap::new(),
        };
        cluster.brokers()?;
        Ok(cluster)
    }

    /// The live brokers, by id.
    pub fn brokers(&mut self) -> Result<Vec<Broker>, Error> {
        self.request_metadata(Some(&[]))?;
        Ok(self.brokers.clone())
    }

    /// The live brokers and every topic.
    pub fn metadata(&mut self) -> Result<Metadata, Error> {
        self.request_metadata(None).map(Metadata::from_reply)
    }

    /// One topic as a broker sees it now. Asking never creates it.
    pub fn topic(&mut self, name: &str) -> Result<Topic, Error> {
        let subject = topic_subject(name);
        let topic = only(&subject, self.request_metadata(Some(&[name]))?.topics)?;
        check_topic(name, topic.error_code)?;
        let topic = Topic::from_metadata(topic);
        self.routes.insert(name.to_owned(), topic.clone());
        Ok(topic)
    }

    /// Polls until the topic exists and `ready` holds, such as [`Topic::is_healthy`].
    pub fn wait_for_topic(
        &mut self,
        name: &str,
        timeout: Duration,
        mut ready: impl FnMut(&Topic) -> bool,
    ) -> Result<Topic, Error> {
        let mut backoff = Backoff::new(timeout);
        loop {
            let error = match self.topic(name) {
                Ok(topic) if ready(&topic) => return Ok(topic),
                Ok(topic) => Error::TimedOut {
                    subject: describe_unready(&topic),
                },
                Err(error) if error.is_retriable() => error,
                Err(error) => return Err(error),
            };
            if !backoff.wait() {
                return Err(error);
            }
        }
    }

    /// The offset at a position, from the partition's leader.
    pub fn offset(
        &mut self,
        topic: &str,
        partition: i32,
        position: Position,
    ) -> Result<Offset, Error> {
        let timestamp = match position {
            Position::Earliest => -2,
            Position::Latest => -1,
            Position::Time(Timestamp(milliseconds)) => milliseconds.max(0),
        };
        let wanted = ListOffsetsPartition::default()
            .with_partition_index(partition)
            .with_timestamp(timestamp);
        let request = ListOffsetsRequest::default()
            .with_isolation_level(self.options.isolation_level as i8)
            .with_replica_id((-1).into())
            .with_timeout_ms(self.options.request_timeout_ms())
            .with_topics(vec![
                ListOffsetsTopic::default()
                    .with_name(topic_name(topic))
                    .with_partitions(vec![wanted]),
            ]);
        let subject = partition_subject(topic, partition);
        let offset = self.on_leader(topic, partition, |client| {
            let found = only(
                &subject,
                only(&subject, client.call(&request)?.topics)?.partitions,
            )?;
            check(&subject, found.error_code, None).map(|()| found.offset)
        })?;
        match position {
            Position::Time(_) if offset < 0 => self.offset(topic, partition, Position::Latest),
            _ => Ok(Offset(offset)),
        }
    }

    /// Sends a request to any broker that answers, trying each known one once.
    pub fn call<R: Api>(&mut self, request: &R) -> Result<R::Response, Error> {
        self.on_any_broker(|client| client.call(request))
    }

    /// Runs `exchange` with one broker.
    pub fn on_broker<T>(
        &mut self,
        id: i32,
        exchange: impl FnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if !self.brokers.iter().any(|broker| broker.id == id) {
            self.brokers()?;
        }
        let Some(broker) = self.brokers.iter().find(|broker| broker.id == id) else {
            let message = "it is not among the live brokers".to_owned();
            return Err(Error::broker(
                format!("broker {id}"),
                ResponseError::LeaderNotAvailable,
                message,
            ));
        };
        self.on_address(&broker.address.clone(), exchange)
    }

    /// Runs `exchange` with a partition's leader. While it fails in a way that may pass, finds the
    /// leader again and repeats it, for up to [`Options::retry_for`].
    pub fn on_leader<T>(
        &mut self,
        topic: &str,
        partition: i32,
        mut exchange: impl FnMut(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut backoff = Backoff::new(self.options.retry_for);
        loop {
            let mut error = match self.leader(topic, partition) {
                Err(error) if error.kind() == Some(ResponseError::UnknownTopicOrPartition) => {
                    return Err(error);
                }
                Err(error) => error,
                Ok((leader, _)) => match self.on_broker(leader, &mut exchange) {
                    Ok(value) => return Ok(value),
                    Err(error) => error,
                },
            };
            let is_hopeless = !error.is_retriable()
                || error.kind() == Some(ResponseError::NotEnoughReplicas)
                    && self.needs_more_replicas_than_exist(topic, partition);
            if is_hopeless || !backoff.wait() {
                self.explain(topic, partition, &mut error);
                return Err(error);
            }
            if backoff.became_long() {
                self.explain(topic, partition, &mut error);
                (self.options.on_delay)(&error);
            }
            self.forget_leaders(topic);
        }
    }

    /// The leader and its epoch: as last seen while our connection to it stands, or else as a
    /// broker sees it now. A closed connection is all that tells an acks=0 writer of a change.
    pub(super) fn leader(&mut self, topic: &str, index: i32) -> Result<(i32, i32), Error> {
        if let Some(known) = self
            .routes
            .get(topic)
            .and_then(|topic| topic.partition(index))
            && let Some(broker) = self
                .brokers
                .iter()
                .find(|broker| Some(broker.id) == known.leader)
            && self
                .connections
                .get(&broker.address)
                .is_some_and(Client::is_open)
        {
            return Ok((broker.id, known.leader_epoch));
        }
        let found = self.topic(topic)?;
        let subject = partition_subject(topic, index);
        let Some(partition) = found.partition(index) else {
            let message = format!(
                "the topic has partitions 0 to {}",
                found.partitions.len() as i64 - 1
            );
            return Err(Error::broker(
                subject,
                ResponseError::UnknownTopicOrPartition,
                message,
            ));
        };
        match partition.leader {
            Some(leader) => Ok((leader, partition.leader_epoch)),
            None => Err(Error::broker(
                subject,
                ResponseError::LeaderNotAvailable,
                "it has no leader".to_owned(),
            )),
        }
    }

    pub(super) fn forget_leaders(&mut self, topic: &str) {
        self.routes.remove(topic);
        // A broker that is cut off from the controller would give the same stale answer forever.
        let after_favourite = self
            .brokers
            .iter()
            .skip_while(|broker| Some(&broker.address) != self.favourite.as_ref());
        let mut rotation = after_favourite.skip(1).chain(&self.brokers);
        let next = rotation.find(|broker| self.connections.contains_key(&broker.address));
        self.favourite = next.map(|broker| broker.address.clone());
    }

    pub(super) fn on_any_broker<T>(
        &mut self,
        mut exchange: impl FnMut(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut addresses: Vec<String> = self.favourite.take().into_iter().collect();
        for address in self
            .brokers
            .iter()
            .map(|broker| &broker.address)
            .chain(&self.bootstrap)
        {
            if !addresses.contains(address) {
                addresses.push(address.clone());
            }
        }
        let mut failure = None;
        for address in addresses {
            match self.on_address(&address, &mut exchange) {
                Err(error) if error.is_connection_failure() => failure = Some(error),
                outcome => {
                    self.favourite = Some(address);
                    return outcome;
                }
            }
        }
        Err(failure.expect("there is at least one bootstrap address"))
    }

    fn on_address<T>(
        &mut self,
        address: &str,
        exchange: impl FnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let client = match self.connections.entry(address.to_owned()) {
            Entry::Occupied(open) if open.get().is_open() => open.into_mut(),
            Entry::Occupied(closed) => {
                closed.remove();
                return self.on_address(address, exchange);
            }
            Entry::Vacant(entry) => entry.insert(Client::connect_with(address, &self.options)?),
        };
        let outcome = exchange(client);
        if matches!(
            outcome,
            Err(Error::Io { .. }
                | Error::NotKafka { .. }
                | Error::Security { .. }
                | Error::Decode { .. })
        ) {
            self.connections.remove(address);
        }
        outcome
    }

    fn request_metadata(&mut self, topics: Option<&[&str]>) -> Result<MetadataResponse, Error> {
        let reply = self.on_any_broker(|client| client.request_metadata(topics))?;
        self.brokers = reply.brokers.iter().map(Broker::from_metadata).collect();
        self.brokers.sort_by_key(|broker| broker.id);
        Ok(reply)
    }
}

/// Takes what stock clients take: commas or spaces between addresses, a listener's name before one
/// and a slash after it, and Kafka's usual port if there is none.
fn bootstrap_addresses(list: &str) -> Vec<String> {
    let address = |text: &str| {
        let text = text.split_once("://").map_or(text, |(_, rest)| rest);
        let text = text.split('/').next().unwrap_or(text);
        match text.ends_with(']') || !text.contains(':') {
            true => format!("{text}:{USUAL_PORT}"),
            false => text.to_owned(),
        }
    };
    let items = list.split([',', ' ', '\t']).filter(|item| !item.is_empty());
    let addresses: Vec<_> = items.map(address).collect();
    match addresses.is_empty() {
        true => vec![list.to_owned()],
        false => addresses,
    }
}

/// Growing pauses between attempts, within a time limit.
#[derive(Debug)]
pub(super) struct Backoff {
    started: Instant,
    limit: Duration,
    pause: Duration,
    was_long: bool,
}

impl Backoff {
    pub(super) fn new(limit: Duration) -> Self {
        Self {
            started: Instant::now(),
            limit,
            pause: BACKOFF_MIN,
            was_long: false,
        }
    }

    /// True once, when the attempts have gone on for long.
    pub(super) fn became_long(&mut self) -> bool {
        let became_long = !self.was_long && self.started.elapsed() >= LONG_DELAY;
        self.was_long |= became_long;
        became_long
    }

    /// Pauses before the next attempt, or returns false if the time is up.
    pub(super) fn wait(&mut self) -> bool {
        let left = self.limit.saturating_sub(self.started.elapsed());
        sleep(self.pause.min(left));
        self.pause = (self.pause * 2).min(BACKOFF_MAX);
        !left.is_zero()
    }
}

pub(super) fn topic_subject(name: &str) -> String {
    format!("topic {name:?}")
}

pub(super) fn partition_subject(topic: &str, index: i32) -> String {
    format!("partition {index} of topic {topic:?}")
}

/// Metadata replies have no error message, so this supplies one.
pub(super) fn check_topic(name: &str, code: i16) -> Result<(), Error> {
    let message = match ResponseError::try_from_code(code) {
        Some(ResponseError::UnknownTopicOrPartition) => {
            "it does not exist; see `acklog topics list` and `acklog topics create`"
        }
        Some(ResponseError::InvalidTopicException) => {
            "a name has 1 to 249 ASCII letters, digits, '.', '_' and '-'"
        }
        _ => "",
    };
    check(topic_subject(name), code, Some(&message.into()))
}

fn describe_unready(topic: &Topic) -> String {
    let unhealthy = topic
        .partitions
        .iter()
        .find(|p| p.leader.is_none() || p.isr.len() < p.replicas.len());
    let state = unhealthy.or(topic.partitions.first()).map(|partition| {
        let leader = partition
            .leader
            .map_or("none".to_owned(), |id| id.to_string());
        format!(
            ": partition {} has leader {leader}, and {:?} of {:?} in sync",
            partition.index, partition.isr, partition.replicas
        )
    });
    topic_subject(&topic.name) + &state.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn bootstrap_lists_are_read_as_stock_clients_read_them() {
        let found = super::bootstrap_addresses("plaintext://a:1/, SASL_SSL://[::1]:2 b,[::1],");
        assert_eq!(found, ["a:1", "[::1]:2", "b:9092", "[::1]:9092"]);
    }
}
