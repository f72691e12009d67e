//! A node that is set up as a container is: by variables.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};

use acklog_protocol::client::Cluster;

use crate::common::{ACKLOG, wait_for};

const CLUSTER_ID: &str = "4L6g3nShT-eMCtK--X86sw";

struct Node(Child);

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Returns what it logged until it was ready or had ended.
fn start(dir: &Path, cluster_id: &str) -> (Node, String) {
    let (file, log) = (dir.join("server.properties"), dir.join("log"));
    fs::write(&file, "node.id=1\nlog.dirs=${env:DATA}/data").unwrap();
    let mut command = Command::new(ACKLOG);
    command.arg("broker").arg(file).env("DATA", dir).envs([
        ("CLUSTER_ID", cluster_id),
        ("KAFKA_NODE_ID", "7"),
        ("KAFKA_LISTENERS", "PLAINTEXT://127.0.0.1:0"),
    ]);
    let mut node = Node(command.stderr(File::create(&log).unwrap()).spawn().unwrap());
    let said = || fs::read_to_string(&log).unwrap();
    wait_for("the start", || {
        node.0.try_wait().unwrap().is_some() || said().contains("from RECOVERY to RUNNING")
    });
    (node, said())
}

#[test]
fn variables_name_the_node_its_folder_and_its_cluster() {
    let dir = tempfile::tempdir().unwrap();
    let (node, said) = start(dir.path(), CLUSTER_ID);
    let (_, rest) = said.split_once("broker 7 is ready on ").expect(&said);
    let mut cluster = Cluster::connect(rest.lines().next().unwrap()).unwrap();
    assert_eq!(cluster.metadata().unwrap().cluster_id.unwrap(), CLUSTER_ID);
    assert!(dir.path().join("data/identity").exists());
    drop(node);

    let (mut node, said) = start(dir.path(), "another-cluster");
    assert!(said.contains("correct or unset CLUSTER_ID"), "{said}");
    assert!(!node.0.wait().unwrap().success());
    let (_node, said) = start(dir.path(), CLUSTER_ID);
    assert!(said.contains("is ready"), "{said}");
}
