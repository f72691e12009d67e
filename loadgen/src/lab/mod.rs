//! The lab: runs a plan's cells on clusters here or on other hosts, under faults, and keeps what
//! it measures.
//!
//! [`Lab::prepare`] checks a [`Plan`] and starts nothing. [`Lab::run`] then follows the
//! `schedule`: it takes a cluster from the `pool`, runs a `trial` on it, and writes the run's
//! folder as it goes.

mod about;
mod context;
mod environment;
mod error;
mod estimate;
mod hosts;
pub mod omb;
mod plan;
mod pool;
mod preflight;
mod run;
mod schedule;
mod search;
mod storage;
mod trial;
mod warmup;

pub use context::Lab;
pub use environment::Environment;
pub use error::Error;
pub use estimate::Estimate;
pub use hosts::serve_as_agent;
pub(crate) use plan::commit_rule;
pub use plan::{BrokerSettings, Expansion, Matrix, Plan, PlanError, Settings, parse_size};
pub use run::{Destination, Outcome, Progress, saved_plan};
