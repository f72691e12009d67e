//! The membership module.
