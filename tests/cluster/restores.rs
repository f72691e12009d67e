//! Disks that went back in time or are not there, and the way back from lost controller metadata.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use acklog_loadgen::cluster::{Cluster, Controllers, NodeId};
use acklog_protocol::client::{Client, Election, NewTopic};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::{
    DescribeQuorumRequest, FindCoordinatorRequest, InitProducerIdRequest, TopicName,
};

use crate::support::*;

const MIN_ISR_2: (&str, &str) = ("min.insync.replicas", "2");
const SIZE: usize = 64;

/// A copy of a folder, to put back later.
struct Backup {
    original: PathBuf,
    copy: tempfile::TempDir,
}

impl Backup {
    fn of(original: PathBuf) -> Self {
        let copy = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut command = Command::new("cp");
        command.arg("-aT").arg(&original).arg(copy.path());
        assert!(command.status().unwrap().success());
        Self { original, copy }
    }

    fn restore(self) {
        fs::remove_dir_all(&self.original).unwrap();
        fs::rename(self.copy.path(), &self.original).unwrap();
    }
}

impl Rig {
    fn data_dir(&self, node: NodeId) -> PathBuf {
        self.cluster.node(node).data_dir()
    }

    fn controller(&self) -> NodeId {
        self.cluster.controllers().next().unwrap().id()
    }

    fn snapshot_running(&mut self, node: NodeId, folder: PathBuf) -> Backup {
        self.cluster.freeze(node).unwrap();
        let backup = Backup::of(folder);
        self.cluster.thaw(node).unwrap();
        backup
    }

    /// Leaves brokers 1 and 2 in the ELR.
    fn kill_with_the_leader_last(&mut self) {
        for (dead, left) in [(3, &[1, 2][..]), (2, &[1])] {
            self.cluster.kill(dead).unwrap();
            self.wait_for_isr(left);
        }
        self.cluster.kill(1).unwrap();
    }

    /// Starts broker 2 alone, and the others once the controller has had its chance to elect it.
    fn expect_after_starting_2_first(&mut self, values: &[String]) {
        self.cluster.start(2).unwrap();
        wait_for("broker 2", || describe_via(self, 2).is_some());
        self.cluster.start_stopped().unwrap();
        let leader = self.wait_for_isr(&[1, 2, 3]);
        assert_eq!(self.connect(leader).read_all().unwrap(), values);
    }

    fn recover(&self, voter: NodeId, arguments: &[&Path]) -> Output {
        let config = self.data_dir(voter).with_file_name("server.properties");
        let mut command = Command::new(ACKLOG);
        command.args(["recover", "--config"]).arg(config);
        command.args(arguments).output().unwrap()
    }
}

fn describe_via(rig: &Rig, broker: NodeId) -> Option<acklog_protocol::client::Partition> {
    describe(&rig.cluster.node(broker).address().to_string())
}

fn producer_id(client: &mut Client) -> i64 {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    client.call(&request).unwrap().producer_id.0
}

#[test]
fn a_directory_from_before_a_restart_does_not_lead() {
    let mut rig = Rig::new(spec(), &[SYNCED, MIN_ISR_2]);
    let mut values = rig.connect(1).fill(0..10, SIZE);
    rig.cluster.stop(2).unwrap();
    let backup = Backup::of(rig.data_dir(2));
    rig.cluster.start(2).unwrap();
    rig.wait_for_isr(&[1, 2, 3]);
    values.extend(rig.connect(1).fill(10..100, SIZE));
    rig.kill_with_the_leader_last();
    backup.restore();
    rig.expect_after_starting_2_first(&values);
    rig.wait_for_log(rig.controller(), "with an older data directory");
}

#[test]
fn a_snapshot_of_a_running_broker_does_not_lead() {
    let mut rig = Rig::new(spec(), &[SYNCED, MIN_ISR_2]);
    let mut values = rig.connect(1).fill(0..10, SIZE);
    let backup = rig.snapshot_running(2, rig.data_dir(2));
    values.extend(rig.connect(1).fill(10..100, SIZE));
    rig.kill_with_the_leader_last();
    backup.restore();
    rig.expect_after_starting_2_first(&values);
}

