//! What a run measured: the raw data, the folder that keeps it, and the figures drawn from it.
//!
//! A [`Run`] is a list of [`Cell`]s. A cell is one [`Setup`], measured in one or more
//! [`Repeat`]s. Only raw data is stored; a [`Summary`] is always computed from it.

mod about;
mod facets;
mod fault;
mod floors;
mod folder;
mod interval;
mod latencies;
mod machine;
mod measurement;
mod parse;
mod privacy;
mod promise;
mod repeat;
mod setup;
mod summary;
pub(crate) mod units;
mod verdict;

pub(crate) use about::build;
pub use about::{About, Disk, Floor, Floors, Host, Machine};
pub(crate) use facets::Facet;
pub use fault::Fault;
pub use folder::{FolderError, RunFolder};
pub use interval::Interval;
pub(crate) use interval::median;
pub use latencies::{Latencies, Percentiles};
pub(crate) use machine::StealMeter;
pub use measurement::{Audit, Drain, Generator, Measurement, Slice, Timeline};
pub use parse::ParseSettingError;
pub(crate) use privacy::{is_secret, scrub};
pub use promise::Loss;
pub use repeat::{
    BrokerUsage, Event, EventKind, RateSearch, ReadBack, Repeat, SearchStep, StageSplit,
};
pub use setup::{Acks, Fsync, Rate, Setup, Workload};
pub use summary::{Footprint, Intervals, Summary};
pub use verdict::Verdict;

/// The version of the raw data and of `results.json`. Adding a field does not change it.
pub(crate) const FORMAT_VERSION: u32 = 1;

/// Everything that one run of the lab or of the load generator has measured so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    pub about: About,
    /// In the plan's order, whatever order they ran in.
    pub cells: Vec<Cell>,
}

/// One combination of settings, and every measurement of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cell {
    pub setup: Setup,
    pub repeats: Vec<Repeat>,
    /// Why the cell cannot run here, such as a power cut without root.
    pub skipped: Option<String>,
    /// What went wrong in each attempt that gave no measurement.
    pub failures: Vec<String>,
}

impl Cell {
    /// A cell that has not run yet.
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            ..Self::default()
        }
    }
}
