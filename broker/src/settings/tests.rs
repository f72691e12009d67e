use acklog_replication::config::Kind;
use proptest::prelude::*;

use super::*;

/// The settings in the `server.properties` that ships with Kafka 4.
const STOCK: &str = "
process.roles=broker,controller
node.id=1
controller.quorum.bootstrap.servers=localhost:9093
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
inter.broker.listener.name=PLAINTEXT
advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
socket.receive.buffer.bytes=102400
socket.request.max.bytes=104857600
log.dirs=/tmp/kraft-combined-logs
num.partitions=1
num.recovery.threads.per.data.dir=1
offsets.topic.replication.factor=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.retention.hours=168
log.segment.bytes=1073741824
log.retention.check.interval.ms=300000
";

fn from_file(text: &str, pairs: &[&str]) -> Result<Settings, SettingsError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), text).unwrap();
    Settings::load(Some(file.path()), pairs)
}

fn set(pairs: &[&str]) -> Settings {
    Settings::load(None, pairs).unwrap()
}

fn voters(settings: &Settings) -> Vec<(i32, String)> {
    let describe = |(id, address): (&VoterId, &Address)| (id.0, address.to_string());
    settings.network.voters.iter().map(describe).collect()
}

#[test]
fn no_arguments_give_a_quiet_single_node_on_loopback() {
    let settings = set(&[]);
    assert!(settings.is_broker() && settings.is_controller());
    assert_eq!(settings.network.listeners[0].bind, Address::loopback(9092));
    assert_eq!(settings.data_dir, Path::new("./acklog-data"));
    assert_eq!(settings.warnings, [""; 0]);
}

#[test]
fn free_ports_are_advertised_once_bound() {
    let mut settings = set(&["listeners=PLAINTEXT://127.0.0.1:0"]);
    settings.network.bound("PLAINTEXT", 4001);
    settings.network.bound("CONTROLLER", 4002);
    assert_eq!(settings.network.listeners[0].advertised.port, 4001);
    assert_eq!(voters(&settings), [(1, "127.0.0.1:4002".to_owned())]);
}

#[test]
fn kafkas_stock_file_starts_with_one_list_of_what_is_ignored() {
    let settings = from_file(STOCK, &[]).unwrap();
    assert_eq!(voters(&settings), [(1, "localhost:9093".to_owned())]);
    assert_eq!(settings.network.listeners.len(), 1);
    assert_eq!(settings.network.listeners[0].advertised.host, "localhost");
    let [ignored, open] = &settings.warnings[..] else {
        panic!("{:?}", settings.warnings);
    };
    assert!(ignored.contains("do not apply") && ignored.contains("num.io.threads, num.recovery"));
    assert!(open.starts_with("no authentication on PLAINTEXT://:9092 and CONTROLLER://:9093"));
}

#[test]
fn files_are_read_as_people_have_them_and_the_command_line_wins() {
    let text = "\u{feff}broker.id : 7 \r\nlog.dir=/a\r\nauto.create.topics.enable=FALSE\r\n\
        listeners = plaintext://[::1]:1 ,\\\r\n   other://localhost:2\r\nbroker.rack=\r\n\
        num.partitions=2\r\nlog.flush.interval.messages 1\r\n";
    let settings = from_file(text, &["num.partitions = 3", "log.dirs=/b"]).unwrap();
    assert_eq!(settings.node_id, BrokerId(7));
    assert_eq!(settings.data_dir, Path::new("/b"));
    assert_eq!((settings.default_partitions, &settings.rack), (3, &None));
    assert!(!settings.auto_create_topics);
    assert_eq!(settings.network.listeners[0].bind.to_string(), "[::1]:1");
    assert_eq!(settings.network.listeners[1].name, "OTHER");
    let none = ConfigMap::new();
    assert!(
        TopicConfig::resolve(&none, &none, &settings.topic_defaults)
            .durability
            .sync_before_ack
    );
}

#[test]
fn a_typo_warns_in_a_file_and_stops_a_command_line() {
    let text = "min.insync.replica=2\nflush.messages=1\nmy.plugin.password=hunter2";
    assert_eq!(
        from_file(text, &[]).unwrap().warnings,
        [
            "ignoring the unknown setting \"flush.messages\"; did you mean log.flush.interval.messages?",
            "ignoring the unknown setting \"min.insync.replica\"; did you mean min.insync.replicas?",
            "ignoring unknown settings: my.plugin.password",
        ]
    );
    let error = Settings::load(None, &["NODE_ID=2"]).unwrap_err();
    assert!(error.to_string().ends_with("did you mean node.id?"));
}

#[test]
fn secrets_are_not_kept() {
    let settings = set(&["ssl.key.password=hunter2", "my.plugin.password=hunter2"]);
    assert!(!format!("{settings:?}").contains("hunter2"));
}

