//! Disks that fail, hang and fill.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use acklog_loadgen::cluster::{ClusterSpec, FileSystem};
use kafka_protocol::ResponseError::KafkaStorageError;

use crate::support::*;

const DISK_BYTES: u64 = 320 << 20;

/// `strace` on a running broker, tampering with its system calls.
pub struct Tamperer(Child);

impl Tamperer {
    pub fn is_available() -> bool {
        let is_root = rustix::process::geteuid().is_root();
        let is_installed = Command::new("strace").arg("-V").output().is_ok();
        let reason = "tampering with a broker's syncs needs root and strace";
        has((is_root && is_installed).then_some(()).ok_or(reason.into()))
    }

    fn attach(rig: &Rig, broker: i32, harm: &str) -> Self {
        Self::attach_to(rig, broker, "fdatasync", harm)
    }

    fn attach_to(rig: &Rig, broker: i32, call: &str, harm: &str) -> Self {
        let pid = rig.cluster.node(broker).pid().unwrap().to_string();
        let segment = files(&rig.folder(broker), "log").pop().unwrap();
        let mut strace = Command::new("strace");
        strace.args(["-f", "-p", &pid, "-e", &format!("trace={call}")]);
        strace.args(["-e", &format!("inject={call}:{harm}"), "-P"]);
        Self::start(strace.arg(segment))
    }

    pub fn start(strace: &mut Command) -> Self {
        let mut child = strace
            .args(["-o", "/dev/null"])
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("attached")));
        Self(child)
    }
}

impl Drop for Tamperer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The smallest disks that XFS allows.
pub fn on_disks(file_system: FileSystem) -> ClusterSpec {
    spec().loop_disks(DISK_BYTES).file_system(file_system)
}

/// Allocates all of the first broker's disk but `spare_bytes`, and returns the file that holds it.
fn fill_disk(rig: &Rig, spare_bytes: u64) -> std::path::PathBuf {
    let ballast = rig.cluster.node(1).data_dir().with_file_name("ballast");
    let (file, mut size, mut step) = (File::create(&ballast).unwrap(), 0, DISK_BYTES);
    while step >= 4096 {
        match rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), size, step) {
            Ok(()) => size += step,
            Err(_) => step /= 2,
        }
    }
    if spare_bytes > 0 {
        file.set_len(size - spare_bytes).unwrap();
    }
    file.sync_all().unwrap();
    ballast
}

/// Writes some records, and waits until the leader's segment has its final name.
fn warm_up(rig: &Rig) -> Vec<String> {
    let values = rig.connect(1).fill(0..5, 800);
    wait_for("a segment", || !files(&rig.folder(1), "log").is_empty());
    values
}

/// The first broker has lost its disk under a write: another leads, and the first comes back.
fn assert_recovers(mut rig: Rig, values: &[String]) {
    let leader = rig.wait_for_isr(&[2, 3]);
    let mut client = rig.connect(leader);
    let offset = client.write(ALL, "after").unwrap();
    let read = client.read_all().unwrap();
    assert_eq!(read[..values.len()], *values);
    assert_eq!(read[offset as usize..], ["after"]);
    rig.cluster.kill(1).unwrap();
    rig.cluster.heal().unwrap();
    rig.wait_for_isr(&[1, 2, 3]);
    rig.assert_logs_identical();
}

#[test]
fn a_sync_that_fails_once_is_neither_retried_nor_acknowledged() {
    if !Tamperer::is_available() {
        return;
    }
    let rig = Rig::new(spec().env("ACKLOG_IO_URING", "0"), &[SYNCED]);
    let values = warm_up(&rig);
    let tamperer = Tamperer::attach(&rig, 1, "error=EIO:when=1");
    assert_eq!(rig.connect(1).write(1, "doomed"), Err(KafkaStorageError));
    drop(tamperer);

    // The disk is sound again, but what the page cache holds can no longer be trusted.
    assert_eq!(rig.connect(1).write(1, "refused"), Err(KafkaStorageError));
    rig.wait_for_log(1, "cannot sync");
    assert_recovers(rig, &values);
}

#[test]
fn a_failed_device_takes_the_log_offline_on_both_sync_paths() {
    if !has_loop_disks() {
        return;
    }
    for (switch, path, file_system) in [
        ("1", "syncs=io_uring", FileSystem::Xfs),
        ("1", "syncs=io_uring", FileSystem::Ext4),
        ("0", "syncs=threads", FileSystem::Ext4),
    ] {
        let spec = on_disks(file_system).env("ACKLOG_IO_URING", switch);
        let mut rig = Rig::new(spec, &[SYNCED]);
        let is_used = rig.log_text(1).contains(path);
        if !has(is_used.then_some(()).ok_or(format!("no {path} here"))) {
            continue;
        }
        let values = warm_up(&rig);
        rig.cluster.fail_disk(1).unwrap();
        assert_eq!(rig.connect(1).write(1, "doomed"), Err(KafkaStorageError));
        rig.wait_for_isr(&[2, 3]);
        rig.cluster.power_cut(&[1]).unwrap();
        assert_recovers(rig, &values);
    }
}

