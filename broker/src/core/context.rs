//! Who sent a request, and how its reply is addressed.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use acklog_protocol::wire::{RequestHeader, ResponseHeader};
use acklog_replication::metadata::Operation;
use kafka_protocol::messages::ApiKey;

use super::ids::ConnectionId;

/// What every handler knows of its request. A connection reuses its own, so that a request
/// allocates nothing for it; a clone may go to another loop.
#[derive(Clone, Debug)]
pub(crate) struct RequestContext {
    pub(crate) connection: ConnectionId,
    pub(crate) header: ResponseHeader,
    pub(crate) client_id: Arc<str>,
    /// The SASL user or the certificate's subject. `None` is Kafka's `User:ANONYMOUS`.
    pub(crate) principal: Option<Arc<str>>,
    pub(crate) address: SocketAddr,
    /// The place in the settings of the listener that the connection came through.
    pub(crate) listener: usize,
    /// For Produce and Fetch: the right that the dispatch table asks for each topic.
    pub(crate) topic_right: Operation,
    /// The start of the turn that took the request up.
    pub(crate) received_at: Instant,
}

impl RequestContext {
    /// For a connection that has sent nothing yet.
    pub(crate) fn new(
        connection: ConnectionId,
        address: SocketAddr,
        listener: usize,
        now: Instant,
    ) -> Self {
        Self {
            connection,
            header: ResponseHeader {
                api_key: ApiKey::ApiVersions,
                version: 0,
                correlation_id: 0,
            },
            client_id: Arc::default(),
            principal: None,
            address,
            listener,
            topic_right: Operation::All,
            received_at: now,
        }
    }

    /// The name that ACLs and quotas know the client by.
    pub(crate) fn user(&self) -> &str {
        self.principal.as_deref().unwrap_or("ANONYMOUS")
    }

    #[inline]
    pub(crate) fn begin_request(&mut self, header: &RequestHeader<'_>, now: Instant) {
        (self.header, self.received_at) = (header.response(), now);
        if *self.client_id != *header.client_id {
            self.client_id = header.client_id.into();
        }
    }
}
