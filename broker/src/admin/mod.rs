//! The admin module.
