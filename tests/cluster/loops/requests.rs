//! A client cannot tell how many loops a broker has.

use std::fs;

use acklog_protocol::guard::{Api, encode_request};
use kafka_protocol::ResponseError::{CorruptMessage, UnknownTopicOrPartition};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{
    DeleteRecordsRequest, DescribeLogDirsRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest,
};

use super::*;

/// Sends one request to both brokers, and returns the reply if it is the same.
fn agree<R: Api>(clients: &mut [Client; 2], request: &R, version: i16) -> R::Response
where
    R::Response: PartialEq + std::fmt::Debug,
{
    let call = |client: &mut Client| client.call_version(request, version).unwrap();
    let [one, several] = clients.each_mut().map(call);
    assert_eq!(several, one);
    one
}

#[test]
fn requests_that_span_loops_get_the_replies_that_one_loop_gives() {
    let seed = 11;
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let rigs = [1, 4].map(|loops| launch(one_broker(loops)));
    let mut clients = rigs.each_ref().map(|rig| rig.connect(1));
    // One partition more than there is.
    let indexes = || PARTITIONS.start..=PARTITIONS.end;

    let mut codes = Vec::new();
    for number in 0..40 {
        let batches = indexes().filter_map(|index| {
            let batch = batch(&value(number, random.usize(8..3_000)));
            match random.u8(0..8) {
                0 => Some((index, corrupt(batch))),
                1 | 2 => None,
                _ => Some((index, batch)),
            }
        });
        let request = produce([1, ALL][number % 2], batches);
        let response = agree(&mut clients, &request, random.i16(3..=12));
        let partitions = &response.responses[0].partition_responses;
        codes.extend(partitions.iter().map(|partition| partition.error_code));
    }
    for code in [0, CorruptMessage.code(), UnknownTopicOrPartition.code()] {
        assert!(codes.contains(&code));
    }

    let deletions = indexes().map(|index| {
        let partition = DeleteRecordsPartition::default().with_partition_index(index);
        partition.with_offset(if index == 5 { 999 } else { index.into() })
    });
    let topic = DeleteRecordsTopic::default().with_name(topic_name());
    let request = DeleteRecordsRequest::default()
        .with_timeout_ms(WAIT_LIMIT.as_millis() as i32)
        .with_topics(vec![topic.with_partitions(deletions.collect())]);
    let deleted = agree(&mut clients, &request, 2).topics.remove(0).partitions;
    assert_eq!(
        (deleted[5].low_watermark, deleted[6].low_watermark),
        (-1, 6)
    );

    for time in [-2, -1, 0] {
        let asked = indexes().map(|index| {
            let partition = ListOffsetsPartition::default().with_partition_index(index);
            partition.with_timestamp(time)
        });
        let topic = ListOffsetsTopic::default().with_name(topic_name());
        let topics = vec![topic.with_partitions(asked.collect())];
        let request = ListOffsetsRequest::default().with_topics(topics);
        let found = agree(&mut clients, &request, 7).topics.remove(0).partitions;
        assert!(found[7].offset >= 7);
    }

    let asked = indexes().map(|index| {
        let partition = OffsetForLeaderPartition::default().with_partition(index);
        partition.with_leader_epoch(0)
    });
    let topic = OffsetForLeaderTopic::default().with_topic(topic_name());
    let topics = vec![topic.with_partitions(asked.collect())];
    let request = OffsetForLeaderEpochRequest::default().with_topics(topics);
    let ends = agree(&mut clients, &request, 4).topics.remove(0).partitions;
    assert!(
        ends[..PARTITIONS.len()]
            .iter()
            .all(|end| end.end_offset > 7)
    );

    let request = DescribeLogDirsRequest::default().with_topics(None);
    let [one, several] = clients.each_mut().map(|client| {
        let mut dirs = client.call(&request).unwrap().results;
        dirs.remove(0).topics.remove(0).partitions
    });
    assert_eq!((several.len(), &several), (PARTITIONS.len(), &one));

    let mut records = 0;
    for _ in 0..200 {
        let mut request = fetch_from(0);
        let partitions = &mut request.topics[0].partitions;
        random.shuffle(partitions);
        partitions.truncate(random.usize(1..=PARTITIONS.len()));
        for partition in partitions {
            partition.fetch_offset = random.i64(0..35);
            partition.partition_max_bytes = 1 << random.u32(6..17);
        }
        let response = agree(&mut clients, &request, random.i16(4..=FETCH_VERSION));
        records += values(&response).concat().len();

        // Under a limit for the whole reply, the last few bytes may go to another partition.
        let limit = 1 << random.u32(0..17);
        let request = request.with_max_bytes(limit);
        let call = |client: &mut Client| client.call_version(&request, FETCH_VERSION).unwrap();
        let [one, several] = clients
            .each_mut()
            .map(call)
            .map(|reply| record_bytes(&reply));
        let first = one.iter().position(|bytes| !bytes.is_empty()).unwrap_or(0);
        assert_eq!(several[..=first], one[..=first]);
        assert!(several.concat().len() <= one[first].len().max(limit as usize));
        let unlimited = record_bytes(&response);
        assert!((unlimited.iter().zip(&several)).all(|(all, some)| all.starts_with(some)));
    }
    assert!(records > 200);
}

