//! The topics that a group's members subscribe to, by name or by regular expression.

use std::collections::{BTreeMap, BTreeSet};

use acklog_replication::metadata::Image;

use super::assignors::Subscription;
use crate::core::coordinator::group::counts::Counts;
use crate::core::coordinator::group::records::MemberMetadata;
use crate::core::coordinator::group::topics::fingerprint;
use crate::core::coordinator::pattern::compile_whole;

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

    /// Catches up with the cluster's topics, and returns the hash of those that are subscribed.
    pub(super) fn resolve(&mut self, image: &Image, cluster_fingerprint: i64) -> i64 {
        if self.resolved_for.replace(cluster_fingerprint) != Some(cluster_fingerprint) {
            self.matches.clear();
            self.hash = None;
        }
        if let Some(hash) = self.hash {
            return hash;
        }
        self.matches.retain(|regex, _| self.regexes.of(regex) > 0);
        for regex in self.regexes.names() {
            (self.matches.entry(regex.clone())).or_insert_with(|| matching(regex, image));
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
            topics.extend(known.unwrap_or_else(|| matching(regex, image)));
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

fn matching(regex: &str, image: &Image) -> BTreeSet<String> {
    let Ok(regex) = compile_whole(regex) else {
        return BTreeSet::new();
    };
    let names = image.topics().map(|topic| &topic.name);
    names.filter(|name| regex.is_match(name)).cloned().collect()
}
