//! The cluster as one request's client sees it.

use acklog_replication::metadata::{BrokerId, Endpoint, Image, Partition};

use super::context::RequestContext;
use crate::settings::Settings;

#[derive(Clone, Copy)]
pub(crate) struct ClusterView<'a> {
    pub(crate) image: &'a Image,
    pub(crate) settings: &'a Settings,
    pub(crate) context: &'a RequestContext,
}

/// Where a client that asked the wrong broker should go (KIP-951).
pub(crate) struct LeaderHint<'a> {
    pub(crate) id: BrokerId,
    pub(crate) epoch: i32,
    pub(crate) endpoint: &'a Endpoint,
    pub(crate) rack: Option<&'a str>,
}

impl<'a> ClusterView<'a> {
    /// The name of the listener that the request came through.
    pub(crate) fn listener(&self) -> &'a str {
        &self.settings.network.listeners[self.context.listener].name
    }

    /// Where this client can reach a broker, if that broker is up.
    pub(crate) fn endpoint(&self, id: BrokerId) -> Option<&'a Endpoint> {
        let broker = self.image.broker(id).filter(|b| b.state.is_live())?;
        broker.registration.listeners.get(self.listener())
    }

    /// `None` without a reachable leader, where Kafka names broker -1: librdkafka would take that
    /// for news.
    pub(crate) fn leader_hint(&self, partition: &Partition) -> Option<LeaderHint<'a>> {
        let id = partition.leader?;
        Some(LeaderHint {
            id,
            epoch: partition.leader_epoch.0,
            endpoint: self.endpoint(id)?,
            rack: self.image.broker(id)?.registration.rack.as_deref(),
        })
    }
}
