//! A cluster of acklog or Apache Kafka processes, and the faults that can be done to it.
//!
//! ```no_run
//! use acklog_loadgen::cluster::{Cluster, ClusterSpec, Target};
//!
//! let spec = ClusterSpec::new(Target::acklog("target/release/acklog"))
//!     .set("replica.lag.time.max.ms", "2000");
//! let mut cluster = Cluster::launch(spec)?;
//! println!("clients connect to {}", cluster.bootstrap());
//! cluster.kill(2)?;
//! cluster.start(2)?;
//! cluster.wait_ready()?;
//! # Ok::<(), acklog_loadgen::cluster::Error>(())
//! ```
//!
//! Nothing outlives its [`Cluster`]: processes, mounts and loop devices go when it is dropped, and
//! also when the process that owns it is killed.

pub mod control;
mod disk;
mod error;
mod faults;
mod lifecycle;
mod local;
mod network;
mod node;
mod port;
mod process;
mod procfs;
mod properties;
mod ready;
mod role;
mod runner;
mod scrape;
mod spec;
mod target;
mod watch;

pub use disk::{FileSystem, loop_disks_available};
pub use error::Error;
pub use faults::NodeFault;
pub use lifecycle::Cluster;
pub(crate) use local::LocalRunner;
pub use node::Node;
pub(crate) use process::check_cpus;
pub use procfs::Usage;
pub use role::{FIRST_CONTROLLER_ID, NodeId};
pub(crate) use role::{rack_of, zone_of};
pub(crate) use runner::{Launch, Layout, NodeSpec, Operation, RemoteHost, Runner};
pub(crate) use scrape::get_metrics;
pub use scrape::http_get;
pub use spec::{ClusterSpec, Controllers};
pub use target::Target;
pub(crate) use target::Timing;
pub(crate) use watch::{Partition, TopicWatch, View};
