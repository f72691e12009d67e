#![no_main]

#[path = "../../broker/tests/parsers/settings.rs"]
mod settings;

acklog_fuzz::target!(settings);
