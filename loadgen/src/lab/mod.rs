//! The lab: runs a plan's cells on local clusters, under faults, and keeps what it measures.

#[allow(dead_code)]
mod plan;

pub use plan::{BrokerSettings, Expansion, Matrix, Plan, PlanError, Settings, parse_size};
