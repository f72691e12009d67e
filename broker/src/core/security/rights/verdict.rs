//! What a rule makes of a request, and how that is applied to its bytes.

use acklog_protocol::guard::{Api, decode_request, decode_response};
use acklog_protocol::wire::ResponseHeader;
use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError;

use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::reply::encode;
use crate::core::security::authorizer::Authorizer;

pub(super) const TOPIC_DENIED: i16 = 29;
pub(super) const GROUP_DENIED: i16 = 30;
pub(super) const CLUSTER_DENIED: i16 = 31;
pub(super) const TRANSACTION_DENIED: i16 = 53;

/// It is called only for a principal whose rights are limited.
pub(crate) type Rule<R> = fn(&Authorizer<'_>, &ClusterView<'_>, &mut R) -> Verdict<R>;

type Amend<R> = Box<dyn FnOnce(&Authorizer<'_>, &mut R) + Send>;

pub(crate) enum Verdict<R: Api> {
    Granted,
    /// The handler does not run.
    Denied(R::Response),
    /// The handler gets the request as the rule has left it, and this gets its response.
    Amended(Amend<R::Response>),
}

/// A verdict in bytes.
pub(crate) enum Checked {
    /// The whole reply frame.
    Denied(Bytes),
    /// The body for the handler.
    Granted(Bytes, Option<ReplyPatch>),
}

/// Turns the handler's reply frame into the client's.
pub(crate) struct ReplyPatch(Box<AmendFrame>);

type AmendFrame = dyn FnOnce(&Authorizer<'_>, ResponseHeader, Bytes) -> Result<Bytes, Close> + Send;

impl<R: Api> Verdict<R> {
    pub(super) fn amend(
        then: impl FnOnce(&Authorizer<'_>, &mut R::Response) + Send + 'static,
    ) -> Self {
        Self::Amended(Box::new(then))
    }

    pub(super) fn unless(is_allowed: bool, refusal: impl FnOnce() -> R::Response) -> Self {
        match is_allowed {
            true => Self::Granted,
            false => Self::Denied(refusal()),
        }
    }
}

impl Checked {
    pub(crate) fn by<R: Api + 'static>(
        rule: Rule<R>,
        cluster: &ClusterView<'_>,
        body: Bytes,
    ) -> Result<Self, Close> {
        let Some(authorizer) = Authorizer::of(cluster) else {
            return Ok(Self::Granted(body, None));
        };
        let header = cluster.context.header;
        let mut request = decode_request(body.clone(), header.version)?;
        let amend = match rule(&authorizer, cluster, &mut request) {
            Verdict::Granted => return Ok(Self::Granted(body, None)),
            Verdict::Denied(response) => return encode(&response, header).map(Self::Denied),
            Verdict::Amended(amend) => amend,
        };
        let mut body = BytesMut::new();
        (request.encode(&mut body, header.version)).map_err(std::io::Error::other)?;
        let amendment = ReplyPatch(Box::new(|authorizer, header, frame| {
            let frame = frame.slice(size_of::<i32>()..);
            let (_, mut response) = decode_response::<R>(frame, header.version)?;
            amend(authorizer, &mut response);
            encode(&response, header)
        }));
        Ok(Self::Granted(body.freeze(), Some(amendment)))
    }
}

impl ReplyPatch {
    pub(crate) fn apply(
        amendment: Option<Self>,
        cluster: &ClusterView<'_>,
        frame: Bytes,
    ) -> Result<Bytes, Close> {
        let Some(Self(amend)) = amendment else {
            return Ok(frame);
        };
        let authorizer = Authorizer::of(cluster).expect("settings and principals do not change");
        amend(&authorizer, cluster.context.header, frame)
    }
}

/// The rule of a request that neither shows nor changes anything.
pub(crate) fn anybody<R: Api>(_: &Authorizer<'_>, _: &ClusterView<'_>, _: &mut R) -> Verdict<R> {
    Verdict::Granted
}

/// Takes the forbidden items out of a request.
pub(super) fn take_denied<T>(items: &mut Vec<T>, is_allowed: impl Fn(&T) -> bool) -> Vec<T> {
    items.extract_if(.., |item| !is_allowed(item)).collect()
}

/// The message that goes with an error, where a response has one.
pub(super) fn message(code: i16) -> Option<kafka_protocol::protocol::StrBytes> {
    let error = ResponseError::try_from_code(code)?;
    Some(format!("{error}: no ACL allows this.").into())
}
