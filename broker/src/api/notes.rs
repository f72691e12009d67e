//! What event loops tell each other on behalf of a client.
//!
//! A connection is served by one loop. What its request wants of another loop's partitions goes
//! there as a note, and the outcome comes back as one. Notes between two loops keep their order.

use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::{CompletedWrite, LoopId};

use super::fetch::{Reading, Watch};
use super::offsets::{Delete, Deleting};
use super::produce::{Append, Appended};
use super::{ClientId, Ticket};

pub(crate) enum Note {
    Append(Append),
    Appended(Appended),
    Watch(Watch),
    Reading(Reading),
    Unwatch(ClientId),
    /// With the place of the partition in the client's fetch session.
    Subscribe(ClientId, usize, PartitionId),
    Unsubscribe(ClientId),
    /// The partition at that place may now read differently.
    Touch(ClientId, usize),
    Delete(Delete),
    Deleting(Deleting),
    /// Follows an `Appended` or a `Deleting` that had to wait.
    Settled(CompletedWrite<Ticket>),
}

/// The notes of one turn, each with the loop that it is for.
pub(crate) type Notes = Vec<(LoopId, Note)>;

/// The loops that own the partitions of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Owners {
    #[default]
    None,
    One(LoopId),
    Several,
}

impl Owners {
    #[inline]
    pub(super) fn and(self, owner: LoopId) -> Self {
        match self {
            Self::None => Self::One(owner),
            Self::One(only) if only == owner => self,
            Self::One(_) | Self::Several => Self::Several,
        }
    }
}
