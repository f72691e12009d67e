//! A non-blocking TCP connection that carries length-prefixed frames.

mod input;
mod output;
mod socket;
#[cfg(test)]
mod tests;

pub use input::{FrameTooLarge, Input};
pub use output::{OpenFrame, Output};
pub use socket::Connection;

const LENGTH_BYTES: usize = 4;
/// An empty buffer above this size is given back.
const MAX_IDLE_BUFFER: usize = 4 << 20;
