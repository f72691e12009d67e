//! What the measuring programs share.

#![allow(dead_code, reason = "each program uses a part")]

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use acklog_loadgen::cluster::{Cluster, Node, NodeId, http_get};
use acklog_protocol::batch::{BatchBuilder, Codec};
use acklog_protocol::client;
use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, TopicName};

pub const WAIT_LIMIT: Duration = Duration::from_secs(300);
/// Stock clients back off for 100 ms or more, which would hide what is being measured.
const RETRY_PAUSE: Duration = Duration::from_millis(1);

/// Writes 1 KiB with acks=all to each partition, and returns the offsets. It sends nothing to
/// `failed`, since a request to a frozen leader would measure only the client's own timeout.
pub fn write(
    client: &mut client::Cluster,
    topic: &'static str,
    partitions: Range<i32>,
    failed: Option<NodeId>,
) -> Result<Vec<i64>> {
    let mut batch = BatchBuilder::default();
    batch.push(acklog_engine::Now::read().wall, None, Some(&[0; 1024]));
    let records = Bytes::copy_from_slice(batch.finish(Codec::None, None));
    let mut offsets = BTreeMap::new();
    wait_for("every write to be acknowledged", || {
        let (known, mut by_leader) = (client.topic(topic)?, BTreeMap::<_, Vec<_>>::new());
        for index in partitions.clone().filter(|i| !offsets.contains_key(i)) {
            let leader = known.partitions[index as usize].leader;
            if let Some(leader) = leader.filter(|_| leader != failed) {
                let data = PartitionProduceData::default().with_index(index);
                let data = data.with_records(Some(records.clone()));
                by_leader.entry(leader).or_default().push(data);
            }
        }
        for (leader, data) in by_leader {
            let data = TopicProduceData::default().with_partition_data(data);
            let request = ProduceRequest::default()
                .with_acks(-1)
                .with_timeout_ms(10_000)
                .with_topic_data(vec![data.with_name(TopicName(topic.into()))]);
            if let Ok(reply) = client.on_broker(leader, |to| to.call_within(&request, 3..=12)) {
                let results = reply.responses[0].partition_responses.iter();
                let acked = results.filter(|result| result.error_code == 0);
                offsets.extend(acked.map(|result| (result.index, result.base_offset)));
            }
        }
        Ok((offsets.len() == partitions.len()).then(|| offsets.values().copied().collect()))
    })
}

pub fn active_controller(cluster: &Cluster) -> Result<NodeId> {
    wait_for("a controller to become active", || {
        let mut active = Vec::new();
        for node in cluster.controllers() {
            if metric(node, "acklog_controller_active")? == 1 {
                active.push(node.id());
            }
        }
        Ok(active.pop().filter(|_| active.is_empty()))
    })
}

/// `name` includes any labels.
pub fn metric(node: &Node, name: &str) -> Result<u64> {
    let address = node.metrics_address().context("a metrics listener")?;
    let page = http_get(address, "/metrics", WAIT_LIMIT)?;
    let value = |line: &str| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok();
    let value = page.lines().find_map(value);
    value.with_context(|| format!("node {} shows no {name}", node.id()))
}

pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + WAIT_LIMIT;
    while Instant::now() < deadline {
        match poll()? {
            Some(found) => return Ok(found),
            None => sleep(RETRY_PAUSE),
        }
    }
    bail!("waited {WAIT_LIMIT:?} for {what}")
}

/// Prints each claim with whether it held, and fails unless all did.
pub fn conclude(claims: &[(String, bool)]) -> Result<()> {
    println!("\n| Check | Result |\n|---|---|");
    for (claim, holds) in claims {
        println!("| {claim} | {} |", if *holds { "pass" } else { "FAIL" });
    }
    ensure!(claims.iter().all(|&(_, holds)| holds), "a check failed");
    Ok(())
}

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
