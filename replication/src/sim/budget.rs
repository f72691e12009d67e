//! The fault budget: when an election may lose records that were acknowledged at `acks=all`.
//!
//! It is worked out from the faults that were injected, not from what the controller believes.

use std::collections::BTreeMap;

use super::world::Host;
use crate::metadata::{BrokerId, Image, Partition, PartitionId};

/// What a fault did to a replica. It lasts until the replica has restarted and is in the ISR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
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
    /// This one lasts for as long as the flipped bit is in its file, too.
    Rot,
}

#[derive(Default)]
pub struct Budget {
    accounts: BTreeMap<PartitionId, Account>,
}

struct Account {
    state: Partition,
    /// The weakest settings that the topic has had.
    min_isr: usize,
    always_syncs: bool,
    allows_unclean: bool,
    debts: Vec<Debt>,
    /// A pardoned leader may be alone with its log, until the ISR is back at the minimum.
    is_overdrawn: bool,
}

struct Debt {
    broker: BrokerId,
    harm: Harm,
    /// How often the machine had started its process by then.
    starts: u32,
}

impl Budget {
    /// Charges every replica on `host`, or the one of `only`.
    pub fn charge(&mut self, host: Host, starts: u32, harm: Harm, only: Option<PartitionId>) {
        let broker = BrokerId(host as i32);
        for (&id, account) in &mut self.accounts {
            // A sync that is yet to fail may be that of a replica that is moved here.
            let is_hit = account.state.replicas.contains(&broker) || harm == Harm::FailedSync;
            if is_hit && only.is_none_or(|only| only == id) {
                if harm == Harm::Wipe {
                    account.debts.retain(|debt| debt.broker != broker);
                }
                account.debts.push(Debt {
                    broker,
                    harm,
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
        is_rotten: bool,
    ) -> bool {
        let (Some(topic), Some(state)) = (image.topic(id.topic), image.partition(id)) else {
            return false;
        };
        let durability = image.durability(topic);
        let min_isr = durability.effective_min_isr(state.replication_factor());
        let account = self.accounts.entry(id).or_insert_with(|| Account {
            state: state.clone(),
            min_isr,
            always_syncs: true,
            allows_unclean: false,
            debts: Vec::new(),
            is_overdrawn: false,
        });
        account.min_isr = account.min_isr.min(min_isr);
        account.always_syncs &= durability.sync_before_ack;
        account.allows_unclean |= durability.unclean;

        let before = &account.state;
        // One commit may hold several changes, so the winner may be in the ELR already.
        let is_outsider = |id| !before.isr.contains(id) && !before.elr.contains(id);
        let is_lossy = state.leader_epoch > before.leader_epoch
            && state.isr.iter().chain(&state.elr).all(is_outsider)
            && !state.has_no_safe_replica();
        // Where every log that is compared has gone back in time, nobody can see it.
        let is_set_back = |debt: &Debt| matches!(debt.harm, Harm::Restore | Harm::Remount);
        let is_blind = state.leader_epoch > before.leader_epoch
            && (state.leader.is_some() || !state.elr.is_empty())
            && before.isr.iter().all(|id| {
                !state.isr.contains(id) || state.leader_epoch.0 > before.leader_epoch.0 + 1
            })
            && account.debts.iter().any(is_set_back);
        let is_pardoned = (is_lossy || is_blind) && (account.allows_unclean || account.is_spent());
        account.state = state.clone();
        account.is_overdrawn |= is_pardoned;
        account.is_overdrawn &= state.isr.len() < min_isr;
        account.debts.retain(|debt| {
            let has_restarted = starts_of(debt.broker) > Some(debt.starts);
            let is_behind =
                state.replicas.contains(&debt.broker) && !state.isr.contains(&debt.broker);
            (debt.harm == Harm::Rot && is_rotten) || !has_restarted || is_behind
        });
        is_pardoned
    }

    pub fn is_spent(&self, id: PartitionId) -> bool {
        self.accounts.get(&id).is_some_and(Account::is_spent)
    }
}

impl Account {
    fn is_spent(&self) -> bool {
        let is_mere_crash =
            |harm| harm == Harm::Crash || (harm == Harm::PowerCut && self.always_syncs);
        // A log that has lost its tail looks like one whose process was killed.
        let crashes_count = self.debts.iter().any(|debt| match debt.harm {
            Harm::Wipe | Harm::Unmount => false,
            Harm::Restore | Harm::Remount => !self.always_syncs,
            harm => !is_mere_crash(harm),
        });
        // A partition waits for missing volumes, so they alone cost it nothing.
        let has_lost_data =
            (self.debts.iter()).any(|d| d.harm != Harm::Unmount && !is_mere_crash(d.harm));
        let is_impaired = |&&broker: &&BrokerId| {
            let mut debts = self.debts.iter().filter(|debt| debt.broker == broker);
            debts.any(|debt| crashes_count || !is_mere_crash(debt.harm))
        };
        let impaired = self.state.replicas.iter().filter(is_impaired).count();
        self.is_overdrawn || (has_lost_data && impaired >= self.min_isr)
    }
}