#[test]
fn dedicated_roles_find_the_quorum() {
    let quorum = "controller.quorum.voters=100@127.0.0.1:7000, 101@127.0.0.1:7001";
    let controller = set(&["process.roles=controller", "node.id=101", quorum]);
    assert!(!controller.is_broker());
    let listener = controller.network.controller_listener.unwrap();
    assert_eq!(listener.bind, Address::loopback(7001));

    let broker = set(&["process.roles=Broker", quorum]);
    assert!(!broker.is_controller());
    assert_eq!(voters(&broker)[0], (100, "127.0.0.1:7000".to_owned()));

    let bootstrap = "controller.quorum.bootstrap.servers=localhost:7000";
    let broker = set(&["process.roles=broker", bootstrap]);
    assert_eq!(voters(&broker), [(-1, "localhost:7000".to_owned())]);
}

#[test]
fn what_cannot_work_or_be_honoured_is_refused_with_its_cause() {
    #[rustfmt::skip]
    let cases = [
        ("listeners=SSL://127.0.0.1:1", "ssl.keystore.location: it is not set"),
        ("listeners=A://127.0.0.1:1 listener.security.protocol.map=a:sasl_plaintext", "listener.name.a.sasl.enabled.mechanisms"),
        ("listeners=MY_TLS://127.0.0.1:1", "add MY_TLS:PROTOCOL"),
        ("listener.security.protocol.map=PLAINTEXT:TLS", "SASL_PLAINTEXT or SASL_SSL"),
        ("listener.name.a.ssl.client.auht=required", "did you mean ssl.client.auth"),
        ("listener.name.a.plain.sasl.server.callback.handler.class=x.Y", "Java classes"),
        ("security.inter.broker.protocol=SSL", "client listener"),
        ("authorizer.class.name=x.StandardAuthorizer", "no ACLs"),
        ("zookeeper.connect=localhost:2181", "ZooKeeper"),
        ("log.cleanup.policy=compact", "does not compact"),
        ("log.dirs=/a,/b", "one directory"),
        ("min.insync.replicas=two", "\"two\" for min.insync.replicas"),
        ("node.id=1 broker.id=2", "differ"),
        ("listeners=127.0.0.1:1", "NAME://host:port"),
        ("listeners=A://h:1,a://h:2", "twice"),
        ("listeners=CONTROLLER://h:1", "besides"),
        ("advertised.listeners=OTHER://h:1", "not in listeners"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:1", "nobody can dial"),
        ("inter.broker.listener.name=OTHER", "client listener"),
        ("process.roles=broker", "needs its controllers"),
        ("process.roles=broker controller.quorum.voters=1@h:1", "lacks the controller role"),
        ("process.roles=controller", "need an address"),
        ("controller.quorum.voters=2@h:1", "not in controller.quorum.voters"),
        ("controller.quorum.voters=1@h:1,1@h:2", "once"),
        ("controller.quorum.bootstrap.servers=a:1,b:1", "quorum is fixed"),
        ("controller.quorum.bootstrap.servers=a:2 listeners=P://b:1,CONTROLLER://b:2", "quorum is fixed"),
        ("group.min.session.timeout.ms=2000000", "no consumer could join"),
        ("metrics.listener=9100", "host:port"),
        ("node.id", "KEY=VALUE"),
    ];
    for (pairs, cause) in cases {
        let pairs: Vec<&str> = pairs.split(' ').collect();
        let message = Settings::load(None, &pairs).expect_err(cause).to_string();
        assert!(message.contains(cause), "{pairs:?}: {message}");
    }
}

#[test]
fn a_heartbeat_meant_for_kafkas_longer_session_is_lowered() {
    let settings = set(&["broker.heartbeat.interval.ms=2000"]);
    assert_eq!(settings.heartbeat_interval, Duration::from_secs(1));
    assert!(settings.warnings[0].starts_with("lowering"));
}

#[test]
fn every_number_and_switch_in_the_table_has_an_effect() {
    let effect = |pairs: &[&str]| Settings {
        given: ConfigMap::new(),
        ..set(pairs)
    };
    for setting in NodeSetting::all() {
        let other = match (setting.kind, setting.default) {
            (Kind::Bool, default) => (default == Some("false")).to_string(),
            (Kind::Int { .. } | Kind::Long { .. }, default) => {
                (default.map_or(0, |d| d.parse::<i64>().unwrap()) + 1).to_string()
            }
            _ => continue,
        };
        let pair = format!("{}={other}", setting.name);
        assert_ne!(effect(&[&pair]), effect(&[]), "{pair}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(300) })]

    #[test]
    fn any_values_give_a_usable_node_or_an_error(
        choices in prop::collection::vec((
            any::<prop::sample::Index>(),
            "-?[0-9]{1,19}|[ ,]{0,2}|broker|controller|(([0-2]@|[a-c]://|CONTROLLER://)?[hé\\[\\]]?:[0-2],?){1,3}",
        ), 1..4)
    ) {
        let names: Vec<_> = NodeSetting::all().map(|setting| setting.name).collect();
        let pairs: Vec<_> = choices.iter().map(|(i, v)| format!("{}={v}", i.get(&names))).collect();
        if let Ok(settings) = Settings::load(None, &pairs) {
            prop_assert!(settings.is_broker() || settings.is_controller());
            prop_assert!(!settings.network.voters.is_empty());
        }
    }
}
