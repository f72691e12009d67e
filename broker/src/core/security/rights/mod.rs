//! The rights that each API needs. Every row of the dispatch table names one of these rules, and
//! the table runs it before the handler, which knows nothing of ACLs.
//!
//! A rule takes forbidden changes out of the request, and blanks forbidden answers in the response.
//! The errors are Kafka's, and come before any that would tell whether something exists.

pub(crate) mod cluster;
pub(crate) mod groups;
pub(crate) mod topics;
pub(crate) mod transactions;
pub(crate) mod verdict;
