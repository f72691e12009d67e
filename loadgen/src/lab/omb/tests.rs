use std::fs;
use std::time::Duration;

use super::*;
use crate::results::{Acks, Fsync, Rate, Setup};

const WORKLOAD: &str = "\
name: orders
topics: 2
partitionsPerTopic: 6
keyDistributor: RANDOM_NANO
messageSize: 512
payloadFile: payload/absent.data
subscriptionsPerTopic: 2
consumerPerSubscription: 3
producersPerTopic: 4
producerRate: 8000
testDurationMinutes: 10
";

const DRIVER: &str = "\
name: Durable
driverClass: io.openmessaging.benchmark.driver.kafka.KafkaBenchmarkDriver
replicationFactor: 5
topicConfig: |
  min.insync.replicas=3
  flush.messages=1
  segment.bytes=20000000
commonConfig: |
  bootstrap.servers=somewhere:9092
  linger.ms=9
producerConfig: |
  linger.ms = 2
  compression.type=zstd
consumerConfig: |
  enable.auto.commit=false
";

fn plan(files: &[&[u8]], scale: Scale) -> Result<Plan, ImportError> {
    let dir = tempfile::tempdir().unwrap();
    let write = |(index, content): (usize, &&[u8])| {
        let path = dir.path().join(format!("file{index}.yaml"));
        fs::write(&path, content).unwrap();
        path
    };
    import(
        &files.iter().enumerate().map(write).collect::<Vec<_>>(),
        scale,
    )
}

fn cells(files: &[&str], scale: Scale) -> Vec<Setup> {
    let files: Vec<_> = files.iter().map(|text| text.as_bytes()).collect();
    plan(&files, scale).unwrap().expand().unwrap().setups()
}

fn cell(workload: &str, driver: &str) -> Setup {
    cells(&[driver, workload], Scale::default()).remove(0)
}

#[test]
fn a_workload_and_a_driver_make_a_cell() {
    let setup = cell(WORKLOAD, DRIVER);
    assert_eq!(
        (setup.acks, setup.replication_factor, setup.min_isr),
        (Acks::All, 5, 3)
    );
    assert_eq!(
        (setup.fsync, setup.rate, setup.idempotence),
        (Fsync::Always, Rate::Fixed(8000), true)
    );
    assert_eq!(
        (&*setup.extra["name"], &*setup.extra["segment.bytes"]),
        ("orders", "20000000")
    );
    let load = setup.workload;
    assert_eq!(
        (load.topics, load.partitions, load.producers, load.consumers),
        (2, 6, 8, 12)
    );
    assert_eq!(
        (load.record_bytes, &*load.keys, &*load.codec),
        (512, "random", "zstd")
    );
    assert_eq!(
        (load.linger_us, load.warmup_ms, load.duration_ms),
        (2000, 60_000, 600_000)
    );
}

#[test]
fn what_is_replaced_or_passed_over_is_said() {
    let notes = plan(&[WORKLOAD.as_bytes(), DRIVER.as_bytes()], Scale::default())
        .unwrap()
        .notes;
    assert!(notes[0].starts_with("file0: payloadFile is not read. Each value is 512 bytes"));
    assert!(
        notes[1].contains("no effect: bootstrap.servers."),
        "{notes:?}"
    );
}

#[test]
fn valid_client_settings_apply_or_are_named() {
    let more = "retry.backoff.ms=7\n  security.protocol=SSL\n  metrics.num.samples=3";
    let driver = DRIVER.replace("linger.ms=9", more);
    assert_eq!(cell(WORKLOAD, &driver).extra["retry_backoff"], "7ms");
    let plan = plan(&[WORKLOAD.as_bytes(), driver.as_bytes()], Scale::default());
    let expected = "bootstrap.servers, metrics.num.samples, security.protocol.";
    assert!(plan.unwrap().notes[1].ends_with(expected));
}

#[test]
fn the_clients_and_the_payload_are_like_the_benchmarks() {
    let setup = cell(WORKLOAD, DRIVER);
    assert_eq!(setup.workload.client_profile.as_deref(), Some("java"));
    assert_eq!(setup.extra["commit_interval"], "0s");
    assert_eq!(setup.extra["payloads"], "1");
    let flat_out = cells(&[&WORKLOAD.replace("8000", "10000000")], Scale::default());
    assert_eq!(flat_out[0].extra["buffer_size"], (32 << 20).to_string());
    let backlog = WORKLOAD.to_owned() + "consumerBacklogSizeGB: 1\n";
    assert_eq!(cell(&backlog, DRIVER).extra["after_drain"], "600s");
    let crowd = cell(&WORKLOAD.replace("topics: 2", "topics: 400"), DRIVER);
    assert!(!crowd.extra.contains_key("commit_interval"));
}

#[test]
fn every_workload_meets_every_driver() {
    let weak = DRIVER
        .replace("linger.ms = 2", "acks=1")
        .replace("flush.messages=1", "flush.ms=50");
    let small = WORKLOAD.replace("512", "100");
    let setups = cells(&[WORKLOAD, DRIVER, &weak, &small], Scale::default());
    let seen: Vec<_> = setups
        .iter()
        .map(|s| (s.workload.record_bytes, s.acks, s.idempotence))
        .collect();
    let (all, one) = (Acks::All, Acks::One);
    assert_eq!(
        seen,
        [
            (512, all, true),
            (512, one, false),
            (100, all, true),
            (100, one, false)
        ]
    );
    assert_eq!(setups[1].fsync, Fsync::Every(Duration::from_millis(50)));
    assert_eq!(setups[1].extra["name"], "orders (file2)");
}

