//! The classic protocol's requests and refusals, for groups of either type.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};

use crate::core::coordinator::group::records::ClassicMetadata;
use crate::core::coordinator::runtime::{Caller, Outbox};
use crate::core::reply::text;

/// From here on a newcomer is first given an id and asked to come back with it, so that retries
/// of a lost request do not pile up as members.
const MEMBER_ID_REQUIRED_VERSION: i16 = 4;
/// From here on a null protocol name is allowed.
const NULL_PROTOCOL_VERSION: i16 = 7;

/// Who a request says that it comes from.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Identity<'a> {
    pub(crate) member_id: &'a str,
    pub(crate) instance_id: Option<&'a str>,
}

/// A JoinGroup request.
#[derive(Debug)]
pub(crate) struct Join {
    /// The id that the member sent, or a fresh one if it sent none.
    pub(crate) member_id: String,
    pub(crate) id_is_fresh: bool,
    pub(crate) protocol_type: String,
    pub(crate) metadata: ClassicMetadata,
}

impl Join {
    pub(crate) fn identity(&self) -> Identity<'_> {
        Identity {
            member_id: &self.member_id,
            instance_id: self.metadata.instance_id.as_deref(),
        }
    }

    pub(crate) fn must_come_back_with_id(&self, version: i16) -> bool {
        self.id_is_fresh
            && self.metadata.instance_id.is_none()
            && version >= MEMBER_ID_REQUIRED_VERSION
    }

    /// The id as the request had it.
    pub(crate) fn sent_id(&self) -> &str {
        if self.id_is_fresh {
            ""
        } else {
            &self.member_id
        }
    }
}

pub(crate) fn refuse_join(caller: Caller, member_id: &str, error: ResponseError, out: &mut Outbox) {
    let response = JoinGroupResponse::default()
        .with_error_code(error.code())
        .with_protocol_name((caller.version() < NULL_PROTOCOL_VERSION).then(Default::default))
        .with_member_id(text(member_id));
    out.reply(caller, &response);
}

pub(crate) fn refuse_sync(caller: Caller, error: ResponseError, out: &mut Outbox) {
    out.reply(
        caller,
        &SyncGroupResponse::default().with_error_code(error.code()),
    );
}
