//! The layouts of the APIs that change topics, settings, leaders and replicas.

use super::Type::*;
use super::{Field, field};

pub(super) const CREATE_TOPICS_REQUEST: &[Field] = &[
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field("num_partitions", Int32),
            field("replication_factor", Int16),
            field(
                "assignments",
                Array(&Struct(&[
                    field("partition_index", Int32),
                    field("broker_ids", Array(&Int32)),
                ])),
            ),
            field(
                "configs",
                Array(&Struct(&[field("name", Text), field("value", Text)])),
            ),
        ])),
    ),
    field("timeout_ms", Int32),
    field("validate_only", Bool),
];

pub(super) const CREATE_TOPICS_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field("topic_id", Uuid).since(7),
            field("error_code", Int16),
            field("error_message", Text),
            field("num_partitions", Int32).since(5),
            field("replication_factor", Int16).since(5),
            field(
                "configs",
                Array(&Struct(&[
                    field("name", Text),
                    field("value", Text),
                    field("read_only", Bool),
                    field("config_source", Int8),
                    field("is_sensitive", Bool),
                ])),
            )
            .since(5),
            field("topic_config_error_code", Int16).since(5).tag(0),
        ])),
    ),
];

pub(super) const DELETE_TOPICS_REQUEST: &[Field] = &[
    field(
        "topics",
        Array(&Struct(&[field("name", Text), field("topic_id", Uuid)])),
    )
    .since(6),
    field("topic_names", Array(&Text)).until(5),
    field("timeout_ms", Int32),
];

pub(super) const DELETE_TOPICS_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field(
        "responses",
        Array(&Struct(&[
            field("name", Text),
            field("topic_id", Uuid).since(6),
            field("error_code", Int16),
            field("error_message", Text).since(5),
        ])),
    ),
];

pub(super) const CREATE_PARTITIONS_REQUEST: &[Field] = &[
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field("count", Int32),
            field(
                "assignments",
                Array(&Struct(&[field("broker_ids", Array(&Int32))])),
            ),
        ])),
    ),
    field("timeout_ms", Int32),
    field("validate_only", Bool),
];

pub(super) const CREATE_PARTITIONS_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field(
        "results",
        Array(&Struct(&[
            field("name", Text),
            field("error_code", Int16),
            field("error_message", Text),
        ])),
    ),
];

pub(super) const DESCRIBE_CONFIGS_REQUEST: &[Field] = &[
    field(
        "resources",
        Array(&Struct(&[
            field("resource_type", Int8),
            field("resource_name", Text),
            field("configuration_keys", Array(&Text)),
        ])),
    ),
    field("include_synonyms", Bool),
    field("include_documentation", Bool).since(3),
];

pub(super) const DESCRIBE_CONFIGS_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field(
        "results",
        Array(&Struct(&[
            field("error_code", Int16),
            field("error_message", Text),
            field("resource_type", Int8),
            field("resource_name", Text),
            field(
                "configs",
                Array(&Struct(&[
                    field("name", Text),
                    field("value", Text),
                    field("read_only", Bool),
                    field("config_source", Int8),
                    field("is_sensitive", Bool),
                    field(
                        "synonyms",
                        Array(&Struct(&[
                            field("name", Text),
                            field("value", Text),
                            field("source", Int8),
                        ])),
                    ),
                    field("config_type", Int8).since(3),
                    field("documentation", Text).since(3),
                ])),
            ),
        ])),
    ),
];

pub(super) const ALTER_CONFIGS_REQUEST: &[Field] = &[
    field(
        "resources",
        Array(&Struct(&[
            field("resource_type", Int8),
            field("resource_name", Text),
            field(
                "configs",
                Array(&Struct(&[field("name", Text), field("value", Text)])),
            ),
        ])),
    ),
    field("validate_only", Bool),
];

pub(super) const ALTER_CONFIGS_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field(
        "responses",
        Array(&Struct(&[
            field("error_code", Int16),
            field("error_message", Text),
            field("resource_type", Int8),
            field("resource_name", Text),
        ])),
    ),
];

pub(super) const INCREMENTAL_ALTER_CONFIGS_REQUEST: &[Field] = &[
    field(
        "resources",
        Array(&Struct(&[
            field("resource_type", Int8),
            field("resource_name", Text),
            field(
                "configs",
                Array(&Struct(&[
                    field("name", Text),
                    field("config_operation", Int8),
                    field("value", Text),
                ])),
            ),
        ])),
    ),
    field("validate_only", Bool),
];

pub(super) const INCREMENTAL_ALTER_CONFIGS_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field(
        "responses",
        Array(&Struct(&[
            field("error_code", Int16),
            field("error_message", Text),
            field("resource_type", Int8),
            field("resource_name", Text),
        ])),
    ),
];

pub(super) const LIST_CONFIG_RESOURCES_REQUEST: &[Field] =
    &[field("resource_types", Array(&Int8)).since(1)];

pub(super) const LIST_CONFIG_RESOURCES_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field("error_code", Int16),
    field(
        "config_resources",
        Array(&Struct(&[
            field("resource_name", Text),
            field("resource_type", Int8).since(1),
        ])),
    ),
];

pub(super) const ELECT_LEADERS_REQUEST: &[Field] = &[
    field("election_type", Int8).since(1),
    field(
        "topic_partitions",
        Array(&Struct(&[
            field("topic", Text),
            field("partitions", Array(&Int32)),
        ])),
    ),
    field("timeout_ms", Int32),
];

pub(super) const ELECT_LEADERS_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field("error_code", Int16).since(1),
    field(
        "replica_election_results",
        Array(&Struct(&[
            field("topic", Text),
            field(
                "partition_result",
                Array(&Struct(&[
                    field("partition_id", Int32),
                    field("error_code", Int16),
                    field("error_message", Text),
                ])),
            ),
        ])),
    ),
];

pub(super) const ALTER_PARTITION_REASSIGNMENTS_REQUEST: &[Field] = &[
    field("timeout_ms", Int32),
    field("allow_replication_factor_change", Bool).since(1),
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition_index", Int32),
                    field("replicas", Array(&Int32)),
                ])),
            ),
        ])),
    ),
];

pub(super) const ALTER_PARTITION_REASSIGNMENTS_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field("allow_replication_factor_change", Bool).since(1),
    field("error_code", Int16),
    field("error_message", Text),
    field(
        "responses",
        Array(&Struct(&[
            field("name", Text),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition_index", Int32),
                    field("error_code", Int16),
                    field("error_message", Text),
                ])),
            ),
        ])),
    ),
];

pub(super) const ALTER_REPLICA_LOG_DIRS_REQUEST: &[Field] = &[field(
    "dirs",
    Array(&Struct(&[
        field("path", Text),
        field(
            "topics",
            Array(&Struct(&[
                field("name", Text),
                field("partitions", Array(&Int32)),
            ])),
        ),
    ])),
)];

pub(super) const ALTER_REPLICA_LOG_DIRS_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field(
        "results",
        Array(&Struct(&[
            field("topic_name", Text),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition_index", Int32),
                    field("error_code", Int16),
                ])),
            ),
        ])),
    ),
];

pub(super) const UNREGISTER_BROKER_REQUEST: &[Field] = &[field("broker_id", Int32)];

pub(super) const UNREGISTER_BROKER_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field("error_code", Int16),
    field("error_message", Text),
];
