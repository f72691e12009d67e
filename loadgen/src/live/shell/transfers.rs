//! A second, transactional producer. A transfer is a debit in one partition and a credit in
//! another, and each takes a key press, so that a learner can stop between the two.

use std::thread;
use std::time::{Duration, Instant};

use acklog_protocol::batch::{self, BatchBuilder, Batches, Codec};
use acklog_protocol::client::{Client, Cluster, Error, ErrorCode, NewTopic};
use acklog_protocol::{ProducerId, Timestamp};
use crossbeam::channel::{Receiver, RecvTimeoutError, SendError, Sender};
use kafka_protocol::ResponseError::{ConcurrentTransactions, TopicAlreadyExists};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    EndTxnRequest, FetchRequest, FindCoordinatorRequest, InitProducerIdRequest, ProduceRequest,
    TopicName, TransactionalId,
};

use super::brokers::{Brokers, connect};
use crate::live::messages::{Input, TransferStep, Transfers};

/// The topic, and the transactional id.
const NAME: &str = "acklog-transfers";
const DEBITS: i32 = 0;
const CREDITS: i32 = 1;

/// From these versions on, a write adds its partition to the transaction, and each transaction
/// has an epoch of its own, so sequences start from 0.
const PRODUCE_VERSION: i16 = 12;
const END_TXN_VERSION: i16 = 5;
const INIT_PRODUCER_ID_VERSION: i16 = 5;
const FIND_COORDINATOR_VERSION: i16 = 3;
const FETCH_VERSION: i16 = 12;
const TRANSACTION_KEY_TYPE: i8 = 1;
/// A learner may take minutes between two keys.
const TRANSACTION_TIMEOUT_MS: i32 = 600_000;
/// Some ten thousand transfers.
const FETCH_BYTES: i32 = 2 << 20;

const READ_INTERVAL: Duration = Duration::from_millis(300);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const STEP_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
struct TransferClient {
    id: i64,
    epoch: i16,
    has_debited: bool,
}

/// Runs until the view closes. It touches the cluster only after the first step.
pub(super) fn run(
    brokers: &Brokers,
    steps: &Receiver<TransferStep>,
    inputs: &Sender<Input>,
) -> Result<(), SendError<Input>> {
    let (mut client, mut is_used) = (None, false);
    loop {
        match steps.recv_timeout(READ_INTERVAL) {
            Ok(step) => {
                is_used = true;
                let done = take(step, &mut client, brokers);
                let note = done.map_or_else(|error| format!("transfer: {error}"), String::from);
                inputs.send(Input::Note(note))?;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        if is_used && let Ok(transfers) = cluster(brokers).and_then(read) {
            inputs.send(Input::Transfers(transfers))?;
        }
    }
}

/// After an error there is no producer, so the next step starts one, and that aborts what is open.
fn take(
    step: TransferStep,
    state: &mut Option<TransferClient>,
    brokers: &Brokers,
) -> Result<&'static str, Error> {
    let mut client = match state.take().filter(|_| step == TransferStep::Next) {
        Some(client) => client,
        None => retry(brokers, TransferClient::start)?,
    };
    let done = if step == TransferStep::RestartProducer {
        "the transfers' producer crashed, and a new one took its id"
    } else if !client.has_debited {
        retry(brokers, |cluster| client.write(cluster, DEBITS))?;
        client.has_debited = true;
        "began a transaction, and wrote a debit"
    } else {
        retry(brokers, |cluster| client.write(cluster, CREDITS))?;
        client = retry(brokers, |cluster| client.commit(cluster))?;
        "wrote the credit, and committed the transaction"
    };
    *state = Some(client);
    Ok(done)
}

impl TransferClient {
    fn start(cluster: &mut Cluster) -> Result<Self, Error> {
        match cluster.create_topic(&NewTopic::new(NAME).partitions(2)) {
            Err(error) if error.kind() == Some(TopicAlreadyExists) => {}
            outcome => outcome?,
        }
        cluster.wait_for_topic(NAME, STEP_TIMEOUT, |_| true)?;
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(TransactionalId(NAME.into())))
            .with_transaction_timeout_ms(TRANSACTION_TIMEOUT_MS);
        let reply = coordinator(cluster)?.call_version(&request, INIT_PRODUCER_ID_VERSION)?;
        Self::from_reply(reply.error_code, reply.producer_id.0, reply.producer_epoch)
    }

    fn write(self, cluster: &mut Cluster, partition: i32) -> Result<(), Error> {
        let mut builder = BatchBuilder::new();
        let value = if partition == DEBITS {
            "debit"
        } else {
            "credit"
        };
        let now = Timestamp(0) + std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        builder.push(now, None, Some(value.as_bytes()));
        let producer = batch::Producer {
            id: ProducerId(self.id),
            epoch: self.epoch,
            base_sequence: 0,
        };
        let bytes = builder.finish(Codec::None, Some(producer));
        batch::set_transactional(bytes);
        let data = PartitionProduceData::default()
            .with_index(partition)
            .with_records(Some(bytes.to_vec().into()));
        let topic = TopicProduceData::default().with_name(TopicName(NAME.into()));
        let request = ProduceRequest::default()
            .with_transactional_id(Some(TransactionalId(NAME.into())))
            .with_acks(-1)
            .with_timeout_ms(REQUEST_TIMEOUT.as_millis() as i32)
            .with_topic_data(vec![topic.with_partition_data(vec![data])]);
        cluster.on_leader(NAME, partition, |leader| {
            let reply = leader.call_version(&request, PRODUCE_VERSION)?;
            let mut answers = reply
                .responses
                .iter()
                .flat_map(|it| &it.partition_responses);
            answers.try_for_each(|answer| check(answer.error_code))
        })
    }

    fn commit(self, cluster: &mut Cluster) -> Result<Self, Error> {
        let request = EndTxnRequest::default()
            .with_transactional_id(TransactionalId(NAME.into()))
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(true);
        let reply = coordinator(cluster)?.call_version(&request, END_TXN_VERSION)?;
        Self::from_reply(reply.error_code, reply.producer_id.0, reply.producer_epoch)
    }

    fn from_reply(error_code: i16, id: i64, epoch: i16) -> Result<Self, Error> {
        check(error_code).map(|()| Self {
            id,
            epoch,
            has_debited: false,
        })
    }
}

