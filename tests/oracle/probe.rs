//! One case's connection to the broker, and its transcript.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use acklog_protocol::client::{Client, Error, Options};
use acklog_protocol::guard::Api;
use bytes::Bytes;
use kafka_protocol::messages::{ApiVersionsRequest, GroupId, TopicName};
use uuid::Uuid;

use crate::fetched;
use crate::render::Renderer;

/// Only a failing case waits this long.
const WAIT_LIMIT: Duration = Duration::from_secs(20);

pub struct Probe {
    /// Also the name of the case's topic and group.
    pub name: String,
    /// The id of the topic last made by [`Probe::create`].
    pub topic_id: Uuid,
    pub transcript: Vec<String>,
    pub sent: BTreeSet<(i16, i16)>,
    address: String,
    client: Option<Client>,
    renderer: Renderer,
    pub topics: Vec<TopicName>,
    batches: Vec<Bytes>,
}

impl Probe {
    pub fn new(address: &str, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            topic_id: Uuid::nil(),
            transcript: Vec::new(),
            sent: BTreeSet::new(),
            address: address.to_owned(),
            client: None,
            renderer: Renderer::new(name),
            topics: Vec::new(),
            batches: Vec::new(),
        }
    }

    /// The case's own topic, which is deleted afterwards.
    pub fn topic(&mut self) -> TopicName {
        self.other_topic("")
    }

    pub fn other_topic(&mut self, suffix: &str) -> TopicName {
        let name = TopicName(format!("{}{suffix}", self.name).into());
        if !self.topics.contains(&name) {
            self.topics.push(name.clone());
        }
        name
    }

    pub fn group(&self) -> GroupId {
        GroupId(self.name.clone().into())
    }

    /// The timestamp `T + delta`.
    pub fn time(&self, delta: i64) -> i64 {
        self.renderer.origin() + delta
    }

    pub fn note(&mut self, line: impl Into<String>) {
        self.transcript.push(line.into());
    }

    /// Sends a request, and puts the reply in the transcript.
    pub fn ask<R: Api<Response: Debug + Default>>(
        &mut self,
        request: &R,
        version: i16,
    ) -> R::Response {
        self.ask_with(request, version, |_| {})
    }

    /// As [`Probe::ask`], but `tidy` first takes out of the reply what the case is not about.
    pub fn ask_with<R: Api<Response: Debug + Default>>(
        &mut self,
        request: &R,
        version: i16,
        tidy: impl FnOnce(&mut R::Response),
    ) -> R::Response {
        let mut outcome = self.client().call_version(request, version);
        outcome
            .iter_mut()
            .zip([tidy])
            .for_each(|(reply, tidy)| tidy(reply));
        self.observe::<R>(outcome, version)
    }

    /// Puts the outcome of a request that was sent some other way in the transcript.
    pub fn observe<R: Api<Response: Debug + Default>>(
        &mut self,
        outcome: Result<R::Response, Error>,
        version: i16,
    ) -> R::Response {
        self.sent.insert((R::KEY, version));
        let shown = match &outcome {
            Ok(reply) => self.renderer.render(reply),
            Err(error) => self.lose_connection(error),
        };
        self.note(format!("{:?} v{version} {shown}", R::api_key()));
        outcome.unwrap_or_default()
    }

    /// Sends a request that only prepares for the case.
    pub fn prepare<R: Api>(&mut self, request: &R, version: i16) -> R::Response {
        self.client().call_version(request, version).unwrap()
    }

    /// Notes whether the connection still answers, and does so in turn.
    pub fn check_connection(&mut self) {
        let state = match self
            .client()
            .call_version(&ApiVersionsRequest::default(), 0)
        {
            Ok(_) => "open".to_owned(),
            Err(error) => self.lose_connection(&error),
        };
        self.note(format!("connection {state}"));
    }

    pub fn client(&mut self) -> &mut Client {
        if self.client.is_none() {
            self.client = Some(self.connect());
        }
        self.client.as_mut().unwrap()
    }

    /// A further connection, for a request that will wait.
    pub fn connect(&self) -> Client {
        self.connect_waiting(WAIT_LIMIT)
    }

    pub fn connect_waiting(&self, timeout: Duration) -> Client {
        let mut options = Options::default();
        (options.connect_timeout, options.request_timeout) = (WAIT_LIMIT, timeout);
        Client::connect_with(&self.address, &options).unwrap()
    }

    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        let started = Instant::now();
        while !holds(self) {
            assert!(started.elapsed() < WAIT_LIMIT, "gave up waiting for {what}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Keeps a batch that is about to be sent, to recognise it in a Fetch reply.
    pub fn remember(&mut self, batch: Vec<u8>) -> Bytes {
        self.batches.push(batch.into());
        self.batches.last().unwrap().clone()
    }

    pub fn describe_batches(&self, bytes: &[u8]) -> String {
        fetched::describe(bytes, &self.batches, &self.renderer)
    }

    fn lose_connection(&mut self, error: &Error) -> String {
        self.client = None;
        match error {
            Error::Io { cause, .. } if cause.kind() != ErrorKind::TimedOut => "closed".to_owned(),
            Error::Io { .. } => "silent".to_owned(),
            _ => panic!("{error}"),
        }
    }
}
