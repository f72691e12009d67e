//! Files that changed behind a broker's back.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use acklog_engine::batch::Batches;
use acklog_loadgen::cluster::FIRST_CONTROLLER_ID;
use kafka_protocol::ResponseError::KafkaStorageError;

use crate::support::*;

fn overwrite(path: &Path, position: u64, bytes: &[u8]) {
    let file = OpenOptions::new().write(true).open(path).unwrap();
    file.write_all_at(bytes, position).unwrap();
}

/// The last byte of a batch's leader epoch.
const EPOCH_LOW_BYTE: usize = 15;

fn flip(path: &Path, position: usize, mask: u8) {
    overwrite(
        path,
        position as u64,
        &[fs::read(path).unwrap()[position] ^ mask],
    );
}

/// The file with the log's last batch, and where that starts.
fn last_batch(folder: &Path) -> (PathBuf, usize) {
    let found = segments(folder).into_iter().rev().find_map(|path| {
        let bytes = fs::read(&path).unwrap();
        let batches = Batches::new(&bytes).map_while(Result::ok);
        let mut sizes: Vec<_> = batches.map(|batch| batch.size()).collect();
        sizes.pop().map(|_| (path, sizes.iter().sum()))
    });
    found.expect("the log has a batch")
}

fn flip_a_bit(path: &Path) {
    flip(path, path.metadata().unwrap().len() as usize / 2, 4);
}

fn cut_in_half(path: &Path) {
    let file = OpenOptions::new().write(true).open(path).unwrap();
    file.set_len(file.metadata().unwrap().len() / 2).unwrap();
}

/// Says whether `acklog dump` succeeded.
fn dump(flag: &str, folder: &Path) -> bool {
    let output = Command::new(ACKLOG)
        .args(["dump", flag])
        .arg(folder)
        .output();
    output.unwrap().status.success()
}

/// The place of a record's value in the folder's files.
fn find(folder: &Path, value: &str) -> (PathBuf, u64) {
    let found = segments(folder).into_iter().find_map(|path| {
        let bytes = fs::read(&path).ok()?;
        let position = (bytes.windows(value.len())).position(|w| w == value.as_bytes())?;
        Some((path, position as u64))
    });
    found.expect("the record is on disk")
}

#[test]
fn a_damaged_replica_is_repaired_from_a_peer_and_serves_no_bad_byte() {
    for harm in [flip_a_bit, cut_in_half] {
        let mut rig = Rig::new(spec(), &[SMALL_SEGMENTS]);
        let values = rig.connect(1).fill(0..30, 100_000);
        for id in [3, 2, 1] {
            rig.cluster.stop(id).unwrap();
        }
        let segment = files(&rig.folder(1), "log").remove(0);
        harm(&segment);

        // Alone, the damaged replica is the best there is, yet it must not serve what is bad.
        rig.cluster.start(1).unwrap();
        rig.cluster.wait_ready().unwrap();
        wait_for("the damage to be met", || {
            rig.connect(1).read_all() == Err(KafkaStorageError)
        });
        let name = segment.file_name().unwrap().to_str().unwrap();
        rig.wait_for_log(1, &format!("{name} is damaged at offset"));
        rig.wait_for_partition("no leader", |partition| partition.leader.is_none());

        rig.cluster.heal().unwrap();
        let leader = rig.wait_for_isr(&[1, 2, 3]);
        assert_ne!(leader, 1);
        rig.connect(leader).expect(&values);
        assert!(!rig.log_text(1).contains("truncating"));
        rig.assert_logs_identical();
    }
}

#[test]
fn the_background_check_finds_damage_that_nobody_reads() {
    let mut rig = Rig::new(spec(), &[SMALL_SEGMENTS]);
    rig.connect(1).fill(0..30, 100_000);
    rig.cluster.restart(3).unwrap();
    rig.wait_for_isr(&[1, 2, 3]);
    flip_a_bit(&files(&rig.folder(3), "log")[0]);

    rig.wait_for_log(3, "is damaged at offset");
    rig.wait_for_log(3, "the bad bytes are in");
    rig.wait_for_isr(&[1, 2, 3]);
    rig.assert_logs_identical();
}

