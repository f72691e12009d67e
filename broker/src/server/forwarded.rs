//! Clients' requests that wait for the controller. They outlive their connections, so they have a
//! budget of their own.

use std::collections::BTreeMap;

use acklog_replication::membership::Ticket;
use acklog_replication::metadata::AdminRequest;

use crate::admin::Continuation;
use crate::api::ClientId;

/// Far below what a link may queue, so that sending them all again cannot close it.
const MAX_BYTES: usize = 64 << 20;
/// About what a topic or a partition takes once decoded.
const ITEM_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Forwarded {
    waiting: BTreeMap<Ticket, (usize, Option<Asker>)>,
    bytes: usize,
}

/// Who gets the answer.
pub(super) struct Asker {
    pub(super) client: ClientId,
    pub(super) listener: usize,
    pub(super) then: Continuation,
}

impl Forwarded {
    /// Passes the request to `send` if there is room for it, as there always is for a lone one.
    pub(super) fn admit(
        &mut self,
        request: AdminRequest,
        body_bytes: usize,
        asker: Option<Asker>,
        send: impl FnOnce(AdminRequest) -> Ticket,
    ) -> bool {
        let bytes = body_bytes + ITEM_BYTES * request.item_count();
        let has_room = self.waiting.is_empty() || self.bytes + bytes <= MAX_BYTES;
        if has_room {
            self.bytes += bytes;
            self.waiting.insert(send(request), (bytes, asker));
        }
        has_room
    }

    pub(super) fn finish(&mut self, ticket: Ticket) -> Option<Asker> {
        let (bytes, asker) = self.waiting.remove(&ticket)?;
        self.bytes -= bytes;
        asker
    }
}
