//! Requests go in as bytes and replies come back as bytes, through the same guard as on a socket.

mod changes;
mod questions;

use acklog_protocol::guard::{self, Api};
use acklog_protocol::wire::RequestHeader;
use acklog_replication::metadata::{
    AdminReply, AdminRequest, BrokerState, Changes, ClusterId, Done, Incarnation, Partition,
    Record, TopicId,
};
use kafka_protocol::messages::TopicName;
use uuid::Uuid;

use super::*;

/// Three live brokers as broker 1 sees them. Broker N listens on ports 9000+N and 8000+N.
pub(crate) struct Fixture {
    pub(crate) image: Image,
    pub(crate) settings: Settings,
    listener: &'static str,
    topics_created: u128,
}

impl Fixture {
    pub(crate) fn new(pairs: &[&str]) -> Self {
        let mut fixture = Self {
            image: Image::new(ClusterId(Uuid::from_u128(7))),
            settings: Settings::load(None, pairs).unwrap(),
            listener: "PLAINTEXT",
            topics_created: 0,
        };
        (1..=3).for_each(|id| fixture.register(id, pairs));
        fixture
    }

    fn register(&mut self, id: i32, pairs: &[&str]) {
        let listeners = format!("listeners=PLAINTEXT://h:900{id},INTERNAL://h:800{id}");
        let settings = Settings::load(None, &[&[listeners.as_str()], pairs].concat()).unwrap();
        self.apply(Record::RegisterBroker {
            id: BrokerId(id),
            incarnation: Incarnation(0),
            registration: settings.registration(),
        });
        self.set_state(id, BrokerState::Active);
    }

    fn set_state(&mut self, id: i32, state: BrokerState) {
        let id = BrokerId(id);
        self.apply(Record::SetBrokerState { id, state });
    }

    pub(crate) fn apply(&mut self, record: Record) {
        self.image.apply(&[record], &mut Changes::default());
    }

    /// Every partition has the replicas 1, 2 and 3, and is led by 1.
    pub(crate) fn create(&mut self, name: &str, partitions: usize) -> TopicId {
        self.topics_created += 1;
        let id = TopicId(Uuid::from_u128(self.topics_created));
        let replicas = vec![BrokerId(1), BrokerId(2), BrokerId(3)];
        self.apply(Record::CreateTopic {
            id,
            name: name.to_owned(),
            config: Default::default(),
            partitions: vec![Partition::new(replicas.clone(), replicas); partitions],
        });
        id
    }

    fn with_context<T>(&self, then: impl FnOnce(&Context<'_>) -> T) -> T {
        let disk_usage = || DiskUsage {
            replicas: self.image.partitions().map(|(id, _)| (id, 100)).collect(),
            total_bytes: Some(1_000),
            usable_bytes: None,
        };
        then(&Context {
            image: &self.image,
            settings: &self.settings,
            listener: self.listener,
            disk_usage: &disk_usage,
        })
    }

    fn send<R: Api>(&self, request: &R, version: i16) -> Result<Outcome, Close> {
        let (header, body) = on_the_wire(request, version);
        assert_eq!(route(header.api_key, version)?, Route::Admin);
        self.with_context(|context| handle(context, header.response(), body))
    }

    /// For a request that needs no controller.
    fn ask<R: Api>(&self, request: &R, version: i16) -> R::Response {
        match self.send(request, version).unwrap() {
            Outcome::Reply(frame) => read_reply::<R>(frame, version),
            _ => panic!("the request was forwarded"),
        }
    }

    /// For a request that is forwarded. `controller` may change the image before it answers.
    fn forward<R: Api>(
        &mut self,
        request: &R,
        version: i16,
        controller: impl FnOnce(&mut Self, AdminRequest) -> AdminReply,
    ) -> R::Response {
        let Outcome::Forward { request, then, .. } = self.send(request, version).unwrap() else {
            panic!("the request was not forwarded");
        };
        let reply = controller(self, request);
        let frame = self.with_context(|context| then.finish(context, reply));
        read_reply::<R>(frame.unwrap(), version)
    }
}

/// The header and body that a broker would read.
pub(crate) fn on_the_wire<R: Api>(request: &R, version: i16) -> (RequestHeader<'static>, Bytes) {
    let frame = guard::encode_request(request, version, 1, "test").unwrap();
    let (header, body) = RequestHeader::parse(&frame[4..]).unwrap();
    let header = RequestHeader {
        client_id: "test",
        ..header
    };
    (header, frame.slice(4 + body.position()..))
}

pub(crate) fn read_reply<R: Api>(frame: Bytes, version: i16) -> R::Response {
    let decoded = guard::decode_response::<R>(frame.slice(4..), version);
    decoded.unwrap().1
}

/// Every version of an API that is served.
pub(crate) fn versions<R: Api>() -> std::ops::RangeInclusive<i16> {
    let mut apis = apis::APIS.iter();
    let &(_, min, max, _) = apis.find(|(key, ..)| *key == R::api_key()).unwrap();
    min..=max
}

pub(crate) fn topic(name: &str) -> TopicName {
    text(name).into()
}

fn agree(request: &AdminRequest) -> AdminReply {
    vec![Ok(Done::default()); request.item_count()]
}
