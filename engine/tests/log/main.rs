//! The log, through its public interface.

mod bulk;
mod compaction;
mod crashes;
mod damage;
mod data_dir;
mod embedded;
mod failing_disk;
mod idempotence;
mod journal;
mod maintenance;
mod model;
mod real_disk;
mod repair;
mod support;
mod transactions;
