//! Compacted topics on three brokers.

use std::process::Command;

use acklog_protocol::Now;
use acklog_protocol::batch::{BatchBuilder, Codec};
use kafka_protocol::ResponseError::InvalidRecord;

use crate::support::*;

const EAGER: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("segment.ms", "100"),
    ("min.cleanable.dirty.ratio", "0"),
    ("delete.retention.ms", "0"),
];

fn put(rig: &Rig, key: &str, value: Option<&str>) {
    let mut builder = BatchBuilder::new();
    builder.push(
        Now::read().wall,
        Some(key.as_bytes()),
        value.map(str::as_bytes),
    );
    let batch = builder.finish(Codec::Lz4, None).to_vec();
    rig.connect(1).write_batch(ALL, batch).unwrap();
}

/// Writes on, so that segments roll, until the broker's files hold just these values of the key `a`.
fn wait_for_values(rig: &Rig, broker: i32, values: &[&str]) {
    wait_for(&format!("broker {broker} to hold {values:?}"), || {
        put(rig, "other", Some("last"));
        let mut dump = Command::new(ACKLOG);
        let dump = dump
            .args(["dump", "--records"])
            .arg(rig.folder(broker))
            .output();
        let dump = dump.unwrap();
        let text = String::from_utf8(dump.stdout).unwrap();
        let found = text
            .lines()
            .filter_map(|line| line.split_once("key=\"a\" value="));
        // A segment that is replaced under the dump makes it fail.
        dump.status.success()
            && text.contains("\"kept\"")
            && found.map(|(_, value)| value).eq(values.iter().copied())
    });
}

#[test]
fn neither_an_absent_replica_nor_an_old_copy_of_one_brings_a_deleted_key_back() {
    let mut rig = Rig::new(spec(), &EAGER);
    assert_eq!(rig.connect(1).write(ALL, "keyless"), Err(InvalidRecord));
    put(&rig, "a", Some("deleted"));
    put(&rig, "b", Some("kept"));
    rig.cluster.stop(3).unwrap();
    let (folder, backup) = (
        rig.folder(3),
        rig.cluster.node(3).data_dir().with_file_name("backup"),
    );
    assert!(
        Command::new("cp")
            .arg("-a")
            .args([&folder, &backup])
            .status()
            .unwrap()
            .success()
    );

    put(&rig, "a", None);
    wait_for_values(&rig, 1, &["null"]);
    (1..=2).for_each(|broker| wait_for_values(&rig, broker, &["null"]));
    rig.cluster.start(3).unwrap();
    (1..=3).for_each(|broker| wait_for_values(&rig, broker, &[]));

    rig.cluster.stop(3).unwrap();
    std::fs::remove_dir_all(&folder).unwrap();
    std::fs::rename(&backup, &folder).unwrap();
    rig.cluster.start(3).unwrap();
    rig.wait_for_log(3, "is copied again");
    rig.wait_for_isr(&[1, 2, 3]);
    wait_for_values(&rig, 3, &[]);

    rig.cluster.stop(1).unwrap();
    rig.cluster.stop(2).unwrap();
    rig.wait_for_isr(&[3]);
    let mut values = Vec::new();
    wait_for("the new leader to serve", || {
        values = rig.connect(3).read_all().unwrap_or_default();
        !values.is_empty()
    });
    values.retain(|value| value != "last");
    assert_eq!(values, ["kept"]);
}
