//! The layouts of the APIs that write, read and delete records.

use super::Type::*;
use super::{Field, field};

pub(super) const PRODUCE_REQUEST: &[Field] = &[
    field("transactional_id", Text),
    field("acks", Int16),
    field("timeout_ms", Int32),
    field(
        "topic_data",
        Array(&Struct(&[
            field("name", Text).until(12),
            field("topic_id", Uuid).since(13),
            field(
                "partition_data",
                Array(&Struct(&[field("index", Int32), field("records", Bytes)])),
            ),
        ])),
    ),
];

pub(super) const PRODUCE_RESPONSE: &[Field] = &[
    field(
        "responses",
        Array(&Struct(&[
            field("name", Text).until(12),
            field("topic_id", Uuid).since(13),
            field(
                "partition_responses",
                Array(&Struct(&[
                    field("index", Int32),
                    field("error_code", Int16),
                    field("base_offset", Int64),
                    field("log_append_time_ms", Int64),
                    field("log_start_offset", Int64).since(5),
                    field(
                        "record_errors",
                        Array(&Struct(&[
                            field("batch_index", Int32),
                            field("batch_index_error_message", Text),
                        ])),
                    )
                    .since(8),
                    field("error_message", Text).since(8),
                    field(
                        "current_leader",
                        Struct(&[field("leader_id", Int32), field("leader_epoch", Int32)]),
                    )
                    .since(10)
                    .tag(0),
                ])),
            ),
        ])),
    ),
    field("throttle_time_ms", Int32),
    field(
        "node_endpoints",
        Array(&Struct(&[
            field("node_id", Int32),
            field("host", Text),
            field("port", Int32),
            field("rack", Text),
        ])),
    )
    .since(10)
    .tag(0),
];

pub(super) const FETCH_REQUEST: &[Field] = &[
    field("replica_id", Int32).until(14),
    field("max_wait_ms", Int32),
    field("min_bytes", Int32),
    field("max_bytes", Int32),
    field("isolation_level", Int8),
    field("session_id", Int32).since(7),
    field("session_epoch", Int32).since(7),
    field(
        "topics",
        Array(&Struct(&[
            field("topic", Text).until(12),
            field("topic_id", Uuid).since(13),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition", Int32),
                    field("current_leader_epoch", Int32).since(9),
                    field("fetch_offset", Int64),
                    field("last_fetched_epoch", Int32).since(12),
                    field("log_start_offset", Int64).since(5),
                    field("partition_max_bytes", Int32),
                    field("replica_directory_id", Uuid).since(17).tag(0),
                    field("high_watermark", Int64).since(18).tag(1),
                ])),
            ),
        ])),
    ),
    field(
        "forgotten_topics_data",
        Array(&Struct(&[
            field("topic", Text).until(12),
            field("topic_id", Uuid).since(13),
            field("partitions", Array(&Int32)),
        ])),
    )
    .since(7),
    field("rack_id", Text).since(11),
    field("cluster_id", Text).since(12).tag(0),
    field(
        "replica_state",
        Struct(&[field("replica_id", Int32), field("replica_epoch", Int64)]),
    )
    .since(15)
    .tag(1),
];

pub(super) const FETCH_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field("error_code", Int16).since(7),
    field("session_id", Int32).since(7),
    field(
        "responses",
        Array(&Struct(&[
            field("topic", Text).until(12),
            field("topic_id", Uuid).since(13),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition_index", Int32),
                    field("error_code", Int16),
                    field("high_watermark", Int64),
                    field("last_stable_offset", Int64),
                    field("log_start_offset", Int64).since(5),
                    field(
                        "aborted_transactions",
                        Array(&Struct(&[
                            field("producer_id", Int64),
                            field("first_offset", Int64),
                        ])),
                    ),
                    field("preferred_read_replica", Int32).since(11),
                    field("records", Bytes),
                    field(
                        "diverging_epoch",
                        Struct(&[field("epoch", Int32), field("end_offset", Int64)]),
                    )
                    .since(12)
                    .tag(0),
                    field(
                        "current_leader",
                        Struct(&[field("leader_id", Int32), field("leader_epoch", Int32)]),
                    )
                    .since(12)
                    .tag(1),
                    field(
                        "snapshot_id",
                        Struct(&[field("end_offset", Int64), field("epoch", Int32)]),
                    )
                    .since(12)
                    .tag(2),
                ])),
            ),
        ])),
    ),
    field(
        "node_endpoints",
        Array(&Struct(&[
            field("node_id", Int32),
            field("host", Text),
            field("port", Int32),
            field("rack", Text),
        ])),
    )
    .since(16)
    .tag(0),
];

