//! The Kafka requests that carry a SASL exchange. Frames go in, and bytes to send come out.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, SaslAuthenticateRequest, SaslAuthenticateResponse,
    SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::Encodable;

use super::SecurityError;
use super::mechanism::{Attempt, Credentials, Users, Verdict};
use super::scram::Challenge;
use super::stored::StoredUsers;
use crate::guard::{self, Api};
use crate::wire::{RequestHeader, ResponseHeader};

/// Lists what a listener serves. Clients ask before they log in, and some never ask again.
pub type ServedApis = fn() -> Vec<ApiVersion>;

/// With the highest version of each. librdkafka needs to see version 0 of both.
const OWN_APIS: [(ApiKey, i16); 2] = [(ApiKey::SaslHandshake, 1), (ApiKey::SaslAuthenticate, 2)];
/// A client asks once, or twice if its first version was too new.
const API_VERSIONS_REQUESTS_MAX: u8 = 3;
const CLIENT_VERSION: i16 = 1;
/// Of a client's requests. It tells their replies from others on a connection that is in use.
pub(super) const CORRELATION_ID: i32 = i32::MAX;

pub(super) enum Progress {
    Continues,
    /// With the user's name, on a server.
    Succeeded(Option<String>),
}

pub(super) struct Server {
    offered: Arc<[Users]>,
    stored: Option<StoredUsers>,
    apis: ServedApis,
    questions: u8,
    chosen: Option<Choice>,
    challenge: Option<Challenge>,
}

#[derive(Clone, Copy)]
struct Choice {
    /// Its place in `offered`.
    mechanism: usize,
    /// After version 0 of the handshake, tokens travel as frames of their own.
    is_bare: bool,
}

impl Server {
    pub fn new(offered: Arc<[Users]>, stored: Option<StoredUsers>, apis: ServedApis) -> Self {
        Self {
            offered,
            stored,
            apis,
            questions: 0,
            chosen: None,
            challenge: None,
        }
    }

    /// After an error, send what is in `out` and close.
    pub fn handle(&mut self, frame: Bytes, out: &mut Vec<u8>) -> Result<Progress, SecurityError> {
        if let Some(choice) = self.chosen.filter(|choice| choice.is_bare) {
            let (progress, token) = self.judge(choice, &frame)?;
            out.extend((token.len() as u32).to_be_bytes());
            out.extend(token.as_bytes());
            return Ok(progress);
        }
        let (header, body) = RequestHeader::parse(&frame).map_err(|_| too_early("a frame"))?;
        let (header, body) = (header.response(), frame.slice(body.position()..));
        match (header.api_key, self.chosen) {
            (ApiKey::ApiVersions, None) if self.questions < API_VERSIONS_REQUESTS_MAX => {
                self.questions += 1;
                self.list_apis(header, out)
            }
            (ApiKey::SaslHandshake, None) => self.choose(header, &request(header, body)?, out),
            (ApiKey::SaslAuthenticate, Some(choice)) => {
                let request: SaslAuthenticateRequest = request(header, body)?;
                let judged = self.judge(choice, &request.auth_bytes);
                let response = SaslAuthenticateResponse::default();
                let response = match &judged {
                    Ok((_, token)) => response.with_auth_bytes(token.clone().into()),
                    // The same for every cause, so that it does not tell which names exist.
                    Err(_) => response
                        .with_error_code(ResponseError::SaslAuthenticationFailed.code())
                        .with_error_message(Some("Invalid username or password".into())),
                };
                reply(&response, header, out)?;
                judged.map(|(progress, _)| progress)
            }
            (other, _) => Err(too_early(&format!("{other:?}"))),
        }
    }

    fn list_apis(
        &self,
        mut header: ResponseHeader,
        out: &mut Vec<u8>,
    ) -> Result<Progress, SecurityError> {
        let own = OWN_APIS.map(|(key, highest)| {
            let api = ApiVersion::default().with_api_key(key as i16);
            api.with_max_version(highest)
        });
        let mut response = ApiVersionsResponse::default().with_api_keys((self.apis)());
        let is_own = |api: &ApiVersion| own.iter().any(|it| it.api_key == api.api_key);
        response.api_keys.retain(|api| !is_own(api));
        response.api_keys.extend(own);
        response.api_keys.sort_by_key(|api| api.api_key);
        let covers_this = |api: &ApiVersion| {
            api.api_key == ApiKey::ApiVersions as i16
                && (0..=api.max_version).contains(&header.version)
        };
        if !response.api_keys.iter().any(covers_this) {
            (response.error_code, header.version) = (ResponseError::UnsupportedVersion.code(), 0);
        }
        reply(&response, header, out).map(|()| Progress::Continues)
    }

