//! ACLs, on a node of their own: once the client has lost its rights, it cannot get them back.
//!
//! Every advertised API is then sent at every version, and must be refused as Kafka refuses it.

use std::collections::BTreeSet;
use std::fmt::Debug;

use acklog_loadgen::cluster::{Cluster, ClusterSpec};
use acklog_protocol::guard::Api;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::*;

use crate::answers::Answers;
use crate::batches;
use crate::probe::Probe;
use crate::requests::*;

const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const CLUSTER: i8 = 4;
const TRANSACTIONAL_ID: i8 = 5;
const ANY: i8 = 1;
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const ALL: i8 = 2;
const READ: i8 = 3;
const DENY: i8 = 2;
const ALLOW: i8 = 3;
/// All that a client can do to the cluster. Kafka's own broker keeps `ClusterAction`.
const CLUSTER_OPERATIONS: [i8; 7] = [5, 6, 8, 10, 11, 12, 7];

/// Whether a client that has only `ClusterAction` gets an authorization error.
pub fn is_refused(api: ApiKey, version: i16) -> bool {
    match api {
        ApiKey::ApiVersions | ApiKey::DescribeCluster => false,
        ApiKey::SaslHandshake | ApiKey::SaslAuthenticate => false,
        // These answer with an empty list, which the transcript shows.
        ApiKey::ListGroups | ApiKey::ListTransactions => false,
        ApiKey::DescribeLogDirs => version >= 3,
        // `ClusterAction` is enough for these.
        ApiKey::OffsetForLeaderEpoch | ApiKey::WriteTxnMarkers => false,
        _ => true,
    }
}

/// Returns the transcripts, and the APIs and versions that were sent without rights.
pub fn run(spec: ClusterSpec) -> (Answers, BTreeSet<(i16, i16)>) {
    let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let spec = spec.set("authorizer.class.name", authorizer);
    let cluster = Cluster::launch(spec.set("allow.everyone.if.no.acl.found", true)).unwrap();
    let mut answers = Answers::default();
    let mut case = |name: &str, script: &dyn Fn(&mut Probe)| {
        let mut probe = Probe::new(&cluster.bootstrap(), name);
        script(&mut probe);
        answers.0.insert(name.to_owned(), probe.transcript);
        probe.sent
    };
    for version in 1..=3 {
        case(&format!("acl-life-v{version}"), &|probe| {
            life(probe, version)
        });
    }
    case("acl-invalid", &invalid);
    case("acl-some-rights", &some_rights);
    let sent = case("acl-no-rights", &no_rights);
    (answers, sent)
}

fn acl(kind: i8, name: &str, pattern: i8, operation: i8, permission: i8) -> AclCreation {
    AclCreation::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_resource_pattern_type(pattern)
        .with_principal("User:ANONYMOUS".into())
        .with_host("*".into())
        .with_operation(operation)
        .with_permission_type(permission)
}

fn create(acls: impl IntoIterator<Item = AclCreation>) -> CreateAclsRequest {
    CreateAclsRequest::default().with_creations(acls.into_iter().collect())
}

fn describe(name: &str, pattern: i8) -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(Some(text(name)))
        .with_pattern_type_filter(pattern)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY)
}

fn delete(name: &str, pattern: i8) -> DeleteAclsRequest {
    let filter = DeleteAclsFilter::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(Some(text(name)))
        .with_pattern_type_filter(pattern)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY);
    DeleteAclsRequest::default().with_filters(vec![filter])
}

/// Kafka's broker learns of a change a moment after its controller has answered.
fn wait_for_acls(probe: &mut Probe, name: &str, count: usize) {
    probe.wait_until("the ACLs", |probe| {
        let found = probe.prepare(&describe(name, MATCH), 3).resources;
        found.iter().map(|it| it.acls.len()).sum::<usize>() == count
    });
}

