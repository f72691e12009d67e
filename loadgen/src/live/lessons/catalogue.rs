//! The lessons. Each outcome is put together from what was measured.

use super::script::{Lesson, Snapshot, Step, Wait};
use crate::cluster::NodeId;
use crate::live::messages::{DELAYS, Process};
use crate::live::model::{Model, entries};
use crate::results::Acks;
use crate::results::units::{counted, micros};

pub static LESSONS: [Lesson; 10] = [
    COST,
    DEAD_LEADER,
    ISOLATED_LEADER,
    MIN_ISR,
    POWER_CUT,
    DUPLICATES,
    TRANSACTION,
    SLOW_FOLLOWER,
    ELR,
    UNCLEAN_ELECTION,
];

/// Longer than the window that the live percentiles cover.
const MEASURE: Wait = Wait::Seconds(4);

const HEAL: Step = Step {
    keys: "h",
    action: "heal every node",
    expect: "The replicas rejoin the ISR, and the audit looks for each acknowledged record.",
    until: |model, _| model.is_healthy(),
    then: Wait::Audit,
};

const ACKS_ALL: Step = Step {
    keys: "a",
    action: "switch to acks=all",
    expect: "The leader now acknowledges a record only when every replica in the ISR has it.",
    until: |model, _| model.producer.acks == Acks::All,
    then: Wait::Writes,
};

const SYNC: Step = Step {
    keys: "s",
    action: "sync before each ack",
    expect: "The synced column now keeps up with the log end, and each ack waits for the disks.",
    until: |model, _| model.settings.is_some_and(|topic| topic.sync_before_ack),
    then: Wait::Writes,
};

const COST: Lesson = Lesson {
    name: "cost",
    claim: "acks=all and fsync cost time",
    cuts_power: false,
    acks: Acks::One,
    steps: &[
        Step {
            keys: "",
            action: "",
            expect: "At acks=1 the leader answers once a record is in its own memory. p50 and p99 \
                     cover the last three seconds.",
            until: |_, _| true,
            then: MEASURE,
        },
        Step {
            then: MEASURE,
            ..ACKS_ALL
        },
        Step {
            then: MEASURE,
            ..SYNC
        },
    ],
    outcome: |at| {
        format!(
            "acks=1 had {}. acks=all, which adds a round trip to the followers, had {}. With a \
             sync on each replica as well, it had {}. These nodes share one machine and talk \
             through proxies: `acklog lab` measures the costs properly.",
            latency(at[1]),
            latency(at[2]),
            latency(at[3])
        )
    },
};

const KILL_LEADER: Step = Step {
    keys: "$L k",
    action: "kill the leader",
    expect: "A follower takes over at once. The textbook says that acks=1 can lose records now.",
    until: has_new_leader,
    then: Wait::Audit,
};

const DEAD_LEADER: Lesson = Lesson {
    name: "dead-leader",
    claim: "A leader that dies before it replicates loses acks=1 records",
    cuts_power: false,
    acks: Acks::One,
    steps: &[
        KILL_LEADER,
        HEAL,
        Step {
            keys: "$L d",
            action: "delay the leader's replication by 500 ms",
            expect: "The followers' log ends fall behind the leader's. Acks stay as fast as ever.",
            until: |model, began| {
                began
                    .leader
                    .is_some_and(|id| model.delays.contains_key(&id))
            },
            then: Wait::Writes,
        },
        Step {
            expect: "This time, records that it has acknowledged are still on their way.",
            ..KILL_LEADER
        },
    ],
    outcome: |at| {
        format!(
            "The first kill lost {}: on one machine, followers have a record microseconds after \
             its ack. With replication 500 ms behind, the second lost {}. acks=1 loses \
             whatever has not reached the follower that takes over, although the producer was told \
             that it is stored.",
            lost(at[0], at[2]),
            lost(at[2], at[4])
        )
    },
};

