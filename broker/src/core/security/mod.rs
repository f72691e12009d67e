//! What a principal may do, and how much. Who it is has been settled below the core.

pub(crate) mod authorizer;
pub(crate) mod quotas;
pub(crate) mod rights;
