//! A member of a group under the consumer protocol (KIP-848). It heartbeats, gives up and takes
//! partitions one by one, and commits their offsets.
//!
//! Now and then it leaves, loses a reply, is slow to revoke, or stalls past its session.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{
    self, FencedMemberEpoch, GroupIdNotFound, NetworkException, UnknownMemberId,
};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::connection::{status, text, topic_name};
use super::io::Phase;
use super::membership::Membership;
use super::router::{Route, Router};
use crate::history::Ownership;
use crate::ids::Time;
use crate::setup::GROUP_SESSION_TIMEOUT;

/// The longest pause between two heartbeats.
const PAUSE: Time = 600_000;
const LEAVING: i32 = -1;

struct Member {
    router: Router,
    membership: Membership,
    assigned: Vec<TopicPartitions>,
    /// Each partition that it reads, with the place of its ownership in the history.
    owned: BTreeMap<i32, usize>,
}

/// Ends once the cluster has healed and it has committed.
pub async fn run(mut router: Router) {
    let group = format!("{}-incremental", router.target.topic);
    let mut membership = Membership::new(&router.io, &router.target.topic, &group);
    (membership.id, membership.generation) = (text(&router.random.u64(..).to_string()), 0);
    membership.record(|group| group.is_incremental = true);
    let mut member = Member {
        router,
        membership,
        assigned: Vec::new(),
        owned: BTreeMap::new(),
    };
    loop {
        let outcome = member.work().await;
        tracing::debug!("member {:?} of {group}: {outcome:?}", member.membership.id);
        match outcome {
            Ok(true) => return,
            Ok(false) | Err(FencedMemberEpoch | UnknownMemberId | GroupIdNotFound) => {
                member.give_up_all()
            }
            Err(_) => member.router.io.sleep(PAUSE / 3).await,
        }
    }
}

impl Member {
    /// Until it has left. Returns whether its work is done.
    async fn work(&mut self) -> Result<bool, ResponseError> {
        let route = Route::Group(self.membership.group.to_string());
        loop {
            let (io, luck) = (self.router.io.clone(), self.router.random.u8(..32));
            let (phase, sent_at) = (io.phase(), io.now());
            let reply = self.heartbeat(self.membership.generation).await?;
            if (phase, luck) == (Phase::Running, 0) {
                continue;
            }
            let gained = self.follow(reply, (phase, luck) == (Phase::Running, 1));
            let owned: Vec<_> = self.owned.keys().copied().collect();
            let mut connection = self.router.take(&route).await?;
            (self
                .membership
                .fetch_offsets(&mut connection, gained.as_deref().unwrap_or_default()))
            .await?;
            let partition = self.router.random.choice(owned);
            self.membership.commit(&mut connection, partition).await?;
            self.router.keep(route.clone(), connection);
            // Heartbeats are not written, so only the commit shows that the coordinator's word holds.
            if gained.is_some() {
                self.own_until(sent_at + GROUP_SESSION_TIMEOUT);
            }
            let pause = self.router.random.u64(..PAUSE);
            match (phase, luck) {
                (Phase::Healed, _) | (Phase::Running, 2) => {
                    self.give_up_all();
                    self.heartbeat(LEAVING).await?;
                    return Ok(phase == Phase::Healed);
                }
                (Phase::Running, 1 | 3) => io.sleep(GROUP_SESSION_TIMEOUT / 2 + 4 * pause).await,
                _ => io.idle(pause).await,
            }
        }
    }

    async fn heartbeat(
        &mut self,
        epoch: i32,
    ) -> Result<ConsumerGroupHeartbeatResponse, ResponseError> {
        let owned = self
            .assigned
            .iter()
            .map(|topic| (topic.clone()).with_partitions(self.owned.keys().copied().collect()));
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.membership.group.clone())
            .with_member_id(self.membership.id.clone())
            .with_member_epoch(epoch)
            .with_rebalance_timeout_ms((GROUP_SESSION_TIMEOUT / 1_000) as i32)
            .with_subscribed_topic_names(Some(vec![topic_name(&self.router.target.topic)]))
            .with_topic_partitions(Some(owned.collect()));
        let route = Route::Group(self.membership.group.to_string());
        let read = |reply: ConsumerGroupHeartbeatResponse| status(reply.error_code).map(|()| reply);
        let reply = self.router.call(route, (&request, 1), read).await;
        // The protocol would take this join, if it arrived late, as word that the member owns nothing.
        if epoch == 0 && matches!(reply, Err(NetworkException)) {
            self.membership.id = text(&format!("{}+", self.membership.id));
        }
        reply
    }

    /// Returns the partitions that it has gained, or `None` if it has been asked to revoke.
    fn follow(
        &mut self,
        reply: ConsumerGroupHeartbeatResponse,
        is_slow_to_revoke: bool,
    ) -> Option<Vec<i32>> {
        self.membership.generation = reply.member_epoch;
        for topic in reply.assignment.iter().flat_map(|it| &it.topic_partitions) {
            let partitions = TopicPartitions::default().with_topic_id(topic.topic_id);
            self.assigned = vec![partitions.with_partitions(topic.partitions.clone())];
        }
        if reply
            .assignment
            .is_some_and(|it| it.topic_partitions.is_empty())
        {
            self.assigned
                .iter_mut()
                .for_each(|it| it.partitions.clear());
        }
        let assigned: Vec<_> =
            (self.assigned.iter().flat_map(|it| it.partitions.clone())).collect();
        // The coordinator may expel a member that has been asked to revoke, so this renews nothing.
        if self.owned.keys().any(|index| !assigned.contains(index)) {
            if !is_slow_to_revoke {
                self.release(|index| !assigned.contains(&index));
            }
            return None;
        }
        let now = self.router.io.now();
        let is_new = |index: &i32| !self.owned.contains_key(index);
        let gained: Vec<_> = assigned.into_iter().filter(is_new).collect();
        let (member, owned) = (self.membership.id.to_string(), &mut self.owned);
        self.membership.record(|group| {
            for &partition in &gained {
                owned.insert(partition, group.ownerships.len());
                group.ownerships.push(Ownership {
                    member: member.clone(),
                    partition,
                    time: now..now,
                });
            }
        });
        if !gained.is_empty() {
            self.membership.note_assignment(gained.clone());
        }
        Some(gained)
    }

    fn own_until(&self, end: Time) {
        self.membership.record(|group| {
            (self.owned.values()).for_each(|&place| group.ownerships[place].time.end = end);
        });
    }

    fn release(&mut self, is_revoked: impl Fn(i32) -> bool) {
        let now = self.router.io.now();
        for (_, place) in self.owned.extract_if(.., |&index, _| is_revoked(index)) {
            self.membership.record(|group| {
                let end = &mut group.ownerships[place].time.end;
                *end = now.min(*end);
            });
        }
    }

    /// Its next heartbeat joins anew.
    fn give_up_all(&mut self) {
        self.release(|_| true);
        self.assigned.clear();
        self.membership.generation = 0;
    }
}
