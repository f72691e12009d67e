//! What a user wants records to survive, and the faults that stand for it.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::results::Fault;

/// All but the last strike one node, or one zone where there are zones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hazard {
    Crash,
    NetworkLoss,
    PowerLoss,
    DiskLoss,
    TotalPowerLoss,
}

impl Hazard {
    pub const ALL: [Self; 5] = [
        Self::Crash,
        Self::NetworkLoss,
        Self::PowerLoss,
        Self::DiskLoss,
        Self::TotalPowerLoss,
    ];

    /// On a healthy cluster, which shows the outage; and just after the ISR has shrunk as far as
    /// it can, which is the worst timing.
    pub(super) fn faults(self, has_zones: bool) -> [Fault; 2] {
        let victim = if has_zones { "leader-zone" } else { "leader" };
        let strike = match self {
            Self::Crash => format!("kill:{victim}"),
            Self::NetworkLoss => format!("isolate:{victim}"),
            Self::PowerLoss => format!("power-cut:{victim}"),
            Self::DiskLoss => format!("wipe:{victim}"),
            Self::TotalPowerLoss => "power-cut:all".to_owned(),
        };
        [
            format!("{strike}+settle+wait"),
            format!("shrink-isr+{strike}+heal:followers+settle+wait"),
        ]
        .map(|steps| steps.parse().expect("these are valid steps"))
    }

    /// Such as `one zone loses power`.
    pub(super) fn words(self, has_zones: bool) -> String {
        let unit = if has_zones { "zone" } else { "node" };
        match self {
            Self::Crash => format!("one {unit} crashes"),
            Self::NetworkLoss => format!("one {unit} is cut off"),
            Self::PowerLoss => format!("one {unit} loses power"),
            Self::DiskLoss => format!("one {unit} loses its data"),
            Self::TotalPowerLoss => "all nodes lose power at once".to_owned(),
        }
    }
}

impl fmt::Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Crash => "crash",
            Self::NetworkLoss => "network-loss",
            Self::PowerLoss => "power-loss",
            Self::DiskLoss => "disk-loss",
            Self::TotalPowerLoss => "total-power-loss",
        })
    }
}

impl FromStr for Hazard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = text.trim().to_lowercase().replace('_', "-");
        let found = Self::ALL.into_iter().find(|h| h.to_string() == word);
        found.ok_or_else(|| format!("use {}", Self::ALL.map(|h| h.to_string()).join(", ")))
    }
}
