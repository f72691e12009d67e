#![no_main]

#[path = "../../broker/tests/parsers/peers.rs"]
mod peers;

acklog_fuzz::target!(peers);
