//! One module for each subcommand, with its `Args` and its `run`.

pub mod broker;
pub mod cluster;
pub mod compare;
pub mod completions;
mod connect;
pub mod consume;
pub mod dump;
pub mod groups;
pub mod lab;
mod limits;
pub mod load;
pub mod man;
pub mod produce;
pub mod recover;
pub mod report;
pub mod topics;
