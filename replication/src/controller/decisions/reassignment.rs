//! Requests to start, redirect or cancel a move.

use super::Draft;
use super::election::Intent;
use super::lookup::{Ids, check_replicas, partition_named};
use super::moves::can_spare_others;
use crate::metadata::RefusalKind::*;
use crate::metadata::{Done, Durability, Move, Partition, Refusal};

impl Draft<'_> {
    pub(super) fn reassign(
        &mut self,
        request: &Move,
        may_change_factor: bool,
    ) -> Result<Done, Refusal> {
        let (id, topic, partition) = partition_named(&self.image, &request.topic, request.index)?;
        let durability = self.image.durability(topic);
        let (target, why) = match (&request.replicas, &partition.reassignment) {
            (Some(target), _) => {
                check_replicas(&self.image, target)?;
                check_factor(partition, target.len(), durability, may_change_factor)?;
                let why = format!("an operator is moving it to brokers {}", Ids(target));
                (target.clone(), why)
            }
            (None, Some(moving)) if can_spare_others(partition, &moving.original, durability) => {
                let why = "an operator has cancelled its move".to_owned();
                (moving.original.clone(), why)
            }
            (None, Some(moving)) => {
                return Err(InvalidReplicaAssignment.because(format!(
                    "The move cannot be cancelled now, as too few of the original replicas ({}) \
                     are in sync to do without the new ones. Bring them back, or let it finish.",
                    Ids(&moving.original)
                )));
            }
            (None, None) => {
                return Err(NoReassignmentInProgress.because("The partition is not being moved."));
            }
        };
        self.change(id, Intent::Reassign(&target), &why);
        Ok(Done::default())
    }
}

fn check_factor(
    partition: &Partition,
    wanted: usize,
    durability: Durability,
    may_change: bool,
) -> Result<(), Refusal> {
    let present = partition.replication_factor();
    let planned = (partition.reassignment.as_ref()).map_or(present, |moving| moving.target.len());
    if !may_change && wanted != planned {
        return Err(InvalidReplicationFactor.because(format!(
            "The move would change the replication factor from {planned} to {wanted}, which the \
             request does not allow."
        )));
    }
    if wanted < durability.effective_min_isr(present) {
        return Err(InvalidReplicationFactor.because(format!(
            "Replication factor {wanted} is under min.insync.replicas={}. Lower that first.",
            durability.min_isr
        )));
    }
    Ok(())
}
