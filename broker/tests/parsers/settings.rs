//! A `server.properties` file.

use std::os::fd::AsRawFd;
use std::path::PathBuf;

use acklog_broker::settings::Settings;
use acklog_protocol::properties::{self, Property};
use rustix::fs::{MemfdFlags, memfd_create};

pub fn samples() -> Vec<Vec<u8>> {
    let combined = "# A voter that is a broker too\r\n\
        node.id : 2\nprocess.roles=broker,\\\n  controller\nbroker.rack=r\\u00e9\\t1\n\
        listeners=PLAINTEXT://127.0.0.1:9092,CONTROLLER://[::1]:9093\n\
        advertised.listeners=PLAINTEXT://127.0.0.2:9092\n\
        controller.quorum.voters=1@127.0.0.1:9193,2@[::1]:9093,3@127.0.0.1:9393\n";
    let numbers = "broker.id=1\nlog.dir=data\nlog.retention.hours=168\nlog.roll.ms=1000\n\
        log.segment.bytes=1073741824\nlog.flush.interval.messages=1\nmin.insync.replicas=2\n\
        offsets.retention.minutes=10080\nconnections.max.idle.ms=-1\nnum.io.threads=8\n\
        queued.max.request.bytes=1\nbroker.heartbeat.interval.ms=2000\nlog.cleanup.policy=delete\n\
        metrics.listener=127.0.0.1:0\nunclean.leader.election.enable=TRUE\n";
    let utf16 = format!("\u{feff}{combined}");
    let utf16 = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    vec![combined.into(), numbers.into(), utf16]
}

pub fn check(input: &[u8]) -> bool {
    let file = memfd_create("server.properties", MemfdFlags::CLOEXEC).unwrap();
    rustix::io::write(&file, input).unwrap();
    let path = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    let Ok(entries) = properties::read(&path) else {
        return false;
    };
    for Property { key, value, .. } in &entries {
        let again = properties::parse(&properties::format_line(key, value)).unwrap();
        assert!(matches!(&again[..], [only] if (&only.key, &only.value) == (key, value)));
    }
    // Such a setting would have a file of the fuzzer's choosing read.
    let names_a_file = |key: &str| key.ends_with(".location") || key.ends_with(".file");
    if entries.iter().any(|entry| names_a_file(&entry.key)) {
        return false;
    }
    match Settings::load(Some(&path), &[""; 0]) {
        Ok(settings) => {
            assert!(settings.is_broker() || settings.is_controller());
            assert!(settings.max_queued_request_bytes >= settings.max_request_bytes);
            assert!(settings.registration().defaults.min_isr >= 1);
            true
        }
        Err(error) => {
            assert!(!error.to_string().is_empty());
            false
        }
    }
}
