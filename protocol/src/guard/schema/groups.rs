//! The layouts of the consumer group APIs.

use super::Type::*;
use super::{Field, field};

pub(super) const FIND_COORDINATOR_REQUEST: &[Field] = &[
    field("key", Text).until(3),
    field("key_type", Int8).since(1),
    field("coordinator_keys", Array(&Text)).since(4),
];

pub(super) const FIND_COORDINATOR_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32).since(1),
    field("error_code", Int16).until(3),
    field("error_message", Text).since(1).until(3),
    field("node_id", Int32).until(3),
    field("host", Text).until(3),
    field("port", Int32).until(3),
    field(
        "coordinators",
        Array(&Struct(&[
            field("key", Text),
            field("node_id", Int32),
            field("host", Text),
            field("port", Int32),
            field("error_code", Int16),
            field("error_message", Text),
        ])),
    )
    .since(4),
];

pub(super) const JOIN_GROUP_REQUEST: &[Field] = &[
    field("group_id", Text),
    field("session_timeout_ms", Int32),
    field("rebalance_timeout_ms", Int32).since(1),
    field("member_id", Text),
    field("group_instance_id", Text).since(5),
    field("protocol_type", Text),
    field(
        "protocols",
        Array(&Struct(&[field("name", Text), field("metadata", Bytes)])),
    ),
    field("reason", Text).since(8),
];

pub(super) const JOIN_GROUP_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32).since(2),
    field("error_code", Int16),
    field("generation_id", Int32),
    field("protocol_type", Text).since(7),
    field("protocol_name", Text),
    field("leader", Text),
    field("skip_assignment", Bool).since(9),
    field("member_id", Text),
    field(
        "members",
        Array(&Struct(&[
            field("member_id", Text),
            field("group_instance_id", Text).since(5),
            field("metadata", Bytes),
        ])),
    ),
];

pub(super) const SYNC_GROUP_REQUEST: &[Field] = &[
    field("group_id", Text),
    field("generation_id", Int32),
    field("member_id", Text),
    field("group_instance_id", Text).since(3),
    field("protocol_type", Text).since(5),
    field("protocol_name", Text).since(5),
    field(
        "assignments",
        Array(&Struct(&[
            field("member_id", Text),
            field("assignment", Bytes),
        ])),
    ),
];

pub(super) const SYNC_GROUP_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32).since(1),
    field("error_code", Int16),
    field("protocol_type", Text).since(5),
    field("protocol_name", Text).since(5),
    field("assignment", Bytes),
];

pub(super) const HEARTBEAT_REQUEST: &[Field] = &[
    field("group_id", Text),
    field("generation_id", Int32),
    field("member_id", Text),
    field("group_instance_id", Text).since(3),
];

pub(super) const HEARTBEAT_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32).since(1),
    field("error_code", Int16),
];

pub(super) const LEAVE_GROUP_REQUEST: &[Field] = &[
    field("group_id", Text),
    field("member_id", Text).until(2),
    field(
        "members",
        Array(&Struct(&[
            field("member_id", Text),
            field("group_instance_id", Text),
            field("reason", Text).since(5),
        ])),
    )
    .since(3),
];

pub(super) const LEAVE_GROUP_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32).since(1),
    field("error_code", Int16),
    field(
        "members",
        Array(&Struct(&[
            field("member_id", Text),
            field("group_instance_id", Text),
            field("error_code", Int16),
        ])),
    )
    .since(3),
];

pub(super) const DESCRIBE_GROUPS_REQUEST: &[Field] = &[
    field("groups", Array(&Text)),
    field("include_authorized_operations", Bool).since(3),
];

pub(super) const DESCRIBE_GROUPS_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32).since(1),
    field(
        "groups",
        Array(&Struct(&[
            field("error_code", Int16),
            field("error_message", Text).since(6),
            field("group_id", Text),
            field("group_state", Text),
            field("protocol_type", Text),
            field("protocol_data", Text),
            field(
                "members",
                Array(&Struct(&[
                    field("member_id", Text),
                    field("group_instance_id", Text).since(4),
                    field("client_id", Text),
                    field("client_host", Text),
                    field("member_metadata", Bytes),
                    field("member_assignment", Bytes),
                ])),
            ),
            field("authorized_operations", Int32).since(3),
        ])),
    ),
];

pub(super) const LIST_GROUPS_REQUEST: &[Field] = &[
    field("states_filter", Array(&Text)).since(4),
    field("types_filter", Array(&Text)).since(5),
];

pub(super) const LIST_GROUPS_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32).since(1),
    field("error_code", Int16),
    field(
        "groups",
        Array(&Struct(&[
            field("group_id", Text),
            field("protocol_type", Text),
            field("group_state", Text).since(4),
            field("group_type", Text).since(5),
        ])),
    ),
];

