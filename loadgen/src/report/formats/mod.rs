//! One module for each kind of output. Each escapes users' text in its own way.

pub(super) mod data;
pub(super) mod hlog;
pub(super) mod html;
pub(super) mod markdown;
pub(super) mod plain;