#[test]
fn a_lone_damaged_copy_keeps_its_files_until_the_operator_cuts_it() {
    let mut rig = Rig::new(spec().brokers(1), &[]);
    let values = rig.connect(1).fill(0..10, 800);
    rig.cluster.stop(1).unwrap();
    let (segment, position) = find(&rig.folder(1), &values[6]);
    overwrite(&segment, position, b"?");
    let damaged = fs::read(&segment).unwrap();

    rig.cluster.heal().unwrap();
    rig.wait_for_log(1, "is damaged at offset 6");
    rig.wait_for_log(1, "acklog dump --cut");
    assert_eq!(rig.connect(1).write(1, "no"), Err(KafkaStorageError));
    rig.cluster.stop(1).unwrap();
    assert!(fs::read(&segment).unwrap() == damaged);

    assert!(dump("--cut", &rig.folder(1)));
    rig.cluster.heal().unwrap();
    rig.wait_for_isr(&[1]);
    rig.connect(1)
        .expect(&[&values[..6], &values[7..]].concat());
    assert_eq!(rig.connect(1).write(ALL, "again"), Ok(10));
}

#[test]
fn damage_to_records_that_were_never_synced_stays_known_after_a_restart() {
    let mut rig = Rig::new(spec().brokers(1), &[]);
    let values = rig.connect(1).fill(0..100, 800);
    let (segment, position) = find(&rig.folder(1), &values[3]);
    overwrite(&segment, position, b"?");
    rig.wait_for_log(1, "is damaged at offset 3");
    rig.cluster.stop(1).unwrap();
    assert!(!dump("--verify", &rig.folder(1)));

    rig.cluster.heal().unwrap();
    wait_for("the damage to be reported again", || {
        rig.log_text(1).matches("is damaged at offset 3").count() > 1
    });
    assert_eq!(rig.connect(1).write(1, "no"), Err(KafkaStorageError));
}

#[test]
fn damaged_indexes_and_checkpoints_are_rebuilt() {
    let mut rig = Rig::new(spec().brokers(1), &[SMALL_SEGMENTS]);
    let values = rig.connect(1).fill(0..300, 10_000);
    let folder = rig.folder(1);
    for kind in ["idx", "checkpoint"] {
        rig.cluster.stop(1).unwrap();
        let mut victims = files(&folder, kind);
        victims.extend(Some(folder.join(kind)).filter(|path| path.exists()));
        assert!(!victims.is_empty(), "no {kind}");
        victims.iter().for_each(|path| flip_a_bit(path));

        rig.cluster.heal().unwrap();
        rig.wait_for_isr(&[1]);
        let mut client = rig.connect(1);
        client.expect(&values);
        let (_, bytes) = client.fetch(77).unwrap();
        assert_eq!(bytes[..8], 77i64.to_be_bytes());
    }
}

#[test]
fn damaged_or_lost_metadata_stops_a_node_and_deletes_nothing() {
    let mut rig = Rig::new(spec().brokers(1), &[]);
    let values = rig.connect(1).fill(0..10, 800);
    rig.cluster.stop(1).unwrap();
    rig.cluster.stop(FIRST_CONTROLLER_ID).unwrap();
    let controller = rig.cluster.node(FIRST_CONTROLLER_ID).data_dir();
    let victims = [
        (1, rig.cluster.node(1).data_dir().join("identity")),
        (1, rig.folder(1).join("topic-id")),
        (
            FIRST_CONTROLLER_ID,
            controller.join("controller/metadata.raft"),
        ),
    ];
    for (node, path) in victims {
        let sound = fs::read(&path).unwrap();
        let past_the_header = (sound.len() - 1).min(50);
        overwrite(&path, past_the_header as u64, &[!sound[past_the_header]]);
        rig.cluster.start(node).unwrap();
        assert!(!rig.cluster.wait_exit(node, WAIT_LIMIT).unwrap().success());
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(rig.cluster.node(node).log_tail().contains(name));
        fs::write(&path, sound).unwrap();
    }

    // A controller that has forgotten everything knows no topic, which must not orphan ours.
    let kept = controller.with_extension("kept");
    fs::rename(&controller, &kept).unwrap();
    rig.cluster.start_stopped().unwrap();
    assert!(!rig.cluster.wait_exit(1, WAIT_LIMIT).unwrap().success());
    rig.wait_for_log(1, "belongs to cluster");
    rig.cluster.kill(FIRST_CONTROLLER_ID).unwrap();
    fs::remove_dir_all(&controller).unwrap();
    fs::rename(&kept, &controller).unwrap();

    rig.cluster.heal().unwrap();
    rig.wait_for_isr(&[1]);
    rig.connect(1).expect(&values);
}

