//! Decides from the ACLs whether a request's principal may do something, as Kafka's
//! `StandardAuthorizer` does.

use std::collections::BTreeSet;
use std::net::IpAddr;

use acklog_replication::metadata::{
    AclEntry, Image, Operation, PatternType, Permission, ResourceType, WILDCARD,
};

use crate::core::cluster_view::ClusterView;

/// The name of the one resource of type `Cluster`.
pub(crate) const CLUSTER_NAME: &str = "kafka-cluster";

/// For a principal whose rights are limited.
#[derive(Clone, Copy)]
pub(crate) struct Authorizer<'a> {
    pub(crate) image: &'a Image,
    user: &'a str,
    address: IpAddr,
    allows_without_acls: bool,
}

/// Such a principal, kept for checks after its request has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Subject {
    user: String,
    address: IpAddr,
    allows_without_acls: bool,
}

impl Subject {
    pub(crate) fn authorizer<'a>(&'a self, image: &'a Image) -> Authorizer<'a> {
        Authorizer {
            image,
            user: &self.user,
            address: self.address,
            allows_without_acls: self.allows_without_acls,
        }
    }
}

impl<'a> Authorizer<'a> {
    /// `None` if everything is allowed: there is no authorizer, or this is a super user.
    #[inline]
    pub(crate) fn of(cluster: &ClusterView<'a>) -> Option<Self> {
        let settings = cluster.settings.authorizer.as_ref()?;
        let principal = cluster.context.principal.as_deref();
        (!settings.super_users.contains(principal)).then(|| Self {
            image: cluster.image,
            user: cluster.context.user(),
            address: cluster.context.address.ip().to_canonical(),
            allows_without_acls: settings.allows_without_acls,
        })
    }

    pub(crate) fn subject(&self) -> Subject {
        Subject {
            user: self.user.to_owned(),
            address: self.address,
            allows_without_acls: self.allows_without_acls,
        }
    }

    pub(crate) fn topic(&self, operation: Operation, name: &str) -> bool {
        self.allows(operation, ResourceType::Topic, name)
    }

    pub(crate) fn group(&self, operation: Operation, id: &str) -> bool {
        self.allows(operation, ResourceType::Group, id)
    }

    pub(crate) fn transaction(&self, operation: Operation, id: &str) -> bool {
        self.allows(operation, ResourceType::TransactionalId, id)
    }

    pub(crate) fn cluster(&self, operation: Operation) -> bool {
        self.allows(operation, ResourceType::Cluster, CLUSTER_NAME)
    }

    /// Whether the operation is allowed on some topic, existing or not.
    pub(crate) fn any_topic(&self, operation: Operation) -> bool {
        let mut patterns = self.image.access().acls();
        let opens_some = |(resource, pattern, name, entries): (_, _, &str, &BTreeSet<AclEntry>)| {
            // No real topic has such a name, so only prefixes and the wildcard can deny it.
            let example = match pattern {
                PatternType::Prefixed => format!("{name}{WILDCARD}"),
                PatternType::Literal => name.to_owned(),
            };
            resource == ResourceType::Topic
                && entries.iter().any(|entry| self.is_subject_of(entry))
                && self.topic(operation, &example)
        };
        self.topic(operation, WILDCARD) || patterns.any(opens_some)
    }

    /// Narrows an `authorized_operations` field, which has a bit for each operation by its code.
    /// One that was not asked for is left alone.
    pub(crate) fn narrow(&self, bits: &mut i32, resource_type: ResourceType, name: &str) {
        for operation in OPERATIONS {
            let bit = 1 << operation as u8;
            if *bits & bit != 0 && !self.allows(operation, resource_type, name) {
                *bits &= !bit;
            }
        }
    }

    /// Any matching denial wins over any matching grant.
    fn allows(&self, operation: Operation, resource_type: ResourceType, name: &str) -> bool {
        let (mut is_covered, mut is_granted) = (false, false);
        for entry in self.image.access().acls_for(resource_type, name) {
            is_covered = true;
            let is_named = [operation, Operation::All].contains(&entry.operation);
            match entry.permission {
                Permission::Deny if is_named && self.is_subject_of(entry) => return false,
                Permission::Allow if is_named || implies(entry.operation, operation) => {
                    is_granted = is_granted || self.is_subject_of(entry);
                }
                _ => {}
            }
        }
        is_granted || (!is_covered && self.allows_without_acls)
    }

    fn is_subject_of(&self, entry: &AclEntry) -> bool {
        let user = entry.principal.strip_prefix("User:");
        let is_address = |host: IpAddr| host.to_canonical() == self.address;
        user.is_some_and(|user| user == self.user || user == WILDCARD)
            && (entry.host == WILDCARD || entry.host.parse().is_ok_and(is_address))
    }
}

/// All that an ACL can name.
pub(crate) const OPERATIONS: [Operation; 14] = {
    use Operation::*;
    [
        All,
        Read,
        Write,
        Create,
        Delete,
        Alter,
        Describe,
        ClusterAction,
        DescribeConfigs,
        AlterConfigs,
        IdempotentWrite,
        CreateTokens,
        DescribeTokens,
        TwoPhaseCommit,
    ]
};

fn implies(granted: Operation, wanted: Operation) -> bool {
    use Operation::*;
    matches!(
        (granted, wanted),
        (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
    )
}
