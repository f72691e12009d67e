//! What other threads ask of a running node.

use crossbeam::channel::Sender;

use crate::metrics::{Depth, Page};

pub(super) enum Command {
    Stop,
    VoterFailed,
    Scrape(Depth, Sender<Page>),
}
