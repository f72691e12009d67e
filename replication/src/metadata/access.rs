//! Who may do what, and how much: ACLs, SCRAM users and client quotas, in Kafka's model.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use acklog_protocol::security::{ScramCredential, ScramMechanism};
use serde::{Deserialize, Serialize};

/// The name of an ACL that covers every resource of its type, and the host of one for any address.
pub const WILDCARD: &str = "*";

/// Each variant of these enums has Kafka's code for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ResourceType {
    Topic = 2,
    Group = 3,
    Cluster = 4,
    TransactionalId = 5,
    DelegationToken = 6,
    User = 7,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PatternType {
    Literal = 3,
    Prefixed = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Operation {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
    CreateTokens = 13,
    DescribeTokens = 14,
    TwoPhaseCommit = 15,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Permission {
    Deny = 2,
    Allow = 3,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub resource_type: ResourceType,
    pub pattern_type: PatternType,
    /// Never empty.
    pub name: String,
    pub entry: AclEntry,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AclEntry {
    /// Such as `User:alice`, or `User:*` for everybody.
    pub principal: String,
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

/// The clients that a quota is for. At least one part is given.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QuotaEntity {
    pub user: Option<EntityName>,
    pub client_id: Option<EntityName>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EntityName {
    /// Any name that has no quota of its own.
    Default,
    Named(String),
}

/// Bytes a second, on each broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QuotaKind {
    ProducerByteRate,
    ConsumerByteRate,
}

/// One item of an admin request. The broker has checked it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AccessChange {
    AddAcl(Acl),
    RemoveAcls(Vec<Acl>),
    /// `None` deletes the credential.
    SetScramCredential(String, ScramMechanism, Option<ScramCredential>),
    /// `None` removes that rate.
    SetQuotas(QuotaEntity, Vec<(QuotaKind, Option<u64>)>),
}

type AclsByName = BTreeMap<String, BTreeSet<AclEntry>>;

/// No map in it has an empty value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessControl {
    acls: BTreeMap<(ResourceType, PatternType), AclsByName>,
    scram_users: BTreeMap<String, BTreeMap<ScramMechanism, ScramCredential>>,
    quotas: BTreeMap<QuotaEntity, BTreeMap<QuotaKind, u64>>,
}

impl AccessControl {
    /// The entries of every ACL that covers a resource. The cost follows their number, not that of
    /// all ACLs.
    pub fn acls_for<'a>(
        &'a self,
        resource_type: ResourceType,
        name: &'a str,
    ) -> impl Iterator<Item = &'a AclEntry> {
        let literal = self.acls.get(&(resource_type, PatternType::Literal));
        let literal = [name, WILDCARD].map(|name| literal?.get(name));
        let prefixed = self.acls.get(&(resource_type, PatternType::Prefixed));
        let prefixed = prefixed
            .into_iter()
            .flat_map(move |it| prefixes_of(name, it));
        literal.into_iter().flatten().chain(prefixed).flatten()
    }

    /// Each resource pattern with its entries.
    pub fn acls(
        &self,
    ) -> impl Iterator<Item = (ResourceType, PatternType, &str, &BTreeSet<AclEntry>)> {
        self.acls
            .iter()
            .flat_map(|(&(resource, pattern), by_name)| {
                let named = by_name.iter();
                named.map(move |(name, entries)| (resource, pattern, name.as_str(), entries))
            })
    }

    pub fn scram_users(&self) -> &BTreeMap<String, BTreeMap<ScramMechanism, ScramCredential>> {
        &self.scram_users
    }

    pub fn quotas(&self) -> &BTreeMap<QuotaEntity, BTreeMap<QuotaKind, u64>> {
        &self.quotas
    }

    pub(super) fn apply(&mut self, change: AccessChange) {
        match change {
            AccessChange::AddAcl(acl) => {
                let by_name = self.acls.entry((acl.resource_type, acl.pattern_type));
                let entries = by_name.or_default().entry(acl.name).or_default();
                entries.insert(acl.entry);
            }
            AccessChange::RemoveAcls(acls) => {
                for acl in acls {
                    let by_name = self.acls.entry((acl.resource_type, acl.pattern_type));
                    let by_name = by_name.or_default();
                    let entries = by_name.entry(acl.name.clone()).or_default();
                    entries.remove(&acl.entry);
                    if entries.is_empty() {
                        by_name.remove(&acl.name);
                    }
                }
                self.acls.retain(|_, by_name| !by_name.is_empty());
            }
            AccessChange::SetScramCredential(user, mechanism, credential) => {
                set(&mut self.scram_users, user, [(mechanism, credential)]);
            }
            AccessChange::SetQuotas(entity, rates) => set(&mut self.quotas, entity, rates),
        }
    }
}

impl AccessChange {
    /// Whether it can make the metadata larger.
    pub(crate) fn adds(&self) -> bool {
        match self {
            Self::AddAcl(_) => true,
            Self::RemoveAcls(_) => false,
            Self::SetScramCredential(.., credential) => credential.is_some(),
            Self::SetQuotas(_, rates) => rates.iter().any(|(_, rate)| rate.is_some()),
        }
    }
}

/// Walks down the sorted names, and skips at once those that cannot be a prefix.
fn prefixes_of<'a>(
    name: &'a str,
    by_name: &'a AclsByName,
) -> impl Iterator<Item = &'a BTreeSet<AclEntry>> {
    let mut bound = Bound::Included(name);
    std::iter::from_fn(move || {
        loop {
            let mut below = by_name.range::<str, _>((Bound::Unbounded, bound));
            let (candidate, entries) = below.next_back()?;
            if name.starts_with(candidate.as_str()) {
                bound = Bound::Excluded(candidate);
                return Some(entries);
            }
            let shared = name
                .bytes()
                .zip(candidate.bytes())
                .take_while(|(a, b)| a == b);
            bound = Bound::Included(&name[..name.floor_char_boundary(shared.count())]);
        }
    })
}

fn set<Outer: Clone + Ord, Inner: Ord, Value>(
    maps: &mut BTreeMap<Outer, BTreeMap<Inner, Value>>,
    key: Outer,
    values: impl IntoIterator<Item = (Inner, Option<Value>)>,
) {
    let map = maps.entry(key.clone()).or_default();
    for (inner, value) in values {
        match value {
            Some(value) => map.insert(inner, value),
            None => map.remove(&inner),
        };
    }
    if map.is_empty() {
        maps.remove(&key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_prefixes_of_a_name_are_found_among_any_others() {
        let seed = 1;
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut word = |longest| -> String {
            let length = random.usize(1..=longest);
            (0..length)
                .map(|_| ['a', 'b', 'é', 'è'][random.usize(..4)])
                .collect()
        };
        for _ in 0..200 {
            let prefixes: BTreeSet<String> = (0..30).map(|_| word(4)).collect();
            let mut access = AccessControl::default();
            for prefix in &prefixes {
                access.apply(AccessChange::AddAcl(Acl {
                    resource_type: ResourceType::Group,
                    pattern_type: PatternType::Prefixed,
                    name: prefix.clone(),
                    entry: AclEntry {
                        principal: prefix.clone(),
                        host: WILDCARD.to_owned(),
                        operation: Operation::Read,
                        permission: Permission::Allow,
                    },
                }));
            }
            let name = word(5);
            let found = access
                .acls_for(ResourceType::Group, &name)
                .map(|it| &it.principal);
            assert!(found.eq(prefixes.iter().rev().filter(|it| name.starts_with(*it))));
        }
    }
}
