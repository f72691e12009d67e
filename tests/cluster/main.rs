//! Replication and storage on real broker processes.

mod acks;
#[path = "../common/mod.rs"]
mod common;
mod compaction;
mod connections;
mod damage;
mod disks;
mod environment;
mod limits;
mod loops;
mod metrics;
mod power;
mod power_storage;
mod redirects;
mod restores;
mod security;
mod support;
mod transactions;