pub(super) const LIST_OFFSETS_REQUEST: &[Field] = &[
    field("replica_id", Int32),
    field("isolation_level", Int8).since(2),
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition_index", Int32),
                    field("current_leader_epoch", Int32).since(4),
                    field("timestamp", Int64),
                ])),
            ),
        ])),
    ),
    field("timeout_ms", Int32).since(10),
];

pub(super) const LIST_OFFSETS_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32).since(2),
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition_index", Int32),
                    field("error_code", Int16),
                    field("timestamp", Int64),
                    field("offset", Int64),
                    field("leader_epoch", Int32).since(4),
                ])),
            ),
        ])),
    ),
];

pub(super) const OFFSET_FOR_LEADER_EPOCH_REQUEST: &[Field] = &[
    field("replica_id", Int32).since(3),
    field(
        "topics",
        Array(&Struct(&[
            field("topic", Text),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition", Int32),
                    field("current_leader_epoch", Int32),
                    field("leader_epoch", Int32),
                ])),
            ),
        ])),
    ),
];

pub(super) const OFFSET_FOR_LEADER_EPOCH_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field(
        "topics",
        Array(&Struct(&[
            field("topic", Text),
            field(
                "partitions",
                Array(&Struct(&[
                    field("error_code", Int16),
                    field("partition", Int32),
                    field("leader_epoch", Int32),
                    field("end_offset", Int64),
                ])),
            ),
        ])),
    ),
];

pub(super) const INIT_PRODUCER_ID_REQUEST: &[Field] = &[
    field("transactional_id", Text),
    field("transaction_timeout_ms", Int32),
    field("producer_id", Int64).since(3),
    field("producer_epoch", Int16).since(3),
];

pub(super) const INIT_PRODUCER_ID_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field("error_code", Int16),
    field("producer_id", Int64),
    field("producer_epoch", Int16),
    field("ongoing_txn_producer_id", Int64).since(6),
    field("ongoing_txn_producer_epoch", Int16).since(6),
];

pub(super) const DELETE_RECORDS_REQUEST: &[Field] = &[
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition_index", Int32),
                    field("offset", Int64),
                ])),
            ),
        ])),
    ),
    field("timeout_ms", Int32),
];

pub(super) const DELETE_RECORDS_RESPONSE: &[Field] = &[
    field("throttle_time_ms", Int32),
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition_index", Int32),
                    field("low_watermark", Int64),
                    field("error_code", Int16),
                ])),
            ),
        ])),
    ),
];

pub(super) const DESCRIBE_PRODUCERS_REQUEST: &[Field] = &[field(
    "topics",
    Array(&Struct(&[
        field("name", Text),
        field("partition_indexes", Array(&Int32)),
    ])),
)];

pub(super) const DESCRIBE_PRODUCERS_RESPONSE: &[Field] = &[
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
                    field("error_message", Text),
                    field(
                        "active_producers",
                        Array(&Struct(&[
                            field("producer_id", Int64),
                            field("producer_epoch", Int32),
                            field("last_sequence", Int32),
                            field("last_timestamp", Int64),
                            field("coordinator_epoch", Int32),
                            field("current_txn_start_offset", Int64),
                        ])),
                    ),
                ])),
            ),
        ])),
    ),
];