fn life(probe: &mut Probe, version: i16) {
    let (prefix, name) = (probe.name.clone(), format!("{}-a", probe.name));
    let read = acl(TOPIC, &name, LITERAL, READ, ALLOW);
    let others = [
        acl(TOPIC, &prefix, PREFIXED, ALL, DENY),
        acl(GROUP, &name, LITERAL, READ, ALLOW),
    ];
    probe.ask(&create([read.clone()].into_iter().chain(others)), version);
    probe.ask(
        &create([read.clone(), read.with_host("10.0.0.1".into())]),
        version,
    );
    wait_for_acls(probe, &name, 4);
    for pattern in [ANY, MATCH, LITERAL, PREFIXED] {
        probe.ask(&describe(&name, pattern), version);
    }
    probe.ask(&describe(&name, MATCH).with_permission_type(DENY), version);
    probe.ask(&delete(&name, LITERAL), version);
    wait_for_acls(probe, &name, 1);
    probe.ask(&delete(&name, LITERAL), version);
    probe.ask(&delete(&name, MATCH), version);
    wait_for_acls(probe, &name, 0);
}

fn invalid(probe: &mut Probe) {
    let sound = acl(TOPIC, &probe.name, LITERAL, READ, ALLOW);
    for wrong in [
        sound.clone().with_resource_name("".into()),
        sound.clone().with_resource_type(CLUSTER),
        sound.with_principal("alice".into()),
    ] {
        probe.ask(&create([wrong]), 3);
    }
}

/// Reading implies describing, and a denial wins over a grant.
fn some_rights(probe: &mut Probe) {
    probe.create(1, &[]);
    probe.store(0, batches::plain(probe, 1));
    let name = probe.name.clone();
    let show = |probe: &mut Probe| {
        let request = metadata(&[probe.topic(), probe.other_topic("-new")], false);
        probe.ask(&request.with_include_topic_authorized_operations(true), 12);
        probe.produce(batches::plain(probe, 1));
        let request = fetch(probe, &[(0, 1)]);
        probe.fetch(&request, 12);
        probe.offset(LATEST);
    };
    probe.prepare(&create([acl(TOPIC, &name, LITERAL, READ, ALLOW)]), 3);
    wait_for_acls(probe, &name, 1);
    show(probe);
    probe.prepare(&create([acl(TOPIC, &name, PREFIXED, READ, DENY)]), 3);
    wait_for_acls(probe, &name, 2);
    show(probe);
}

fn no_rights(probe: &mut Probe) {
    probe.create(1, &[]);
    crate::cases::commit_an_offset(probe);
    let everything =
        [TOPIC, GROUP, TRANSACTIONAL_ID].map(|kind| acl(kind, "*", LITERAL, ALL, DENY));
    let on_cluster =
        |operation, permission| acl(CLUSTER, "kafka-cluster", LITERAL, operation, permission);
    let on_cluster = (CLUSTER_OPERATIONS
        .map(|it| on_cluster(it, DENY))
        .into_iter())
    .chain([on_cluster(ALL, ALLOW)]);
    let created = probe.prepare(&create(everything.into_iter().chain(on_cluster)), 3);
    assert!(created.results.iter().all(|it| it.error_code == 0));
    probe.wait_until("the ACLs", |probe| {
        probe.prepare(&describe("", ANY), 3).error_code != 0
    });
    about_topics(probe);
    about_groups(probe);
    about_transactions(probe);
    about_the_cluster(probe);
}

/// Sends what `request` makes for each version that acklog serves.
fn ask_each<R: Api<Response: Debug + Default>>(probe: &mut Probe, request: impl Fn(i16) -> R) {
    let mut served = crate::manual::api_table().into_iter();
    let (.., versions) = served.find(|(_, key, _)| *key == R::KEY).unwrap();
    let lowest = *versions.start().max(&R::VERSIONS.min);
    for version in lowest..=*versions.end() {
        probe.ask(&request(version), version);
    }
}

/// A struct with these fields, and the rest as they are by default.
macro_rules! new {
    ($type:path $(, $field:ident = $value:expr)*) => {{
        let mut it = <$type>::default();
        $(it.$field = $value;)*
        it
    }};
}

