//! Transactions, under both protocols.

mod admin;
mod coordinator;
mod offsets;
mod producer;
mod records;

use super::Cases;

pub(super) fn add(cases: &mut Cases) {
    coordinator::add(cases);
    records::add(cases);
    offsets::add(cases);
    admin::add(cases);
}
