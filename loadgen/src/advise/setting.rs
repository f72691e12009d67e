//! A choice of durability settings, for three replicas.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::lab::{Matrix, commit_rule};
use crate::results::{Acks, Fault, Fsync, Setup};

pub(super) const REPLICATION_FACTOR: u16 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Setting {
    pub acks: Acks,
    pub min_isr: u16,
    pub fsync: Fsync,
    /// None for Kafka's rule, which waits for the whole ISR.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_rule: Option<&'static str>,
}

impl Setting {
    /// From the cheapest, by what a write must wait for. On a healthy cluster min ISR 2 costs what
    /// 1 does, so the safer comes first. Min ISR 3 takes no write with a node down.
    pub(super) const CANDIDATES: [Self; 6] = [
        Self::new(Acks::One, 1, Fsync::Never),
        Self::new(Acks::All, 2, Fsync::Never),
        Self::new(Acks::All, 2, Fsync::Never).at_min_isr(true),
        Self::new(Acks::All, 1, Fsync::Never),
        Self::new(Acks::All, 2, Fsync::Always),
        Self::new(Acks::All, 2, Fsync::Always).at_min_isr(true),
    ];

    const fn new(acks: Acks, min_isr: u16, fsync: Fsync) -> Self {
        Self {
            acks,
            min_isr,
            fsync,
            commit_rule: None,
        }
    }

    /// With or without acklog's `commit.rule=min-isr`.
    pub(super) const fn at_min_isr(mut self, is_on: bool) -> Self {
        self.commit_rule = if is_on { Some("min-isr") } else { None };
        self
    }

    /// It is measured with the idempotence that its producer properties ask for.
    pub(super) fn block(self) -> Matrix {
        let mut block = Matrix::default();
        block.set("acks", self.acks).set("min_isr", self.min_isr);
        block.set("fsync", self.fsync);
        block.set("commit_rule", self.commit_rule.unwrap_or("isr"));
        block.set("idempotence", self.acks == Acks::All);
        block
    }

    pub(super) fn is_that_of(self, setup: &Setup) -> bool {
        let has_rule = setup.extra.contains_key("commit.rule");
        self == Self::new(setup.acks, setup.min_isr, setup.fsync).at_min_isr(has_rule)
    }

    /// Whether the rules keep every acknowledged record under this fault.
    pub(super) fn guarantees(self, fault: Fault, zones: u16) -> bool {
        let setup = Setup {
            acks: self.acks,
            min_isr: self.min_isr,
            fsync: self.fsync,
            replication_factor: REPLICATION_FACTOR,
            fault,
            zones,
            ..Setup::default()
        };
        setup.guarantees_no_loss()
    }

    /// Only a candidate is ever recommended, and those sync always or never.
    pub(super) fn topic_properties(self) -> BTreeMap<&'static str, String> {
        let mut properties = BTreeMap::from([
            ("min.insync.replicas", self.min_isr.to_string()),
            ("unclean.leader.election.enable", "false".to_owned()),
        ]);
        if self.fsync == Fsync::Always {
            properties.insert("flush.messages", "1".to_owned());
        }
        properties.extend(
            self.commit_rule
                .map(|rule| ("commit.rule", rule.to_owned())),
        );
        properties
    }

    pub(super) fn producer_properties(self) -> BTreeMap<&'static str, String> {
        BTreeMap::from([
            ("acks", self.acks.to_string()),
            ("enable.idempotence", (self.acks == Acks::All).to_string()),
        ])
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (acks, min_isr, fsync) = (self.acks, self.min_isr, self.fsync);
        write!(f, "acks={acks}, min ISR {min_isr}, fsync {fsync}")?;
        (self.commit_rule).map_or(Ok(()), |rule| write!(f, ", commit at {rule}"))
    }
}

impl FromStr for Setting {
    type Err = String;

    /// Reads `acks=all,min-isr=1,fsync=never`. What is left out has these values, as in Kafka.
    fn from_str(text: &str) -> Result<Self, String> {
        let (mut setting, mut seen) = (Self::new(Acks::All, 1, Fsync::Never), BTreeSet::new());
        let expected = "write it as acks=all,min-isr=1,fsync=never";
        for pair in text.to_lowercase().split(',') {
            let (key, value) = pair.split_once('=').ok_or(expected)?;
            let (key, value) = (key.trim(), value.trim());
            let name = match key {
                "acks" => {
                    setting.acks = value.parse().map_err(|error| format!("{error}"))?;
                    "acks"
                }
                "min-isr" | "min_isr" | "min.insync.replicas" => {
                    let count = value.parse().ok();
                    setting.min_isr = count
                        .filter(|count| (1..=REPLICATION_FACTOR).contains(count))
                        .ok_or(format!("min-isr must be 1, 2 or 3, not {value:?}"))?;
                    "min-isr"
                }
                "fsync" => {
                    setting.fsync = value.parse().map_err(|error| format!("{error}"))?;
                    "fsync"
                }
                "commit-rule" | "commit_rule" | "commit.rule" => {
                    setting = setting.at_min_isr(commit_rule(value)?);
                    "commit-rule"
                }
                _ => return Err(format!("{key:?} is not a setting; {expected}")),
            };
            if !seen.insert(name) {
                return Err(format!("{name} is given twice"));
            }
        }
        Ok(setting)
    }
}
