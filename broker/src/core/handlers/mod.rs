//! A file for each API, or family of APIs. `dispatch` has their table.
//!
//! Questions about the cluster are answered from the loop's own metadata. Changes are checked,
//! completed with this broker's defaults, and forwarded to the controller.

pub(crate) mod acls;
pub(crate) mod api_versions;
pub(crate) mod cluster;
pub(crate) mod configs;
pub(crate) mod coordinated;
pub(crate) mod delete_records;
pub(crate) mod elections;
pub(crate) mod fetch;
pub(crate) mod find_coordinator;
pub(crate) mod leader_epochs;
pub(crate) mod list_offsets;
pub(crate) mod log_dirs;
pub(crate) mod metadata;
pub(crate) mod partitions;
pub(crate) mod produce;
pub(crate) mod quorum;
pub(crate) mod quotas;
pub(crate) mod reassignments;
pub(crate) mod sasl;
pub(crate) mod scram_users;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod topics;
