//! Choosing durability settings for a workload.
//!
//! A [`Question`] becomes a plan of the lab. [`Advice`] is drawn from that plan's run alone.

mod decision;
mod evidence;
mod hazard;
mod question;
mod setting;
#[cfg(test)]
mod tests;
mod text;

pub use decision::Advice;
pub use hazard::Hazard;
pub use question::Question;
pub use setting::Setting;
