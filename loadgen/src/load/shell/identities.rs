//! Asks the cluster for producer ids.

use acklog_protocol::ProducerId;
use acklog_protocol::client::{Cluster, Error, ErrorCode};
use kafka_protocol::messages::{
    FindCoordinatorRequest, InitProducerIdRequest, InitProducerIdResponse, TransactionalId,
};

use crate::load::requests::{FIND_COORDINATOR, Identity, TRANSACTION_KEY_TYPE};
use crate::load::workload::TransactionSize;

pub(super) fn idempotent(cluster: &mut Cluster) -> Result<Identity, Error> {
    let reply = cluster.call(&InitProducerIdRequest::default().with_transactional_id(None))?;
    identity(&reply, None)
}

/// It aborts whatever an earlier producer with this id left open.
pub(super) fn transactional(
    cluster: &mut Cluster,
    id: &str,
    size: TransactionSize,
) -> Result<Identity, Error> {
    let find = FindCoordinatorRequest::default()
        .with_key(id.to_owned().into())
        .with_key_type(TRANSACTION_KEY_TYPE);
    let brokers = cluster.brokers()?;
    let guide = brokers.first().map_or(-1, |broker| broker.id);
    let found = cluster.on_broker(guide, |it| it.call_version(&find, FIND_COORDINATOR.1))?;
    check(found.error_code, Some(id))?;
    let request = InitProducerIdRequest::default()
        .with_transactional_id(Some(TransactionalId(id.to_owned().into())))
        .with_transaction_timeout_ms(size.timeout_ms());
    let reply = cluster.on_broker(found.node_id.0, |coordinator| coordinator.call(&request))?;
    identity(&reply, Some(id))
}

fn identity(reply: &InitProducerIdResponse, id: Option<&str>) -> Result<Identity, Error> {
    check(reply.error_code, id).map(|()| Identity {
        producer: ProducerId(reply.producer_id.0),
        epoch: reply.producer_epoch,
        transactional_id: id.map(str::to_owned),
    })
}

fn check(code: i16, id: Option<&str>) -> Result<(), Error> {
    match code {
        0 => Ok(()),
        code => Err(Error::Broker {
            subject: id.map_or("a new producer id".into(), |id| {
                format!("transactional id {id}")
            }),
            code: ErrorCode(code),
            message: None,
        }),
    }
}
