//! The TCP shell around the state machines.

pub mod voter;