/// For each partition.
fn record_bytes(response: &FetchResponse) -> Vec<Vec<u8>> {
    let partitions = response.responses[0].partitions.iter();
    let records = partitions.map(|partition| partition.records.as_ref().unwrap().to_vec());
    records.collect()
}

#[test]
fn pipelined_writes_keep_their_order_while_the_connection_moves() {
    let rig = launch(spec().set(LOOPS, 4));
    let mut client = rig.connect(1);
    let (mut written, mut awaited) = (vec![Vec::new(); PARTITIONS.len()], Vec::new());
    for number in 0..1_200 {
        // Long runs for one partition, which move the connection, between stretches for all.
        let index = if number / 100 % 2 == 0 {
            number
        } else {
            number / 200
        } % PARTITIONS.len();
        let (value, acks) = (value(number, 8), [ALL, 0, 1][number % 3]);
        let request = produce(acks, [(index as i32, batch(&value))]);
        let sent = client.send(&request, PRODUCE_VERSION).unwrap();
        awaited.extend((acks != 0).then_some((sent, written[index].len() as i64)));
        written[index].push(value);
    }
    for (sent, offset) in awaited {
        let answer = answers(&mut client, sent).remove(0);
        assert_eq!((answer.error_code, answer.base_offset), (0, offset));
    }
    wait_for("all to be readable", || {
        values(&client.call_version(&fetch_from(0), FETCH_VERSION).unwrap()) == written
    });
}

#[test]
fn a_write_at_acks_0_precedes_the_next_request_and_a_failed_one_closes_the_connection() {
    let rig = launch(one_broker(4));
    for index in PARTITIONS {
        let mut client = rig.connect(1);
        let request = produce(0, [(index, batch("unanswered"))]);
        client.send(&request, PRODUCE_VERSION).unwrap();
        let request = fetch_from(1);
        let mut response = client.call_version(&request, FETCH_VERSION).unwrap();
        let partition = response.responses[0].partitions.remove(index as usize);
        assert_eq!(partition.error_code, 0, "offset 1 is within the log");

        let request = produce(0, [((index + 1) % PARTITIONS.end, corrupt(batch("bad")))]);
        client.send(&request, PRODUCE_VERSION).unwrap();
        assert!(client.call_version(&fetch_from(0), FETCH_VERSION).is_err());
    }
}

#[test]
fn a_request_larger_than_a_connection_may_lend_is_appended_in_order() {
    let rig = launch(one_broker(4));
    let mut client = rig.connect(1);
    let batches = (0..24).map(|number| (number % 4, batch(&value(0, 500_000))));
    let sent = client.send(&produce(1, batches), PRODUCE_VERSION).unwrap();
    let offsets = answers(&mut client, sent)
        .into_iter()
        .map(|a| a.base_offset);
    assert!(offsets.eq((0..24).map(|number| number / 4)));
}

