//! The cleaner, which compacts a log: of the records with one key, only the last is kept.
//!
//! A round first maps each key in the dirty records to its last offset. It then writes the older
//! segments anew, a few neighbours at a time, and each result is renamed over the first of them.
//! A round runs in short steps, and only one log of a data directory has one at a time. That bounds
//! the memory and the rate for them all.

mod filter;
mod key_map;
mod output;
mod round;
mod scheduling;

pub use round::Step;
pub use scheduling::Cleaner;
