//! What is asked of the cluster before the clock starts.

use std::thread::sleep;
use std::time::{Duration, Instant};

use acklog_protocol::Offset;
use acklog_protocol::client::{self, Client, Cluster, Error, Position};

use super::identities;
use crate::load::audit::Cleanup;
use crate::load::failure::Failure;
use crate::load::layout::Topic;
use crate::load::requests::{self, Identity};
use crate::load::{InvalidWorkload, LoadError, Options, TransactionSize, Workload};

/// Kafka takes some seconds to open a thousand new partitions.
pub(in crate::load) const SETUP_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(10);

pub(in crate::load) struct Discovery {
    pub brokers: Vec<client::Broker>,
    pub bootstrap: String,
    pub client_options: client::Options,
    pub topics: Vec<Topic>,
    /// As the cluster describes `topics`.
    pub described: Vec<client::Topic>,
    pub start_offsets: Vec<Offset>,
    /// One for each producer, if they are idempotent.
    pub producer_ids: Vec<Identity>,
}

/// Waits until every partition has a leader that answers.
pub(in crate::load) fn discover(
    options: &Options,
    workload: &Workload,
) -> Result<Discovery, LoadError> {
    let mut names = options.topics.clone();
    names.sort();
    names.dedup();
    if names.is_empty() || names.len() < options.topics.len() {
        return Err(InvalidWorkload("name at least one topic, and each once".into()).into());
    }
    let mut client_options = client::Options::from(options.security.clone());
    client_options.client_id = workload.client_id.clone();
    client_options.retry_for = SETUP_TIMEOUT;
    let bootstrap = options.bootstrap.join(",");
    let mut cluster = Cluster::connect_with(&bootstrap, client_options.clone())?;

    let (mut topics, mut described, mut start_offsets) = (Vec::new(), Vec::new(), Vec::new());
    for name in &options.topics {
        let topic = cluster.wait_for_topic(name, SETUP_TIMEOUT, |topic| {
            !topic.partitions.is_empty() && topic.partitions.iter().all(|p| p.leader.is_some())
        })?;
        let first = start_offsets.len();
        let start = options
            .stamp
            .map_or(Position::Latest, |_| Position::Earliest);
        for index in 0..topic.partitions.len() as i32 {
            start_offsets.push(with_retries(|| cluster.offset(name, index, start))?);
        }
        with_retries(|| cluster.on_leader(name, 0, |leader| check_versions(leader, workload)))?;
        topics.push(Topic {
            name: name.clone(),
            partitions: first..start_offsets.len(),
        });
        described.push(topic);
    }

    let idempotent = if workload.idempotence {
        workload.producers as usize * topics.len()
    } else {
        0
    };
    let run = uuid::Uuid::new_v4().simple();
    let producer_ids = (0..idempotent).map(|rank| {
        let id = format!("{}-{run}-{rank}", workload.client_id);
        with_retries(|| match workload.transaction {
            Some(size) => identities::transactional(&mut cluster, &id, size),
            None => identities::idempotent(&mut cluster),
        })
    });
    Ok(Discovery {
        producer_ids: producer_ids.collect::<Result<_, _>>()?,
        brokers: cluster.brokers()?,
        bootstrap,
        client_options,
        topics,
        described,
        start_offsets,
    })
}

impl Discovery {
    /// Ends the transactions that the producers left open, which would hold readers back.
    pub fn abort_transactions(&self, size: TransactionSize) -> Result<(), Error> {
        let mut cluster = Cluster::connect_with(&self.bootstrap, self.client_options.clone())?;
        let mut ids = (self.producer_ids.iter()).flat_map(|it| &it.transactional_id);
        ids.try_for_each(|id| {
            with_retries(|| identities::transactional(&mut cluster, id, size)).map(drop)
        })
    }

    /// The topics' settings as they are now. `None` for one that the cluster does not describe.
    pub fn cleanups(&self) -> Vec<Option<Cleanup>> {
        let mut cluster = Cluster::connect_with(&self.bootstrap, self.client_options.clone()).ok();
        let cleanup = |topic: &Topic| {
            let settings = cluster.as_mut()?.topic_settings(&topic.name).ok()?;
            Cleanup::from_settings(|name| settings.get(name)?.value.as_deref())
        };
        self.topics.iter().map(cleanup).collect()
    }
}

fn check_versions(broker: &Client, workload: &Workload) -> Result<(), Error> {
    for (api_key, version) in requests::needed_by(workload) {
        if !broker
            .advertised(api_key)
            .is_some_and(|served| served.contains(&version))
        {
            let address = broker.address().into();
            return Err(Error::Unsupported { address, api_key });
        }
    }
    Ok(())
}

/// Repeats a request while a broker is not ready for it, as when it has yet to learn of a topic.
pub(in crate::load) fn with_retries<T>(
    mut request: impl FnMut() -> Result<T, Error>,
) -> Result<T, Error> {
    let started = Instant::now();
    loop {
        let outcome = request();
        let kind = outcome.as_ref().err().and_then(Error::kind);
        let may_pass = kind.is_some_and(|kind| Failure::Broker(kind.into()).may_pass());
        if !may_pass || started.elapsed() >= SETUP_TIMEOUT {
            return outcome;
        }
        sleep(RETRY_PAUSE);
    }
}
