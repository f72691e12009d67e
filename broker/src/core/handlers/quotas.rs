//! DescribeClientQuotas and AlterClientQuotas.

use std::collections::BTreeMap;

use acklog_protocol::wire::ResponseHeader;
use acklog_replication::config::excerpt;
use acklog_replication::metadata::{AccessChange, EntityName, QuotaEntity, QuotaKind};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, alter_client_quotas_request as asked,
    alter_client_quotas_response as altered, describe_client_quotas_response as described,
};

use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::forward::Outcome;
use crate::core::reply::{Failure, status, text};

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const IP: &str = "ip";
const KINDS: [(QuotaKind, &str); 2] = [
    (QuotaKind::ProducerByteRate, "producer_byte_rate"),
    (QuotaKind::ConsumerByteRate, "consumer_byte_rate"),
];

/// What a filter asks of one part of an entity.
enum Wanted {
    Exactly(EntityName),
    Any,
}

pub(crate) fn describe_quotas(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: DescribeClientQuotasRequest,
) -> Result<Outcome, Close> {
    let filter = filter(&request);
    let (code, message) = status(&filter);
    let entries = filter.ok().map(|filter| {
        let fits = |entity: &QuotaEntity| {
            let mut parts = parts(entity).into_iter();
            !filter.contains_key(IP)
                && parts.all(|(kind, name)| match filter.get(kind) {
                    Some(Wanted::Exactly(wanted)) => name == Some(wanted),
                    Some(Wanted::Any) => name.is_some(),
                    None => name.is_none() || !request.strict,
                })
        };
        let found = cluster
            .image
            .access()
            .quotas()
            .iter()
            .filter(|(it, _)| fits(it));
        found
            .map(|(entity, rates)| describe(entity, rates))
            .collect()
    });
    let response = DescribeClientQuotasResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_entries(entries);
    Outcome::reply(&response, header)
}

pub(crate) fn alter_quotas(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: AlterClientQuotasRequest,
) -> Result<Outcome, Close> {
    let changes: Vec<_> = request.entries.iter().map(change).collect();
    let respond = |statuses: Vec<(i16, _)>| {
        let entries = request
            .entries
            .into_iter()
            .zip(statuses)
            .map(|(entry, (code, message))| {
                let entity = entry.entity.into_iter().map(|part| {
                    (altered::EntityData::default().with_entity_type(part.entity_type))
                        .with_entity_name(part.entity_name)
                });
                (altered::EntryData::default().with_entity(entity.collect()))
                    .with_error_code(code)
                    .with_error_message(message)
            });
        AlterClientQuotasResponse::default().with_entries(entries.collect())
    };
    if request.validate_only {
        return Outcome::reply(&respond(changes.iter().map(status).collect()), header);
    }
    Outcome::change_access(cluster, changes, |outcomes| {
        respond(outcomes.iter().map(status).collect())
    })
}

fn parts(entity: &QuotaEntity) -> [(&'static str, Option<&EntityName>); 2] {
    [
        (USER, entity.user.as_ref()),
        (CLIENT_ID, entity.client_id.as_ref()),
    ]
}

fn describe(entity: &QuotaEntity, rates: &BTreeMap<QuotaKind, u64>) -> described::EntryData {
    let parts = parts(entity).into_iter().filter_map(|(kind, name)| {
        let name = match name? {
            EntityName::Default => None,
            EntityName::Named(name) => Some(text(name)),
        };
        Some(
            (described::EntityData::default().with_entity_type(kind.into())).with_entity_name(name),
        )
    });
    let values = KINDS.into_iter().filter_map(|(kind, key)| {
        let value = described::ValueData::default().with_key(key.into());
        Some(value.with_value(*rates.get(&kind)? as f64))
    });
    (described::EntryData::default().with_entity(parts.collect())).with_values(values.collect())
}

fn filter(request: &DescribeClientQuotasRequest) -> Result<BTreeMap<&str, Wanted>, Failure> {
    let mut filter = BTreeMap::new();
    for part in &request.components {
        let kind = part.entity_type.as_str();
        let wanted = match (part.match_type, &part._match) {
            _ if kind.is_empty() => Err("A filter needs an entity type."),
            _ if ![USER, CLIENT_ID, IP].contains(&kind) => {
                let why = format!(
                    "There are no quotas for entities of type {:?}.",
                    excerpt(kind)
                );
                return Err(Failure::new(ResponseError::UnsupportedVersion, why));
            }
            (0, Some(name)) => Ok(Wanted::Exactly(EntityName::Named(name.to_string()))),
            (1, None) => Ok(Wanted::Exactly(EntityName::Default)),
            (2, None) => Ok(Wanted::Any),
            _ => Err("A filter has a name with match type 0, and none with 1 or 2."),
        };
        if filter
            .insert(kind, wanted.map_err(Failure::invalid_request)?)
            .is_some()
        {
            return Err(Failure::repeated(kind));
        }
    }
    if filter.contains_key(IP) && filter.len() > 1 {
        return Err(Failure::invalid_request(
            "A filter for addresses has no other part.",
        ));
    }
    Ok(filter)
}

fn change(entry: &asked::EntryData) -> Result<AccessChange, Failure> {
    let (mut user, mut client_id) = (None, None);
    for part in &entry.entity {
        let slot = match part.entity_type.as_str() {
            USER => &mut user,
            CLIENT_ID => &mut client_id,
            _ => {
                let why = "Quotas are for a user, a client-id or both. For addresses, there is \
                           the broker setting max.connections.per.ip.";
                return Err(Failure::invalid_request(why));
            }
        };
        let name = match part.entity_name.as_deref() {
            None => EntityName::Default,
            Some("") => {
                return Err(Failure::invalid_request(
                    "An entity's name cannot be empty.",
                ));
            }
            Some(name) => EntityName::Named(name.to_owned()),
        };
        if slot.replace(name).is_some() {
            return Err(Failure::repeated(&part.entity_type));
        }
    }
    if entry.entity.is_empty() {
        return Err(Failure::invalid_request(
            "A quota needs a user or a client-id.",
        ));
    }
    let mut rates = Vec::new();
    for op in &entry.ops {
        let Some(&(kind, key)) = KINDS.iter().find(|(_, key)| *key == op.key.as_str()) else {
            return Err(Failure::invalid_request(format!(
                "acklog has the quotas producer_byte_rate and consumer_byte_rate, not {:?}.",
                excerpt(&op.key)
            )));
        };
        if rates.iter().any(|&(other, _)| other == kind) {
            return Err(Failure::repeated(key));
        }
        let is_rate = (1.0..=i64::MAX as f64).contains(&op.value) && op.value.fract() == 0.0;
        if !op.remove && !is_rate {
            return Err(Failure::invalid_request(format!(
                "{key} is a whole number above 0."
            )));
        }
        rates.push((kind, (!op.remove).then_some(op.value as u64)));
    }
    Ok(AccessChange::SetQuotas(
        QuotaEntity { user, client_id },
        rates,
    ))
}
