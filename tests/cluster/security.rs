//! Secured nodes, started from files as an operator would write them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Child, Command, Output};

use acklog_protocol::batch::Codec;
use acklog_protocol::client::{self, Acks, Client, NewTopic, Producer};
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{AlterUserScramCredentialsRequest, DescribeConfigsRequest};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use crate::support::{ACKLOG, TOPIC, WAIT_LIMIT, files, wait_for};

/// Every password has it.
const SECRET: &str = "hunter2";
const VOTERS: usize = 3;

/// Nodes 1 to 3 are brokers and voters, and later ones only brokers. Each has a certificate of its
/// own, for `localhost` and not for its address.
struct Site {
    dir: tempfile::TempDir,
    /// By node: for clients and followers, and for the quorum.
    ports: Vec<[(OwnedFd, u16); 2]>,
    nodes: Vec<Child>,
}

impl Site {
    fn new() -> Self {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        fs::write(dir.path().join("ca.pem"), authority.pem()).unwrap();
        for name in ["node1", "node2", "node3", "node4", "alice"] {
            let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            let key = KeyPair::generate().unwrap();
            let pem = key.serialize_pem() + &params.signed_by(&key, &authority).unwrap().pem();
            fs::write(dir.path().join(format!("{name}.pem")), pem).unwrap();
        }
        let ports = (0..5).map(|_| [reserve_port(), reserve_port()]).collect();
        let nodes = Vec::new();
        Self { dir, ports, nodes }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn address(&self, node: usize) -> String {
        format!("localhost:{}", self.ports[node - 1][0].1)
    }

    /// Clients and followers log in with SCRAM over TLS, and the quorum uses certificates.
    fn start(&mut self, certificate: &str, user: &str) {
        let id = self.nodes.len() + 1;
        let voter = |id: usize| format!("localhost:{}", self.ports[id - 1][1].1);
        let voters: Vec<_> = (1..=VOTERS)
            .map(|id| format!("{id}@{}", voter(id)))
            .collect();
        let (voters, address) = (voters.join(","), self.address(id));
        let roles = match id {
            ..=VOTERS => format!("listeners=SASL_SSL://{address},CONTROLLER://{}", voter(id)),
            _ => format!("listeners=SASL_SSL://{address}\nprocess.roles=broker"),
        };
        let (dir, file) = (
            self.dir.path().display(),
            self.path(&format!("{id}.properties")),
        );
        let text = format!(
            r#"node.id={id}
            {roles}
            log.dirs={dir}/data{id}
            broker.session.timeout.ms=60000
            num.network.threads=2
            connections.max.buffered.bytes=16777216
            controller.quorum.voters={voters}
            listener.security.protocol.map=CONTROLLER:SSL
            ssl.keystore.location={dir}/{certificate}.pem
            ssl.truststore.location={dir}/ca.pem
            ssl.client.auth=required
            super.users=User:CN=node1;User:CN=node2;User:CN=node3;User:CN=node4
            sasl.enabled.mechanisms=SCRAM-SHA-512
            sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
                username="{user}" password="{user}-{SECRET}" user_alice="alice-{SECRET}";"#
        );
        fs::write(&file, text).unwrap();
        let log = File::create(self.path(&format!("{id}.log"))).unwrap();
        let mut command = Command::new(ACKLOG);
        command
            .args(["broker", "--log", "debug", "--config"])
            .arg(file);
        self.nodes.push(command.stderr(log).spawn().unwrap());
    }

    fn with_voters() -> Self {
        let mut site = Self::new();
        (1..=VOTERS).for_each(|id| site.start(&format!("node{id}"), "node"));
        (1..=VOTERS).for_each(|id| site.wait_for_log(id, "is ready"));
        let text = format!(
            "security.protocol=SASL_SSL\nssl.truststore.location={}\nsasl.mechanism=SCRAM-SHA-512\n\
             sasl.username=alice\nsasl.password=alice-{SECRET}\n",
            site.path("ca.pem").display()
        );
        fs::write(site.path("client.properties"), text).unwrap();
        wait_for("every broker to be listed", || {
            site.admin().brokers().unwrap().len() == VOTERS
        });
        site
    }

    fn log(&self, node: usize) -> String {
        fs::read_to_string(self.path(&format!("{node}.log"))).unwrap()
    }

    fn stores(&self, node: usize, value: &[u8]) -> bool {
        let folder = self.path(&format!("data{node}/{TOPIC}-0"));
        let holds =
            |file| fs::read(file).is_ok_and(|all| all.windows(value.len()).any(|it| it == value));
        folder.exists() && files(&folder, "log").into_iter().any(holds)
    }

    fn wait_for_log(&self, node: usize, words: &str) {
        wait_for(words, || self.log(node).contains(words));
    }

    fn options(&self) -> client::Options {
        let security = client::ConfigFile::read(&self.path("client.properties"))
            .unwrap()
            .security;
        let mut options = client::Options::from(security);
        options.connect_timeout = WAIT_LIMIT;
        options
    }

    fn admin(&self) -> client::Cluster {
        client::Cluster::connect_with(&self.address(2), self.options()).unwrap()
    }

    fn acklog(&self, words: &str) -> Output {
        let mut command = Command::new(ACKLOG);
        command.args(words.split(' ')).current_dir(&self.dir);
        command.output().unwrap()
    }

    fn records(&self) -> BTreeSet<String> {
        let printed = self.as_alice("consume --topic t --exit --json");
        let records = printed.lines().filter(|line| line.starts_with('{'));
        records.map(str::to_owned).collect()
    }

    /// Gives what the command printed.
    fn as_alice(&self, words: &str) -> String {
        let connect = format!(
            "--bootstrap-server {} --command-config client.properties",
            self.address(2)
        );
        let output = self.acklog(&format!("{words} {connect}"));
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success(), "{words}: {printed}");
        printed
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for node in &mut self.nodes {
            let _ = node.kill().and_then(|()| node.wait());
        }
        if std::thread::panicking() {
            (1..=self.nodes.len()).for_each(|id| eprintln!("--- node {id}\n{}", self.log(id)));
        }
    }
}

