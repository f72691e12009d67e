//! The groups module.
