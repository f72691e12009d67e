//! One membership for a broker with several event loops.
//!
//! The first loop has the real one. Each other loop has a mirror, which has no link to a voter: it
//! learns from [`MetadataUpdate`]s, and hands what it wants of the controller over in [`Relay`]s.

use std::sync::Arc;
use std::time::Instant;

use super::lifecycle::LoopRole;
use super::{Membership, MembershipConfig, Startup};
use crate::controller::wire::Request;
use crate::metadata::{BrokerEpoch, Changes, Image};

/// What the first loop has learned. Every mirror must get every one, in order.
#[derive(Clone, Debug)]
pub struct MetadataUpdate {
    epoch: BrokerEpoch,
    image: Arc<Image>,
    changes: Arc<Changes>,
    has_quorum: bool,
}

/// A mirror's requests to the controller.
#[derive(Debug)]
pub struct Relay(Vec<Request>);

impl Membership {
    pub(crate) fn mirror(&self, now: Instant) -> Self {
        let config = MembershipConfig {
            voters: Vec::new(),
            ..self.config.clone()
        };
        Self {
            incarnation: self.incarnation,
            role: LoopRole::Mirror { has_quorum: false },
            ..Self::new(config, Startup::default(), 0, now)
        }
    }

    /// News for the mirrors, if there is any. Ask at each `Changed` with its changes, and with
    /// none once all effects have been taken.
    pub fn next_update(&mut self, changes: Changes, now: Instant) -> Option<MetadataUpdate> {
        let (epoch, has_quorum) = (self.epoch?, self.has_quorum(now));
        let LoopRole::Primary { published } = &mut self.role else {
            return None;
        };
        let news = (self.image.revision(), has_quorum);
        (published.replace(news) != Some(news) || !changes.is_empty()).then(|| MetadataUpdate {
            epoch,
            image: self.image.clone(),
            changes: Arc::new(changes),
            has_quorum,
        })
    }

    /// For a mirror. Take all effects before the next update.
    pub fn handle_update(&mut self, update: MetadataUpdate) {
        assert!(self.changes.is_empty(), "the last update was followed");
        let has_quorum = update.has_quorum;
        self.role = LoopRole::Mirror { has_quorum };
        (self.epoch, self.image) = (Some(update.epoch), update.image);
        self.changes = Arc::unwrap_or_clone(update.changes);
        self.outbox.settle(&self.image);
        // The original may have dropped one over a revision that no update showed.
        self.outbox.repeat_resignations();
    }

    /// For a mirror, once all effects have been taken.
    pub fn take_relay(&mut self) -> Option<Relay> {
        let mut requests = Vec::new();
        self.outbox.take_requests(&mut requests);
        (!requests.is_empty()).then_some(Relay(requests))
    }

    /// Our image is at least as new as the mirror's, so what it shows to be moot is dropped.
    pub fn handle_relay(&mut self, relay: Relay) {
        for request in relay.0 {
            match request {
                Request::Resign(all) => all.into_iter().for_each(|one| self.resign(one)),
                Request::AlterIsr(all) => all.into_iter().for_each(|one| self.alter_isr(one)),
                Request::Logs(all) => {
                    for (epoch, report) in all {
                        let partition = self.image.partition(report.partition);
                        if partition.is_some_and(|partition| partition.leader_epoch == epoch) {
                            self.report_log(report);
                        }
                    }
                }
                _ => unreachable!("a mirror speaks only for its replicas"),
            }
        }
    }

    /// Stops the heartbeats while another loop is stuck, so that the broker is fenced. Otherwise
    /// that loop's partitions would keep a leader that serves nobody.
    pub fn set_silent(&mut self, is_silent: bool) {
        self.is_heartbeat_due |= self.is_silent && !is_silent;
        self.is_silent = is_silent;
    }
}