#[test]
fn a_partitions_folder_that_is_replaced_after_a_clean_stop_does_not_lead() {
    let mut rig = Rig::new(spec(), &[MIN_ISR_2]);
    let mut values = rig.connect(1).fill(0..10, SIZE);
    let backup = rig.snapshot_running(2, rig.folder(2));
    values.extend(rig.connect(1).fill(10..100, SIZE));
    for broker in [3, 2, 1] {
        rig.cluster.stop(broker).unwrap();
    }
    backup.restore();
    rig.expect_after_starting_2_first(&values);
}

#[test]
fn an_only_copy_waits_for_its_volume_or_for_an_operator() {
    let mut rig = Rig::new(spec().brokers(1), &[]);
    let values = rig.connect(1).fill(0..10, SIZE);
    let (mount_point, away) = (rig.data_dir(1), rig.data_dir(1).with_file_name("away"));
    let start_without_volume = |rig: &mut Rig| {
        rig.cluster.stop(1).unwrap();
        fs::rename(&mount_point, &away).unwrap();
        rig.cluster.start_stopped().unwrap();
        let partition = rig.wait_for_partition("the partition", |_| true);
        assert_eq!(partition.leader, None);
    };

    start_without_volume(&mut rig);
    rig.wait_for_log(rig.controller(), "t-0 is offline");
    rig.cluster.stop(1).unwrap();
    fs::remove_dir_all(&mount_point).unwrap();
    fs::rename(&away, &mount_point).unwrap();
    rig.cluster.start_stopped().unwrap();
    rig.wait_for_isr(&[1]);
    rig.connect(1).expect(&values);
    let lossy = r#"acklog_elections_total{kind="last_known"}"#;
    assert_eq!(scrape(&rig, rig.controller())[lossy], 0.0);

    start_without_volume(&mut rig);
    let outcomes = rig
        .admin()
        .elect_leaders(Election::Unclean, Some((TOPIC, &[0])));
    assert!(outcomes.unwrap()[0].result.is_ok());
    wait_for("offset 0", || rig.connect(1).write(ALL, "anew") == Ok(0));
}

#[test]
fn an_empty_lone_node_says_that_it_starts_a_new_cluster() {
    let mut rig = Rig::new(spec().brokers(1).controllers(Controllers::Combined(1)), &[]);
    rig.cluster.restart(1).unwrap();
    rig.wait_for_isr(&[1]);
    assert_eq!(
        rig.log_text(1)
            .matches("first start of a new cluster")
            .count(),
        1
    );
}

#[test]
fn one_restored_voter_of_three_rejoins() {
    let mut rig = Rig::new(spec().controllers(Controllers::Combined(3)), &[]);
    let is_active = |rig: &Rig, node| scrape(rig, node)["acklog_controller_active"] == 1.0;
    let node = (1..=3).rev().find(|&node| !is_active(&rig, node)).unwrap();
    let backup = rig.snapshot_running(node, rig.data_dir(node).join("controller"));
    rig.admin().create_topic(&NewTopic::new("later")).unwrap();
    // A restore takes back a promise only if the controller has heard it.
    let quorum = TopicData::default()
        .with_topic_name(TopicName("__cluster_metadata".into()))
        .with_partitions(vec![PartitionData::default()]);
    let request = DescribeQuorumRequest::default().with_topics(vec![quorum]);
    let wait_until_level = |rig: &Rig| {
        wait_for("every voter to have all metadata", || {
            let reply = rig.admin().call(&request).unwrap();
            let quorum = &reply.topics[0].partitions[0];
            (quorum.current_voters.iter()).all(|it| it.log_end_offset == quorum.high_watermark)
        });
    };
    wait_until_level(&rig);
    rig.cluster.kill(node).unwrap();
    backup.restore();
    rig.cluster.start(node).unwrap();
    // It copies the metadata anew, unless the leader has sent what it lacks before a heartbeat.
    rig.wait_for_isr(&[1, 2, 3]);
    wait_until_level(&rig);
    wait_for("its vote", || {
        scrape(&rig, node)["acklog_controller_voting"] == 1.0
    });
    let other = (1..=3)
        .find(|&id| id != node && !is_active(&rig, id))
        .unwrap();
    rig.cluster.kill(other).unwrap();
    rig.wait_for_isr(&Vec::from_iter((1..=3).filter(|&id| id != other)));
}

