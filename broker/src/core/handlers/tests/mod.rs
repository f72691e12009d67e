//! Requests go in as bytes and replies come back as bytes, through the same guard as on a socket.

mod changes;
mod questions;

use acklog_protocol::guard::{self, Api};
use acklog_protocol::wire::{RequestHeader, ResponseHeader};
use acklog_replication::metadata::{
    AdminReply, AdminRequest, BrokerId, BrokerState, Changes, ClusterId, Config, Done, Image,
    Incarnation, Partition, Record, TopicId,
};
use acklog_replication::replica::LoopId;
use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, TopicName};
use uuid::Uuid;

use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::context::RequestContext;
use crate::core::dispatch::{Handler, find};
use crate::core::forward::Outcome;
use crate::core::ids::ConnectionId;
use crate::core::internal_topics;
use crate::core::reply::text;
use crate::settings::Settings;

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
        self.create_with(name, partitions, Config::default())
    }

    pub(crate) fn create_with(&mut self, name: &str, partitions: usize, config: Config) -> TopicId {
        self.topics_created += 1;
        let id = TopicId(Uuid::from_u128(self.topics_created));
        let replicas = vec![BrokerId(1), BrokerId(2), BrokerId(3)];
        self.apply(Record::CreateTopic {
            id,
            name: name.to_owned(),
            config,
            partitions: vec![Partition::new(replicas.clone(), replicas); partitions],
        });
        id
    }

    /// As for a request with this header.
    fn with_view<T>(&self, header: ResponseHeader, then: impl FnOnce(&ClusterView<'_>) -> T) -> T {
        let connection = ConnectionId {
            event_loop: LoopId::FIRST,
            slot: 0,
            serial: 0,
        };
        let address = ([127, 0, 0, 1], 50_000).into();
        let mut context = RequestContext::new(connection, address, 0, std::time::Instant::now());
        context.header = header;
        let mut settings = self.settings.clone();
        settings.network.listeners[0].name = self.listener.to_owned();
        then(&ClusterView {
            image: &self.image,
            settings: &settings,
            context: &context,
        })
    }

    fn send<R: Api>(&self, request: &R, version: i16) -> Result<Outcome, Close> {
        let (header, body) = on_the_wire(request, version);
        self.send_body(header.response(), body)
    }

    fn send_body(&self, header: ResponseHeader, body: Bytes) -> Result<Outcome, Close> {
        let Handler::Admin(handler) = &find(header.api_key, header.version)?.handler else {
            panic!("{:?} needs a whole broker", header.api_key);
        };
        self.with_view(header, |cluster| handler(cluster, body))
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
        let header = on_the_wire(request, version).0.response();
        let Outcome::Forward { request, then, .. } = self.send(request, version).unwrap() else {
            panic!("the request was not forwarded");
        };
        let reply = controller(self, request);
        let frame = self.with_view(header, |cluster| then.finish(cluster, reply));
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
    let row = (0..).find_map(|version| find(R::api_key(), version).ok());
    row.unwrap().versions.clone()
}

pub(crate) fn topic(name: &str) -> TopicName {
    text(name).into()
}

fn agree(request: &AdminRequest) -> AdminReply {
    vec![Ok(Done::default()); request.item_count()]
}
