//! The metadata module.
