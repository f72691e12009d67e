//! A group's members, with the totals that let one request cost the same in a group of any size.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::requests::{Identity, refuse_join, refuse_sync};
use crate::core::coordinator::group::counts::Counts;
use crate::core::coordinator::group::records::{ClassicMetadata, protocol_names};
use crate::core::coordinator::runtime::{Caller, Deadlines, Outbox};

#[derive(Debug, Default)]
pub(super) struct Members {
    by_id: BTreeMap<String, Member>,
    /// The member id that each static member has now.
    by_instance: BTreeMap<String, String>,
    /// How many members offer each protocol.
    supporters: Counts,
    joining: usize,
    bytes: usize,
    /// When to look at each session next. A heartbeat leaves this alone, so some are early.
    sessions: Deadlines,
}

#[derive(Debug)]
pub(super) struct Member {
    pub(super) metadata: ClassicMetadata,
    pub(super) joining: Option<Caller>,
    pub(super) syncing: Option<Caller>,
    /// It has been told this generation, and has not sent SyncGroup yet.
    pub(super) owes_sync: bool,
    pub(super) last_heard: Instant,
}

impl Member {
    pub(super) fn new(metadata: ClassicMetadata, now: Instant) -> Self {
        Self {
            metadata,
            joining: None,
            syncing: None,
            owes_sync: false,
            last_heard: now,
        }
    }

    pub(super) fn rebalance_timeout(&self) -> Duration {
        Duration::from_millis(self.metadata.rebalance_timeout_ms.into())
    }

    pub(super) fn refuse_waiting(&mut self, id: &str, error: ResponseError, out: &mut Outbox) {
        if let Some(caller) = self.joining.take() {
            refuse_join(caller, id, error, out);
        }
        if let Some(caller) = self.syncing.take() {
            refuse_sync(caller, error, out);
        }
    }

    /// `None` while it waits for a reply, since it cannot send heartbeats then.
    fn session_end(&self) -> Option<Instant> {
        let session = Duration::from_millis(self.metadata.session_timeout_ms.into());
        (self.joining.is_none() && self.syncing.is_none()).then(|| self.last_heard + session)
    }
}

impl Members {
    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn have_all_joined(&self) -> bool {
        self.joining == self.len()
    }

    pub(super) fn supporters_of(&self, protocol: &str) -> usize {
        self.supporters.of(protocol)
    }

    pub(super) fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.by_id.iter()
    }

    pub(super) fn ids_where(&self, test: impl Fn(&Member) -> bool) -> Vec<String> {
        let matching = self.iter().filter(|(_, member)| test(member));
        matching.map(|(id, _)| id.clone()).collect()
    }

    pub(super) fn holder_of(&self, instance: &str) -> Option<&str> {
        self.by_instance.get(instance).map(String::as_str)
    }

    pub(super) fn check(&self, who: Identity<'_>) -> Result<(), ResponseError> {
        match who.instance_id.map(|instance| self.holder_of(instance)) {
            Some(Some(holder)) if holder != who.member_id => Err(ResponseError::FencedInstanceId),
            Some(None) => Err(ResponseError::UnknownMemberId),
            _ if self.by_id.contains_key(who.member_id) => Ok(()),
            _ => Err(ResponseError::UnknownMemberId),
        }
    }

    pub(super) fn note_heartbeat(&mut self, id: &str, now: Instant) {
        if let Some(member) = self.by_id.get_mut(id) {
            member.last_heard = now;
        }
    }

    pub(super) fn insert(&mut self, id: String, member: Member) {
        if let Some(instance) = &member.metadata.instance_id {
            self.by_instance.insert(instance.clone(), id.clone());
        }
        for name in protocol_names(&member.metadata.protocols) {
            self.supporters.add(name);
        }
        self.joining += usize::from(member.joining.is_some());
        self.bytes += id.len() + member.metadata.size();
        self.sessions.set(&id, member.session_end());
        self.by_id.insert(id, member);
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        if let Some(instance) = &member.metadata.instance_id {
            self.by_instance.remove(instance);
        }
        for name in protocol_names(&member.metadata.protocols) {
            self.supporters.remove(name);
        }
        self.joining -= usize::from(member.joining.is_some());
        self.bytes -= id.len() + member.metadata.size();
        self.sessions.set(id, None);
        Some(member)
    }

    pub(super) fn update<T>(
        &mut self,
        id: &str,
        change: impl FnOnce(&mut Member) -> T,
    ) -> Option<T> {
        let mut member = self.remove(id)?;
        let result = change(&mut member);
        self.insert(id.to_owned(), member);
        Some(result)
    }

    pub(super) fn update_all(&mut self, mut change: impl FnMut(&str, &mut Member)) {
        for id in self.ids_where(|_| true) {
            self.update(&id, |member| change(&id, member));
        }
    }

    pub(super) fn next_session_check(&self) -> Option<Instant> {
        self.sessions.next()
    }

    /// The id of a member whose session has ended.
    pub(super) fn pop_expired(&mut self, now: Instant) -> Option<String> {
        loop {
            let id = self.sessions.pop_due(now)?;
            match self.by_id.get(&id).and_then(Member::session_end) {
                Some(end) if end <= now => return Some(id),
                end => self.sessions.set(&id, end),
            };
        }
    }
}