#[test]
fn the_special_rates_keep_their_meaning_when_scaled() {
    let scale = Scale {
        rate: 0.01,
        duration: 0.1,
    };
    let rate = |rate: &str| cells(&[&WORKLOAD.replace("8000", rate)], scale)[0].rate;
    assert_eq!(
        [rate("8_000"), rate("10000000"), rate("20")],
        [Rate::Fixed(80), Rate::Max, Rate::Fixed(1)]
    );
    assert_eq!(
        rate("0"),
        Rate::Search {
            p99: Duration::from_millis(100)
        }
    );
}

#[test]
fn a_backlog_is_scaled_and_has_time_to_pile_up() {
    let text = WORKLOAD.replace("8000", "8192") + "consumerBacklogSizeGB: 4\n";
    let load = cells(
        &[&text],
        Scale {
            rate: 0.5,
            duration: 0.25,
        },
    )
    .remove(0)
    .workload;
    assert_eq!(
        (load.backlog_bytes, load.duration_ms),
        (512 << 20, 150_000 + 4 * 256_000)
    );
}

#[test]
fn files_from_windows_and_web_pages_mean_the_same() {
    let pasted = |text: &str| text.replace(' ', "\u{a0}");
    assert_eq!(
        cell(&pasted(WORKLOAD), &pasted(DRIVER)),
        cell(WORKLOAD, DRIVER)
    );
    let windows = format!("\u{feff}{}", DRIVER.replace('\n', "\r\n"));
    assert_eq!(cell(WORKLOAD, &windows), cell(WORKLOAD, DRIVER));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let from = |driver: &[u8]| plan(&[WORKLOAD.as_bytes(), driver], Scale::default()).unwrap();
    assert_eq!(from(&utf16), from(DRIVER.as_bytes()));
}

#[test]
fn a_mistake_is_named_with_its_file_and_key() {
    for (old, new, expected) in [
        (
            "consumerPerSub",
            "consumersPerSub",
            "file0.yaml: unknown key `consumersPerSubscription`; did you mean `consumerPerSubscription`?",
        ),
        ("RANDOM_NANO", "RANDOM", "`keyDistributor` must be NO_KEY"),
        ("topics: 2", "", "`topics` is missing"),
        ("topics: 2", "topics: 2\ntopics: 3", "not valid YAML"),
        ("8000", "8,000", "`producerRate` must be a whole number"),
        (
            "8000",
            "0\nconsumerBacklogSizeGB: 1",
            "needs a `producerRate` above 0",
        ),
        ("512", "8", "`messageSize` must be at least 24"),
        (
            "replicationFactor",
            "replicas",
            "file1.yaml: unknown key `replicas`",
        ),
        (
            "kafka.KafkaBench",
            "pulsar.PulsarBench",
            "is not a Kafka driver",
        ),
        (
            "linger.ms = 2",
            "linger.sm=2",
            "`producerConfig`: unknown key `linger.sm`; did you mean `linger.ms`?",
        ),
        (
            "linger.ms = 2",
            "acks=2",
            "`producerConfig`: `acks`: \"2\" is not a valid acks level",
        ),
        (
            "linger.ms = 2",
            "acks=1\n  enable.idempotence=true",
            "needs acks=all",
        ),
        (
            "min.insync.replicas",
            "min.insync.replica",
            "did you mean `min.insync.replicas`?",
        ),
        (
            "commonConfig: |",
            "commonConfig:",
            "several settings on one line",
        ),
    ] {
        let files = [WORKLOAD, DRIVER].map(|text| text.replace(old, new));
        let error = plan(
            &[files[0].as_bytes(), files[1].as_bytes()],
            Scale::default(),
        )
        .unwrap_err();
        assert!(error.0.contains(expected), "{new}: {error}");
    }
    assert!(
        plan(&[DRIVER.as_bytes()], Scale::default())
            .unwrap_err()
            .0
            .contains("needs a workload")
    );
    assert!(plan(&[b""], Scale::default()).is_err());
    assert!(
        plan(
            &[WORKLOAD.as_bytes()],
            Scale {
                rate: f64::NAN,
                duration: 1.0
            }
        )
        .is_err()
    );
}

#[test]
fn the_exactly_once_driver_is_idempotent_and_a_transaction_driver_commits() {
    let ordered = "enable.idempotence=true\n  max.in.flight.requests.per.connection=1";
    let setup = cell(WORKLOAD, &DRIVER.replace("linger.ms = 2", ordered));
    assert_eq!((setup.idempotence, setup.workload.in_flight), (true, 1));
    assert!(!setup.extra.contains_key("transaction"));
    let keys = "useTransactions: true\nbatchSize: 10\nmaxConcurrentTransactions: 100\n";
    let setup = cell(WORKLOAD, &format!("{DRIVER}{keys}"));
    assert_eq!(setup.extra["transaction"], "10records");
    let setup = cell(WORKLOAD, &format!("{DRIVER}requestsPerTransaction: 2\n"));
    assert_eq!(setup.extra["transaction"], "2records");
}
