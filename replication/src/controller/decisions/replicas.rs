//! What happens to partitions when brokers come and go, and when replicas ask for a change.

use std::collections::BTreeMap;

use acklog_engine::LeaderEpoch;

use super::draft::{Draft, Severity};
use super::election::{Intent, Restart};
use super::lookup::{Ids, registered};
use crate::controller::wire::Register;
use crate::metadata::{
    AlterIsr, BrokerId, BrokerState, Done, Incarnation, LogReport, LogState, Partition, Record,
    Refusal, RefusalKind, Resign, ResignReason,
};
use crate::planted::{self, Bug};

/// Why a broker changes state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::controller) enum Transition {
    Returned,
    Died,
    FellSilent,
    Leaving,
    Stopped,
}

impl Draft<'_> {
    /// Moves brokers together, so that replicas which go together all stay eligible.
    pub fn move_brokers(&mut self, transitions: &[(BrokerId, Transition)]) {
        let mut reasons = Vec::new();
        for &(id, transition) in transitions {
            let (state, what) = match transition {
                Transition::Returned => (BrokerState::Active, "is active"),
                Transition::Died => (BrokerState::Fenced, "is fenced, as its process has died"),
                Transition::FellSilent => {
                    (BrokerState::Fenced, "is fenced, as it has fallen silent")
                }
                Transition::Leaving => (BrokerState::ShuttingDown, "is shutting down"),
                Transition::Stopped => (BrokerState::Stopped, "may stop"),
            };
            let counters = &mut self.outcome.counters;
            counters.fenced_as_dead += u64::from(transition == Transition::Died);
            counters.fenced_as_silent += u64::from(transition == Transition::FellSilent);
            let severity = match state {
                BrokerState::Fenced => Severity::Warning,
                _ => Severity::Routine,
            };
            let reason = format!("broker {id} {what}");
            self.outcome.note(severity, format_args!("{reason}"));
            self.push(Record::SetBrokerState { id, state });
            reasons.push(reason);
        }
        if !transitions.is_empty() {
            let is_affected = |_, partition: &Partition| {
                let moved = |(id, _): &(BrokerId, _)| partition.isr.contains(id);
                partition.leader.is_none() || transitions.iter().any(moved)
            };
            self.change_all(is_affected, Intent::Review, &reasons.join(" and "));
        }
    }

    /// Replaces any earlier process. The new one starts fenced, which ends its leader epochs.
    pub fn register(&mut self, id: BrokerId, incarnation: Incarnation, register: Register) {
        let old = self.image.broker(id);
        let is_clean = old.is_some_and(|old| Some(old.epoch) == register.clean_epoch);
        let defaults = register.registration.defaults;
        let changes_defaults = old.is_none_or(|old| old.registration.defaults != defaults);
        let how = match old {
            None => "for the first time",
            Some(_) if is_clean => "after a clean stop",
            Some(_) => "after a crash",
        };
        let logs = register.logs.iter();
        let logs: BTreeMap<_, _> = logs.map(|log| (log.partition, log.state)).collect();
        let mut restarts = Vec::new();
        for topic in self.image.topics() {
            for (partition, _) in topic.iter().filter(|(_, p)| p.replicas.contains(&id)) {
                let restart = match logs.get(&partition) {
                    None => Restart::Wiped,
                    Some(LogState::Damaged) => Restart::Damaged,
                    Some(_) if is_clean => Restart::Unharmed,
                    Some(LogState::Intact) if topic.has_always_synced => Restart::Unharmed,
                    Some(_) => Restart::Crashed,
                };
                restarts.push((partition, restart));
            }
        }

        let address = &register.registration.inter_broker;
        let note = format_args!("broker {id} at {address} has registered {how}");
        self.outcome.note(Severity::Routine, note);
        self.push(Record::RegisterBroker {
            id,
            incarnation,
            registration: register.registration,
        });
        for (partition, restart) in restarts {
            let log = match restart {
                Restart::Unharmed => "with its log unharmed",
                Restart::Crashed => "and may have lost unsynced records",
                Restart::Wiped => "without its log",
                Restart::Damaged => "with a damaged log",
            };
            let why = format_args!("broker {id} has restarted {log}");
            self.change(partition, Intent::Restart(id, restart), &why);
        }
        if changes_defaults {
            let why = format_args!("broker {id} has brought other default settings");
            self.change_all(|_, _| true, Intent::Review, &why);
        }
    }

    /// Its replicas stay assigned, and eligible, until they are moved: it may yet come back.
    pub(super) fn unregister(&mut self, id: BrokerId) -> Result<Done, Refusal> {
        if registered(&self.image, id)?.state.is_live() {
            return Err(RefusalKind::InvalidRequest.because(format!(
                "Broker {id} is running. Move its replicas away and stop it first."
            )));
        }
        let partitions = self.image.partitions();
        let left = partitions.filter(|(_, p)| p.replicas.contains(&id)).count();
        let severity = match left {
            0 => Severity::Routine,
            _ => Severity::Warning,
        };
        let note = format_args!("broker {id} is unregistered, with {left} replicas left to move");
        self.outcome.note(severity, note);
        self.push(Record::UnregisterBroker(id));
        let why = format_args!("the default settings of broker {id} no longer count");
        self.change_all(|_, _| true, Intent::Review, &why);
        Ok(Done::default())
    }

    /// A stale proposal is ignored, since its sender will see the epoch that settled it.
    pub fn alter_isr(&mut self, sender: BrokerId, proposal: &AlterIsr) {
        let id = proposal.partition;
        let Some(partition) = self.image.partition(id) else {
            return;
        };
        if partition.partition_epoch != proposal.partition_epoch || partition.leader != Some(sender)
        {
            return;
        }
        let isr: Vec<BrokerId> = proposal.isr.iter().map(|&(id, _)| id).collect();
        let members = partition.replicas.iter().filter(|id| isr.contains(id));
        let is_well_formed = members.count() == isr.len()
            && isr.contains(&sender)
            && partition.leader_epoch == proposal.leader_epoch;
        let ineligible = proposal.isr.iter().find(|&&(member, epoch)| {
            let is_current = self.image.broker(member).is_some_and(|b| b.epoch == epoch)
                || planted::is_on(Bug::AdmitStaleBrokerEpoch);
            !(partition.isr.contains(&member) || (is_current && self.image.is_active(member)))
        });
        if !is_well_formed {
            let why = format_args!("the leader's proposal {} is malformed", Ids(&isr));
            self.change(id, Intent::RefuseIsr, &why);
        } else if let Some((member, _)) = ineligible {
            let why = format_args!("broker {member} may not join: it is fenced or has restarted");
            self.change(id, Intent::RefuseIsr, &why);
        } else {
            let joins = isr.iter().any(|id| !partition.isr.contains(id));
            let leaves = partition.isr.iter().any(|id| !isr.contains(id));
            let why = match (joins, leaves) {
                (true, true) => "one follower has caught up and another has fallen behind",
                (true, false) => "a follower has caught up",
                (false, true) => "a follower has fallen behind",
                (false, false) => "the leader has confirmed the ISR",
            };
            self.change(id, Intent::SetIsr(&isr), &why);
        }
    }

    /// A faulty replica that reports a sound log has opened it anew, which is as good as a restart.
    pub fn note_recovery(&mut self, sender: BrokerId, epoch: LeaderEpoch, log: &LogReport) {
        let partition = self.image.partition(log.partition);
        if log.state != LogState::Damaged
            && partition.is_some_and(|p| p.leader_epoch == epoch && p.faulty.contains(&sender))
        {
            let why = format_args!("the replica on broker {sender} has recovered");
            self.change(
                log.partition,
                Intent::Restart(sender, Restart::Crashed),
                &why,
            );
        }
    }

    pub fn resign(&mut self, sender: BrokerId, resign: &Resign) {
        let partition = self.image.partition(resign.partition);
        if !partition.is_some_and(|partition| resign.would_change(sender, partition)) {
            return;
        }
        let (intent, state) = match resign.reason {
            ResignReason::Stalled => (Intent::LeaveIsr(sender), "stalled"),
            ResignReason::Damaged => (Intent::Fault(sender), "damaged"),
            ResignReason::Offline => (Intent::Fault(sender), "offline"),
        };
        let why = format_args!("the replica on broker {sender} is {state}");
        self.change(resign.partition, intent, &why);
    }
}
