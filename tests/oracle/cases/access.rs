//! SCRAM users and quotas, and the ACL and SASL APIs on a broker that has neither.

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::*;

use super::Cases;
use crate::acls;
use crate::probe::Probe;
use crate::requests::text;

const PRODUCE: &str = "producer_byte_rate";
const CONSUME: &str = "consumer_byte_rate";

pub(super) fn add(cases: &mut Cases) {
    cases.add_versions(
        "acls-disabled",
        ApiKey::DescribeAcls,
        1..=3,
        acls::ask_each_api,
    );
    cases.add_versions(
        "sasl-handshake-not-due",
        ApiKey::SaslHandshake,
        0..=1,
        |probe, version| {
            probe.ask(
                &SaslHandshakeRequest::default().with_mechanism("PLAIN".into()),
                version,
            );
            probe.check_connection();
        },
    );
    cases.add_versions(
        "sasl-authenticate-not-due",
        ApiKey::SaslAuthenticate,
        0..=2,
        |probe, version| {
            probe.ask(&SaslAuthenticateRequest::default(), version);
            probe.check_connection();
        },
    );
    add_quotas(cases);
    add_users(cases);
}

fn add_quotas(cases: &mut Cases) {
    cases.add_versions(
        "quota-life",
        ApiKey::AlterClientQuotas,
        0..=1,
        |probe, version| {
            let name = probe.name.clone();
            let (user, both) = (
                [("user", Some(&*name))],
                [("user", Some(&*name)), ("client-id", None)],
            );
            probe.ask(
                &set(&user, &[(PRODUCE, Some(1.0))]).with_validate_only(true),
                version,
            );
            probe.ask(
                &set(&user, &[(PRODUCE, Some(1e6)), (CONSUME, Some(2e6))]),
                version,
            );
            probe.ask(&set(&both, &[(CONSUME, Some(3e6))]), version);
            wait_for_rates(probe, 3);
            probe.ask(&quotas_of(&name), version);
            probe.ask(&quotas_of(&name).with_strict(true), version);
            for match_type in [1, 2] {
                let mut request = quotas_of(&name);
                request
                    .components
                    .push(component("client-id", match_type, None));
                probe.ask(&request, version);
            }
            probe.ask(&set(&user, &[(PRODUCE, None), (CONSUME, None)]), version);
            probe.ask(&set(&both, &[(CONSUME, None)]), version);
            wait_for_rates(probe, 0);
        },
    );
    cases.add("quota-invalid", |probe| {
        let user = [("user", Some("quota-invalid"))];
        for rate in [0.0, -1.0, 1.5] {
            probe.ask(&set(&user, &[(PRODUCE, Some(rate))]), 1);
        }
        probe.ask(&set(&user, &[("colour", Some(1.0))]), 1);
        probe.ask(
            &set(&user, &[(PRODUCE, Some(1.0)), (PRODUCE, Some(2.0))]),
            1,
        );
        for entity in [&[][..], &[("user", Some(""))], &[("team", Some("a"))]] {
            probe.ask(&set(entity, &[(PRODUCE, Some(1.0))]), 1);
        }
        for wrong in [
            component("user", 0, None),
            component("user", 7, None),
            component("team", 2, None),
        ] {
            probe.ask(
                &DescribeClientQuotasRequest::default().with_components(vec![wrong]),
                1,
            );
        }
    });
    cases.add("quota-of-request-time", |probe| {
        let request = set(
            &[("user", Some("quota-of-request-time"))],
            &[("request_percentage", Some(50.0))],
        );
        probe.ask(&request.with_validate_only(true), 1);
    });
}

fn add_users(cases: &mut Cases) {
    cases.add("scram-life", |probe| {
        let name = probe.name.clone();
        probe.ask(&users(&[&name]), 0);
        for (mechanism, count) in [(1, 1), (2, 2)] {
            probe.ask(&upsert(&name, mechanism, 4_096 * count), 0);
            wait_for_credentials(probe, count as usize);
        }
        probe.ask(&users(&[&name]), 0);
        probe.ask(&users(&[&name, &name]), 0);
        for (mechanism, count) in [(1, 1), (1, 1), (2, 0)] {
            let deletion = ScramCredentialDeletion::default().with_name(text(&name));
            let deletions = vec![deletion.with_mechanism(mechanism)];
            probe.ask(
                &AlterUserScramCredentialsRequest::default().with_deletions(deletions),
                0,
            );
            wait_for_credentials(probe, count);
        }
    });
    cases.add("scram-invalid", |probe| {
        for (name, mechanism, iterations) in [
            ("", 1, 4_096),
            ("u", 0, 4_096),
            ("u", 1, 4_095),
            ("u", 2, 16_385),
        ] {
            probe.ask(&upsert(name, mechanism, iterations), 0);
        }
        let mut twice = upsert("u", 1, 4_096);
        twice.upsertions.extend(upsert("u", 2, 4_096).upsertions);
        probe.ask(&twice, 0);
    });
}

fn set(entity: &[(&str, Option<&str>)], rates: &[(&str, Option<f64>)]) -> AlterClientQuotasRequest {
    let parts = entity.iter().map(|&(kind, name)| {
        (EntityData::default().with_entity_type(text(kind))).with_entity_name(name.map(text))
    });
    let ops = rates.iter().map(|&(key, rate)| {
        (OpData::default().with_key(text(key)))
            .with_value(rate.unwrap_or_default())
            .with_remove(rate.is_none())
    });
    let entry = EntryData::default().with_entity(parts.collect());
    AlterClientQuotasRequest::default().with_entries(vec![entry.with_ops(ops.collect())])
}

fn component(kind: &str, match_type: i8, name: Option<&str>) -> ComponentData {
    (ComponentData::default().with_entity_type(text(kind)))
        .with_match_type(match_type)
        .with_match(name.map(text))
}

fn quotas_of(user: &str) -> DescribeClientQuotasRequest {
    DescribeClientQuotasRequest::default().with_components(vec![component("user", 0, Some(user))])
}

fn wait_for_rates(probe: &mut Probe, count: usize) {
    let request = quotas_of(&probe.name);
    probe.wait_until("the quotas", |probe| {
        let entries = probe.prepare(&request, 1).entries.into_iter().flatten();
        entries.map(|it| it.values.len()).sum::<usize>() == count
    });
}

fn users(names: &[&str]) -> DescribeUserScramCredentialsRequest {
    let users = names
        .iter()
        .map(|name| UserName::default().with_name(text(name)));
    DescribeUserScramCredentialsRequest::default().with_users(Some(users.collect()))
}

fn upsert(name: &str, mechanism: i8, iterations: i32) -> AlterUserScramCredentialsRequest {
    let upsertion = (ScramCredentialUpsertion::default().with_name(text(name)))
        .with_mechanism(mechanism)
        .with_iterations(iterations)
        .with_salt("salt".into())
        .with_salted_password(vec![7; 32].into());
    AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion])
}

fn wait_for_credentials(probe: &mut Probe, count: usize) {
    let request = users(&[&probe.name]);
    probe.wait_until("the credentials", |probe| {
        probe.prepare(&request, 0).results[0].credential_infos.len() == count
    });
}
