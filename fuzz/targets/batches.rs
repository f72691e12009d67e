#![no_main]

#[path = "../../broker/tests/parsers/batches.rs"]
mod batches;

acklog_fuzz::target!(batches);
