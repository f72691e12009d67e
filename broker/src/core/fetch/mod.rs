//! The parts of Fetch. It is coded by hand, so that the reply is written straight from the logs'
//! mappings. `handlers::fetch` puts them together.

pub(crate) mod delayed;
pub(crate) mod read;
pub(crate) mod request;
pub(crate) mod response;
pub(crate) mod session;
