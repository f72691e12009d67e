//! The topics that a group's members subscribe to, by name or by regular expression.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use acklog_replication::metadata::{AccessControl, Image, Operation};

use super::assignors::Subscription;
use crate::core::coordinator::group::counts::Counts;
use crate::core::coordinator::group::records::MemberMetadata;
use crate::core::coordinator::pattern::compile_whole;
use crate::core::coordinator::topics::fingerprint;
use crate::core::security::authorizer::Subject;

/// Each is matched against every topic whenever one is created. Members usually share one.
const MAX_REGEXES: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Subscriptions {
    names: Counts,
    regexes: Counts,
    matches: BTreeMap<String, BTreeSet<String>>,
    /// The fingerprint of the cluster's topics that `matches` and `hash` are for.
    resolved_for: Option<i64>,
    hash: Option<i64>,
    viewer: Viewer,
}

/// Whose rights decide what the regular expressions match. As in Kafka, one member's stand for all.
#[derive(Debug, Default)]
enum Viewer {
    /// No member has been heard since the group was loaded.
    #[default]
    Unknown,
    Unlimited,
    /// With the ACLs that `matches` is for.
    Limited(Subject, Option<Arc<AccessControl>>),
}

impl Subscriptions {
    pub(super) fn add(&mut self, member: &MemberMetadata) {
        let mut has_grown = !member.regex.is_empty() && self.regexes.add(&member.regex);
        for name in &member.topics {
            has_grown |= self.names.add(name);
        }
        self.hash.take_if(|_| has_grown);
    }

    pub(super) fn remove(&mut self, member: &MemberMetadata) {
        let mut has_shrunk = self.regexes.remove(&member.regex);
        for name in &member.topics {
            has_shrunk |= self.names.remove(name);
        }
        self.hash.take_if(|_| has_shrunk);
    }

    pub(super) fn has_room_for(&self, regex: &str) -> bool {
        regex.is_empty() || self.regexes.of(regex) > 0 || self.regexes.names().len() < MAX_REGEXES
    }

    /// The first member that is heard lends its rights, and then each that `takes_over`. Any other
    /// rule would have members of different principals change the assignment with every heartbeat.
    pub(super) fn note_member(&mut self, subject: &Option<Subject>, takes_over: bool) {
        let is_kept = match &self.viewer {
            Viewer::Unknown => false,
            Viewer::Unlimited => !takes_over || subject.is_none(),
            Viewer::Limited(old, _) => !takes_over || subject.as_ref() == Some(old),
        };
        if !is_kept {
            self.viewer =
                (subject.clone()).map_or(Viewer::Unlimited, |it| Viewer::Limited(it, None));
            self.resolved_for = None;
        }
    }

    /// Catches up with the cluster's topics, and returns the hash of those that are subscribed.
    pub(super) fn resolve(&mut self, image: &Image, cluster_fingerprint: i64) -> i64 {
        if let Viewer::Limited(_, acls) = &mut self.viewer
            && !acls
                .as_ref()
                .is_some_and(|it| Arc::ptr_eq(it, image.access()))
        {
            (*acls, self.resolved_for) = (Some(image.access().clone()), None);
        }
        if self.resolved_for.replace(cluster_fingerprint) != Some(cluster_fingerprint) {
            self.matches.clear();
            self.hash = None;
        }
        if let Some(hash) = self.hash {
            return hash;
        }
        self.matches.retain(|regex, _| self.regexes.of(regex) > 0);
        for regex in self.regexes.names() {
            (self.matches.entry(regex.clone()))
                .or_insert_with(|| self.viewer.matching(regex, image));
        }
        let topics = self.topics(image);
        *self.hash.insert(fingerprint(
            topics.iter().filter_map(|name| image.topic_named(name)),
        ))
    }

    pub(super) fn topics(&self, image: &Image) -> BTreeSet<String> {
        let mut topics = BTreeSet::from_iter(self.names.names().cloned());
        for regex in self.regexes.names() {
            let known = self.matches.get(regex).cloned();
            topics.extend(known.unwrap_or_else(|| self.viewer.matching(regex, image)));
        }
        topics
    }

    /// As of the last [`resolve`](Self::resolve).
    pub(super) fn of(&self, member: &MemberMetadata, image: &Image) -> Subscription {
        let names = member
            .topics
            .iter()
            .chain(self.matches.get(&member.regex).into_iter().flatten());
        let topics = names.filter_map(|name| image.topic_named(name));
        topics
            .map(|topic| (topic.id, topic.partitions.len() as i32))
            .collect()
    }
}

impl Viewer {
    fn matching(&self, regex: &str, image: &Image) -> BTreeSet<String> {
        let Ok(regex) = compile_whole(regex) else {
            return BTreeSet::new();
        };
        let is_visible = |name: &str| match self {
            Self::Limited(subject, _) => subject.authorizer(image).topic(Operation::Describe, name),
            Self::Unknown | Self::Unlimited => true,
        };
        let names = image.topics().map(|topic| &topic.name);
        (names
            .filter(|name| regex.is_match(name) && is_visible(name))
            .cloned())
        .collect()
    }
}
