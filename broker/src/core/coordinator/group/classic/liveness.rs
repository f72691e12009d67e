//! Heartbeats, commits, leaving and timeouts.

use std::time::Instant;

use acklog_engine::Now;
use kafka_protocol::ResponseError;

use super::group::{ClassicGroup, Phase};
use super::requests::Identity;
use crate::core::coordinator::runtime::Outbox;

impl ClassicGroup {
    pub(crate) fn heartbeat(
        &mut self,
        who: Identity<'_>,
        generation: i32,
        now: Instant,
    ) -> Result<(), ResponseError> {
        self.admit(who, generation, now)?;
        match self.phase {
            Phase::PreparingRebalance { .. } => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Checks that a member may commit. A rebalance is no obstacle to a transaction.
    pub(crate) fn admit_commit(
        &mut self,
        who: Identity<'_>,
        generation: i32,
        is_transactional: bool,
        now: Instant,
    ) -> Result<(), ResponseError> {
        self.admit(who, generation, now)?;
        match self.phase {
            Phase::CompletingRebalance if !is_transactional => {
                Err(ResponseError::RebalanceInProgress)
            }
            _ => Ok(()),
        }
    }

    /// Removes members and rebalances once. A tool names a static member by its instance alone.
    pub(crate) fn leave(
        &mut self,
        leavers: &[Identity<'_>],
        now: Now,
        out: &mut Outbox,
    ) -> Vec<Result<(), ResponseError>> {
        let before = self.members.len();
        let leave = |who: &Identity<'_>| {
            if self.pending_ids.set(who.member_id, None) {
                return Ok(());
            }
            let id = match who.instance_id {
                Some(instance) if who.member_id.is_empty() => self
                    .members
                    .holder_of(instance)
                    .ok_or(ResponseError::UnknownMemberId)?,
                _ => self.members.check(*who).map(|()| who.member_id)?,
            };
            let id = id.to_owned();
            self.remove(&id, ResponseError::UnknownMemberId, out);
            Ok(())
        };
        let outcomes = leavers.iter().map(leave).collect();
        if self.members.len() < before {
            self.rebalance("a member left", now.instant, out);
        }
        self.try_next_generation(now, out);
        outcomes
    }

    /// Acts on every deadline that has passed.
    pub(crate) fn tick(&mut self, now: Now, out: &mut Outbox) {
        while self.pending_ids.pop_due(now.instant).is_some() {}
        let mut silent =
            Vec::from_iter(std::iter::from_fn(|| self.members.pop_expired(now.instant)));
        if self
            .sync_deadline
            .take_if(|at| *at <= now.instant)
            .is_some()
        {
            silent.extend(self.members.ids_where(|member| member.owes_sync));
        }
        for id in &silent {
            tracing::info!(member = ?id, "removing a member that fell silent");
            self.remove(id, ResponseError::UnknownMemberId, out);
        }
        if !silent.is_empty() {
            self.rebalance("a member timed out", now.instant, out);
        }
        self.try_next_generation(now, out);
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let join_deadline = match self.phase {
            Phase::PreparingRebalance { deadline, .. } => Some(deadline),
            _ => None,
        };
        let deadlines = [
            self.members.next_session_check(),
            self.pending_ids.next(),
            join_deadline,
            self.sync_deadline,
        ];
        deadlines.into_iter().flatten().min()
    }
}
