//! Hosts to test on: each is an sshd in its own network, mount and process namespaces.
//!
//! The lab gets a network namespace too, which holds the bridge between them, so nothing is added
//! to the machine's own network and nothing can leave. Each namespace is held by a process that
//! reads a pipe from the test, and so vanishes with the test, however that ends.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::support::{ACKLOG, Sandbox, has, wait_for};

const SSHD: &str = "/usr/sbin/sshd";
/// The range that is set aside for benchmarks. The lab is number 100.
pub const SUBNET: &str = "198.18.0";

pub struct Network {
    // Dropped before the folder that they use.
    hosts: Vec<Namespace>,
    lab: Namespace,
    pub sandbox: Sandbox,
}

impl Network {
    /// The hosts are `box1`, `box2` and so on in the file `ssh_config`. Nothing if the test must be
    /// skipped.
    pub fn of(hosts: usize) -> Option<Self> {
        if !has(requirements()) {
            return None;
        }
        let mut network = Self {
            hosts: Vec::new(),
            lab: Namespace::hold(&["--net"], "true", &[]),
            sandbox: Sandbox::new(),
        };
        network.lab.ip(&format!(
            "link set lo up\nlink add name hub type bridge\naddress add {SUBNET}.100/24 dev hub\n\
             link set hub up"
        ));
        network.write_keys_and_settings(hosts);
        (1..=hosts).for_each(|number| network.add_host(number));
        Some(network)
    }

    /// `acklog lab` on this plan, into the folder `run`.
    pub fn lab(&self, plan: &str, flags: &str) -> Command {
        fs::write(self.sandbox.path("plan.toml"), plan).unwrap();
        let mut command = self.lab.command(ACKLOG);
        command.current_dir(self.sandbox.path(""));
        command.args("lab plan.toml --ssh-config ssh_config --out run".split(' '));
        command.args(flags.split_whitespace());
        command
    }

    /// The folder to give a host as its `dir`. A shell would make much of its name.
    pub fn dir(&self, number: usize) -> PathBuf {
        self.sandbox
            .path(&format!("{number} it's $(touch x) `a`; *"))
    }

    /// The command lines of a host's acklog processes, with their ids.
    pub fn acklogs(&self, number: usize) -> Vec<(u32, String)> {
        let net = |process: &Path| fs::read_link(process.join("ns/net")).ok();
        let ours = net(Path::new(&format!(
            "/proc/{}",
            self.hosts[number - 1].0.id()
        )));
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let found = processes.filter_map(|process| {
            let (pid, path) = (process.file_name().to_str()?.parse().ok()?, process.path());
            let words = fs::read_to_string(path.join("cmdline")).ok()?;
            let is_acklog = fs::read_to_string(path.join("comm"))
                .ok()?
                .starts_with("acklog");
            (is_acklog && net(&path) == ours).then(|| (pid, words.replace('\0', " ")))
        });
        found.collect()
    }

    /// Whether no host has a process or a file of the lab's.
    pub fn is_clean(&self) -> bool {
        (1..=self.hosts.len()).all(|number| {
            self.acklogs(number).is_empty() && crate::support::entries(&self.dir(number)) == 0
        })
    }

    fn write_keys_and_settings(&self, hosts: usize) {
        let path = |name| self.sandbox.path(name).display().to_string();
        for key in ["host_key", "user_key"] {
            run(Command::new("ssh-keygen").args([
                "-q",
                "-t",
                "ed25519",
                "-N",
                "",
                "-f",
                &path(key),
            ]));
        }
        let host_key = fs::read_to_string(path("host_key.pub")).unwrap();
        fs::write(path("known_hosts"), format!("{SUBNET}.* {host_key}")).unwrap();
        let server = format!(
            "HostKey \"{}\"\nAuthorizedKeysFile \"{}\"\nStrictModes no\nUsePAM no\n\
             PasswordAuthentication no\nPidFile none\n",
            path("host_key"),
            path("user_key.pub")
        );
        fs::write(path("sshd_config"), server).unwrap();
        let names =
            (1..=hosts).map(|number| format!("Host box{number}\nHostName {SUBNET}.{number}\n"));
        let client = format!(
            "{}Host *\nIdentityFile \"{}\"\nIdentityAgent none\nUserKnownHostsFile \"{}\"\n\
             GlobalKnownHostsFile none\n",
            names.collect::<String>(),
            path("user_key"),
            path("known_hosts")
        );
        fs::write(path("ssh_config"), client).unwrap();
    }

    fn add_host(&mut self, number: usize) {
        let log = self.sandbox.path(&format!("sshd{number}.log"));
        let host = Namespace::hold(
            &["--net", "--pid", "--fork", "--mount-proc"],
            &format!(r#"mount -t tmpfs run /run && mkdir /run/sshd && {SSHD} -f "$1" -E "$2""#),
            &[&self.sandbox.path("sshd_config"), &log],
        );
        self.lab.ip(&format!(
            "link add name to{number} type veth peer name eth0 netns {}\n\
             link set to{number} master hub up",
            host.0.id()
        ));
        host.ip(&format!(
            "link set lo up\naddress add {SUBNET}.{number}/24 dev eth0\nlink set eth0 up"
        ));
        self.hosts.push(host);
        wait_for("sshd to listen", || {
            fs::read_to_string(&log).is_ok_and(|log| log.contains("Server listening on 0.0.0.0"))
        });
    }
}

struct Namespace(Child);

impl Namespace {
    fn hold(kinds: &[&str], set_up: &str, arguments: &[&Path]) -> Self {
        let script = format!("{set_up} && echo ready && read -r never");
        let mut command = Command::new("unshare");
        command
            .args(kinds)
            .args(["sh", "-c", &script, "sh"])
            .args(arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut namespace = Self(command.spawn().unwrap());
        let mut line = String::new();
        let mut output = BufReader::new(namespace.0.stdout.take().unwrap());
        output.read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n", "`{set_up}` failed");
        namespace
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &self.0.id().to_string(), program]);
        command
    }

    fn ip(&self, lines: &str) {
        for line in lines.lines() {
            run(self.command("ip").args(line.split(' ')));
        }
    }
}

impl Drop for Namespace {
    /// Waiting closes the pipe. The end of a process namespace's first process ends all others.
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

fn requirements() -> Result<(), String> {
    let works = |words: &[&str]| {
        let output = Command::new(words[0]).args(&words[1..]).output();
        output.is_ok_and(|output| output.status.success())
    };
    if !works(&[
        "unshare",
        "--net",
        "--pid",
        "--fork",
        "--mount-proc",
        "true",
    ]) {
        return Err("making namespaces needs root".into());
    }
    if !Path::new(SSHD).exists() || !works(&["ssh", "-V"]) || !works(&["ip", "-V"]) {
        return Err("hosts need openssh-server, openssh-client and iproute2".into());
    }
    Ok(())
}

fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}
