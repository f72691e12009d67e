//! What an ack promises under given settings, and so how to read a count of lost records.

use std::fmt;

use serde::Serialize;

use super::cell::Cell;
use super::fault::Protection;
use super::measurement::Audit;
use super::setup::{Acks, Fsync, Setup};

/// How a cell's count of lost records stands to what its settings guarantee.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Loss {
    /// None was lost, and the settings guarantee that under this fault.
    NoneGuaranteed,
    /// None was lost this time.
    NotObserved,
    /// Records were lost, as the settings allow.
    Allowed,
    /// Records were lost that the settings guarantee to keep.
    GuaranteeBroken,
    /// Records were lost at acks=all while a connection broke, a leader changed or a request
    /// failed, with no fault planned. Only some faults would allow that.
    Unexplained,
    /// None is known to be lost, but some could not be read back.
    Unverified,
    /// Nothing was acknowledged, so nothing could be lost.
    NothingAcked,
}

impl Loss {
    /// `setup` is the cell's as read back, and `audit` the sum of its repeats.
    pub(super) fn of(cell: &Cell, setup: &Setup, audit: &Audit) -> Self {
        // A repeat that met an unknown fault does not excuse what another one lost.
        let binds = !cell.met_unknown_fault() || cell.explained().any(|load| load.audit.lost > 0);
        let at_stake = if setup.acks == Acks::Zero {
            audit.sent
        } else {
            audit.acked
        };
        match (audit.lost > 0, binds && setup.guarantees_no_loss()) {
            (true, true) => Self::GuaranteeBroken,
            (true, false) if !binds && setup.acks == Acks::All => Self::Unexplained,
            (true, false) => Self::Allowed,
            _ if at_stake == 0 => Self::NothingAcked,
            _ if audit.unread() > 0 => Self::Unverified,
            (false, true) => Self::NoneGuaranteed,
            (false, false) => Self::NotObserved,
        }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NoneGuaranteed => "guaranteed",
            Self::NotObserved => "not observed, not guaranteed",
            Self::Allowed => "as the settings allow",
            Self::GuaranteeBroken => "guarantee broken",
            Self::Unexplained => "unexplained",
            Self::Unverified => "not all read back",
            Self::NothingAcked => "nothing acknowledged",
        })
    }
}

impl Setup {
    /// Whether somebody else started the cluster.
    pub(crate) fn is_external(&self) -> bool {
        self.target == "external"
    }

    /// The fewest replicas that hold a record when its ack is sent.
    pub(crate) fn promised_copies(&self) -> u16 {
        match self.acks {
            Acks::Zero => 0,
            Acks::One => 1,
            Acks::All => self.min_isr.min(self.replication_factor).max(1),
        }
    }

    /// How many copies an ack stands for, and where they are.
    pub(crate) fn promise(&self) -> String {
        // Other brokers take Kafka's settings and give them other meanings, or none.
        if self.is_external() && self.acks != Acks::Zero {
            return "unknown".into();
        }
        let copies = match (self.acks, self.promised_copies()) {
            (Acks::Zero, _) => return "nothing: there is no ack".into(),
            (Acks::One, _) => "1 copy".into(),
            (_, 1) if self.replication_factor == 1 => "1 copy".into(),
            (_, 1) => "at least 1 copy".into(),
            (_, all) if all == self.replication_factor => format!("{all} copies"),
            (_, some) => format!("at least {some} copies"),
        };
        match self.fsync {
            Fsync::Always => format!("{copies} on disk"),
            Fsync::Never => format!("{copies} in memory"),
            Fsync::Every(_) | Fsync::Records(_) => format!("{copies} in memory, synced later"),
        }
    }

