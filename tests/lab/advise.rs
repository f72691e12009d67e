use serde_json::{Value, json};

use crate::support::{Sandbox, entries};

#[test]
fn min_isr_2_is_advised_against_the_loss_of_a_zones_disks_and_min_isr_1_is_shown_to_lose() {
    let sandbox = Sandbox::new();
    let printed = sandbox.succeed(
        "advise --quick --rate 200 --record-size 100 --partitions 3 --zones 3 --zone-rtt 1ms \
         --duration 200ms --survive disk-loss --current acks=all,min-isr=1 --json --dir data \
         --out run --set broker.session.timeout.ms=1000 --set broker.heartbeat.interval.ms=100",
    );
    let advice: Value = serde_json::from_str(&printed).unwrap();
    let candidate = |min_isr: u64| {
        let mut all = advice["candidates"].as_array().unwrap().iter();
        all.find(|c| c["acks"] == "all" && c["min_isr"] == min_isr)
            .unwrap()
    };
    let lost = |min_isr| candidate(min_isr)["faults"]["disk-loss"]["lost"].as_u64();
    assert!(lost(1) > Some(0) && lost(2) == Some(0), "{printed}");
    // The client's trip to the leader's zone may be spared, but not the leader's to a follower.
    assert!(candidate(2)["p50_us"]["value"].as_f64() >= Some(1000.0));
    assert_eq!(advice["target"], "acklog");
    // On a busy machine a slice this short may not keep up, and then nothing is recommended.
    if candidate(2)["holds_p99"] == true {
        let chosen = ["acks", "min_isr", "fsync"].map(|key| advice["recommended"][key].clone());
        assert_eq!(
            chosen,
            [json!("all"), json!(2), json!("never")],
            "{printed}"
        );
    } else {
        assert_eq!(candidate(2)["verdict"], "overloaded", "{printed}");
    }
    assert!(sandbox.path("run/report.html").exists() && sandbox.path("run/advice.txt").exists());
}

#[test]
fn a_question_that_cannot_be_asked_starts_nothing() {
    let sandbox = Sandbox::new();
    for (flags, expected) in [
        ("--survive flood", "use crash, network-loss,"),
        ("--rate max", "a number of records a second"),
        ("--zones 2", "use 3 or more"),
        ("--zone-rtt 1ms", "zone_rtt needs 3 zones"),
        ("--target external", "use acklog or kafka"),
    ] {
        let error = sandbox.fail(&format!("advise {flags}"));
        assert!(error.contains(expected), "{flags}: {error}");
    }
    assert_eq!(entries(&sandbox.path("")), 0);
}