#[test]
fn a_parked_fetch_gathers_its_minimum_from_every_loop() {
    let rig = launch(one_broker(4));
    let (mut writer, mut reader) = (rig.connect(1), rig.connect(1));
    let (patience, written) = (2 * WAIT_LIMIT.as_millis() as i32, ["a", "b", "c"]);
    let all_bytes = batch("a").len() * written.len() * PARTITIONS.len();
    write_everywhere(&mut writer, written[0], 0);
    let request = (fetch_from(0).with_max_wait_ms(patience)).with_min_bytes(all_bytes as i32);
    let sent = reader.send(&request, FETCH_VERSION).unwrap();
    write_everywhere(&mut writer, written[1], 1);
    write_everywhere(&mut writer, written[2], 2);
    let response = reader.receive::<FetchRequest>(sent, FETCH_VERSION).unwrap();
    assert_eq!(values(&response), vec![written; PARTITIONS.len()]);

    // The topic's end reaches the reader too, on whichever loop its partition is.
    let parked = PARTITIONS.map(|index| {
        let mut request = fetch_from(3).with_max_wait_ms(patience).with_min_bytes(1);
        (request.topics[0].partitions).retain(|partition| partition.partition == index / 2);
        let mut reader = rig.connect(1);
        (reader.send(&request, FETCH_VERSION).unwrap(), reader)
    });
    let parked: Vec<_> = parked.collect();
    rig.admin().delete_topic(TOPIC).unwrap();
    for (sent, mut reader) in parked {
        let response = reader.receive::<FetchRequest>(sent, FETCH_VERSION).unwrap();
        let code = response.responses[0].partitions[0].error_code;
        assert_eq!(code, UnknownTopicOrPartition.code());
    }
}

/// The most sockets that any one of a process's pollers watches.
fn most_on_one_poller(pid: u32) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let texts = descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
    let watched = texts.map(|text| text.matches("tfd:").count());
    watched.max().unwrap()
}

#[test]
fn connections_are_dealt_to_the_loops_and_then_move_to_their_partition() {
    const CONNECTIONS: usize = 40;
    let rig = launch(one_broker(4));
    let pid = rig.cluster.node(1).pid().unwrap();
    let mut clients: Vec<_> = (0..CONNECTIONS).map(|_| rig.connect(1)).collect();
    for client in &mut clients {
        client.write(1, "first").unwrap();
    }
    assert!(most_on_one_poller(pid) < CONNECTIONS / 2);
    for client in &mut clients {
        client.fill(0..10, 8);
    }
    assert!(most_on_one_poller(pid) >= CONNECTIONS);
}

#[test]
fn the_loops_share_the_memory_for_large_requests() {
    let spec = one_broker(2)
        .set("socket.request.max.bytes", 1 << 20)
        .set("queued.max.request.bytes", 1 << 20);
    let rig = launch(spec);
    let large = request(1, batch(&value(1, 700_000)));
    let frame = encode_request(&large, PRODUCE_VERSION, 77, "test").unwrap();
    let mut clients = [rig.connect(1), rig.connect(1)];
    for client in &mut clients {
        client.write(1, "dealt to a loop of its own").unwrap();
        client.send_bytes(&frame[..50_000]).unwrap();
    }
    rig.wait_for_log(1, "others wait for queued.max.request.bytes");
    let served = clients.map(|mut client| {
        client.send_bytes(&frame[50_000..]).is_ok() && client.receive_frame().is_ok()
    });
    assert_ne!(served[0], served[1], "one is closed, and one gets its room");
}

#[test]
fn every_loop_knows_a_topic_as_soon_as_its_creation_is_answered() {
    let rig = launch(one_broker(4));
    let mut clients: Vec<_> = (0..4).map(|_| rig.connect(1)).collect();
    let brokers = PARTITIONS.map(|_| [1]);
    let topic = brokers.fold(NewTopic::new(TOPIC), |topic, ids| topic.assign(&ids));
    let (topic, mut admin) = (
        topic.config(SMALL_SEGMENTS.0, SMALL_SEGMENTS.1),
        rig.admin(),
    );
    // The heir also takes over the folders while they are being deleted.
    for round in 0..8 {
        admin.delete_topic(TOPIC).unwrap();
        admin.create_topic(&topic).unwrap();
        write_everywhere(&mut clients[round % 4], "first", 0);
    }
}