#[test]
fn a_leader_whose_sync_hangs_resigns_although_its_heartbeat_goes_on() {
    if !Tamperer::is_available() {
        return;
    }
    let spec = (spec().env("ACKLOG_IO_URING", "0")).set("replica.lag.time.max.ms", 2_000);
    let rig = Rig::new(spec, &[SYNCED]);
    let values = warm_up(&rig);
    let tamperer = Tamperer::attach(&rig, 1, "delay_enter=600s");
    let refusal = rig.connect(1).write(ALL, "stuck");
    assert_eq!(
        refusal,
        Err(kafka_protocol::ResponseError::NotLeaderOrFollower)
    );
    rig.wait_for_isr(&[2, 3]);
    assert_eq!(rig.admin().brokers().unwrap().len(), 3);

    drop(tamperer);
    let leader = rig.wait_for_isr(&[1, 2, 3]);
    assert_eq!(rig.connect(leader).read_all().unwrap()[..5], values);
}

/// The lag time is out of reach, so only the end of its session can move the partition.
#[test]
fn a_broker_whose_disk_hangs_a_large_append_serves_reads_and_is_fenced() {
    if !Tamperer::is_available() {
        return;
    }
    let spec =
        (spec().set("broker.session.timeout.ms", 5_000)).set("replica.lag.time.max.ms", 3_600_000);
    let rig = Rig::new(spec, &[]);
    let values = warm_up(&rig);
    let tamperer = Tamperer::attach_to(&rig, 1, "pwrite64", "delay_enter=600s");
    let mut client = rig.connect(1);
    let stuck = client.start_write(1, &value(0, 200_000));
    rig.wait_for_log(1, "the disk has taken no write");
    assert_eq!(rig.connect(1).read_all().unwrap(), values);
    wait_for("another leader", || {
        let partition = describe(&rig.cluster.node(2).address().to_string());
        partition.is_some_and(|it| it.leader.is_some() && !it.isr.contains(&1))
    });

    drop(tamperer);
    let _ = client.finish_write(stuck);
    let leader = rig.wait_for_isr(&[1, 2, 3]);
    assert_eq!(rig.connect(leader).read_all().unwrap()[..5], values);
}

#[test]
fn a_full_disk_refuses_writes_serves_reads_and_recovers() {
    if !has_loop_disks() {
        return;
    }
    // With small segments it fills at a roll, and with large ones while a segment grows.
    let cases = [
        (FileSystem::Ext4, &[SMALL_SEGMENTS][..]),
        (FileSystem::Ext4, &[]),
        (FileSystem::Ext4, &[SYNCED, SMALL_SEGMENTS]),
        (FileSystem::Xfs, &[]),
        (FileSystem::Xfs, &[SYNCED, SMALL_SEGMENTS]),
    ];
    for (file_system, settings) in cases {
        let rig = Rig::new(on_disks(file_system).brokers(1), settings);
        let ballast = fill_disk(&rig, 8 << 20);

        let (mut client, mut values) = (rig.connect(1), Vec::new());
        let refusal = (0..1_000).find_map(|number| {
            let value = value(number, 100_000);
            let outcome = client.write(ALL, &value);
            values.extend(outcome.map(|_| value));
            outcome.err()
        });
        assert_eq!(refusal, Some(KafkaStorageError));
        assert!(!values.is_empty());
        client.expect(&values);

        fs::remove_file(ballast).unwrap();
        let resumed = value(999, 100_000);
        wait_for("writes to resume", || client.write(ALL, &resumed).is_ok());
        values.push(resumed);
        values.extend(client.fill(0..30, 100_000));
        client.expect(&values);
    }
}

#[test]
fn on_a_disk_with_no_free_block_a_lower_retention_lets_writes_resume() {
    if !has_loop_disks() {
        return;
    }
    for file_system in [FileSystem::Xfs, FileSystem::Ext4] {
        let rig = Rig::new(on_disks(file_system).brokers(1), &[SMALL_SEGMENTS]);
        let (mut client, large) = (rig.connect(1), value(0, 100_000));
        client.fill(0..80, 100_000);
        fill_disk(&rig, 0);
        wait_for("the disk to be full", || client.write(ALL, &large).is_err());
        // Whatever the broker has given back since is taken too, down to the last inode.
        let taken = rig.cluster.node(1).data_dir().with_file_name("inodes");
        for number in 0..10_000 {
            if fs::write(taken.with_extension(number.to_string()), [1; 4096]).is_err() {
                break;
            }
        }

        let lower = [("retention.bytes", Some("1"))];
        rig.admin().alter_topic_settings(TOPIC, &lower).unwrap();
        wait_for("writes to resume", || client.write(ALL, &large).is_ok());
    }
}

#[test]
fn a_file_system_that_shuts_down_under_unsynced_appends_does_not_end_the_broker() {
    if !has_loop_disks() {
        return;
    }
    for file_system in [FileSystem::Xfs, FileSystem::Ext4] {
        let mut rig = Rig::new(on_disks(file_system).brokers(1), &[]);
        let mut client = rig.connect(1);
        warm_up(&rig);
        rig.cluster.fail_disk(1).unwrap();
        // The file system shuts down when it next fails to write its journal.
        let probe = File::create(rig.cluster.node(1).data_dir().with_file_name("probe"));
        assert!(probe.and_then(|file| file.sync_all()).is_err());
        let refusal = (0..1_000).find_map(|_| client.write(1, &value(0, 4_000)).err());
        assert_eq!(refusal, Some(KafkaStorageError));
        wait_for_metric(&rig, 1, "acklog_faulty_replicas", 1);
    }
}
