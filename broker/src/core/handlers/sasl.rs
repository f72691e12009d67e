//! SaslHandshake and SaslAuthenticate where no login is due. A login itself is the socket's work,
//! and never reaches the core.
//!
//! A client with the wrong `security.protocol` gives up at this error and shows it. At a closed
//! connection it would dial again for ever.

use acklog_protocol::wire::ResponseHeader;
use kafka_protocol::ResponseError::IllegalSaslState;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::forward::Outcome;

pub(crate) fn handshake(
    _: &ClusterView<'_>,
    header: ResponseHeader,
    _: SaslHandshakeRequest,
) -> Result<Outcome, Close> {
    let response = SaslHandshakeResponse::default().with_error_code(IllegalSaslState.code());
    Outcome::reply(&response, header)
}

pub(crate) fn authenticate(
    _: &ClusterView<'_>,
    header: ResponseHeader,
    _: SaslAuthenticateRequest,
) -> Result<Outcome, Close> {
    let why = "This listener has no SASL, or the connection has logged in already.";
    let response = SaslAuthenticateResponse::default()
        .with_error_code(IllegalSaslState.code())
        .with_error_message(Some(why.into()));
    Outcome::reply(&response, header)
}
