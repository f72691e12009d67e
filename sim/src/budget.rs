//! The fault budget: when an election may lose records that were acknowledged at `acks=all`.
//!
//! It is worked out from the faults that were injected, not from what the controller believes.

use std::collections::BTreeMap;

use acklog_replication::metadata::{BrokerId, Image, Partition, PartitionId};

use crate::ids::Host;

/// What a fault did to a replica. It lasts until the replica has restarted and is in the ISR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Impairment {
    /// The process ended uncleanly, and its files are whole.
    Crash,
    /// Unsynced bytes are gone. On a topic that syncs before the ack, that is a mere crash.
    PowerCut,
    Wipe,
    /// The disk is set back to a snapshot.
    Restore,
    /// The broker starts on an empty mount point. Its volume is whole, and can return.
    Unmount,
    /// The volume returns, and hides what was written meanwhile.
    Remount,
    FailedSync,
    /// This one lasts for as long as the bad bytes are in their file, too.
    Corruption,
}

#[derive(Default)]
pub struct FaultBudget {
    partitions: BTreeMap<PartitionId, PartitionBudget>,
}

struct PartitionBudget {
    state: Partition,
    /// The weakest settings that the topic has had.
    min_isr: usize,
    always_syncs: bool,
    allows_unclean: bool,
    impaired: Vec<Impaired>,
    /// A leader that was allowed to lose records may be alone with its log, until the ISR is back at the minimum.
    is_recovering: bool,
}

struct Impaired {
    broker: BrokerId,
    cause: Impairment,
    /// How often the machine had started its process by then.
    starts: u32,
}

impl FaultBudget {
    /// Charges every replica on `host`, or the one of `only`.
    pub fn charge(
        &mut self,
        host: Host,
        starts: u32,
        cause: Impairment,
        only: Option<PartitionId>,
    ) {
        let broker = BrokerId(host as i32);
        for (&id, budget) in &mut self.partitions {
            // A sync that is yet to fail may be that of a replica that is moved here.
            let is_hit = budget.state.replicas.contains(&broker) || cause == Impairment::FailedSync;
            if is_hit && only.is_none_or(|only| only == id) {
                if cause == Impairment::Wipe {
                    budget.impaired.retain(|replica| replica.broker != broker);
                }
                budget.impaired.push(Impaired {
                    broker,
                    cause,
                    starts,
                });
            }
        }
    }

    /// Takes in a partition's next committed state. Returns whether it is an election that may
    /// lose records. `starts_of` a broker is known if its running process is the registered one.
    pub fn follow(
        &mut self,
        id: PartitionId,
        image: &Image,
        starts_of: impl Fn(BrokerId) -> Option<u32>,
        is_corrupt: bool,
    ) -> bool {
        let (Some(topic), Some(state)) = (image.topic(id.topic), image.partition(id)) else {
            return false;
        };
        let durability = image.durability(topic);
        let min_isr = durability.effective_min_isr(state.replication_factor());
        let budget = self
            .partitions
            .entry(id)
            .or_insert_with(|| PartitionBudget {
                state: state.clone(),
                min_isr,
                always_syncs: true,
                allows_unclean: false,
                impaired: Vec::new(),
                is_recovering: false,
            });
        budget.min_isr = budget.min_isr.min(min_isr);
        budget.always_syncs &= durability.sync_before_ack;
        budget.allows_unclean |= durability.unclean;

        let before = &budget.state;
        // One commit may hold several changes, so the winner may be in the ELR already.
        let is_outsider = |id| !before.isr.contains(id) && !before.elr.contains(id);
        let is_lossy = state.leader_epoch > before.leader_epoch
            && state.isr.iter().chain(&state.elr).all(is_outsider)
            && !state.has_no_safe_replica();
        // Where every log that is compared has gone back in time, nobody can see it.
        let is_set_back =
            |replica: &Impaired| matches!(replica.cause, Impairment::Restore | Impairment::Remount);
        let is_blind = state.leader_epoch > before.leader_epoch
            && (state.leader.is_some() || !state.elr.is_empty())
            && before.isr.iter().all(|id| {
                !state.isr.contains(id) || state.leader_epoch.0 > before.leader_epoch.0 + 1
            })
            && budget.impaired.iter().any(is_set_back);
        // Under `commit.rule=min-isr` a member of the ELR may be incomplete, and may be all that is left.
        let is_uncompared = before.max_incomplete > 0
            && state.leader_epoch > before.leader_epoch
            && state.leader.is_some_and(|id| !before.isr.contains(&id));
        let is_excused =
            (is_lossy || is_blind || is_uncompared) && (budget.allows_unclean || budget.is_spent());
        budget.state = state.clone();
        budget.is_recovering |= is_excused;
        budget.is_recovering &= state.isr.len() < min_isr;
        budget.impaired.retain(|replica| {
            let has_restarted = starts_of(replica.broker) > Some(replica.starts);
            let is_behind =
                state.replicas.contains(&replica.broker) && !state.isr.contains(&replica.broker);
            (replica.cause == Impairment::Corruption && is_corrupt) || !has_restarted || is_behind
        });
        is_excused
    }

    pub fn is_spent(&self, id: PartitionId) -> bool {
        self.partitions
            .get(&id)
            .is_some_and(PartitionBudget::is_spent)
    }
}

impl PartitionBudget {
    fn is_spent(&self) -> bool {
        let is_mere_crash = |cause| {
            cause == Impairment::Crash || (cause == Impairment::PowerCut && self.always_syncs)
        };
        // A log that has lost its tail looks like one whose process was killed.
        let crashes_count = self.impaired.iter().any(|replica| match replica.cause {
            Impairment::Wipe | Impairment::Unmount => false,
            Impairment::Restore | Impairment::Remount => !self.always_syncs,
            cause => !is_mere_crash(cause),
        });
        // A partition waits for missing volumes, so they alone cost it nothing.
        let mut causes = self.impaired.iter().map(|replica| replica.cause);
        let has_lost_data =
            causes.any(|cause| cause != Impairment::Unmount && !is_mere_crash(cause));
        let is_impaired = |&&broker: &&BrokerId| {
            let mut impaired = self
                .impaired
                .iter()
                .filter(|replica| replica.broker == broker);
            impaired.any(|replica| crashes_count || !is_mere_crash(replica.cause))
        };
        let impaired = self.state.replicas.iter().filter(is_impaired).count();
        self.is_recovering || (has_lost_data && impaired >= self.min_isr)
    }
}
