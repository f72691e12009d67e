//! Running a plan's brokers and generators on other machines.
//!
//! The lab keeps one `ssh` process for each host (`link`), and talks through it (`wire`) to an
//! `agent`, which is acklog again. Nodes get their `runner` from an agent, so clusters and faults are
//! the same code as on one machine. `generators` run `shares` of a load, timed by `clock`.

mod agent;
mod clock;
mod generators;
mod inventory;
mod link;
mod runner;
mod shares;
mod topology;
mod wire;

pub use agent::serve_as_agent;
pub(super) use generators::SharedLoad;
pub(super) use topology::EXTERNAL_TOPOLOGY;
pub(super) use wire::{LoadCounts, LoadSpec};

pub(super) use inventory::Hosts;