fn about_topics(probe: &mut Probe) {
    let (topic, missing) = (probe.topic(), probe.other_topic("-missing"));
    let name = || topic.clone();
    let request = produce(probe, [(0, batches::plain(probe, 1))]);
    ask_each(probe, |_| request.clone());
    for version in 4..=16 {
        let request = fetch(probe, &[(0, 0)]);
        probe.fetch(&request, version);
    }
    let request = list_offsets(probe, &[(0, LATEST)]);
    ask_each(probe, |_| request.clone());
    ask_each(probe, |_| metadata(&[name(), missing.clone()], true));
    probe.ask(&metadata(&[], true).with_topics(None), 12);
    let request = delete_records(probe, 0, 0);
    ask_each(probe, |_| request.clone());
    ask_each(probe, |_| {
        create_topics([new_topic(missing.clone(), 1, 1, &[])])
    });
    ask_each(probe, |version| match version {
        ..6 => new!(
            DeleteTopicsRequest,
            topic_names = vec![name()],
            timeout_ms = TIMEOUT_MS
        ),
        _ => new!(
            DeleteTopicsRequest,
            timeout_ms = TIMEOUT_MS,
            topics = vec![new!(
                delete_topics_request::DeleteTopicState,
                name = Some(name())
            )]
        ),
    });
    let grown = new!(
        create_partitions_request::CreatePartitionsTopic,
        name = name(),
        count = 2,
        assignments = None
    );
    ask_each(probe, |_| {
        new!(CreatePartitionsRequest, topics = vec![grown.clone()])
    });
    let epochs = new!(
        offset_for_leader_epoch_request::OffsetForLeaderTopic,
        topic = name(),
        partitions = vec![Default::default()]
    );
    ask_each(probe, |_| {
        new!(OffsetForLeaderEpochRequest, topics = vec![epochs.clone()])
    });
    let producers = new!(
        describe_producers_request::TopicRequest,
        name = name(),
        partition_indexes = vec![0]
    );
    ask_each(probe, |_| {
        new!(DescribeProducersRequest, topics = vec![producers.clone()])
    });
    for topics in [
        vec![new!(
            describe_topic_partitions_request::TopicRequest,
            name = name()
        )],
        vec![],
    ] {
        ask_each(probe, |_| {
            new!(DescribeTopicPartitionsRequest, topics = topics.clone())
        });
    }
    for (kind, resource) in [(TOPIC, topic.0.clone()), (4, "".into())] {
        macro_rules! about {
            ($request:path, $item:path) => {
                ask_each(probe, |_| {
                    new!(
                        $request,
                        resources = vec![new!(
                            $item,
                            resource_type = kind,
                            resource_name = resource.clone()
                        )]
                    )
                })
            };
        }
        about!(
            DescribeConfigsRequest,
            describe_configs_request::DescribeConfigsResource
        );
        about!(
            AlterConfigsRequest,
            alter_configs_request::AlterConfigsResource
        );
        about!(
            IncrementalAlterConfigsRequest,
            incremental_alter_configs_request::AlterConfigsResource
        );
    }
}

fn about_groups(probe: &mut Probe) {
    use offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopic};
    let (group, topic) = (probe.group(), probe.topic());
    let (id, name) = (|| group.clone(), || topic.clone());
    ask_each(probe, |version| match version {
        ..4 => new!(FindCoordinatorRequest, key = id().0),
        _ => new!(FindCoordinatorRequest, coordinator_keys = vec![id().0]),
    });
    ask_each(probe, |_| new!(JoinGroupRequest, group_id = id()));
    ask_each(probe, |_| {
        let protocol = || Some(text("consumer"));
        new!(
            SyncGroupRequest,
            group_id = id(),
            protocol_type = protocol(),
            protocol_name = protocol()
        )
    });
    ask_each(probe, |_| new!(HeartbeatRequest, group_id = id()));
    ask_each(probe, |_| new!(LeaveGroupRequest, group_id = id()));
    ask_each(probe, |_| {
        new!(ConsumerGroupHeartbeatRequest, group_id = id())
    });
    ask_each(probe, |_| new!(DescribeGroupsRequest, groups = vec![id()]));
    ask_each(probe, |_| {
        new!(ConsumerGroupDescribeRequest, group_ids = vec![id()])
    });
    ask_each(probe, |_| {
        new!(DeleteGroupsRequest, groups_names = vec![id()])
    });
    ask_each(probe, |_| ListGroupsRequest::default());
    ask_each(probe, |_| new!(OffsetDeleteRequest, group_id = id()));
    let committed = new!(
        offset_commit_request::OffsetCommitRequestTopic,
        name = name(),
        partitions = vec![Default::default()]
    );
    ask_each(probe, |_| {
        new!(
            OffsetCommitRequest,
            group_id = id(),
            topics = vec![committed.clone()]
        )
    });
    let fetched = new!(
        OffsetFetchRequestTopic,
        name = name(),
        partition_indexes = vec![0]
    );
    ask_each(probe, |version| match version {
        ..8 => new!(
            OffsetFetchRequest,
            group_id = id(),
            topics = Some(vec![fetched.clone()])
        ),
        _ => new!(
            OffsetFetchRequest,
            groups = vec![new!(
                OffsetFetchRequestGroup,
                group_id = id(),
                topics = None
            )]
        ),
    });
}

