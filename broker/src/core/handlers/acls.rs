//! DescribeAcls, CreateAcls and DeleteAcls.

use std::collections::BTreeSet;
use std::net::IpAddr;

use acklog_protocol::wire::ResponseHeader;
use acklog_replication::metadata::{
    AccessChange, Acl, AclEntry, PatternType, Permission, ResourceType, WILDCARD,
};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};
use kafka_protocol::protocol::StrBytes;

use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::forward::Outcome;
use crate::core::reply::{Failure, status, text, within_limit};
use crate::core::security::authorizer::{CLUSTER_NAME, OPERATIONS};

/// In a filter, the code that stands for every value.
const ANY: i8 = 1;
/// In a filter, the pattern type that selects every ACL that covers the name.
const MATCH: i8 = 2;
/// Each filter is a walk over all ACLs.
const MAX_FILTERS: usize = 1_000;
const RESOURCE_TYPES: [ResourceType; 6] = {
    use ResourceType::*;
    [
        Topic,
        Group,
        Cluster,
        TransactionalId,
        DelegationToken,
        User,
    ]
};

pub(crate) fn describe_acls(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: DescribeAclsRequest,
) -> Result<Outcome, Close> {
    let filter = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let found = select(cluster, &filter);
    let (code, message) = status(&found);
    let found = found.unwrap_or_default();
    let key = |acl: &Acl| (acl.resource_type, acl.pattern_type);
    let resources = found
        .chunk_by(|a, b| key(a) == key(b) && a.name == b.name)
        .map(|acls| {
            let entries = acls.iter().map(|Acl { entry, .. }| {
                AclDescription::default()
                    .with_principal(text(&entry.principal))
                    .with_host(text(&entry.host))
                    .with_operation(entry.operation as i8)
                    .with_permission_type(entry.permission as i8)
            });
            DescribeAclsResource::default()
                .with_resource_type(acls[0].resource_type as i8)
                .with_resource_name(text(&acls[0].name))
                .with_pattern_type(acls[0].pattern_type as i8)
                .with_acls(entries.collect())
        });
    let response = DescribeAclsResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_resources(resources.collect());
    Outcome::reply(&response, header)
}

pub(crate) fn create_acls(
    cluster: &ClusterView<'_>,
    _: ResponseHeader,
    request: CreateAclsRequest,
) -> Result<Outcome, Close> {
    let check = |creation| require_authorizer(cluster).and_then(|()| acl(creation));
    let changes = request
        .creations
        .iter()
        .map(|it| check(it).map(AccessChange::AddAcl));
    Outcome::change_access(cluster, changes.collect(), |outcomes| {
        let results = outcomes.iter().map(status).map(|(code, message)| {
            (AclCreationResult::default().with_error_code(code)).with_error_message(message)
        });
        CreateAclsResponse::default().with_results(results.collect())
    })
}

/// The filters select from what this broker knows, and the controller removes exactly those.
pub(crate) fn delete_acls(
    cluster: &ClusterView<'_>,
    _: ResponseHeader,
    request: DeleteAclsRequest,
) -> Result<Outcome, Close> {
    // An ACL that several filters select is listed for the first, so the reply has a bound.
    let mut seen = BTreeSet::new();
    let selected = request.filters.iter().enumerate().map(|(place, filter)| {
        within_limit(place, MAX_FILTERS, "filters")?;
        let mut acls = select(cluster, filter)?;
        acls.retain(|acl| seen.insert(acl.clone()));
        Ok(acls)
    });
    let selected: Vec<Result<Vec<Acl>, Failure>> = selected.collect();
    let changes = selected
        .iter()
        .map(|it| it.clone().map(AccessChange::RemoveAcls));
    Outcome::change_access(cluster, changes.collect(), |outcomes| {
        let results = outcomes.into_iter().zip(selected).map(|(outcome, acls)| {
            let (code, message) = status(&outcome);
            let removed = outcome
                .and(acls)
                .unwrap_or_default()
                .into_iter()
                .map(|acl| {
                    (DeleteAclsMatchingAcl::default().with_error_message(None))
                        .with_resource_type(acl.resource_type as i8)
                        .with_resource_name(acl.name.into())
                        .with_pattern_type(acl.pattern_type as i8)
                        .with_principal(acl.entry.principal.into())
                        .with_host(acl.entry.host.into())
                        .with_operation(acl.entry.operation as i8)
                        .with_permission_type(acl.entry.permission as i8)
                });
            (DeleteAclsFilterResult::default().with_error_code(code))
                .with_error_message(message)
                .with_matching_acls(removed.collect())
        });
        DeleteAclsResponse::default().with_filter_results(results.collect())
    })
}

