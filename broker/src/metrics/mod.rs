//! What a node counts, and the page for Prometheus that shows it.
//!
//! An event loop counts in plain numbers of its own. A scrape copies them to a [`Page`], and the
//! HTTP thread turns that into text, so no request pays for a lock, an atomic or formatting.

mod histogram;
mod meters;
mod page;
pub(crate) mod text;

pub(crate) use meters::{Meters, Stage};
pub(crate) use page::{Depth, Page};