const ISOLATE_LEADER: Step = Step {
    keys: "$L i",
    action: "cut the leader off from the other nodes, but not from the producer",
    expect: "It goes on acknowledging, while the controller elects another leader after 3 s.",
    until: has_new_leader,
    then: Wait::Nothing,
};

const ISOLATED_LEADER: Lesson = Lesson {
    name: "isolated-leader",
    claim: "A leader that is cut off loses at acks=1, not at acks=all",
    cuts_power: false,
    acks: Acks::One,
    steps: &[
        ISOLATE_LEADER,
        HEAL,
        ACKS_ALL,
        Step {
            expect: "It can acknowledge nothing alone, so writes wait for the election.",
            ..ISOLATE_LEADER
        },
        HEAL,
    ],
    outcome: |at| {
        format!(
            "acks=1 lost {}: the old leader acknowledged them alone, and cut them from its log \
             when it heard of the new one. acks=all lost {}: the leader that was cut off could \
             acknowledge nothing, so the producer sent its records again to the new one.",
            lost(at[0], at[2]),
            lost(at[2], at[5])
        )
    },
};

const MIN_ISR: Lesson = Lesson {
    name: "min-isr",
    claim: "acks=all at min ISR 1 can be one copy, and die with its disk",
    cuts_power: false,
    acks: Acks::All,
    steps: &[
        Step {
            keys: "$A k $B k",
            action: "kill both followers",
            expect: "The ISR shrinks to the leader, under the minimum of 2, so writes are refused.",
            until: |model, _| {
                let is_refused = |error: &String| error.starts_with("NOT_ENOUGH_REPLICAS");
                model.isr().len() == 1 && model.trouble.as_ref().is_some_and(is_refused)
            },
            then: Wait::Seconds(1),
        },
        Step {
            keys: "M",
            action: "lower the minimum to 1 (that is a capital M)",
            expect: "Writes go on. But all of the ISR is now one broker, so an ack is one copy.",
            until: |model, _| model.settings.is_some_and(|topic| topic.min_isr == 1),
            then: Wait::Audit,
        },
        Step {
            keys: "$C w",
            action: "kill the leader and wipe its disk",
            expect: "The only copy of its latest records goes with it.",
            until: |model, began| is(model, began.roles[2], Process::Down),
            then: Wait::Nothing,
        },
        Step {
            action: "start all three again",
            expect: "None has every committed record, so the controller elects none.",
            until: |model, _| model.answering.len() == 3 && model.leader().is_none(),
            then: Wait::Nothing,
            ..HEAL
        },
        Step {
            keys: "u",
            action: "allow an unclean election, as an operator would have to",
            ..HEAL
        },
    ],
    outcome: |at| {
        format!(
            "At min ISR 2, broker $C alone refused writes, so the producer knew that they were not \
             safe. At min ISR 1 it acknowledged alone, and its disk took {} with it, all \
             acknowledged at acks=all. \"All\" means all of the ISR, however small that is.",
            lost(at[0], at[5])
        )
    },
};

const CUT_POWER: Step = Step {
    keys: "p",
    action: "cut the power of every broker",
    expect: "All three have each record, but only in memory: see the synced column.",
    until: |model, began| is(model, began.roles[2], Process::PoweredOff),
    then: Wait::Nothing,
};

const POWER_CUT: Lesson = Lesson {
    name: "power-cut",
    claim: "Without fsync, a power cut loses acks=all records",
    cuts_power: true,
    acks: Acks::All,
    steps: &[
        CUT_POWER,
        HEAL,
        SYNC,
        Step {
            expect: "This time each acknowledged record is on disk.",
            ..CUT_POWER
        },
        HEAL,
    ],
    outcome: |at| {
        format!(
            "Without sync, the power cut lost {} acknowledged at acks=all: three copies in memory \
             fail together. With a sync before each ack, it lost {}. Replication guards against \
             failures of single machines, and only fsync against one that hits them all.",
            lost(at[0], at[2]),
            lost(at[2], at[5])
        )
    },
};