fn require_authorizer(cluster: &ClusterView<'_>) -> Result<(), Failure> {
    let why = "This broker checks no ACLs. Set \
               authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer.";
    let disabled = || Failure::new(ResponseError::SecurityDisabled, why);
    cluster
        .settings
        .authorizer
        .as_ref()
        .map(drop)
        .ok_or_else(disabled)
}

fn acl(creation: &AclCreation) -> Result<Acl, Failure> {
    let invalid = |what: &str| Failure::invalid_request(format!("An ACL needs {what}."));
    let resource_type = RESOURCE_TYPES
        .into_iter()
        .find(|&it| it as i8 == creation.resource_type);
    let pattern_type = [PatternType::Literal, PatternType::Prefixed]
        .into_iter()
        .find(|&it| it as i8 == creation.resource_pattern_type);
    let operation = OPERATIONS
        .into_iter()
        .find(|&it| it as i8 == creation.operation);
    let permission = [Permission::Deny, Permission::Allow]
        .into_iter()
        .find(|&it| it as i8 == creation.permission_type);
    let acl = Acl {
        resource_type: resource_type.ok_or_else(|| invalid("one resource type"))?,
        pattern_type: pattern_type.ok_or_else(|| invalid("a literal or a prefixed pattern"))?,
        name: creation.resource_name.to_string(),
        entry: AclEntry {
            principal: creation.principal.to_string(),
            host: creation.host.to_string(),
            operation: operation.ok_or_else(|| invalid("one operation, or All"))?,
            permission: permission.ok_or_else(|| invalid("to allow or to deny"))?,
        },
    };
    if acl.name.is_empty() {
        Err(invalid("a resource name"))
    } else if acl.resource_type == ResourceType::Cluster && acl.name != CLUSTER_NAME {
        Err(invalid("the name kafka-cluster for the cluster"))
    } else if !acl.entry.principal.contains(':') {
        Err(invalid("a principal such as User:alice"))
    } else if acl.entry.host != WILDCARD && acl.entry.host.parse::<IpAddr>().is_err() {
        // Kafka stores it, and it then matches nobody. A denial would fail in silence.
        Err(invalid(
            "an IP address or * as its host, not a name or a range",
        ))
    } else {
        Ok(acl)
    }
}

fn select(cluster: &ClusterView<'_>, filter: &DeleteAclsFilter) -> Result<Vec<Acl>, Failure> {
    require_authorizer(cluster)?;
    let codes = [
        filter.resource_type_filter,
        filter.pattern_type_filter,
        filter.operation,
        filter.permission_type,
    ];
    if codes.iter().any(|&code| code < ANY) {
        return Err(Failure::invalid_request(
            "The filter has a code that means unknown.",
        ));
    }
    let is = |wanted: i8, code: i8| wanted == ANY || wanted == code;
    let is_text = |wanted: &Option<StrBytes>, text: &str| {
        wanted.as_ref().is_none_or(|it| it.as_str() == text)
    };
    let mut found = Vec::new();
    for (resource_type, pattern_type, name, entries) in cluster.image.access().acls() {
        let fits = match (
            filter.pattern_type_filter,
            &filter.resource_name_filter,
            pattern_type,
        ) {
            (MATCH, None, _) => true,
            (MATCH, Some(wanted), PatternType::Literal) => {
                name == wanted.as_str() || name == WILDCARD
            }
            (MATCH, Some(wanted), PatternType::Prefixed) => wanted.starts_with(name),
            (code, wanted, _) => is(code, pattern_type as i8) && is_text(wanted, name),
        };
        if !fits || !is(filter.resource_type_filter, resource_type as i8) {
            continue;
        }
        let entries = entries.iter().filter(|entry| {
            is_text(&filter.principal_filter, &entry.principal)
                && is_text(&filter.host_filter, &entry.host)
                && is(filter.operation, entry.operation as i8)
                && is(filter.permission_type, entry.permission as i8)
        });
        found.extend(entries.map(|entry| Acl {
            resource_type,
            pattern_type,
            name: name.to_owned(),
            entry: entry.clone(),
        }));
    }
    Ok(found)
}