#[test]
fn a_torn_or_reordered_tail_is_cut_and_never_returns() {
    // The last record half written; and one missing, though those after it reached the disk.
    for torn in [19, 14] {
        let mut rig = Rig::new(spec().brokers(1), &[]);
        let mut values = rig.connect(1).fill(0..10, 8_000);
        rig.cluster.restart(1).unwrap();
        rig.wait_for_isr(&[1]);
        values.extend(rig.connect(1).fill(10..20, 8_000));
        rig.cluster.kill(1).unwrap();
        let (segment, position) = find(&rig.folder(1), &values[torn]);
        overwrite(&segment, position + 2_000, &[0; 4_096]);

        values.truncate(torn);
        for round in 0..2 {
            rig.cluster.heal().unwrap();
            rig.wait_for_isr(&[1]);
            let mut client = rig.connect(1);
            client.expect(&values);
            // Of the same size, so that it ends where an old batch began.
            values.extend(client.fill(100 + round..101 + round, 8_000));
            rig.cluster.kill(1).unwrap();
        }
    }
}

#[test]
fn one_bad_bit_in_old_data_costs_one_batch() {
    let mut rig = Rig::new(spec(), &[SMALL_SEGMENTS]);
    rig.connect(1).fill(0..30, 100_000);
    rig.cluster.stop(3).unwrap();
    flip(&files(&rig.folder(3), "log")[0], 250_000, 4);
    rig.cluster.start(3).unwrap();

    rig.wait_for_log(3, "is damaged at offset 2");
    wait_for("the bad bytes to be put aside", || {
        !files(&rig.folder(3), "aside").is_empty()
    });
    rig.wait_for_isr(&[1, 2, 3]);
    let aside = files(&rig.folder(3), "aside");
    let bytes: u64 = aside
        .iter()
        .map(|path| path.metadata().unwrap().len())
        .sum();
    assert!(
        (100_000..101_000).contains(&bytes),
        "{aside:?} hold {bytes} bytes"
    );
    assert!(!rig.log_text(3).contains("truncating"));
    wait_for_metric(&rig, 3, "acklog_aside_bytes", bytes as u32);
    aside.iter().for_each(|path| fs::remove_file(path).unwrap());
    wait_for_metric(&rig, 3, "acklog_aside_bytes", 0);
    rig.assert_logs_identical();
}

#[test]
fn a_follower_whose_last_batch_has_a_flipped_epoch_bit_catches_up() {
    let mut rig = Rig::new(spec(), &[]);
    rig.connect(1).fill(0..3, 100);
    rig.cluster.kill(3).unwrap();
    rig.wait_for_isr(&[1, 2]);
    rig.connect(1).fill(3..5, 100);
    rig.cluster.restart(1).unwrap();
    let leader = rig.wait_for_isr(&[1, 2]);
    rig.connect(leader).fill(5..7, 100);

    let (path, start) = last_batch(&rig.folder(3));
    flip(&path, start + EPOCH_LOW_BYTE, 1);
    rig.cluster.start(3).unwrap();
    rig.wait_for_isr(&[1, 2, 3]);
    rig.assert_logs_identical();
}

#[test]
fn a_lone_replica_whose_last_batch_has_a_flipped_epoch_bit_keeps_every_record() {
    let mut rig = Rig::new(spec().brokers(1), &[]);
    let values = rig.connect(1).fill(0..3, 100);
    rig.cluster.kill(1).unwrap();
    let (path, start) = last_batch(&rig.folder(1));
    flip(&path, start + EPOCH_LOW_BYTE, 0x40);

    rig.cluster.heal().unwrap();
    rig.wait_for_isr(&[1]);
    rig.connect(1).expect(&values);
    assert_eq!(rig.connect(1).write(ALL, "next"), Ok(3));
}

#[test]
fn committed_records_that_a_leader_lacks_are_kept_aside_and_counted() {
    let settings = [
        ("unclean.leader.election.enable", "true"),
        ("min.insync.replicas", "1"),
    ];
    let mut rig = Rig::new(spec(), &settings);
    rig.connect(1).fill(0..1, 100);
    rig.cluster.stop(3).unwrap();
    let values = rig.connect(1).fill(1..3, 100);
    rig.cluster.stop(2).unwrap();
    rig.cluster.stop(1).unwrap();
    rig.cluster.start(3).unwrap();
    rig.wait_for_isr(&[3]);

    rig.cluster.start(1).unwrap();
    rig.wait_for_isr(&[1, 3]);
    let aside = files(&rig.folder(1), "aside");
    let kept: Vec<_> = aside
        .iter()
        .flat_map(|path| fs::read(path).unwrap())
        .collect();
    let kept = String::from_utf8_lossy(&kept);
    assert!(values.iter().all(|value| kept.contains(value)), "{aside:?}");
    rig.wait_for_log(1, "lacks offsets 1 to 2, which were committed");
    wait_for_metric(&rig, 1, "acklog_committed_records_cut_total", 2);
}