/// A socket that is bound and does not listen keeps its port for whoever names it.
fn reserve_port() -> (OwnedFd, u16) {
    let socket = net::socket_with(
        AddressFamily::INET,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )
    .unwrap();
    net::sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    net::bind(&socket, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let address = SocketAddr::try_from(net::getsockname(&socket).unwrap()).unwrap();
    (socket, address.port())
}

#[test]
fn a_secured_cluster_replicates_fails_over_and_shows_no_secret() {
    let mut site = Site::with_voters();
    let topic = NewTopic::new(TOPIC)
        .assign(&[1, 2, 3])
        .assign(&[2, 3, 1])
        .assign(&[2, 1, 3])
        .config("min.insync.replicas", "2");
    site.admin().create_topic(&topic).unwrap();
    let mut shown = site.as_alice("load --topic t --rate 200 --warmup 0s --duration 1s --out load");
    let before = site.records();

    site.nodes[0].kill().unwrap();
    let has_moved = |topic: &client::Topic| topic.partitions[0].leader.is_some_and(|id| id != 1);
    site.admin()
        .wait_for_topic(TOPIC, WAIT_LIMIT, has_moved)
        .unwrap();
    assert!(before.len() >= 100, "{before:?}");
    assert_eq!(site.records(), before);

    let this_broker = DescribeConfigsResource::default()
        .with_resource_type(4)
        .with_resource_name("2".into())
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![this_broker])
        .with_include_synonyms(true);
    let mut broker = Client::connect_with(&site.address(2), &site.options()).unwrap();
    let configs = broker.call(&request).unwrap().results.remove(0).configs;
    let jaas = configs
        .iter()
        .find(|it| it.name.as_str() == "sasl.jaas.config");
    assert!(jaas.is_some_and(|it| it.is_sensitive && it.value.is_none()));
    shown += &format!("{configs:?}");
    shown.extend((1..=VOTERS).map(|id| site.log(id)));
    for file in ["raw.jsonl", "report.html", "report.md", "results.json"] {
        shown += &fs::read_to_string(site.path("load").join(file)).unwrap();
    }
    assert!(!shown.contains(SECRET) && !shown.contains("PRIVATE KEY"));

    let by_address = site.address(2).replace("localhost", "127.0.0.1");
    for (flags, cause) in [
        (site.address(2), "it speaks TLS"),
        (
            by_address + " --command-config client.properties",
            "subject alternative names",
        ),
    ] {
        let refused = site.acklog(&format!("topics list -b {flags}"));
        let message = String::from_utf8(refused.stderr).unwrap();
        assert!(
            !refused.status.success() && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn a_clients_password_gets_no_replica_and_its_certificate_no_registration() {
    let mut site = Site::with_voters();
    site.start("node4", "alice");
    site.start("alice", "node");
    site.wait_for_log(4, "is ready");
    wait_for("broker 4 to be listed", || {
        site.admin().brokers().unwrap().len() > VOTERS
    });
    site.as_alice("topics create t --replica-assignment 1:2:4 --config segment.bytes=1048576");
    let mut producer = Producer::new(site.admin(), TOPIC, Acks::Leader, Codec::None).unwrap();
    producer.push(Some(0), None, Some(b"private"), &[]).unwrap();
    producer.flush().unwrap();
    wait_for("the true follower's copy", || site.stores(2, b"private"));
    let refusals = || {
        site.log(1)
            .matches("User:alice tried to act as a node")
            .count()
    };
    let so_far = refusals();
    wait_for("another refusal", || refusals() > so_far);
    assert!(!site.stores(4, b"private"));

    let refusal = "User:CN=alice tried to act as a node";
    wait_for(refusal, || {
        (1..=VOTERS).any(|id| site.log(id).contains(refusal))
    });
    assert!(site.admin().brokers().unwrap().iter().all(|it| it.id != 5));
}

#[test]
fn strangers_hold_little_memory_and_few_of_a_voters_links() {
    let site = Site::with_voters();
    let connect = |listener: usize| {
        let stream = TcpStream::connect(("127.0.0.1", site.ports[1][listener].1)).unwrap();
        stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
        stream
    };
    // Three TLS records with the start of a ClientHello that claims 60 KiB.
    let mut hello = [&[22, 3, 1, 0x40, 0][..], &[0; 0x4000]].concat().repeat(3);
    hello[5..9].copy_from_slice(&[1, 0, 0xf0, 0]);
    let mut crowd: Vec<_> = (0..150).map(|_| connect(0)).collect();
    for stranger in &mut crowd {
        let _ = stranger.write_all(&hello);
    }
    site.wait_for_log(2, "connections.max.buffered.bytes is reached");

    // Their time would be up only after twice the session timeout, which is beyond our patience.
    let mut silent: Vec<_> = (0..100).map(|_| connect(1)).collect();
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
    site.as_alice("topics create t --replica-assignment 1:2:3");
}

#[test]
fn a_stored_user_logs_in_on_every_broker_until_it_is_deleted_but_never_as_a_node() {
    // PBKDF2-HMAC-SHA512 of "carol-secret" with the salt "salt" and 8,192 iterations.
    const SALTED: &str = "ce2abe60c75f1c06bcc4d0d60579d1a46131d7e86a343596ef8c2bec2d8cf2c20225a1fee124a4b644e3449293633e59c7ff8b8a7eff9dabcb9e77c64cf825a9";
    let site = Site::with_voters();
    let logs_in = |user: &str, password: &str, broker: usize| {
        let own = fs::read_to_string(site.path("client.properties")).unwrap();
        let text = format!("{own}sasl.username={user}\nsasl.password={password}\n");
        fs::write(site.path("other.properties"), text).unwrap();
        let file = client::ConfigFile::read(&site.path("other.properties")).unwrap();
        Client::connect_with(&site.address(broker), &file.security.into()).is_ok()
    };
    let alter = |request: AlterUserScramCredentialsRequest| {
        let results = site.admin().call(&request).unwrap().results;
        assert!(results.iter().all(|it| it.error_code == 0), "{results:?}");
    };
    let salted = (0..SALTED.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&SALTED[at..at + 2], 16).unwrap());
    let credential = (ScramCredentialUpsertion::default().with_mechanism(2))
        .with_iterations(8_192)
        .with_salt("salt".into())
        .with_salted_password(salted.collect());
    let users = ["carol", "node"].map(|name| credential.clone().with_name(name.into()));
    assert!(!logs_in("carol", "carol-secret", 1));

    alter(AlterUserScramCredentialsRequest::default().with_upsertions(users.into()));
    for broker in 1..=VOTERS {
        wait_for("carol to log in", || {
            logs_in("carol", "carol-secret", broker)
        });
        assert!(!logs_in("carol", "wrong", broker) && !logs_in("node", "carol-secret", broker));
    }
    let deletion = ScramCredentialDeletion::default()
        .with_name("carol".into())
        .with_mechanism(2);
    alter(AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]));
    wait_for("carol to be refused", || {
        !logs_in("carol", "carol-secret", 1)
    });
}