fn coordinator(cluster: &mut Cluster) -> Result<Client, Error> {
    let request = FindCoordinatorRequest::default()
        .with_key(NAME.into())
        .with_key_type(TRANSACTION_KEY_TYPE);
    let ask = |broker: &mut Client| broker.call_version(&request, FIND_COORDINATOR_VERSION);
    let reply = cluster.on_leader(NAME, DEBITS, ask)?;
    check(reply.error_code)?;
    Client::connect(&format!("{}:{}", reply.host, reply.port))
}

fn read(mut cluster: Cluster) -> Result<Transfers, Error> {
    let mut most_aborted = 0;
    let mut count = |partition, isolation_level| {
        let wanted = FetchPartition::default()
            .with_partition(partition)
            .with_partition_max_bytes(FETCH_BYTES);
        let topic = FetchTopic::default().with_topic(TopicName(NAME.into()));
        let request = FetchRequest::default()
            .with_isolation_level(isolation_level)
            .with_topics(vec![topic.with_partitions(vec![wanted])]);
        cluster.on_leader(NAME, partition, |leader| {
            let reply = leader.call_version(&request, FETCH_VERSION)?;
            let mut records = 0;
            for data in reply.responses.iter().flat_map(|topic| &topic.partitions) {
                check(data.error_code)?;
                // A transaction has one record here, so that is at its first offset.
                let aborted = data.aborted_transactions.iter().flatten();
                let aborted = Vec::from_iter(aborted.map(|it| it.first_offset));
                most_aborted = most_aborted.max(aborted.len());
                let batches = Batches::new(data.records.as_deref().unwrap_or_default());
                records += (batches.map_while(Result::ok))
                    .filter(|batch| {
                        !batch.is_control() && !aborted.contains(&batch.base_offset().0)
                    })
                    .count() as u64;
            }
            Ok(records)
        })
    };
    Ok(Transfers {
        read_committed: [count(DEBITS, 1)?, count(CREDITS, 1)?],
        read_uncommitted: [count(DEBITS, 0)?, count(CREDITS, 0)?],
        aborted: most_aborted,
    })
}

fn cluster(brokers: &Brokers) -> Result<Cluster, Error> {
    connect(&brokers.reachable().join(","), REQUEST_TIMEOUT)
}

/// Every request here is safe to repeat.
fn retry<T>(
    brokers: &Brokers,
    mut attempt: impl FnMut(&mut Cluster) -> Result<T, Error>,
) -> Result<T, Error> {
    let deadline = Instant::now() + STEP_TIMEOUT;
    let may_pass = |error: &Error| match error.kind() {
        Some(kind) => kind.is_retriable() || kind == ConcurrentTransactions,
        None => !matches!(error, Error::Unsupported { .. }),
    };
    loop {
        match cluster(brokers).and_then(|mut cluster| attempt(&mut cluster)) {
            Err(error) if may_pass(&error) && Instant::now() < deadline => {
                thread::sleep(READ_INTERVAL / 3)
            }
            outcome => return outcome,
        }
    }
}

fn check(code: i16) -> Result<(), Error> {
    match code {
        0 => Ok(()),
        code => Err(Error::Broker {
            subject: NAME.into(),
            code: ErrorCode(code),
            message: None,
        }),
    }
}
