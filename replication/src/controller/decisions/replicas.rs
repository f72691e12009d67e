//! What happens to partitions when brokers come and go, and when replicas ask for a change.

use std::collections::BTreeMap;

use acklog_engine::LeaderEpoch;

use super::draft::{Draft, Severity};
use super::election::{Intent, Restart};
use super::lookup::{Ids, registered};
use crate::controller::wire::Register;
use crate::metadata::{
    AlterIsr, BrokerId, BrokerState, DirectoryEpochs, Done, FeatureLevel, Incarnation, LogReport,
    LogState, Partition, Record, Refusal, RefusalKind, Registration, Resign, ResignReason,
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
        if (transitions.iter()).any(|&(_, transition)| transition == Transition::Returned) {
            self.grow_internal_topics();
        }
    }

    /// Replaces any earlier process. The new one starts fenced, which ends its leader epochs.
    pub fn register(&mut self, id: BrokerId, incarnation: Incarnation, register: Register) {
        let old = self.image.broker(id);
        let defaults = register.registration.defaults;
        let changes_defaults = old.is_none_or(|old| old.registration.defaults != defaults);
        let has_level_2 = self.image.feature_level() >= FeatureLevel::V2;
        let shown = register.directory_epoch;
        let known = match old {
            Some(old) => old.directory(),
            None => (has_level_2 && shown.0 == 0).then_some(DirectoryEpochs::FORGOTTEN),
        };
        let replaced =
            known.filter(|known| !known.contains(shown) && !planted::is_on(Bug::TrustAnyDirectory));
        let how = match old {
            None => "for the first time",
            Some(_) if replaced.is_some() && shown.0 == 0 => "with an empty data directory",
            Some(_) if replaced.is_some() => "with an older data directory than it last had",
            Some(old) if Some(old.epoch) == register.clean_epoch => "after a clean stop",
            Some(_) => "after a crash",
        };
        let logs = register.logs.iter();
        let logs: BTreeMap<_, _> = logs.map(|log| (log.partition, log.state)).collect();
        let mut intents = Vec::new();
        for topic in self.image.topics() {
            for (partition, state) in topic.iter().filter(|(_, p)| p.replicas.contains(&id)) {
                let mut missing = state.missing.iter().filter(|volume| volume.broker == id);
                let returned = missing.find(|volume| volume.directory.contains(shown));
                let last_epoch = returned
                    .map(|volume| volume.directory.registered)
                    .or(old.map(|old| old.epoch));
                let restart = match logs.get(&partition) {
                    None => Restart::Wiped,
                    Some(LogState::Damaged) => Restart::Damaged,
                    Some(_) if last_epoch.is_some() && last_epoch == register.clean_epoch => {
                        Restart::Unharmed
                    }
                    Some(LogState::Intact) if topic.has_always_synced && has_level_2 => {
                        Restart::Unverified
                    }
                    Some(LogState::Intact) if topic.has_always_synced => Restart::Unharmed,
                    Some(_) => Restart::Crashed,
                };
                let intent = match (returned, replaced) {
                    (Some(_), _) => Intent::VolumeReturned(id, restart),
                    (None, Some(directory)) => {
                        Intent::Restart(id, Restart::WithoutVolume(directory))
                    }
                    (None, None) => Intent::Restart(id, restart),
                };
                intents.push((partition, intent));
            }
        }

        let address = &register.registration.inter_broker;
        let note = format_args!("broker {id} at {address} has registered {how}");
        let severity = old
            .and(replaced)
            .map_or(Severity::Routine, |_| Severity::Warning);
        self.outcome.note(severity, note);
        self.push(Record::RegisterBroker {
            id,
            incarnation,
            registration: register.registration,
        });
        if has_level_2 {
            self.push(Record::SetDirectoryEpoch { id, epoch: shown });
        }
        for (partition, intent) in intents {
            let log = match intent {
                Intent::Restart(_, Restart::Unharmed) => "with its log unharmed",
                Intent::Restart(_, Restart::Unverified) => "with its log intact",
                Intent::Restart(_, Restart::Crashed) => "and may have lost unsynced records",
                Intent::Restart(_, Restart::Wiped) => "without its log",
                Intent::Restart(_, Restart::Damaged) => "with a damaged log",
                Intent::VolumeReturned(..) => "with the data directory that was missing",
                _ => "without the data directory that it last had",
            };
            let why = format_args!("broker {id} has restarted {log}");
            self.change(partition, intent, &why);
        }
        if changes_defaults {
            let why = format_args!("broker {id} has brought other default settings");
            self.change_all(|_, _| true, Intent::Review, &why);
        }
    }

    /// Takes only what the first feature level has no field for.
    pub fn update_registration(&mut self, id: BrokerId, update: Registration) {
        let Some(broker) = self.image.broker(id) else {
            return;
        };
        let registration = Registration {
            growing_topics: update.growing_topics,
            ..broker.registration.clone()
        };
        if registration != broker.registration && self.image.feature_level() >= FeatureLevel::V2 {
            self.push(Record::UpdateRegistration { id, registration });
            self.grow_internal_topics();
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
                (false, false) if proposal.final_high_watermark.is_some() => {
                    "the leader has said where the high watermark stands"
                }
                (false, false) if proposal.max_incomplete.is_some() => {
                    "the leader has said how many members hold all that is committed"
                }
                (false, false) => "the leader has confirmed the ISR",
            };
            self.change(id, Intent::SetIsr(proposal), &why);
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
