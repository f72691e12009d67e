//! One measured run against any broker that speaks Kafka's protocol.

mod run;
mod workload;

pub use run::{Load, LoadError, Options, Progress, Stage};
pub use workload::{Arrivals, Compression, InvalidWorkload, Keys, MIN_RECORD_BYTES, Workload};
