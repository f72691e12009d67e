//! Says why a partition refuses a request, with the figures that an error code leaves out.

use kafka_protocol::ResponseError;

use super::{Cluster, Error, Partition};

impl Partition {
    /// What this partition cannot do under the topic's `min.insync.replicas`, and what would
    /// mend it. `None` if it takes every write.
    pub fn diagnose(&self, min_isr: usize) -> Option<String> {
        let (replicas, in_sync) = (self.replicas.len(), self.isr.len());
        if self.leader.is_none() {
            Some(self.why_no_leader())
        } else if in_sync < min_isr && min_isr > replicas {
            Some(format!(
                "acks=all needs {min_isr} replicas in sync (min.insync.replicas), but the replication factor is {replicas}; lower min.insync.replicas to {replicas} or less"
            ))
        } else if in_sync < min_isr {
            let behind: Vec<_> = self
                .replicas
                .iter()
                .copied()
                .filter(|id| !self.isr.contains(id))
                .collect();
            Some(format!(
                "acks=all needs {min_isr} replicas in sync (min.insync.replicas), and {in_sync} of {replicas} {} ({}); bring back {} of {}, or lower min.insync.replicas",
                if in_sync == 1 { "is" } else { "are" },
                brokers(&self.isr),
                min_isr - in_sync,
                brokers(&behind),
            ))
        } else {
            None
        }
    }

    fn why_no_leader(&self) -> String {
        let known = [
            Some(&self.isr),
            self.elr.as_ref(),
            self.last_known_elr.as_ref(),
        ];
        match known
            .into_iter()
            .flatten()
            .find(|candidates| !candidates.is_empty())
        {
            Some(candidates) => format!(
                "it has no leader, and waits for {}{}; an unclean election would choose any live replica, and can lose acknowledged records",
                if candidates.len() > 1 { "one of " } else { "" },
                brokers(candidates),
            ),
            None => format!(
                "it has no leader; its replicas are on {}",
                brokers(&self.replicas)
            ),
        }
    }
}

impl Cluster {
    /// The topic's `min.insync.replicas`, as set: it may exceed the replication factor.
    pub fn min_isr(&mut self, topic: &str) -> Result<usize, Error> {
        self.numeric_setting(topic, "min.insync.replicas")
    }

    pub(super) fn numeric_setting(&mut self, topic: &str, name: &str) -> Result<usize, Error> {
        let setting = self.topic_settings(topic)?.remove(name);
        let value = setting.and_then(|setting| setting.value?.parse().ok());
        value.ok_or_else(|| Error::Incomplete {
            subject: name.to_owned(),
        })
    }

    /// Puts the partition's present state into an error about its replicas. Where that state
    /// explains nothing, or cannot be read, the broker's own message stays.
    pub(super) fn explain(&mut self, topic: &str, index: i32, error: &mut Error) {
        use ResponseError::*;
        if let Some(
            NotEnoughReplicas
            | NotEnoughReplicasAfterAppend
            | RequestTimedOut
            | LeaderNotAvailable
            | OffsetNotAvailable,
        ) = error.kind()
            && let Some((partition, min_isr)) = self.replica_state(topic, index)
            && let Some(diagnosis) = partition.diagnose(min_isr)
            && let Error::Broker { message, .. } = error
        {
            *message = Some(diagnosis);
        }
    }

    /// Whether no amount of waiting brings enough replicas into sync.
    pub(super) fn needs_more_replicas_than_exist(&mut self, topic: &str, index: i32) -> bool {
        self.replica_state(topic, index)
            .is_some_and(|(partition, min_isr)| min_isr > partition.replicas.len())
    }

    fn replica_state(&mut self, topic: &str, index: i32) -> Option<(Partition, usize)> {
        let partition = self.describe_topic(topic).ok()?.partition(index)?.clone();
        Some((partition, self.min_isr(topic).ok()?))
    }
}

fn brokers(ids: &[i32]) -> String {
    let list = ids
        .iter()
        .map(i32::to_string)
        .collect::<Vec<_>>()
        .join(", ");
    if ids.len() == 1 {
        format!("broker {list}")
    } else {
        format!("brokers {list}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn partition(leader: Option<i32>, isr: &[i32], elr: &[i32]) -> Partition {
        Partition {
            index: 0,
            leader,
            leader_epoch: 0,
            replicas: vec![1, 2, 3],
            isr: isr.to_vec(),
            offline: Vec::new(),
            elr: Some(elr.to_vec()),
            last_known_elr: Some(vec![1]),
            adding: Vec::new(),
            removing: Vec::new(),
        }
    }

    #[test]
    fn a_diagnosis_does_the_arithmetic() {
        assert_eq!(partition(Some(1), &[1, 2], &[]).diagnose(2), None);
        for (partition, min_isr, expected) in [
            (
                partition(Some(1), &[1], &[2]),
                2,
                "needs 2 replicas in sync (min.insync.replicas), and 1 of 3 is (broker 1); bring back 1 of brokers 2, 3",
            ),
            (
                partition(Some(1), &[1, 2, 3], &[]),
                4,
                "but the replication factor is 3",
            ),
            (
                partition(None, &[], &[2, 3]),
                2,
                "waits for one of brokers 2, 3",
            ),
            (partition(None, &[], &[]), 2, "waits for broker 1"),
        ] {
            let diagnosis = partition.diagnose(min_isr).unwrap();
            assert!(diagnosis.contains(expected), "{diagnosis}");
        }
    }
}
