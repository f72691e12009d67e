//! One 1 KiB record at a time through three broker processes, beside the floor.

use std::path::Path;
use std::time::Duration;

use acklog_bench::SerialProducer;
use acklog_bench::floor::RoundTripFloor;
use acklog_broker::Server;
use acklog_broker::settings::Settings;
use acklog_loadgen::cluster::{Cluster, ClusterSpec, Target};
use criterion::Criterion;

const DIR: &str = env!("CARGO_TARGET_TMPDIR");
const IDLE_TIME: Duration = Duration::from_secs(5);

/// The cluster's processes are this program, started as `broker --config FILE`.
pub fn run_as_broker_if_asked() -> bool {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [command, _, config] = words.as_slice() else {
        return false;
    };
    if command == "broker" {
        let settings = Settings::load(Some(Path::new(config)), &[""; 0]).expect("valid settings");
        Server::start(settings)
            .and_then(Server::run)
            .expect("the broker runs");
    }
    command == "broker"
}

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("round_trip");
    for (fsync, syncs) in [("never", false), ("always", true)] {
        let mut floor = RoundTripFloor::start(Path::new(DIR), syncs).expect("the floor starts");
        let program = std::env::current_exe().expect("this program has a path");
        let spec = ClusterSpec::new(Target::acklog(program)).temporary_in(DIR);
        let mut producer = SerialProducer::start(spec, syncs);
        if !syncs {
            report_idle(&producer.cluster);
        }
        for (name, acks) in [("0", 0), ("1", 1), ("all", -1)] {
            let request = SerialProducer::request(acks);
            group.bench_function(format!("acks={name}/fsync={fsync}"), |bencher| {
                bencher.iter(|| producer.write(&request, acks));
            });
        }
        group.bench_function(format!("floor/fsync={fsync}"), |bencher| {
            bencher.iter(|| floor.write().expect("the floor runs"));
        });
    }
    group.finish();
}

fn report_idle(cluster: &Cluster) {
    let before = cluster.node(1).usage();
    std::thread::sleep(IDLE_TIME);
    let after = cluster.node(1).usage();
    let share = (after.cpu - before.cpu).div_duration_f64(IDLE_TIME) * 100.0;
    let megabytes = after.resident_bytes as f64 / 1e6;
    println!("an idle leader: {megabytes:.1} MB resident, {share:.2}% of a core\n");
}
