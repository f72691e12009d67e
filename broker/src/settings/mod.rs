//! The settings module.
