//! The data directory refuses strangers, and never guesses whose data it holds.

use std::path::Path;
use std::sync::Arc;

use acklog_engine::sim::MemDisk;
use acklog_engine::{DataDir, DataDirError, Disk, FlushPolicy, inspect};

use crate::support::{DIR, Fixture, origin, small};

fn open(disk: &MemDisk, node: i32) -> Result<DataDir, DataDirError> {
    DataDir::open(Arc::new(disk.clone()), Path::new("/data"), node)
}

fn with_records() -> (MemDisk, DataDir) {
    let disk = MemDisk::new();
    let dir = open(&disk, 1).unwrap();
    assert_eq!(
        dir.create_partition("orders", 0, 11).unwrap(),
        Path::new(DIR)
    );
    Fixture::open(disk.clone(), small(FlushPolicy::BeforeAck), origin())
        .0
        .fill(15);
    (disk, dir)
}

#[test]
fn it_belongs_to_one_process_one_node_and_one_cluster() {
    let (disk, dir) = with_records();
    dir.join_cluster("ours").unwrap();
    assert!(matches!(open(&disk, 1), Err(DataDirError::Locked { .. })));
    let cut = inspect::cut_at_damage(Arc::new(disk.clone()), Path::new(DIR), origin());
    assert!(
        cut.unwrap_err()
            .to_string()
            .contains("in use by another process")
    );
    disk.lose_unsynced();
    assert!(matches!(
        open(&disk, 2),
        Err(DataDirError::OtherNode { found: 1, .. })
    ));
    let dir = open(&disk, 1).unwrap();
    assert!(matches!(
        dir.join_cluster("theirs"),
        Err(DataDirError::OtherCluster { .. })
    ));
    assert!(dir.create_partition("../escape", 0, 1).is_err());
}

#[test]
fn a_clean_stop_counts_once() {
    let (disk, dir) = with_records();
    dir.mark_clean_stop(42).unwrap();
    for expected in [Some(42), None] {
        disk.lose_unsynced();
        assert_eq!(open(&disk, 1).unwrap().take_clean_stop().unwrap(), expected);
    }
}

#[test]
fn a_lost_label_is_an_error_and_deletes_nothing() {
    for label in ["/data/identity", "/data/orders-0/topic-id"].map(Path::new) {
        for removed in [false, true] {
            let (disk, _) = with_records();
            if removed {
                disk.remove_file(label)
            } else {
                disk.flip_bit(label, 10, 0)
            }
            .unwrap();
            let files = disk.list(Path::new(DIR)).unwrap();
            let error = open(&disk, 1)
                .and_then(|dir| dir.create_partition("orders", 0, 12))
                .unwrap_err();
            assert!(
                error.to_string().contains(label.to_str().unwrap()),
                "{error}"
            );
            assert_eq!(disk.list(Path::new(DIR)).unwrap(), files);
        }
    }
}

#[test]
fn a_power_cut_while_a_topic_takes_over_a_folder_leaves_the_old_records_whole() {
    for (step, seed) in (0..12).flat_map(|step| (0..8).map(move |seed| (step, seed))) {
        let (disk, dir) = with_records();
        disk.die_after(step);
        let replaced = dir.create_partition("orders", 0, 12).is_ok();
        assert!(replaced || step < 11);
        disk.power_cut(seed);
        let ids: Vec<_> = open(&disk, 1)
            .unwrap()
            .partitions()
            .unwrap()
            .iter()
            .map(|p| p.topic_id)
            .collect();
        assert!(!replaced || ids == [12]);
        let stray = format!("{DIR}.{:032x}.stray", 11);
        let kept = disk.list(Path::new(&stray)).unwrap_or_default();
        assert_eq!(kept.iter().any(|name| name.ends_with(".log")), ids != [11]);
        let (fixture, recovery) = Fixture::open(disk, small(FlushPolicy::BeforeAck), origin());
        assert_eq!(
            (recovery.damage, fixture.log.end_offset().0),
            (None, if ids == [11] { 15 } else { 0 })
        );
    }
}
