//! What a run measured: the raw data, the folder that keeps it, and the figures drawn from it.
//!
//! A [`Run`] is a list of [`Cell`]s. A cell is one [`Setup`], measured in one or more
//! [`Repeat`]s. Only raw data is stored; a [`Summary`] is always computed from it.

mod about;
mod cell;
mod difference;
mod estimate;
mod facets;
mod fault;
mod floors;
mod folder;
mod interval;
mod latencies;
mod limits;
mod machine;
mod measurement;
mod parse;
mod privacy;
mod promise;
mod repeat;
mod setup;
mod statistics;
mod summary;
#[cfg(test)]
mod tests;
pub(crate) mod units;
mod verdict;

pub(crate) use about::build;
pub use about::{About, Host};
pub use cell::{Cell, Run};
pub(crate) use difference::NOTICEABLE_OUTAGE_MS;
pub use difference::{Difference, FALSE_CLAIM_RISK, Metric};
pub use estimate::{Estimate, Uncertainty};
pub(crate) use facets::Facet;
pub use fault::{Composition, Fault};
pub(crate) use fault::{Step, Verb, Victims};
pub use floors::{Floor, Floors};
pub use folder::{FolderError, RunFolder};
pub use interval::Interval;
pub(crate) use interval::median;
pub use latencies::{Latencies, Percentiles};
pub use limits::{Breaches, Limits};
pub(crate) use machine::StealMeter;
pub use machine::{Disk, Machine};
pub use measurement::{Audit, Drain, Generator, Measurement, Slice, Timeline, Transactions};
pub use parse::ParseSettingError;
pub(crate) use privacy::{is_secret, scrub};
pub use promise::Loss;
pub use repeat::{
    BrokerUsage, Event, EventKind, RateSearch, ReadBack, Repeat, SearchStep, StageSplit,
    ZoneTraffic,
};
pub use setup::{Acks, Fsync, Rate, Setup, Workload};
pub use summary::{Footprint, Intervals, Summary, TransactionSummary};
pub use verdict::Verdict;
