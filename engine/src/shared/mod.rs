//! The log for programs that use threads instead of an event loop.

mod log;
mod reader;

pub use log::SharedLog;
pub use reader::{Entry, Reader, RecordError};
