//! Who waits for a write to complete.

use acklog_engine::Offset;
use acklog_engine::batch::Producer;
use acklog_replication::metadata::PartitionId;
use kafka_protocol::ResponseError;

use super::gather::Responder;
use super::ids::ConnectionId;
use super::produce::pipeline::ErrorCodePosition;

pub(crate) type ReplicaManager = acklog_replication::replica::ReplicaManager<Ticket>;

#[derive(Clone, Copy, Debug)]
pub enum Ticket {
    Produce(ProduceTicket),
    /// With the log start that the deletion leads to.
    DeleteRecords(Responder<Result<Offset, ResponseError>>, Offset),
    Marker(MarkerId),
    Nobody,
}

/// Names the write of a transaction's marker among those of one loop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MarkerId(pub(crate) u64);

/// One partition's batch in a Produce request.
#[derive(Clone, Copy, Debug)]
pub struct ProduceTicket {
    pub(crate) connection: ConnectionId,
    /// Of its error code in the connection's replies.
    pub(crate) place: ErrorCodePosition,
    pub(crate) partition: PartitionId,
    pub(crate) producer: Option<Producer>,
}
