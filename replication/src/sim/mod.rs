//! A whole cluster in one thread, on a simulated clock, network and disk. See `docs/contribute/simulator.md`.
//!
//! [`world`] runs the production state machines and writes a [`history`] of what they did.
//! [`scenarios`] drive it by script and [`havoc`] from a seed. [`checks`] then judge the history.

mod budget;
mod checks;
mod havoc;
mod history;
mod scenarios;
mod seeds;
mod trace;
mod world;
