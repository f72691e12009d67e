//! A transactional producer whose id is the case's name.

use acklog_protocol::batch;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::*;

use crate::batches::{from_producer, plain};
use crate::probe::Probe;
use crate::requests::*;

#[derive(Clone)]
pub(super) struct Producer {
    pub name: TransactionalId,
    pub id: ProducerId,
    pub epoch: i16,
}

impl Producer {
    /// Also makes the case's topic, with two partitions.
    pub fn start(probe: &mut Probe) -> Self {
        probe.create(2, &[]);
        Self::named(probe, "", 60_000)
    }

    pub fn named(probe: &mut Probe, suffix: &str, timeout_ms: i32) -> Self {
        wait_for_coordinators(probe);
        let name = TransactionalId(format!("{}{suffix}", probe.name).into());
        let mut producer = Self {
            name,
            id: ProducerId(-1),
            epoch: -1,
        };
        let reply = init_when_ready(
            probe,
            &producer.init().with_transaction_timeout_ms(timeout_ms),
        );
        (producer.id, producer.epoch) = (reply.producer_id, reply.producer_epoch);
        producer
    }

    pub fn at_epoch(&self, epoch: i16) -> Self {
        Self {
            epoch,
            ..self.clone()
        }
    }

    /// As a new instance sends it.
    pub fn init(&self) -> InitProducerIdRequest {
        InitProducerIdRequest::default()
            .with_transactional_id(Some(self.name.clone()))
            .with_transaction_timeout_ms(60_000)
    }

    pub fn recover(&self) -> InitProducerIdRequest {
        self.init()
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch)
    }

    pub fn add(&self, probe: &mut Probe, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default().with_name(probe.topic());
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.name.clone())
            .with_v3_and_below_producer_id(self.id)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(partitions.into())])
    }

    pub fn end(&self, commits: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch)
            .with_committed(commits)
    }

    /// One record for partition 0.
    pub fn produce(&self, probe: &mut Probe, sequence: i32) -> ProduceRequest {
        let mut batch = from_producer(plain(probe, 1), self.id.0, self.epoch, sequence);
        batch::set_transactional(&mut batch);
        produce(probe, [(0, batch)]).with_transactional_id(Some(self.name.clone()))
    }

    pub fn describe(&self) -> DescribeTransactionsRequest {
        DescribeTransactionsRequest::default().with_transactional_ids(vec![self.name.clone()])
    }

    /// Adds partition 0 under the older protocol, and writes to it.
    pub fn write(&self, probe: &mut Probe, sequence: i32) {
        let (add, produce) = (self.add(probe, &[0]), self.produce(probe, sequence));
        probe.prepare(&add, 3);
        assert_eq!(
            probe.prepare(&produce, 11).responses[0].partition_responses[0].error_code,
            0
        );
    }

    /// Ends the transaction under the older protocol, and waits for its markers.
    pub fn finish(&self, probe: &mut Probe, commits: bool) {
        assert_eq!(probe.prepare(&self.end(commits), 4).error_code, 0);
        self.wait_until_complete(probe);
    }

    pub fn wait_until_complete(&self, probe: &mut Probe) {
        probe.wait_until("the markers", |probe| {
            probe.prepare(&self.describe(), 0).transaction_states[0]
                .transaction_state
                .starts_with("Complete")
        });
    }
}

/// Retries as clients do, while a transaction is being aborted or ids are being fetched.
pub(super) fn init_when_ready(
    probe: &mut Probe,
    request: &InitProducerIdRequest,
) -> InitProducerIdResponse {
    let passing = [
        ResponseError::ConcurrentTransactions,
        ResponseError::CoordinatorLoadInProgress,
        ResponseError::NotCoordinator,
    ];
    let mut reply = InitProducerIdResponse::default();
    probe.wait_until("a producer id", |probe| {
        reply = probe.prepare(request, 4);
        passing.iter().all(|error| error.code() != reply.error_code)
    });
    reply
}

pub(super) fn wait_for_coordinators(probe: &mut Probe) {
    crate::cases::groups::wait_for_coordinator(probe);
    let find = FindCoordinatorRequest::default()
        .with_key(probe.group().0)
        .with_key_type(1);
    let ids = ["a", "b"].map(|id| TransactionalId(text(id)));
    let describe = DescribeTransactionsRequest::default().with_transactional_ids(ids.into());
    let unknown = ResponseError::TransactionalIdNotFound.code();
    probe.wait_until("the transaction coordinators", |probe| {
        probe.prepare(&find, 3).error_code == 0
            && (probe.prepare(&describe, 0).transaction_states.iter())
                .all(|it| it.error_code == unknown)
    });
}
