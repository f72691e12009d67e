//! The layouts of the APIs that describe a cluster or open a session.

use super::Type::*;
use super::{Field, field};

pub(super) const API_VERSIONS_REQUEST: &[Field] = &[
    field("client_software_name", Text).since(3),
    field("client_software_version", Text).since(3),
];

pub(super) const API_VERSIONS_RESPONSE: &[Field] = &[
    field("error_code", Int16),
    field(
        "api_keys",
        Array(&Struct(&[
            field("api_key", Int16),
            field("min_version", Int16),
            field("max_version", Int16),
        ])),
    ),
    field("throttle_time_ms", Int32).since(1),
    field(
        "supported_features",
        Array(&Struct(&[
            field("name", Text),
            field("min_version", Int16),
            field("max_version", Int16),
        ])),
    )
    .since(3)
    .tag(0),
    field("finalized_features_epoch", Int64).since(3).tag(1),
    field(
        "finalized_features",
        Array(&Struct(&[
            field("name", Text),
            field("max_version_level", Int16),
            field("min_version_level", Int16),
        ])),
    )
    .since(3)
    .tag(2),
    field("zk_migration_ready", Bool).since(3).tag(3),
];

pub(super) const METADATA_REQUEST: &[Field] = &[
    field(
        "topics",
        Array(&Struct(&[
            field("topic_id", Uuid).since(10),
            field("name", Text),
        ])),
    ),
    field("allow_auto_topic_creation", Bool).since(4),
    field("include_cluster_authorized_operations", Bool)
        .since(8)
        .until(10),
    field("include_topic_authorized_operations", Bool).since(8),
];

pub(super) const METADATA_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32).since(3),
    field(
        "brokers",
        Array(&Struct(&[
            field("node_id", Int32),
            field("host", Text),
            field("port", Int32),
            field("rack", Text).since(1),
        ])),
    ),
    field("cluster_id", Text).since(2),
    field("controller_id", Int32).since(1),
    field(
        "topics",
        Array(&Struct(&[
            field("error_code", Int16),
            field("name", Text),
            field("topic_id", Uuid).since(10),
            field("is_internal", Bool).since(1),
            field(
                "partitions",
                Array(&Struct(&[
                    field("error_code", Int16),
                    field("partition_index", Int32),
                    field("leader_id", Int32),
                    field("leader_epoch", Int32).since(7),
                    field("replica_nodes", Array(&Int32)),
                    field("isr_nodes", Array(&Int32)),
                    field("offline_replicas", Array(&Int32)).since(5),
                ])),
            ),
            field("topic_authorized_operations", Int32).since(8),
        ])),
    ),
    field("cluster_authorized_operations", Int32)
        .since(8)
        .until(10),
    field("error_code", Int16).since(13),
];

pub(super) const DESCRIBE_CLUSTER_REQUEST: &[Field] = &[
    field("include_cluster_authorized_operations", Bool),
    field("endpoint_type", Int8).since(1),
    field("include_fenced_brokers", Bool).since(2),
];

pub(super) const DESCRIBE_CLUSTER_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field("error_code", Int16),
    field("error_message", Text),
    field("endpoint_type", Int8).since(1),
    field("cluster_id", Text),
    field("controller_id", Int32),
    field(
        "brokers",
        Array(&Struct(&[
            field("broker_id", Int32),
            field("host", Text),
            field("port", Int32),
            field("rack", Text),
            field("is_fenced", Bool).since(2),
        ])),
    ),
    field("cluster_authorized_operations", Int32),
];

pub(super) const DESCRIBE_TOPIC_PARTITIONS_REQUEST: &[Field] = &[
    field("topics", Array(&Struct(&[field("name", Text)]))),
    field("response_partition_limit", Int32),
    field(
        "cursor",
        OptionalStruct(&[field("topic_name", Text), field("partition_index", Int32)]),
    ),
];

pub(super) const DESCRIBE_TOPIC_PARTITIONS_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field(
        "topics",
        Array(&Struct(&[
            field("error_code", Int16),
            field("name", Text),
            field("topic_id", Uuid),
            field("is_internal", Bool),
            field(
                "partitions",
                Array(&Struct(&[
                    field("error_code", Int16),
                    field("partition_index", Int32),
                    field("leader_id", Int32),
                    field("leader_epoch", Int32),
                    field("replica_nodes", Array(&Int32)),
                    field("isr_nodes", Array(&Int32)),
                    field("eligible_leader_replicas", Array(&Int32)),
                    field("last_known_elr", Array(&Int32)),
                    field("offline_replicas", Array(&Int32)),
                ])),
            ),
            field("topic_authorized_operations", Int32),
        ])),
    ),
    field(
        "next_cursor",
        OptionalStruct(&[field("topic_name", Text), field("partition_index", Int32)]),
    ),
];

pub(super) const DESCRIBE_LOG_DIRS_REQUEST: &[Field] = &[field(
    "topics",
    Array(&Struct(&[
        field("topic", Text),
        field("partitions", Array(&Int32)),
    ])),
)];

pub(super) const DESCRIBE_LOG_DIRS_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field("error_code", Int16).since(3),
    field(
        "results",
        Array(&Struct(&[
            field("error_code", Int16),
            field("log_dir", Text),
            field(
                "topics",
                Array(&Struct(&[
                    field("name", Text),
                    field(
                        "partitions",
                        Array(&Struct(&[
                            field("partition_index", Int32),
                            field("partition_size", Int64),
                            field("offset_lag", Int64),
                            field("is_future_key", Bool),
                        ])),
                    ),
                ])),
            ),
            field("total_bytes", Int64).since(4),
            field("usable_bytes", Int64).since(4),
        ])),
    ),
];

pub(super) const LIST_PARTITION_REASSIGNMENTS_REQUEST: &[Field] = &[
    field("timeout_ms", Int32),
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field("partition_indexes", Array(&Int32)),
        ])),
    ),
];

pub(super) const LIST_PARTITION_REASSIGNMENTS_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field("error_code", Int16),
    field("error_message", Text),
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition_index", Int32),
                    field("replicas", Array(&Int32)),
                    field("adding_replicas", Array(&Int32)),
                    field("removing_replicas", Array(&Int32)),
                ])),
            ),
        ])),
    ),
];

pub(super) const SASL_HANDSHAKE_REQUEST: &[Field] = &[field("mechanism", Text)];

pub(super) const SASL_HANDSHAKE_RESPONSE: &[Field] = &[
    field("error_code", Int16),
    field("mechanisms", Array(&Text)),
];

pub(super) const SASL_AUTHENTICATE_REQUEST: &[Field] = &[field("auth_bytes", Bytes)];

pub(super) const SASL_AUTHENTICATE_RESPONSE: &[Field] = &[
    field("error_code", Int16),
    field("error_message", Text),
    field("auth_bytes", Bytes),
    field("session_lifetime_ms", Int64).since(1),
];