pub(super) const DELETE_GROUPS_REQUEST: &[Field] = &[field("groups_names", Array(&Text))];

pub(super) const DELETE_GROUPS_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field(
        "results",
        Array(&Struct(&[
            field("group_id", Text),
            field("error_code", Int16),
        ])),
    ),
];

pub(super) const OFFSET_COMMIT_REQUEST: &[Field] = &[
    field("group_id", Text),
    field("generation_id_or_member_epoch", Int32),
    field("member_id", Text),
    field("group_instance_id", Text).since(7),
    field("retention_time_ms", Int64).until(4),
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition_index", Int32),
                    field("committed_offset", Int64),
                    field("committed_leader_epoch", Int32).since(6),
                    field("committed_metadata", Text),
                ])),
            ),
        ])),
    ),
];

pub(super) const OFFSET_COMMIT_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32).since(3),
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text).until(9),
            field("topic_id", Uuid).since(10),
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

pub(super) const OFFSET_FETCH_REQUEST: &[Field] = &[
    field("group_id", Text).until(7),
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field("partition_indexes", Array(&Int32)),
        ])),
    )
    .until(7),
    field(
        "groups",
        Array(&Struct(&[
            field("group_id", Text),
            field("member_id", Text).since(9),
            field("member_epoch", Int32).since(9),
            field(
                "topics",
                Array(&Struct(&[
                    field("name", Text),
                    field("partition_indexes", Array(&Int32)),
                ])),
            ),
        ])),
    )
    .since(8),
    field("require_stable", Bool).since(7),
];

pub(super) const OFFSET_FETCH_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32).since(3),
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition_index", Int32),
                    field("committed_offset", Int64),
                    field("committed_leader_epoch", Int32).since(5),
                    field("metadata", Text),
                    field("error_code", Int16),
                ])),
            ),
        ])),
    )
    .until(7),
    field("error_code", Int16).since(2).until(7),
    field(
        "groups",
        Array(&Struct(&[
            field("group_id", Text),
            field(
                "topics",
                Array(&Struct(&[
                    field("name", Text).until(9),
                    field("topic_id", Uuid).since(10),
                    field(
                        "partitions",
                        Array(&Struct(&[
                            field("partition_index", Int32),
                            field("committed_offset", Int64),
                            field("committed_leader_epoch", Int32),
                            field("metadata", Text),
                            field("error_code", Int16),
                        ])),
                    ),
                ])),
            ),
            field("error_code", Int16),
        ])),
    )
    .since(8),
];

pub(super) const OFFSET_DELETE_REQUEST: &[Field] = &[
    field("group_id", Text),
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field(
                "partitions",
                Array(&Struct(&[field("partition_index", Int32)])),
            ),
        ])),
    ),
];

pub(super) const OFFSET_DELETE_RESPONSE: &[Field] = &[
    field("error_code", Int16),
    field("throttle_time_ms", Int32),
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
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

pub(super) const CONSUMER_GROUP_HEARTBEAT_REQUEST: &[Field] = &[
    field("group_id", Text),
    field("member_id", Text),
    field("member_epoch", Int32),
    field("instance_id", Text),
    field("rack_id", Text),
    field("rebalance_timeout_ms", Int32),
    field("subscribed_topic_names", Array(&Text)),
    field("subscribed_topic_regex", Text).since(1),
    field("server_assignor", Text),
    field(
        "topic_partitions",
        Array(&Struct(&[
            field("topic_id", Uuid),
            field("partitions", Array(&Int32)),
        ])),
    ),
];

pub(super) const CONSUMER_GROUP_HEARTBEAT_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field("error_code", Int16),
    field("error_message", Text),
    field("member_id", Text),
    field("member_epoch", Int32),
    field("heartbeat_interval_ms", Int32),
    field(
        "assignment",
        OptionalStruct(&[field(
            "topic_partitions",
            Array(&Struct(&[
                field("topic_id", Uuid),
                field("partitions", Array(&Int32)),
            ])),
        )]),
    ),
];

pub(super) const CONSUMER_PROTOCOL_SUBSCRIPTION: &[Field] = &[
    field("topics", Array(&Text)),
    field("user_data", Bytes),
    field(
        "owned_partitions",
        Array(&Struct(&[
            field("topic", Text),
            field("partitions", Array(&Int32)),
        ])),
    )
    .since(1),
    field("generation_id", Int32).since(2),
    field("rack_id", Text).since(3),
];

pub(super) const CONSUMER_PROTOCOL_ASSIGNMENT: &[Field] = &[
    field(
        "assigned_partitions",
        Array(&Struct(&[
            field("topic", Text),
            field("partitions", Array(&Int32)),
        ])),
    ),
    field("user_data", Bytes),
];