const DROP_ACK: Step = Step {
    keys: "x",
    action: "drop the next ack on its way to the producer",
    expect: "The record is stored, but the producer cannot know, and sends it again.",
    until: |model, began| {
        model.acks_dropped > began.acks_dropped && model.total(|c| c.errors) > began.errors
    },
    then: Wait::Audit,
};

const DUPLICATES: Lesson = Lesson {
    name: "duplicates",
    claim: "A lost ack makes a duplicate, and idempotence removes it",
    cuts_power: false,
    acks: Acks::All,
    steps: &[
        DROP_ACK,
        Step {
            keys: "e",
            action: "make the producer idempotent",
            expect: "It gets an id, and numbers its batches.",
            until: |model, _| model.producer.idempotence,
            then: Wait::Audit,
        },
        DROP_ACK,
    ],
    outcome: |at| {
        let [first, second] = [0, 2].map(|step| {
            let (before, after) = (at[step], at[step + 1]);
            counted(
                after.duplicated.saturating_sub(before.duplicated),
                "duplicate",
            )
        });
        format!(
            "The first lost ack made {first}: the retry looked like a new write. With idempotence, \
             the second made {second}. The producer sent the batch again all the same, but the \
             leader knew its id and sequence number, and acknowledged it without storing it twice."
        )
    },
};

const DEBIT: Step = Step {
    keys: "t",
    action: "begin a transfer of money: a transaction that writes a debit to one partition",
    expect: "It is in the log, but a read_committed reader does not get it. Watch the events.",
    until: |model, began| model.transfers.read_uncommitted[0] > began.transfers.read_uncommitted[0],
    then: Wait::Nothing,
};

const TRANSACTION: Lesson = Lesson {
    name: "transaction",
    claim: "A transaction is all or nothing",
    cuts_power: false,
    acks: Acks::All,
    steps: &[
        DEBIT,
        Step {
            keys: "T",
            action: "crash the producer before it writes the credit (that is a capital T)",
            expect: "A new one starts under the same id, which aborts the open transaction.",
            until: |model, _| model.transfers.aborted > 0,
            then: Wait::Nothing,
        },
        Step {
            action: "begin the transfer again",
            ..DEBIT
        },
        Step {
            keys: "t",
            action: "write the credit to another partition, and commit",
            expect: "A read_committed reader now gets both halves.",
            until: |model, _| model.transfers.read_committed.iter().all(|&seen| seen > 0),
            then: Wait::Nothing,
        },
    ],
    outcome: |at| {
        format!(
            "A plain reader got {}, so its books do not balance: the aborted debit is still in the \
             log. A read_committed reader got {}. It waits for each transaction's marker, and \
             skips the records of an aborted one.",
            entries(at[4].transfers.read_uncommitted),
            entries(at[4].transfers.read_committed)
        )
    },
};

const SLOW_FOLLOWER: Lesson = Lesson {
    name: "slow-follower",
    claim: "A slow follower slows acks=all, unless commit.rule=min-isr",
    cuts_power: false,
    acks: Acks::All,
    steps: &[
        Step {
            keys: "$A d",
            action: "delay a follower by 500 ms each way",
            expect: "The other two replicas are as fast as ever, and min ISR is 2. Watch p50.",
            until: |model, began| model.delays.get(&began.roles[0]) == Some(&DELAYS[0]),
            then: MEASURE,
        },
        Step {
            keys: "c",
            action: "set commit.rule=min-isr",
            expect: "The leader and the fast follower make the minimum, so nothing waits for \
                     broker $A, which stays in the ISR. Watch p50.",
            until: |model, _| model.settings.is_some_and(|topic| topic.commits_at_min_isr),
            then: MEASURE,
        },
        Step {
            keys: "c $A d",
            action: "go back to Kafka's rule, and make the delay 2 s",
            expect: "Writes stall. After replica.lag.time.max.ms, which is 3 s here and 30 s by \
                     default, the leader drops it from the ISR.",
            until: |model, began| !model.isr().contains(&began.roles[0]),
            then: MEASURE,
        },
    ],
    outcome: |at| {
        format!(
            "With broker $A delayed 500 ms, acks=all had {}: it waits for the whole ISR. With \
             commit.rule=min-isr it waited for two copies only, and had {}. At 2 s, broker $A \
             fell behind by replica.lag.time.max.ms and left the ISR. acks=all then had {}.",
            latency(at[1]),
            latency(at[2]),
            latency(at[3])
        )
    },
};