    /// Whether these settings keep every acknowledged record under this fault, however it is timed.
    pub(crate) fn guarantees_no_loss(&self) -> bool {
        if self.acks == Acks::Zero {
            return false;
        }
        // Whoever leads next has been in the ISR for every ack.
        let successor_has_it =
            self.replication_factor == 1 || (self.acks == Acks::All && !self.unclean_election);
        // Kafka syncs a transaction's records, and not the coordinator's decision about them.
        let is_decision_synced = self.target == "acklog" || !self.extra.contains_key("transaction");
        self.fault.is_survived(Protection {
            successor_has_it,
            copies: self.promised_copies(),
            on_disk: self.fsync == Fsync::Always && is_decision_synced,
            replication_factor: self.replication_factor,
            zones: self.zones,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::{Fault, Measurement};

    /// Each repeat is its audit, and whether it was disturbed.
    fn loss(setup: &Setup, repeats: &[(Audit, bool)]) -> Loss {
        let mut cell = Cell::new(setup.clone());
        for &(audit, disturbed) in repeats {
            let load = Measurement {
                audit,
                disturbed,
                ..Measurement::default()
            };
            cell.repeats.push(load.into());
        }
        cell.summary().loss.unwrap()
    }

    #[test]
    fn nothing_is_guaranteed_under_a_fault_that_nobody_planned() {
        let kept = Audit {
            sent: 9,
            acked: 9,
            read: 9,
            ..Audit::default()
        };
        let lost = Audit { lost: 1, ..kept };
        let mut setup = Setup {
            acks: Acks::One,
            ..Setup::default()
        };
        assert_eq!(
            loss(&setup, &[(kept, false), (kept, true)]),
            Loss::NotObserved
        );
        assert_eq!(loss(&setup, &[(kept, false), (lost, true)]), Loss::Allowed);
        assert_eq!(
            loss(&setup, &[(lost, false), (kept, true)]),
            Loss::GuaranteeBroken
        );
        assert_eq!(loss(&Setup::default(), &[(lost, true)]), Loss::Unexplained);
        setup.fault = Fault::KillFollower;
        assert_eq!(loss(&setup, &[(kept, true)]), Loss::NoneGuaranteed);
    }

    #[test]
    fn each_guarantee_ends_with_the_setting_that_gives_it() {
        type Weaken = fn(&mut Setup);
        let cases: [(Fault, Weaken); 7] = [
            (Fault::None, |setup| setup.acks = Acks::Zero),
            (Fault::KillLeader, |setup| setup.acks = Acks::One),
            (Fault::PowerCutAll, |setup| {
                setup.fsync = "100ms".parse().unwrap()
            }),
            (Fault::PowerCutAll, |setup| setup.acks = Acks::One),
            (Fault::ShrinkIsrThenLoseLeader, |setup| setup.min_isr = 1),
            (Fault::LoseLeaderDisk, |setup| setup.replication_factor = 1),
            (Fault::StaleReplicaReturns, |setup| {
                setup.unclean_election = true
            }),
        ];
        let kept = Audit {
            sent: 9,
            acked: 9,
            read: 9,
            ..Audit::default()
        };
        let lost = Audit { lost: 1, ..kept };
        for (fault, weaken) in cases {
            let mut setup = Setup {
                fault,
                fsync: Fsync::Always,
                ..Setup::default()
            };
            assert_eq!(
                loss(&setup, &[(kept, false)]),
                Loss::NoneGuaranteed,
                "{fault}"
            );
            assert_eq!(
                loss(&setup, &[(lost, false)]),
                Loss::GuaranteeBroken,
                "{fault}"
            );
            weaken(&mut setup);
            assert_eq!(loss(&setup, &[(kept, false)]), Loss::NotObserved, "{fault}");
            assert_eq!(loss(&setup, &[(lost, false)]), Loss::Allowed, "{fault}");
        }
    }

    #[test]
    fn records_that_were_not_read_back_are_not_called_safe() {
        let audit = Audit {
            sent: 9,
            acked: 9,
            unavailable: 9,
            ..Audit::default()
        };
        assert_eq!(loss(&Setup::default(), &[(audit, false)]), Loss::Unverified);
    }
}
