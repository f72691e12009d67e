//! Power cuts under the journal and under reused segments. There is one broker, so that no other
//! replica can make up for what its disk has lost.
//!
//! `ACKLOG_POWER_CUTS` sets the number of cuts on each file system, `ACKLOG_SEED` when they come,
//! and `ACKLOG` another binary, such as an optimised one.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use acklog_engine::OsDisk;
use acklog_engine::inspect::Journal;
use acklog_loadgen::cluster::{Cluster, ClusterSpec, Controllers, FileSystem, Target};
use acklog_loadgen::load::{Keys, Load, Options, Workload};
use acklog_loadgen::results::{Audit, Rate};
use acklog_protocol::client::{self, NewTopic, Topic};

use crate::power::setting;
use crate::support::*;

const WIDE_PARTITIONS: i32 = 32;
/// Each cut adds to the wide topic, so a long run starts anew after this many.
const CUTS_PER_DISK: u64 = 100;

struct Broker {
    cluster: Cluster,
    random: fastrand::Rng,
    syncs: bool,
}

struct Cut {
    /// Of the small writes to many partitions, and of the large ones to one.
    audits: [Audit; 2],
    hit_journal: bool,
    hit_reused_file: bool,
}

impl Broker {
    fn start(file_system: FileSystem, syncs: bool, seed: u64) -> Self {
        let binary = std::env::var("ACKLOG").unwrap_or(ACKLOG.into());
        let spec = ClusterSpec::new(Target::acklog(binary))
            .temporary_in(env!("CARGO_TARGET_TMPDIR"))
            .set("broker.session.timeout.ms", 60_000)
            .brokers(1)
            .controllers(Controllers::Combined(1))
            .loop_disks(512 << 20)
            .file_system(file_system);
        let cluster = Cluster::launch(spec).unwrap();
        let wide = NewTopic::new("wide").partitions(WIDE_PARTITIONS);
        let bulk = (NewTopic::new("bulk").partitions(1))
            .config(SMALL_SEGMENTS.0, SMALL_SEGMENTS.1)
            .config("retention.bytes", 2 << 20);
        let mut admin = client::Cluster::connect(&cluster.bootstrap()).unwrap();
        for topic in [wide, bulk].map(|topic| topic.replication_factor(1)) {
            let topic = match syncs {
                true => topic.config(SYNCED.0, SYNCED.1),
                false => topic,
            };
            admin.create_topic(&topic).unwrap();
        }
        let random = fastrand::Rng::with_seed(seed);
        Self {
            cluster,
            random,
            syncs,
        }
    }

    fn load(&self, topic: &str, workload: Workload) -> Load {
        let options = Options {
            bootstrap: vec![self.cluster.bootstrap()],
            topics: vec![topic.into()],
            ..Options::default()
        };
        let workload = Workload {
            warmup: Duration::ZERO,
            duration: 10 * WAIT_LIMIT,
            // A retry could put back what the cut took. Only the audit reads.
            retries: 0,
            consumers: 0,
            give_up_after: Duration::ZERO,
            ..workload
        };
        Load::start(&options, &workload).unwrap()
    }

    fn cut(&mut self, meanwhile: impl FnOnce(&Path)) -> Cut {
        let small = Workload {
            rate: Rate::Fixed(1_000),
            keys: Keys::Random,
            record_bytes: self.random.u32(30..1_000),
            ..Workload::default()
        };
        let large = Workload {
            rate: Rate::Fixed(400),
            record_bytes: self.random.u32(33_000..70_000),
            ..Workload::default()
        };
        let loads = [self.load("wide", small), self.load("bulk", large)];
        let data = self.cluster.node(1).data_dir();
        wait_for("the journal and a reused file to be in use", || {
            loads[0].progress().acked >= 100
                && (!self.syncs || (uses_journal(&data) && has_reused_file(&data)))
        });
        // Up to about a segment more, so that cuts fall in every part of a file's life.
        let acked = loads[1].progress().acked + self.random.u64(1..25);
        wait_for("more records", || loads[1].progress().acked >= acked);
        self.cluster.power_cut(&[1]).unwrap();
        loads.iter().for_each(Load::stop);

        // The disk is mounted anew.
        let data = self.cluster.node(1).data_dir();
        let (hit_journal, hit_reused_file) = (uses_journal(&data), has_reused_file(&data));
        meanwhile(&data);
        (self.cluster.node_mut(1)).set(LOOPS, self.random.u8(1..=3));
        self.cluster.heal().unwrap();
        let mut admin = client::Cluster::connect(&self.cluster.bootstrap()).unwrap();
        for topic in ["wide", "bulk"] {
            (admin.wait_for_topic(topic, WAIT_LIMIT, Topic::is_healthy)).unwrap();
        }
        Cut {
            audits: loads.map(|load| load.finish(true).unwrap().audit),
            hit_journal,
            hit_reused_file,
        }
    }
}