    fn choose(
        &mut self,
        header: ResponseHeader,
        request: &SaslHandshakeRequest,
        out: &mut Vec<u8>,
    ) -> Result<Progress, SecurityError> {
        let names = self.offered.iter().map(|users| users.mechanism.name());
        let found = names.clone().position(|name| name == &*request.mechanism);
        let is_bare = header.version == 0;
        self.chosen = found.map(|mechanism| Choice { mechanism, is_bare });
        let response = SaslHandshakeResponse::default()
            .with_error_code(found.map_or(ResponseError::UnsupportedSaslMechanism.code(), |_| 0))
            .with_mechanisms(names.map(Into::into).collect());
        reply(&response, header, out)?;
        found.map(|_| Progress::Continues).ok_or_else(|| {
            SecurityError::sasl("it asked for a mechanism that is not in sasl.enabled.mechanisms")
        })
    }

    fn judge(&mut self, choice: Choice, token: &[u8]) -> Result<(Progress, String), SecurityError> {
        match self.offered[choice.mechanism].judge(
            token,
            self.challenge.take(),
            self.stored.as_ref(),
        )? {
            Verdict::Challenge(challenge, token) => {
                self.challenge = Some(challenge);
                Ok((Progress::Continues, token))
            }
            Verdict::Welcome { user, token } => Ok((Progress::Succeeded(Some(user)), token)),
        }
    }
}

pub(super) struct Client {
    pub credentials: Arc<Credentials>,
    /// How long the server lets the login last, if it has set a limit.
    pub lifetime: Option<Duration>,
    /// `None` until the server has agreed to the mechanism.
    attempt: Option<Attempt>,
}

impl Client {
    /// Puts the first request in `out`.
    pub fn new(credentials: Arc<Credentials>, out: &mut Vec<u8>) -> Self {
        let mechanism = credentials.mechanism.name().into();
        ask(
            &SaslHandshakeRequest::default().with_mechanism(mechanism),
            out,
        );
        Self {
            credentials,
            lifetime: None,
            attempt: None,
        }
    }

    pub fn handle(&mut self, frame: Bytes, out: &mut Vec<u8>) -> Result<Progress, SecurityError> {
        let Credentials {
            mechanism, login, ..
        } = &*self.credentials;
        let next = if let Some(attempt) = &self.attempt {
            let reply = response::<SaslAuthenticateRequest>(frame)?;
            // The server's message is left out: it could repeat our token.
            if reply.error_code != 0 {
                return Err(SecurityError::sasl(format!(
                    "the server refused the user {:?} with that password, under {}",
                    login.user,
                    mechanism.name()
                )));
            }
            let limit = u64::try_from(reply.session_lifetime_ms).ok();
            self.lifetime = limit.filter(|&ms| ms > 0).map(Duration::from_millis);
            self.credentials.answer(attempt, &reply.auth_bytes)?
        } else {
            let reply = response::<SaslHandshakeRequest>(frame)?;
            if reply.error_code == ResponseError::IllegalSaslState.code() {
                let why = "the listener has no SASL; does security.protocol match it?";
                return Err(SecurityError::sasl(why));
            }
            if reply.error_code != 0 {
                let offered: Vec<&str> = reply.mechanisms.iter().map(|it| it.as_str()).collect();
                return Err(SecurityError::sasl(format!(
                    "the server offers the mechanisms {offered:?}, not {}",
                    mechanism.name()
                )));
            }
            Some(self.credentials.begin())
        };
        let Some((attempt, token)) = next else {
            return Ok(Progress::Succeeded(None));
        };
        self.attempt = Some(attempt);
        ask(
            &SaslAuthenticateRequest::default().with_auth_bytes(token.into()),
            out,
        );
        Ok(Progress::Continues)
    }
}

fn too_early(what: &str) -> SecurityError {
    SecurityError::sasl(format!(
        "it sent {what} without logging in; check its security.protocol"
    ))
}

fn request<R: Api>(header: ResponseHeader, body: Bytes) -> Result<R, SecurityError> {
    guard::decode_request(body, header.version).map_err(SecurityError::sasl)
}

fn response<R: Api>(frame: Bytes) -> Result<R::Response, SecurityError> {
    let decoded = guard::decode_response::<R>(frame, CLIENT_VERSION);
    Ok(decoded.map_err(SecurityError::sasl)?.1)
}

fn reply(
    response: &impl Encodable,
    header: ResponseHeader,
    out: &mut Vec<u8>,
) -> Result<(), SecurityError> {
    out.extend(guard::encode_response(response, header).map_err(SecurityError::sasl)?);
    Ok(())
}

fn ask(request: &impl Api, out: &mut Vec<u8>) {
    let frame = guard::encode_request(request, CLIENT_VERSION, CORRELATION_ID, "acklog");
    out.extend(frame.expect("every field that is set is in this version"));
}
