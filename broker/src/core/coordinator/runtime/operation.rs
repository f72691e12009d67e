//! Requests on their way to the partition that serves them.

use acklog_replication::metadata::Image;
use kafka_protocol::ResponseError;

use super::outbox::{Outbox, Part};
use super::state_machine::{Context, StateMachine};
use crate::core::internal_topics::partition_for;

/// A request, or its share for one partition. Exactly one of the methods is called.
pub(crate) trait Operation<S>: Send {
    fn run(self: Box<Self>, state: &mut S, context: &mut Context<'_, S>);

    /// The partition is led elsewhere, or is not loaded.
    fn refuse(self: Box<Self>, error: ResponseError, out: &mut Outbox);
}

/// A read that gives one part of a reply.
pub(crate) fn query<S, T: Send, F>(part: Part<T>, read: F) -> impl Operation<S>
where
    F: FnOnce(Result<(&S, &Context<'_, S>), ResponseError>) -> T + Send,
{
    Query(part, read)
}

struct Query<T, F>(Part<T>, F);

impl<S, T: Send, F> Operation<S> for Query<T, F>
where
    F: FnOnce(Result<(&S, &Context<'_, S>), ResponseError>) -> T + Send,
{
    fn run(self: Box<Self>, state: &mut S, context: &mut Context<'_, S>) {
        let result = (self.1)(Ok((state, context)));
        self.0.finish(result, context.out);
    }

    fn refuse(self: Box<Self>, error: ResponseError, out: &mut Outbox) {
        self.0.finish((self.1)(Err(error)), out);
    }
}

/// With the index of its partition.
pub(crate) type Submission<S> = (i32, Box<dyn Operation<S>>);

/// Collects the operations of one request.
pub(crate) struct Router<'a, S> {
    pub(crate) image: &'a Image,
    pub(crate) out: &'a mut Outbox,
    submissions: Vec<Submission<S>>,
}

impl<'a, S: StateMachine> Router<'a, S> {
    pub(crate) fn new(image: &'a Image, out: &'a mut Outbox) -> Self {
        let submissions = Vec::new();
        Self {
            image,
            out,
            submissions,
        }
    }

    /// The indexes of the topic's partitions.
    pub(crate) fn partitions(&self) -> Vec<i32> {
        let topic = self.image.topic_named(S::TOPIC);
        (0..topic.map_or(0, |topic| topic.partitions.len() as i32)).collect()
    }

    /// To the partition of a group id or transactional id.
    pub(crate) fn by_key(&mut self, key: &str, operation: impl Operation<S> + 'static) {
        match partition_for(self.image, S::TOPIC, key) {
            Some(index) => self.by_index(index, operation),
            None => Box::new(operation).refuse(ResponseError::NotCoordinator, self.out),
        }
    }

    /// For requests that need a real group id. Groups that only hold offsets may have an empty one.
    pub(crate) fn by_required_key(&mut self, group: &str, operation: impl Operation<S> + 'static) {
        match group.is_empty() {
            true => Box::new(operation).refuse(ResponseError::InvalidGroupId, self.out),
            false => self.by_key(group, operation),
        }
    }

    pub(crate) fn by_index(&mut self, index: i32, operation: impl Operation<S> + 'static) {
        self.submissions.push((index, Box::new(operation)));
    }

    pub(crate) fn finish(self) -> Vec<Submission<S>> {
        self.submissions
    }
}
