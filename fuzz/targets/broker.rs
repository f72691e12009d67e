#![no_main]

#[path = "../../broker/tests/parsers/broker.rs"]
mod broker;
#[path = "../../broker/tests/support/mod.rs"]
mod support;

acklog_fuzz::target!(broker);
