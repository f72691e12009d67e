//! `acklog lab`, `acklog advise` and `acklog cluster`, run as a user runs them.

mod advise;
mod cluster;
#[path = "../common/mod.rs"]
mod common;
mod faults;
mod hosts;
mod live;
mod manual;
mod plans;
mod runs;
mod support;
