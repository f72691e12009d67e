//! The parts of Produce. It is coded by hand, so that records are neither copied nor allocated for.
//! `handlers::produce` puts them together.

pub(crate) mod append;
pub(crate) mod holds;
pub(crate) mod leader_hints;
pub(crate) mod pipeline;
pub(crate) mod request;
pub(crate) mod response;
