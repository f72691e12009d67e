//! Whole clusters in one thread, on a simulated clock, network and disk. See `docs/contribute/simulator.md`.
//!
//! A [`World`] runs the brokers and voters that ship, with clients that speak Kafka's frames, and
//! writes a [`History`] of what they did. A test drives it by script, and [`random_run`] from a
//! seed. The [`Checker`]s judge the history.

mod budget;
mod checks;
mod clients;
mod events;
mod history;
mod ids;
mod machine;
mod net;
mod random_run;
mod random_workload;
mod records;
mod report;
mod setup;
mod trace;
mod world;

pub use checks::violations::{Checker, Violations};
pub use clients::producer::ProducerPlan;
pub use clients::script::Pending;
pub use clients::transaction::{Protocol, Session, Step};
pub use history::{Batch, History, KnownOutcome, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
pub use ids::{Host, host_of};
pub use random_run::random_run;
pub use records::{is_tombstone, key_of};
pub use report::{Report, Tally, parse_seeds};
pub use setup::Setup;
pub use world::{Corruption, World};
