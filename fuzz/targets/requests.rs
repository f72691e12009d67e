#![no_main]

#[path = "../../broker/tests/parsers/requests.rs"]
mod requests;

acklog_fuzz::target!(requests);
