//! A group that has or had members, of either type.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use acklog_engine::{Now, Timestamp};
use acklog_replication::metadata::Image;
use kafka_protocol::ResponseError;

use super::classic::{CONSUMER, ClassicGroup};
use super::consumer::{ConsumerGroup, Environment};
use super::records::{GroupGeneration, MembershipKey};
use crate::core::coordinator::runtime::{Outbox, UnreadableRecord};

#[derive(Debug)]
pub(super) enum Group {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

/// Also what a group that only commits offsets looks like.
impl Default for Group {
    fn default() -> Self {
        Self::Classic(ClassicGroup::default())
    }
}

impl Group {
    /// A conversion deletes the old type's keys last, so both may be there. Either is sound then,
    /// but only the classic one is sure to be whole.
    pub(super) fn restore(
        stored: &BTreeMap<MembershipKey, Vec<u8>>,
        env: Environment<'_>,
        out: &mut Outbox,
    ) -> Result<Self, UnreadableRecord> {
        Ok(match stored.get(&MembershipKey::ClassicGroup) {
            Some(value) => Self::Classic(ClassicGroup::restore(
                GroupGeneration::decode(value)?,
                env.now.instant,
                out,
            )),
            None => Self::Consumer(ConsumerGroup::restore(stored, env)?),
        })
    }

    pub(super) fn type_name(&self) -> &'static str {
        match self {
            Self::Classic(_) => "classic",
            Self::Consumer(_) => "consumer",
        }
    }

    pub(super) fn protocol_type(&self) -> &str {
        match self {
            Self::Classic(group) => group.protocol_type(),
            Self::Consumer(_) => CONSUMER,
        }
    }

    pub(super) fn state(&self) -> &'static str {
        match self {
            Self::Classic(group) => group.state(),
            Self::Consumer(group) => group.state(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_empty(),
            Self::Consumer(group) => group.members().is_empty(),
        }
    }

    /// Empty, and nobody is about to join.
    pub(super) fn is_unused(&self) -> bool {
        self.is_empty() && !matches!(self, Self::Classic(group) if group.has_pending_members())
    }

    pub(super) fn emptied_at(&self) -> Option<Timestamp> {
        self.is_empty().then(|| match self {
            Self::Classic(group) => group.emptied_at(),
            Self::Consumer(group) => group.emptied_at(),
        })
    }

    /// `None` if the members' subscriptions do not tell.
    pub(super) fn subscribed_topics(&self, image: &Image) -> Option<BTreeSet<String>> {
        match self {
            Self::Classic(group) => group.subscribed_topics(),
            Self::Consumer(group) => Some(group.subscribed_topics(image)),
        }
    }

    /// All the keys that it may have in the log.
    pub(super) fn keys(&self) -> Vec<MembershipKey> {
        match self {
            Self::Classic(_) => vec![MembershipKey::ClassicGroup],
            Self::Consumer(group) => group.keys(),
        }
    }

    pub(super) fn size(&self) -> usize {
        match self {
            Self::Classic(group) => group.size(),
            Self::Consumer(group) => group.size(),
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        match self {
            Self::Classic(group) => group.next_deadline(),
            Self::Consumer(group) => group.next_deadline(),
        }
    }

    pub(super) fn tick(&mut self, now: Now, out: &mut Outbox) {
        match self {
            Self::Classic(group) => group.tick(now, out),
            Self::Consumer(group) => group.tick(now),
        }
    }

    /// Answers everybody who waits.
    pub(super) fn close(self, error: ResponseError, out: &mut Outbox) {
        if let Self::Classic(group) = self {
            group.close(error, out);
        }
    }
}