/// This step and the next two leave `$A` running and stale, `$B` frozen and complete, and `$C` dead.
const KILL_FIRST_FOLLOWER: Step = Step {
    keys: "$A k",
    action: "kill a follower",
    expect: "It leaves the ISR, the in-sync replicas, and misses what is written next.",
    until: |model, began| !model.isr().contains(&began.roles[0]),
    then: Wait::Audit,
};

const FREEZE_SECOND_FOLLOWER: Step = Step {
    keys: "$B f",
    action: "freeze the other follower",
    expect: "It leaves the ISR after 3 s. Under min ISR nothing more is committed, so it has every \
             committed record, and becomes an Eligible Leader Replica (ELR).",
    until: |model, began| model.elr.contains(&began.roles[1]),
    then: Wait::Nothing,
};

const SWAP_LEADER_FOR_STALE: Step = Step {
    keys: "$C k $A r",
    action: "kill the leader, and restart the stale follower",
    expect: "It is in neither the ISR nor the ELR, so it may not lead, and nobody does.",
    until: |model, began| model.leader().is_none() && model.answering.contains(&began.roles[0]),
    then: Wait::Nothing,
};

const ELR: Lesson = Lesson {
    name: "elr",
    claim: "An Eligible Leader Replica is elected safely",
    cuts_power: false,
    acks: Acks::All,
    steps: &[
        KILL_FIRST_FOLLOWER,
        FREEZE_SECOND_FOLLOWER,
        SWAP_LEADER_FOR_STALE,
        Step {
            keys: "$B f",
            action: "thaw the eligible replica",
            expect: "It is elected although it is not in the ISR.",
            until: |model, _| model.leader().is_some(),
            then: Wait::Audit,
        },
    ],
    outcome: |at| {
        format!(
            "Broker $L was elected from the ELR, and that lost {}. Broker $B left the ISR only \
             when commits had stopped, so it had every committed record. Broker $A was running \
             first, but the partition waited. The lesson unclean-election shows why.",
            lost(at[0], at[4])
        )
    },
};

const UNCLEAN_ELECTION: Lesson = Lesson {
    name: "unclean-election",
    claim: "An unclean election loses acks=all records",
    cuts_power: false,
    acks: Acks::All,
    steps: &[
        KILL_FIRST_FOLLOWER,
        FREEZE_SECOND_FOLLOWER,
        SWAP_LEADER_FOR_STALE,
        Step {
            keys: "u",
            action: "allow an unclean election",
            expect: "The stale replica leads, and its log becomes the truth.",
            until: |model, _| model.leader().is_some(),
            then: Wait::Nothing,
        },
        HEAL,
    ],
    outcome: |at| {
        format!(
            "The unclean election lost {} acknowledged at acks=all: those written while broker $A \
             was down. Brokers $B and $C had them, and cut them from their logs to follow it. \
             Waiting for an Eligible Leader Replica loses none, as the lesson elr shows.",
            lost(at[0], at[5])
        )
    },
};

fn has_new_leader(model: &Model, began: &Snapshot) -> bool {
    model.leader().is_some() && model.leader() != began.leader
}

fn is(model: &Model, id: NodeId, process: Process) -> bool {
    model.node(id).is_some_and(|node| node.process == process)
}

fn lost(before: Snapshot, after: Snapshot) -> String {
    counted(after.lost.saturating_sub(before.lost), "record")
}

fn latency(at: Snapshot) -> String {
    match at.latency {
        Some(us) => format!(
            "a p50 of {} and a p99 of {}",
            micros(us.p50),
            micros(us.p99)
        ),
        None => "no acks".into(),
    }
}
