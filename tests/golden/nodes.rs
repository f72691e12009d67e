//! Three nodes of any release on given folders, with nothing but documented settings.

use std::io::{Seek, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use acklog_protocol::client::{Client, Cluster};
use acklog_protocol::guard::Api;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::common::{ACKLOG, wait_for};
use crate::content::{ORDERS, SYNCED};

const IDS: [usize; 3] = [1, 2, 3];

/// Dropping it kills the nodes.
pub struct Nodes {
    binary: PathBuf,
    dir: PathBuf,
    /// Each node has a loopback address of its own, so that no other test can take its ports.
    network: String,
    ports: [u16; 2],
    processes: Vec<Child>,
}

#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {said}");
    String::from_utf8(output.stdout).unwrap()
}

pub fn unpack(version: &str, name: &str) -> TempDir {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden");
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let archive = golden.join(version).join(format!("{name}.tar.gz"));
    run(Command::new("tar")
        .args(["--no-same-owner", "-xzf"])
        .arg(archive)
        .current_dir(&dir));
    dir
}

impl Nodes {
    pub fn start(binary: &Path, dir: &Path) -> Self {
        let network = format!("127.{}.{}", fastrand::u8(1..255), fastrand::u8(..));
        let free = [(); 2].map(|()| TcpListener::bind(format!("{network}.1:0")).unwrap());
        let mut nodes = Self {
            binary: binary.into(),
            dir: dir.into(),
            ports: free.map(|socket| socket.local_addr().unwrap().port()),
            network,
            processes: Vec::new(),
        };
        nodes.processes = IDS.map(|id| nodes.spawn(id)).into();
        nodes
    }

    fn spawn(&self, id: usize) -> Child {
        let voter = |id| format!("{}.{id}:{}", self.network, self.ports[1]);
        let voters = IDS.map(|id| format!("{id}@{}", voter(id))).join(",");
        let settings = [
            format!("node.id={id}"),
            format!("log.dirs=node-{id}"),
            format!(
                "listeners=PLAINTEXT://{},CONTROLLER://{}",
                self.address(id),
                voter(id)
            ),
            format!("controller.quorum.voters={voters}"),
            format!("offsets.retention.minutes={}", i32::MAX),
            "offsets.topic.num.partitions=1".into(),
            "offsets.topic.segment.bytes=1048576".into(),
            "auto.create.topics.enable=false".into(),
            "broker.session.timeout.ms=20000".into(),
        ];
        let mut command = Command::new(&self.binary);
        command
            .args(["broker", "--log", "error"])
            .current_dir(&self.dir);
        command.args(settings.iter().flat_map(|pair| ["--set", pair]));
        command.stdin(Stdio::null()).spawn().unwrap()
    }

    fn address(&self, id: usize) -> String {
        format!("{}.{id}:{}", self.network, self.ports[0])
    }

    fn bootstrap(&self) -> String {
        IDS.map(|id| self.address(id)).join(",")
    }

    pub fn connect(&self) -> Cluster {
        let mut cluster = None;
        wait_for("three brokers", || {
            cluster = Cluster::connect(&self.bootstrap()).ok();
            (cluster.as_mut()).is_some_and(|it| it.brokers().is_ok_and(|all| all.len() == 3))
        });
        cluster.unwrap()
    }

    pub fn wait_until_in_sync(&self) -> Cluster {
        let mut cluster = self.connect();
        for topic in [ORDERS, SYNCED, "__consumer_offsets"] {
            wait_for(&format!("all replicas of {topic}"), || {
                let topic = cluster.describe_topic(topic);
                topic.is_ok_and(|topic| topic.partitions[0].isr.len() == 3)
            });
        }
        cluster
    }

    /// Asks each broker in turn until the reply is good, which finds a leader or a coordinator.
    pub fn ask_until<R: Api>(
        &self,
        request: &R,
        version: i16,
        is_good: impl Fn(&R::Response) -> bool,
    ) -> R::Response {
        let (mut ids, mut reply) = (IDS.into_iter().cycle(), None);
        wait_for(std::any::type_name::<R>(), || {
            let client = Client::connect(&self.address(ids.next().unwrap()));
            reply = client
                .and_then(|mut it| it.call_version(request, version))
                .ok();
            reply.as_ref().is_some_and(&is_good)
        });
        reply.unwrap()
    }

    pub fn tool(&self, name: &str, topic: &str) -> Command {
        let mut command = Command::new(ACKLOG);
        command.args([
            name,
            "--topic",
            topic,
            "--bootstrap-server",
            &self.bootstrap(),
        ]);
        command
    }

    pub fn consume(&self, topic: &str) -> Vec<String> {
        let text = run(self.tool("consume", topic).arg("--exit"));
        text.lines().map(str::to_owned).collect()
    }

    pub fn produce(&self, topic: &str, lines: &str) {
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(lines.as_bytes()).unwrap();
        input.rewind().unwrap();
        run(self.tool("produce", topic).stdin(input));
    }

    pub fn restart(&mut self, id: usize) {
        stop(&mut self.processes[id - 1..id]);
        self.processes[id - 1] = self.spawn(id);
    }

    /// Later restarts use that binary too.
    pub fn restart_as(&mut self, id: usize, binary: &Path) {
        self.binary = binary.into();
        self.restart(id);
    }

    pub fn stop(mut self) {
        stop(&mut self.processes);
    }
}

fn stop(processes: &mut [Child]) {
    for process in &*processes {
        kill_process(Pid::from_child(process), Signal::TERM).unwrap();
    }
    for process in processes {
        assert!(process.wait().unwrap().success());
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        for process in &mut self.processes {
            let _ = process.kill();
        }
        for process in &mut self.processes {
            let _ = process.wait();
        }
    }
}
