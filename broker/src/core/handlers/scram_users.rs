//! DescribeUserScramCredentials and AlterUserScramCredentials.

use std::ops::RangeInclusive;

use acklog_protocol::security::{ScramCredential, ScramMechanism};
use acklog_protocol::wire::ResponseHeader;
use acklog_replication::metadata::AccessChange;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};

use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::forward::Outcome;
use crate::core::reply::{Failure, distinct, status, text};

/// Kafka's range.
const ITERATIONS: RangeInclusive<i32> = 4_096..=16_384;
/// The salt is sent to whoever names the user, before the login.
const MAX_SALT_BYTES: usize = 1 << 10;

pub(crate) fn describe_users(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: DescribeUserScramCredentialsRequest,
) -> Result<Outcome, Close> {
    let users = cluster.image.access().scram_users();
    let names = match request.users.filter(|named| !named.is_empty()) {
        Some(named) => named.into_iter().map(|user| user.name).collect(),
        None => users.keys().map(|name| text(name)).collect(),
    };
    let results = distinct(names, Clone::clone)
        .into_iter()
        .map(|(name, is_repeated)| {
            let found = match users.get(name.as_str()) {
                _ if is_repeated => Err(repeated()),
                Some(credentials) => Ok(credentials),
                None => Err(Failure::new(
                    Code::ResourceNotFound,
                    "There is no such stored user.",
                )),
            };
            let (code, message) = status(&found);
            let infos = found.into_iter().flatten().map(|(&mechanism, credential)| {
                (CredentialInfo::default().with_mechanism(mechanism as i8))
                    .with_iterations(credential.iterations as i32)
            });
            (DescribeUserScramCredentialsResult::default().with_user(name))
                .with_error_code(code)
                .with_error_message(message)
                .with_credential_infos(infos.collect())
        });
    let response = DescribeUserScramCredentialsResponse::default().with_error_message(None);
    Outcome::reply(&response.with_results(results.collect()), header)
}

pub(crate) fn alter_users(
    cluster: &ClusterView<'_>,
    _: ResponseHeader,
    request: AlterUserScramCredentialsRequest,
) -> Result<Outcome, Close> {
    let deletions = request
        .deletions
        .iter()
        .map(|it| (&it.name, it.mechanism, None));
    let upsertions = request
        .upsertions
        .iter()
        .map(|it| (&it.name, it.mechanism, Some(it)));
    let asked = distinct(deletions.chain(upsertions).collect(), |it| it.0.clone());
    let changes = asked
        .iter()
        .map(|&((name, mechanism, new), is_repeated)| match is_repeated {
            true => Err(repeated()),
            false => change(cluster, name, mechanism, new),
        });
    // They are copied, so that the salted passwords in the request are not kept.
    let names: Vec<_> = asked.iter().map(|((name, ..), _)| text(name)).collect();
    Outcome::change_access(cluster, changes.collect(), |outcomes| {
        let results =
            names
                .into_iter()
                .zip(outcomes.iter().map(status))
                .map(|(name, (code, message))| {
                    (AlterUserScramCredentialsResult::default().with_user(name))
                        .with_error_code(code)
                        .with_error_message(message)
                });
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    })
}

fn change(
    cluster: &ClusterView<'_>,
    name: &str,
    mechanism: i8,
    new: Option<&ScramCredentialUpsertion>,
) -> Result<AccessChange, Failure> {
    let unacceptable = |why: &str| Err(Failure::new(Code::UnacceptableCredential, why));
    if name.is_empty() {
        return unacceptable("A user's name cannot be empty.");
    }
    let Some(mechanism) = ScramMechanism::ALL
        .into_iter()
        .find(|&it| it as i8 == mechanism)
    else {
        let why = "The mechanism is SCRAM-SHA-256 or SCRAM-SHA-512.";
        return Err(Failure::new(Code::UnsupportedSaslMechanism, why));
    };
    let stored = cluster.image.access().scram_users().get(name);
    let credential = match new {
        None if stored.is_some_and(|it| it.contains_key(&mechanism)) => None,
        None => {
            let why = "The user has no stored credential for that mechanism.";
            return Err(Failure::new(Code::ResourceNotFound, why));
        }
        Some(new) if !ITERATIONS.contains(&new.iterations) => {
            return unacceptable("The iterations must be from 4096 to 16384.");
        }
        Some(new) if new.salt.len() > MAX_SALT_BYTES => {
            return unacceptable("A salt has at most 1024 bytes.");
        }
        Some(new) => {
            let iterations = new.iterations as u32;
            Some(ScramCredential::new(
                mechanism,
                &new.salted_password,
                &new.salt,
                iterations,
            ))
        }
    };
    Ok(AccessChange::SetScramCredential(
        name.to_owned(),
        mechanism,
        credential,
    ))
}

fn repeated() -> Failure {
    Failure::new(
        Code::DuplicateResource,
        "The request names this user twice.",
    )
}
