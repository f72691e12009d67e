//! Load, audit, clusters, faults and reports for any broker that speaks Kafka's protocol.

pub mod advise;
pub mod cluster;
pub mod lab;
pub mod live;
pub mod load;
pub mod report;
pub mod results;
