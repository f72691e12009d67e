//! What is going on, and what to press next. It follows from the model, so there is no wrong turn.

use super::messages::{NodeState, Process, RECORDS_PER_SECOND};
use super::model::Model;
use crate::cluster::{NodeId, Partition};
use crate::results::Acks;
use crate::results::units::counted;

pub(super) fn advice(model: &Model) -> String {
    let Some(partition) = &model.partition else {
        return "Waiting for the topic.".to_owned();
    };
    match (explain_fault(model, partition), partition.leader) {
        (Some(explanation), _) => explanation,
        (None, Some(leader)) if partition.replicas.len() > 1 => next_lesson(model, leader),
        (None, _) => "With one replica nobody can take over. Start the cluster with --brokers 3 \
                      to see what a change of leader loses."
            .to_owned(),
    }
}

fn explain_fault(model: &Model, partition: &Partition) -> Option<String> {
    let voters = || model.nodes.iter().filter(|node| node.is_voter);
    let mut brokers = model.nodes.iter().filter(|node| node.address.is_some());
    if 2 * voters().filter(|node| node.is_well()).count() <= voters().count() {
        return Some(
            "The controller has no majority. The leader goes on, but nobody can be elected and \
             the ISR cannot change. Press h to heal."
                .to_owned(),
        );
    }
    if brokers
        .clone()
        .all(|node| node.process == Process::PoweredOff)
    {
        return Some(
            "Every broker has lost what it had not synced. Press h to restore the power, and watch \
             the lost column."
                .to_owned(),
        );
    }
    if !brokers.any(NodeState::is_well) {
        return Some(
            "No broker is in touch with the controller, so the roles are as last seen. Select \
             one and press r to restart it, or press h to heal all."
                .to_owned(),
        );
    }
    let Some(leader) = partition.leader else {
        return Some(
            "No replica that is known to be complete is running, so none may lead. Press h to \
             bring them back, or u to allow an unclean election, which loses all that the new \
             leader lacks."
                .to_owned(),
        );
    };
    let min_isr = model.settings.map_or(0, |settings| settings.min_isr);
    let commits_at_min_isr = model.settings.is_some_and(|it| it.commits_at_min_isr);
    let has_slow_member = model.delays.keys().any(|id| partition.isr.contains(id));
    let is_leader_frozen = model.node(leader)?.process == Process::Frozen;
    Some(match model.cut_off_leader {
        Some(old) if old == leader => format!(
            "Broker {old} is cut off from the other nodes, but not from the producer. Watch its \
             log end pass its high watermark, and wait for the controller to elect another leader."
        ),
        Some(old) if model.producer.acks == Acks::All => format!(
            "Broker {leader} leads now. At acks=all broker {old} can acknowledge nothing alone, \
             so the producer has moved on. Press h to heal."
        ),
        Some(old) => format!(
            "Broker {leader} leads now, but broker {old} has not heard. What it takes alone is \
             in no other log. Press h to heal the network, and watch the lost column."
        ),
        None if is_leader_frozen => format!(
            "Broker {leader} is silent, but its connections are open. Writes wait until the \
             controller misses its heartbeats."
        ),
        None if partition.isr.len() < min_isr => format!(
            "The ISR is under the minimum of {min_isr}. acks=all is refused. acks=1 is accepted, \
             but the high watermark stands still. Press M to lower the minimum, or h to heal."
        ),
        None if is_writing_blindly(model) => {
            "At acks=0 the producer hears nothing back, so it goes on writing to the frozen broker. \
             Press h to heal, and watch the lost column."
                .to_owned()
        }
        None if partition.isr.len() == 1 && partition.replicas.len() > 1 => format!(
            "The ISR is broker {leader} alone, so even acks=all means one copy. Press l, then w, \
             to lose that disk, and then h."
        ),
        None if model.killed_leader.is_some() => {
            "A plain kill seldom loses a record here: followers have each one microseconds after \
             its ack. Press h, then d to delay the leader's replication, and k again."
                .to_owned()
        }
        None if model.delays.contains_key(&leader) => format!(
            "The followers lag behind broker {leader}. acks=all waits for them. acks=1 does not, \
             and loses that lag if you press k."
        ),
        None if has_slow_member && commits_at_min_isr => format!(
            "With commit.rule=min-isr, acks=all waits only for the fastest {min_isr} replicas, \
             the leader among them. Press c to wait for the whole ISR again, or h to heal."
        ),
        None if has_slow_member => {
            "acks=all waits for the slowest replica in the ISR. Press c to commit at the minimum \
             instead, or d again, and it falls so far behind that it leaves the ISR."
                .to_owned()
        }
        None if model.nodes.iter().any(|node| !node.is_well() || node.is_slow) => {
            "The partition still works. Break another node, or press h to heal.".to_owned()
        }
        None => return None,
    })
}

fn is_writing_blindly(model: &Model) -> bool {
    let counts = model.counts(Acks::Zero);
    let is_frozen = |node: &NodeState| node.process == Process::Frozen;
    model.producer.acks == Acks::Zero
        && model.nodes.iter().any(is_frozen)
        && counts.promised - counts.judged > RECORDS_PER_SECOND
}

fn next_lesson(model: &Model, leader: NodeId) -> String {
    let isolate = match model.selected() {
        Some(node) if node.id == leader => "Press i to isolate the leader.",
        _ => "Press l to select the leader, then i to isolate it.",
    };
    let lost = |acks| model.counts(acks).lost;
    match (
        lost(Acks::One),
        model.failovers_at_acks_all,
        model.producer.acks,
    ) {
        (0, _, Acks::One) => {
            format!("Can acks=1 lose a record that it has acknowledged? {isolate}")
        }
        (0, _, _) => "To see acknowledged records get lost, press a until acks=1.".to_owned(),
        (_, 0, Acks::All) => format!("Does acks=all survive the same fault? {isolate}"),
        (lost, 0, _) => format!(
            "acks=1 lost {} that it had acknowledged: the old leader cut its log back to match \
             the new one. Now press a until acks=all.",
            counted(lost, "record")
        ),
        _ => format!(
            "So far acks=all has lost {}. Press ? for the other faults, or quit and run \
             `acklog cluster --lesson` to be guided through each.",
            counted(lost(Acks::All), "record")
        ),
    }
}
