//! Takes the place of `ring.rs` when the `io-uring` feature is off.

use std::convert::Infallible;
use std::io;
use std::marker::PhantomData;
use std::sync::Arc;

use super::outbox::{Finished, Outbox};
use super::pool::Pools;
use crate::Job;

/// No value of it exists.
#[derive(Debug)]
pub(super) struct Ring<Tag>(Infallible, PhantomData<fn(Tag)>);

impl<Tag> Ring<Tag> {
    pub(super) fn new(_: Outbox<Tag>, _: Arc<Pools>) -> io::Result<Arc<Self>> {
        Err(io::Error::other("it was left out of this build"))
    }

    pub(super) fn is_working(&self) -> bool {
        match self.0 {}
    }

    pub(super) fn submit(&self, _: Tag, _: Job) -> Option<(Tag, Job)> {
        match self.0 {}
    }

    pub(super) fn collect(&self, _: impl FnMut(Finished<Tag>)) {
        match self.0 {}
    }
}
