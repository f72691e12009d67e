//! The TCP shell around the state machines.

pub mod links;
pub mod voter;
