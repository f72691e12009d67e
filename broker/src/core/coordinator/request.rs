//! A client's request, as the dispatch table hands it over.

use acklog_protocol::guard::{Api, decode_request};
use bytes::Bytes;

use super::runtime::Caller;
use crate::core::close::Close;
use crate::core::context::RequestContext;
use crate::core::security::authorizer::Subject;

pub(crate) struct Request<'a> {
    pub(crate) context: &'a RequestContext,
    pub(crate) body: Bytes,
    /// Who asks, unless it may do everything. The dispatch table has checked the request itself.
    pub(crate) subject: Option<Subject>,
}

impl Request<'_> {
    pub(super) fn caller(&self) -> Caller {
        Caller {
            connection: self.context.connection,
            header: self.context.header,
        }
    }

    pub(super) fn decode<R: Api>(&self) -> Result<R, Close> {
        Ok(decode_request(
            self.body.clone(),
            self.context.header.version,
        )?)
    }

    /// The client's id and host, as Kafka's tools show them.
    pub(super) fn client(&self) -> (String, String) {
        (
            self.context.client_id.to_string(),
            format!("/{}", self.context.address.ip()),
        )
    }
}
