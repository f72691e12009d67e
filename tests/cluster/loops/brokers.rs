//! A broker's life with several loops, beside brokers with other numbers of them.

use std::fs;
use std::process::Command;
use std::thread;

use super::*;
use crate::disks::Tamperer;

#[test]
fn brokers_with_different_numbers_of_loops_replicate_fail_over_and_restart_with_others() {
    let mut cluster = Cluster::prepare(spec()).unwrap();
    for (broker, loops) in [(1, 4), (2, 1), (3, 3)] {
        cluster.node_mut(broker).set(LOOPS, loops);
    }
    cluster.start_stopped().unwrap();
    cluster.wait_ready().unwrap();
    let mut rig = Rig { cluster };
    create_topic(&rig);
    write_everywhere(&mut rig.connect(1), "a", 0);

    rig.cluster.kill(1).unwrap();
    let leader = wait_for_every_isr(&rig, &[2, 3]);
    write_everywhere(&mut rig.connect(leader), "b", 1);
    rig.cluster.node_mut(1).set(LOOPS, 2);
    rig.cluster.start(1).unwrap();
    wait_for_every_isr(&rig, &[1, 2, 3]);

    assert!(rig.cluster.stop(2).unwrap().success());
    let leader = wait_for_every_isr(&rig, &[1, 3]);
    write_everywhere(&mut rig.connect(leader), "c", 2);
    rig.cluster.node_mut(2).set(LOOPS, 5);
    rig.cluster.start(2).unwrap();
    wait_for_every_isr(&rig, &[1, 2, 3]);

    assert!(rig.cluster.stop(1).unwrap().success());
    let leader = wait_for_every_isr(&rig, &[2, 3]);
    expect_everywhere(&mut rig.connect(leader), &["a", "b", "c"]);
    for broker in [2, 3] {
        assert!(rig.cluster.stop(broker).unwrap().success());
    }
    for index in PARTITIONS {
        let [one, two, three] = [1, 2, 3].map(|broker| {
            let folder = rig
                .folder(broker)
                .with_file_name(format!("{TOPIC}-{index}"));
            fs::read(&files(&folder, "log")[0]).unwrap()
        });
        assert!(!one.is_empty() && one == two && two == three, "{index}");
    }
}

#[test]
fn a_damaged_log_on_any_loop_withholds_the_mark_of_a_clean_stop() {
    let mut rig = launch(one_broker(2));
    write_everywhere(&mut rig.connect(1), "a", 0);
    let marker = rig.cluster.node(1).data_dir().join("clean-stop");
    assert!(rig.cluster.stop(1).unwrap().success());
    assert!(marker.exists());

    // The first partition is on the first loop, and this one is not.
    let folder = rig.folder(1).with_file_name(format!("{TOPIC}-1"));
    fs::write(&files(&folder, "log")[0], corrupt(batch("a"))).unwrap();
    rig.cluster.start(1).unwrap();
    let address = rig.cluster.node(1).address().to_string();
    wait_for("the restart", || describe(&address).is_some());
    let mut client = rig.connect(1);
    wait_for("the damage to be found", || {
        client.call_version(&fetch_from(0), FETCH_VERSION).unwrap();
        rig.log_text(1).contains("the partition goes offline")
    });
    assert!(rig.cluster.stop(1).unwrap().success());
    assert!(!marker.exists());
}

/// That of broker 1.
fn tamper_with_second_loop(rig: &Rig, harm: &str) -> Tamperer {
    let pid = rig.cluster.node(1).pid().unwrap();
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let mut threads = threads.map(|entry| entry.unwrap().path());
    let is_second = |path: &std::path::PathBuf| {
        fs::read_to_string(path.join("comm")).is_ok_and(|name| name == "loop-1\n")
    };
    let thread = threads.find(is_second).unwrap();
    let mut strace = Command::new("strace");
    strace.args(["-e", harm, "-p"]);
    Tamperer::start(strace.arg(thread.file_name().unwrap()))
}

#[test]
fn a_slow_loop_holds_producers_back_and_closes_none() {
    const PRODUCERS: usize = 8;
    const REQUESTS: usize = 50;
    if !Tamperer::is_available() {
        return;
    }
    let rig = launch(one_broker(2).set("connections.max.buffered.bytes", 16 << 20));
    let dealt = (0..2 * PRODUCERS).map(|_| {
        let mut client = rig.connect(1);
        client.write(1, "dealt").unwrap();
        client
    });
    let on_first_loop = dealt.collect::<Vec<_>>().into_iter().step_by(2);
    let _tamperer = tamper_with_second_loop(&rig, "inject=/epoll_p?wait:delay_enter=50ms");
    // It spans both loops, so no connection moves.
    let request = produce(1, [(0, batch("small")), (1, batch(&value(0, 100_000)))]);
    thread::scope(|scope| {
        for mut client in on_first_loop {
            let request = &request;
            scope.spawn(move || {
                let sent = [(); REQUESTS].map(|()| client.send(request, PRODUCE_VERSION).unwrap());
                for id in sent {
                    assert!(answers(&mut client, id).iter().all(|a| a.error_code == 0));
                }
            });
        }
    });
}

#[test]
fn a_broker_with_one_stuck_loop_is_fenced_and_comes_back() {
    if !Tamperer::is_available() {
        return;
    }
    let rig = launch(spec().set(LOOPS, 2).set("broker.session.timeout.ms", 3_000));
    // It gets stuck when it answers its followers' next ping.
    let tamperer = tamper_with_second_loop(&rig, "inject=sendto:delay_enter=600s");
    rig.wait_for_log(1, "event loop 1 has been stuck");
    wait_for_every_isr(&rig, &[2, 3]);

    drop(tamperer);
    wait_for_every_isr(&rig, &[1, 2, 3]);
}
