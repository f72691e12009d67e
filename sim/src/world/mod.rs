//! The machines, the network and the clients, and the loop that runs them.

mod broker;
mod clients;
mod corruption;
mod ending;
mod faults;
mod observe;
mod operator;
mod queries;
mod schedule;
mod state;
mod volumes;
mod voter;

pub use corruption::Corruption;
pub use state::World;
