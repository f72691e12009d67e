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

fn in_environment(
    variables: &[(&str, &str)],
    text: &str,
    pairs: &[&str],
) -> Result<Settings, SettingsError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), text).unwrap();
    let environment = variables.iter().map(|&(k, v)| (k.into(), v.into()));
    Settings::load_in(&environment.collect(), Some(file.path()), pairs)
}

#[test]
fn variables_lie_above_the_file_and_below_the_command_line() {
    let variables = [
        ("KAFKA_NODE_ID", "7"),
        ("KAFKA_NUM_PARTITIONS", "2"),
        ("KAFKA_LISTENERS", "MY_APP-1://127.0.0.1:1"),
        ("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "MY_APP-1:PLAINTEXT"),
        ("KAFKA_LISTENER_NAME_MY__APP___1_SSL_PROVIDER", "x"),
    ];
    let file = "broker.id=1\nnum.partitions=1\nbroker.rack=a";
    let settings = in_environment(&variables, file, &["num.partitions=3"]).unwrap();
    assert_eq!(
        (settings.node_id, settings.default_partitions),
        (BrokerId(7), 3)
    );
    assert_eq!(settings.rack.as_deref(), Some("a"));
    assert!(settings.warnings[0].ends_with("listener.name.my_app-1.ssl.provider"));
}

#[test]
fn variables_that_are_no_settings_do_nothing() {
    let variables = [
        ("KAFKA_HOME", "/opt/kafka"),
        ("KAFKA_HEAP_OPTS", "-Xmx${HEAP}"),
        ("KAFKA_LOG4J_ROOT_LOGLEVEL", "WARN"),
        ("KAFKA_PORT", "tcp://10.0.0.1:9092"),
        ("KAFKA_PORT_9092_TCP_ADDR", "10.0.0.1"),
        ("KAFKA_SERVICE_HOST", "10.0.0.1"),
        ("KAFKA_ZOOKEEPER_SERVICE_PORT_CLIENT", "2181"),
        ("KAFKA_UI_PORT", "tcp://10.0.0.2:80"),
        ("NODE_ID", "9"),
    ];
    assert_eq!(in_environment(&variables, "", &[]).unwrap(), set(&[]));
}

#[test]
fn log_dirs_from_any_source_beats_log_dir() {
    let settings = in_environment(&[("KAFKA_LOG_DIR", "/b")], "log.dirs=/a", &["log.dir=/c"]);
    let settings = settings.unwrap();
    assert_eq!(settings.data_dir, Path::new("/a"));
    assert_eq!(
        settings.warnings,
        ["ignoring log.dir, since log.dirs is set"]
    );

    let used = tempfile::tempdir().unwrap();
    acklog_engine::DataDir::open(std::sync::Arc::new(acklog_engine::OsDisk), used.path(), 1)
        .unwrap();
    let pair = format!("log.dir={}", used.path().display());
    let error = from_file("log.dirs=/a", &[&pair]).unwrap_err();
    assert!(
        error.to_string().contains("this node's data is in"),
        "{error}"
    );
}

#[test]
fn config_providers_are_resolved_in_every_kind_of_setting() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("values"), "isr = 2\r\n").unwrap();
    std::fs::write(dir.path().join("rack"), "${not:again}\n").unwrap();
    let dir = dir.path().display();
    let text = format!(
        "config.providers=secrets\n\
         config.providers.secrets.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider\n\
         log.dirs=${{env:DATA}}/node-${{env:ID}}\n\
         min.insync.replicas=${{file:{dir}/values:isr}}\n\
         broker.rack=${{secrets:{dir}:rack}}\n\
         listeners=SASL_PLAINTEXT://127.0.0.1:1\n\
         listener.name.sasl_plaintext.plain.sasl.jaas.config=${{env:JAAS}}\n"
    );
    let jaas = r#"x.PlainLoginModule required username="a" password="b" user_a="b";"#;
    let variables = [("DATA", "/data"), ("ID", "4"), ("JAAS", jaas)];
    let settings = in_environment(&variables, &text, &[]).unwrap();
    assert_eq!(settings.data_dir, Path::new("/data/node-4"));
    assert_eq!(settings.topic_defaults["min.insync.replicas"], "2");
    assert_eq!(settings.rack.as_deref(), Some("${not:again}"));
    assert_eq!(set(&["num.io.threads=${vault:a:b}"]).warnings.len(), 1);
}

#[test]
fn a_controller_uses_its_first_listener() {
    let settings = set(&[
        "listeners=PLAINTEXT://127.0.0.1:1,NEW://127.0.0.1:2,OLD://127.0.0.1:3",
        "controller.listener.names=OLD,NEW",
    ]);
    assert_eq!(voters(&settings), [(1, "127.0.0.1:3".to_owned())]);
    assert!(settings.warnings[0].starts_with("not binding NEW"));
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
        ("authorizer.class.name=x.StandardAuthorizer", "cannot load Java classes"),
        ("zookeeper.connect=localhost:2181", "ZooKeeper"),
        ("log.cleaner.io.max.bytes.per.second=fast", "a positive number"),
        ("log.dirs=/a,/b", "one directory"),
        ("log.dirs=${env:DATA}", "DATA is unset or empty"),
        ("log.dirs=${env:DATA:-/tmp}", "no path or default"),
        ("log.dirs=${DATA}", "Write ${env:NAME}"),
        ("log.dirs=$DATA/log", "no shell expands"),
        ("log.dirs=~/log", "no shell expands"),
        ("broker.rack=${file:/no/such/file:rack}", "cannot read /no/such/file"),
        ("sasl.jaas.config=${vault:a:b}", "unknown config provider"),
        ("broker.rack=${env:A} config.providers.env.class=x.Vault", "x.Vault"),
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
        let acls = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
        assert_ne!(effect(&[acls, &pair]), effect(&[acls]), "{pair}");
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