#[test]
fn brokers_refuse_restored_metadata_and_one_command_recovers_everything() {
    let cluster = Cluster::launch(spec().controllers(Controllers::Dedicated(3))).unwrap();
    let mut rig = Rig { cluster };
    let voters: Vec<_> = rig.cluster.controllers().map(|node| node.id()).collect();
    let backups = voters
        .iter()
        .map(|&id| rig.snapshot_running(id, rig.data_dir(id)));
    let backups: Vec<_> = backups.collect();
    let topic = NewTopic::new(TOPIC).assign(&[1, 2, 3]);
    let topic = topic.config("retention.ms", 987_654_321);
    rig.admin().create_topic(&topic).unwrap();
    rig.wait_for_isr(&[1, 2, 3]);
    rig.cluster.restart(1).unwrap();
    let leader = rig.wait_for_isr(&[1, 2, 3]);
    let mut values = rig.connect(leader).fill(0..10, SIZE);
    let used_id = (1..=3).map(|id| producer_id(&mut rig.connect(id))).max();
    let used_epoch = describe_via(&rig, leader).unwrap().leader_epoch;
    for id in voters.iter().copied().chain(1..=3) {
        rig.cluster.kill(id).unwrap();
    }

    // The restored voters elect a controller, and the broker that meets it ends.
    backups.into_iter().for_each(Backup::restore);
    voters.iter().for_each(|&id| rig.cluster.start(id).unwrap());
    let is_active = |rig: &Rig, id| {
        let address = rig.cluster.node(id).metrics_address().unwrap();
        std::net::TcpStream::connect(address).is_ok()
            && scrape(rig, id).get("acklog_controller_active") == Some(&1.0)
    };
    wait_for("a controller", || {
        voters.iter().any(|&id| is_active(&rig, id))
    });
    rig.cluster.start(1).unwrap();
    assert!(!rig.cluster.wait_exit(1, WAIT_LIMIT).unwrap().success());
    rig.wait_for_log(1, "run `acklog recover`");

    voters.iter().for_each(|&id| rig.cluster.kill(id).unwrap());
    let copies = [
        rig.data_dir(1),
        rig.data_dir(2),
        rig.data_dir(3).join("cluster-metadata"),
    ];
    let copies = copies.each_ref().map(PathBuf::as_path);
    let refusal = rig.recover(voters[1], &copies[..2]);
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("--without 3"));
    assert!(rig.recover(voters[1], &copies).status.success());
    rig.cluster.start(voters[1]).unwrap();
    rig.cluster.start_stopped().unwrap();

    let leader = rig.wait_for_isr(&[1, 2, 3]);
    values.extend(rig.connect(leader).fill(10..20, SIZE));
    rig.connect(leader).expect(&values);
    let settings = rig.admin().topic_settings(TOPIC).unwrap();
    assert_eq!(settings["retention.ms"].value.as_deref(), Some("987654321"));
    assert!(describe_via(&rig, leader).unwrap().leader_epoch > used_epoch);
    assert!((1..=3).all(|id| Some(producer_id(&mut rig.connect(id))) > used_id));
    for id in [voters[0], voters[2]] {
        rig.wait_for_log(id, &format!("voter {id} votes again"));
    }
}

#[test]
fn the_offsets_topic_grows_to_three_replicas_as_brokers_join() {
    let spec = spec().set("offsets.topic.num.partitions", 2);
    let spec = spec.set("offsets.topic.replication.factor", "");
    let mut rig = Rig {
        cluster: Cluster::prepare(spec).unwrap(),
    };
    let request = FindCoordinatorRequest::default().with_key("g".into());
    rig.cluster.start(rig.controller()).unwrap();
    for broker in 1..=3 {
        rig.cluster.start(broker).unwrap();
        wait_for(&format!("{broker} replicas"), || {
            let address = rig.cluster.node(1).address().to_string();
            let in_sync = || {
                let found = Client::connect(&address).ok()?.call_version(&request, 3);
                let mut admin = acklog_protocol::client::Cluster::connect(&address).ok()?;
                let topic = admin.describe_topic("__consumer_offsets").ok()?;
                let sizes = topic.partitions.iter().map(|it| it.isr.len() as NodeId);
                sizes
                    .min()
                    .filter(|_| found.is_ok_and(|it| it.error_code == 0))
            };
            in_sync() == Some(broker)
        });
    }
}
