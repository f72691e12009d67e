//! What to measure: a plan, and its expansion into cells.
//!
//! A plan file, the command line and an imported benchmark all become a [`Plan`], whose values are
//! the words that people write. Nothing is parsed or checked until [`Plan::expand`].

mod cell;
mod check;
mod expand;
mod file;
mod hosts;
mod keys;
mod matrix;
mod model;
mod settings;
mod standard;
#[cfg(test)]
mod tests;

pub use crate::load::parse::parse_size;
pub(crate) use cell::CellPlan;
pub use expand::Expansion;
pub(crate) use hosts::{Assignment, HostPlan, Role};
pub(crate) use keys::commit_rule;
pub use matrix::Matrix;
pub use model::{Plan, PlanError};
pub(crate) use settings::TargetKind;
pub use settings::{BrokerSettings, Settings};
