//! The least that replication can cost on one host: three threads with blocking sockets and one
//! `pwrite` each, and no protocol, checksum, index or reader.

mod link;
mod round_trip;
mod stream;

pub use round_trip::RoundTripFloor;
pub use stream::StreamFloor;
