//! A `read_committed` consumer. It drops aborted records as the Java client does, reads in small
//! pieces, and now and then seeks to any earlier offset or asks a follower.

use std::collections::BTreeSet;

use acklog_engine::Offset;
use acklog_engine::batch::{Batches, Outcome};
use kafka_protocol::ResponseError::{self, OffsetOutOfRange};
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;

use super::connection::{status, text, topic_name};
use super::consumer::log_start;
use super::io::Phase;
use super::router::{Route, Router};
use crate::history::CommittedRead;
use crate::ids::{Host, Time};
use crate::records;

/// The longest pause between two fetches.
const PAUSE: Time = 400_000;
const READ_COMMITTED: i8 = 1;

/// Ends once the cluster has healed and it has read all that is committed.
pub async fn run(mut router: Router) {
    let mut positions = vec![Offset(0); router.target.partitions.len()];
    loop {
        let phase = router.io.phase();
        let is_wanted = |&index: &usize| {
            let id = router.target.partitions[index];
            let end = router.io.history().partitions[&id].high_watermark();
            phase < Phase::Healed || positions[index] < end
        };
        let wanted: Vec<_> = (0..positions.len()).filter(is_wanted).collect();
        let Some(index) = router.random.choice(wanted) else {
            return;
        };
        if phase == Phase::Running && router.random.u8(..8) == 0 {
            positions[index] = Offset(router.random.i64(0..=positions[index].0));
        }
        let asks_anyone = phase == Phase::Running && router.random.u8(..4) == 0;
        let host = asks_anyone.then(|| router.random.usize(router.target.brokers.clone()));
        let next = read(&mut router, host, index, positions[index]).await;
        if phase == Phase::Running || !next.is_ok_and(|next| next > positions[index]) {
            let pause = router.random.u64(..PAUSE);
            router.io.idle(pause).await;
        }
        positions[index] = next.unwrap_or(positions[index]);
    }
}

/// One fetch, from `host` or else the leader. Returns the position after it.
pub async fn read(
    router: &mut Router,
    host: Option<Host>,
    index: usize,
    from: Offset,
) -> Result<Offset, ResponseError> {
    let partition = FetchPartition::default()
        .with_partition(index as i32)
        .with_fetch_offset(from.0)
        .with_partition_max_bytes([1, 300, 1 << 20][router.random.usize(..3)]);
    let topic = FetchTopic::default()
        .with_topic(topic_name(&router.target.topic))
        .with_partitions(vec![partition]);
    // A follower serves only a reader with a rack. No broker is in this one.
    let request = FetchRequest::default()
        .with_rack_id(text(host.map_or("", |_| "elsewhere")))
        .with_isolation_level(READ_COMMITTED)
        .with_topics(vec![topic]);
    let route = host.map_or(Route::Leader(index), Route::Broker);
    let mut connection = router.take(&route).await?;
    let response = connection.call(&request, 12).await?;
    status(response.error_code)?;
    let data = &response.responses[0].partitions[0];
    if status(data.error_code) == Err(OffsetOutOfRange) {
        return log_start(&mut connection, &router.target.topic, index).await;
    }
    status(data.error_code)?;
    router.keep(route, connection);
    let read = committed_records(data, from);
    let (next, id) = (read.offsets.end, router.target.partitions[index]);
    let mut history = router.io.history();
    let log = history.partitions.get_mut(&id).expect("it was created");
    log.committed_reads.extend((next > from).then_some(read));
    Ok(next)
}

fn committed_records(data: &PartitionData, from: Offset) -> CommittedRead {
    let mut upcoming: Vec<_> = data.aborted_transactions.iter().flatten().collect();
    let (mut aborting, mut next, mut found) = (BTreeSet::new(), from, Vec::new());
    for batch in Batches::new(data.records.as_deref().unwrap_or_default()) {
        let batch = batch.expect("a broker sends whole batches");
        let begun = upcoming.extract_if(.., |it| it.first_offset < batch.end_offset().0);
        aborting.extend(begun.map(|it| it.producer_id.0));
        let producer = batch.producer().map_or(-1, |producer| producer.id.0);
        match batch.marker() {
            Some(marker) if marker.outcome == Outcome::Abort => {
                aborting.remove(&marker.producer.id.0);
            }
            Some(_) => {}
            None if batch.is_transactional() && aborting.contains(&producer) => {}
            None => {
                let stored = records::decode_batch(&batch).expect("a broker sends sound batches");
                let wanted = stored.into_iter().filter(|it| it.offset >= from);
                found.extend(wanted.map(|it| (it.offset, it.record)));
            }
        }
        next = next.max(batch.end_offset());
    }
    CommittedRead {
        offsets: from..next,
        records: found,
    }
}
