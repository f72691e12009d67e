//! Fetch sessions, on one loop and across several.

use kafka_protocol::ResponseError::{
    FetchSessionIdNotFound, InvalidFetchSessionEpoch, UnknownTopicOrPartition,
};
use kafka_protocol::messages::fetch_request::ForgottenTopic;

use super::*;

/// A consumer of every partition.
struct Session {
    client: Client,
    id: i32,
    epoch: i32,
}

/// A partition that a reply names: its index, error code and values.
type Named = (i32, i16, Vec<String>);

impl Session {
    fn open(rig: &Rig) -> Self {
        let mut client = rig.connect(1);
        let request = fetch_from(0).with_session_epoch(0);
        let response = client.call_version(&request, FETCH_VERSION).unwrap();
        assert_eq!(named(&response).len(), PARTITIONS.len());
        let id = response.session_id;
        assert_ne!(id, 0);
        Self {
            client,
            id,
            epoch: 0,
        }
    }

    /// The next request, which gives these partitions new offsets.
    fn request(&mut self, offsets: &[(i32, i64)]) -> FetchRequest {
        self.epoch += 1;
        let mut request = fetch_from(0).with_session_id(self.id);
        let all = std::mem::take(&mut request.topics[0].partitions);
        let moved =
            |&(index, offset): &(i32, i64)| all[index as usize].clone().with_fetch_offset(offset);
        request.topics[0].partitions = offsets.iter().map(moved).collect();
        request.with_session_epoch(self.epoch)
    }

    /// Sends a request that waits for news, lets `act` make some, and returns the reply.
    fn wait(&mut self, offsets: &[(i32, i64)], act: impl FnOnce()) -> Vec<Named> {
        let request = self.request(offsets).with_min_bytes(1);
        let request = request.with_max_wait_ms(2 * WAIT_LIMIT.as_millis() as i32);
        let sent = self.client.send(&request, FETCH_VERSION).unwrap();
        act();
        let response = self
            .client
            .receive::<FetchRequest>(sent, FETCH_VERSION)
            .unwrap();
        assert_eq!((response.error_code, response.session_id), (0, self.id));
        named(&response)
    }

    fn call(&mut self, request: &FetchRequest) -> FetchResponse {
        self.client.call_version(request, FETCH_VERSION).unwrap()
    }
}

fn named(response: &FetchResponse) -> Vec<Named> {
    let Some(topic) = response.responses.first() else {
        return Vec::new();
    };
    let partitions = topic.partitions.iter().zip(values(response));
    let named = partitions.map(|(p, values)| (p.partition_index, p.error_code, values));
    named.collect()
}

fn write(client: &mut Client, index: i32, value: &str) {
    let request = produce(ALL, [(index, batch(value))]);
    let sent = client.send(&request, PRODUCE_VERSION).unwrap();
    assert_eq!(answers(client, sent)[0].error_code, 0);
}

fn news(index: i32, value: &str) -> Vec<Named> {
    vec![(index, 0, vec![value.to_owned()])]
}

#[test]
fn an_incremental_fetch_names_only_the_partitions_with_news() {
    for loops in [1, 4] {
        let rig = launch(one_broker(loops));
        let mut writer = rig.connect(1);
        let (mut session, mut moved) = (Session::open(&rig), Vec::new());
        for (round, value) in [(1, "a"), (2, "b")] {
            for index in PARTITIONS {
                let reply = session.wait(&moved, || write(&mut writer, index, value));
                assert_eq!(reply, news(index, value));
                moved = vec![(index, round)];
            }
            // With several loops this moves the connection away and back.
            let sizes = kafka_protocol::messages::DescribeLogDirsRequest::default();
            session.client.call(&sizes).unwrap();
        }

        // Records come again until the offset moves, and not at all while forgotten.
        write(&mut writer, 3, "c");
        assert_eq!(session.wait(&moved, || ()), news(3, "c"));
        assert_eq!(session.wait(&[], || ()), news(3, "c"));
        let forgotten = ForgottenTopic::default().with_topic(topic_name());
        let forgotten = vec![forgotten.with_partitions(vec![3])];
        let request = session.request(&[]).with_forgotten_topics_data(forgotten);
        assert_eq!(named(&session.call(&request)), []);
        assert_eq!(session.wait(&[(3, 2)], || ()), news(3, "c"));

        let reply = session.wait(&[(3, 3)], || rig.admin().delete_topic(TOPIC).unwrap());
        assert_eq!(reply[0].1, UnknownTopicOrPartition.code());
        create_topic(&rig);
        let from_start: Vec<_> = PARTITIONS.map(|index| (index, 0)).collect();
        let request = session.request(&from_start);
        session.call(&request);
        let reply = session.wait(&[], || write(&mut writer, 5, "heir"));
        assert_eq!(reply, news(5, "heir"));
    }
}

#[test]
fn a_session_serves_its_partitions_in_turn_when_replies_are_full() {
    for loops in [1, 4] {
        let rig = launch(one_broker(loops));
        write_everywhere(&mut rig.connect(1), "a", 0);
        let (mut session, mut served) = (Session::open(&rig), Vec::new());
        for _ in PARTITIONS {
            let request = session.request(&[]).with_max_bytes(1);
            let reply = named(&session.call(&request));
            served.extend(reply.into_iter().map(|(index, ..)| index));
        }
        assert!(served.into_iter().eq(PARTITIONS));
    }
}

#[test]
fn a_session_refuses_a_wrong_epoch_and_ends_on_request() {
    let rig = launch(one_broker(1));
    let mut session = Session::open(&rig);
    let next = session.request(&[]);
    let skipped = next.clone().with_session_epoch(2);
    assert_eq!(
        session.call(&skipped).error_code,
        InvalidFetchSessionEpoch.code()
    );
    let strangers = rig.connect(1).call_version(&next, FETCH_VERSION).unwrap();
    assert_eq!(strangers.error_code, FetchSessionIdNotFound.code());
    assert_eq!(session.call(&next).error_code, 0);

    let last = fetch_from(0)
        .with_session_id(session.id)
        .with_session_epoch(-1);
    let response = session.call(&last);
    assert_eq!(
        (response.session_id, named(&response).len()),
        (0, PARTITIONS.len())
    );
    let late = session.request(&[]);
    assert_eq!(
        session.call(&late).error_code,
        FetchSessionIdNotFound.code()
    );
}

#[test]
fn sessions_are_declined_once_they_take_too_much_memory() {
    let rig = launch(one_broker(2));
    // Long names make large sessions from few partitions.
    let topics = (0..400).map(|number| {
        let topic = FetchTopic::default().with_topic(TopicName(value(number, 30_000).into()));
        topic.with_partitions(vec![FetchPartition::default()])
    });
    let request = FetchRequest::default()
        .with_topics(topics.collect())
        .with_session_epoch(0);
    let is_granted = |client: &mut Client| {
        client
            .call_version(&request, FETCH_VERSION)
            .unwrap()
            .session_id
            != 0
    };
    let mut clients: Vec<_> = (0..3).map(|_| rig.connect(1)).collect();
    let granted: Vec<_> = clients.iter_mut().map(is_granted).collect();
    assert_eq!(granted, [true, true, false]);
    clients.remove(0);
    wait_for("the room to be free", || is_granted(&mut clients[1]));
}
