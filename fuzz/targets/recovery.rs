#![no_main]

#[path = "../../broker/tests/parsers/recovery.rs"]
mod recovery;

acklog_fuzz::target!(recovery);