fn about_transactions(probe: &mut Probe) {
    let (transaction, topic) = (TransactionalId(text(&probe.name)), probe.topic());
    let (id, name) = (|| transaction.clone(), || topic.clone());
    for named in [None, Some(id())] {
        ask_each(probe, |_| {
            new!(InitProducerIdRequest, transactional_id = named.clone())
        });
    }
    let added = new!(
        add_partitions_to_txn_request::AddPartitionsToTxnTopic,
        name = name(),
        partitions = vec![0]
    );
    ask_each(probe, |_| {
        new!(
            AddPartitionsToTxnRequest,
            v3_and_below_transactional_id = id(),
            v3_and_below_topics = vec![added.clone()]
        )
    });
    ask_each(probe, |_| {
        new!(AddOffsetsToTxnRequest, transactional_id = id())
    });
    ask_each(probe, |_| new!(EndTxnRequest, transactional_id = id()));
    let committed = new!(
        txn_offset_commit_request::TxnOffsetCommitRequestTopic,
        name = name(),
        partitions = vec![Default::default()]
    );
    ask_each(probe, |_| {
        new!(
            TxnOffsetCommitRequest,
            transactional_id = id(),
            topics = vec![committed.clone()]
        )
    });
    ask_each(probe, |_| {
        new!(DescribeTransactionsRequest, transactional_ids = vec![id()])
    });
    ask_each(probe, |_| ListTransactionsRequest::default());
}

fn about_the_cluster(probe: &mut Probe) {
    let topic = probe.topic();
    let name = || topic.clone();
    ask_each(probe, |_| {
        new!(
            DescribeClusterRequest,
            include_cluster_authorized_operations = true
        )
    });
    ask_each(probe, |_| new!(DescribeLogDirsRequest, topics = None));
    let moved = new!(
        alter_replica_log_dirs_request::AlterReplicaLogDirTopic,
        name = name(),
        partitions = vec![0]
    );
    let dir = new!(
        alter_replica_log_dirs_request::AlterReplicaLogDir,
        topics = vec![moved]
    );
    ask_each(probe, |_| {
        new!(AlterReplicaLogDirsRequest, dirs = vec![dir.clone()])
    });
    let elected = new!(
        elect_leaders_request::TopicPartitions,
        topic = name(),
        partitions = vec![0]
    );
    ask_each(probe, |_| {
        new!(
            ElectLeadersRequest,
            topic_partitions = Some(vec![elected.clone()])
        )
    });
    ask_each(probe, |_| AlterPartitionReassignmentsRequest::default());
    ask_each(probe, |_| ListPartitionReassignmentsRequest::default());
    ask_each(probe, |_| {
        new!(UnregisterBrokerRequest, broker_id = BrokerId(9))
    });
    ask_each(probe, |_| describe_quorum(METADATA_TOPIC, 0));
    ask_each(probe, |_| describe("", ANY));
    ask_each(probe, |_| create([acl(TOPIC, "t", LITERAL, ALL, ALLOW)]));
    ask_each(probe, |_| delete("*", ANY));
    ask_each(probe, |_| DescribeClientQuotasRequest::default());
    let user = new!(
        alter_client_quotas_request::EntityData,
        entity_type = "user".into(),
        entity_name = None
    );
    let entry = new!(alter_client_quotas_request::EntryData, entity = vec![user]);
    ask_each(probe, |_| {
        new!(AlterClientQuotasRequest, entries = vec![entry.clone()])
    });
    ask_each(probe, |_| DescribeUserScramCredentialsRequest::default());
    let deletion = new!(
        alter_user_scram_credentials_request::ScramCredentialDeletion,
        name = "u".into(),
        mechanism = 1
    );
    ask_each(probe, |_| {
        new!(
            AlterUserScramCredentialsRequest,
            deletions = vec![deletion.clone()]
        )
    });
}

/// One sound request to each of the three APIs.
pub fn ask_each_api(probe: &mut Probe, version: i16) {
    probe.ask(&describe("t", ANY), version);
    probe.ask(&create([acl(TOPIC, "t", LITERAL, ALL, ALLOW)]), version);
    probe.ask(&delete("t", ANY), version);
}
