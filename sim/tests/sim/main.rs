//! Known ways to lose records or to wedge, each as a short script, and a few random seeds.
//!
//! Every checker judges every script. One that is a function of its own also runs with a bug
//! planted, in `planted`.

mod commit_rule;
mod compaction;
mod damage;
mod disks;
mod divergence;
mod elections;
mod failover;
mod groups;
mod handover;
mod last_epoch;
mod loops;
mod min_isr;
mod planted;
mod producers;
mod reassignment;
mod restores;
mod seeds;
mod stage;
mod transactional_offsets;
mod transactions;
