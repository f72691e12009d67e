//! The replica module.