/// Whether some partition has records in the journal that its next start would write back.
fn uses_journal(data: &Path) -> bool {
    let folders = (0..WIDE_PARTITIONS).map(|index| data.join(format!("wide-{index}")));
    let disk = Arc::new(OsDisk);
    Journal::read(&*disk, data).is_ok_and(|journal| {
        (folders.filter_map(|folder| journal.describe(disk.clone(), &folder)?.end)).count() > 0
    })
}

/// Whether a segment ends in a write table.
fn has_reused_file(data: &Path) -> bool {
    let footer = |path: PathBuf| {
        let (file, mut magic) = (std::fs::File::open(path).ok()?, [0; 4]);
        let position = file.metadata().ok()?.len().checked_sub(24)?;
        file.read_exact_at(&mut magic, position)
            .ok()
            .map(|()| magic)
    };
    let folder = data.join("bulk-0");
    let is_reused = |path| footer(path) == Some(*b"ACKW");
    folder.is_dir() && files(&folder, "log").into_iter().any(is_reused)
}

fn loses_nothing(file_system: FileSystem) {
    if !has_loop_disks() {
        return;
    }
    let (cuts, seed) = (setting("ACKLOG_POWER_CUTS", 2), setting("ACKLOG_SEED", 1));
    println!("seed {seed}");
    let (mut acked, mut read, mut journal, mut reused) = (0, 0, 0, 0);
    for first in (0..cuts).step_by(CUTS_PER_DISK as usize) {
        let mut broker = Broker::start(file_system, true, seed + first);
        let last = cuts.min(first + CUTS_PER_DISK);
        for number in first..last {
            let cut = broker.cut(|_| {});
            for audit in cut.audits {
                let Audit {
                    lost,
                    duplicated,
                    reordered,
                    unavailable,
                    corrupt,
                    phantom,
                    ..
                } = audit;
                let harm = [lost, duplicated, reordered, unavailable, corrupt, phantom];
                assert_eq!(harm, [0; 6], "cut {number}: {audit:?}");
                (acked, read) = (acked + audit.acked, read + audit.read);
            }
            assert!(cut.audits[0].read >= cut.audits[0].acked && cut.audits[1].read > 0);
            journal += u64::from(cut.hit_journal);
            reused += u64::from(cut.hit_reused_file);
        }
        println!(
            "{file_system:?}: {last} cuts, {journal} with records in the journal and {reused} with a \
             reused segment; {acked} records acknowledged, {read} within retention read back, none lost"
        );
    }
    assert_eq!(journal, cuts);
}

#[test]
fn many_partitions_and_reused_segments_lose_nothing_on_ext4() {
    loses_nothing(FileSystem::Ext4);
}

#[test]
fn many_partitions_and_reused_segments_lose_nothing_on_xfs() {
    loses_nothing(FileSystem::Xfs);
}

#[test]
fn the_same_cut_loses_records_without_a_sync_and_without_the_journal() {
    if !has_loop_disks() {
        return;
    }
    for file_system in [FileSystem::Ext4, FileSystem::Xfs] {
        let unsynced = Broker::start(file_system, false, 1).cut(|_| {}).audits[0];
        assert!(unsynced.lost > 0, "{unsynced:?}");

        let mut broker = Broker::start(file_system, true, 1);
        let remove = |data: &Path| std::fs::remove_dir_all(data.join("journal")).unwrap();
        let bereft = broker.cut(remove).audits[0];
        assert!(bereft.lost > 0, "{bereft:?}");
        let log = std::fs::read_to_string(broker.cluster.node(1).log_file()).unwrap();
        assert!(log.contains("the journal is torn, damaged or missing"));
        println!(
            "{file_system:?}: lost {} of {} without a sync, and {} of {} without the journal",
            unsynced.lost, unsynced.acked, bereft.lost, bereft.acked
        );
    }
}
