//! Decisions on a bare image, with each draft committed at once.

mod admin;
mod elections;
mod reassignment;

use std::time::{Duration, Instant};

use acklog_engine::{LeaderEpoch, Offset};

use super::lookup::Ids;
use super::{Draft, Recoveries, Transition};
use crate::controller::Counters;
use crate::controller::wire::Register;
use crate::metadata::*;

const RECOVERY_TIMEOUT: Duration = Duration::from_secs(300);

struct Fixture {
    image: Image,
    counters: Counters,
    recoveries: Recoveries,
    random: fastrand::Rng,
    now: Instant,
}

impl Fixture {
    /// Active brokers 1, 2 and so on, in these racks.
    fn with_racks(racks: &[Option<&str>]) -> Self {
        let mut fixture = Self {
            image: Image::new(ClusterId::default()),
            counters: Counters::default(),
            recoveries: Recoveries::new(RECOVERY_TIMEOUT),
            random: fastrand::Rng::with_seed(1),
            now: Instant::now(),
        };
        for (id, rack) in (1..).zip(racks) {
            let registration = Registration {
                rack: rack.map(str::to_owned),
                ..Registration::default()
            };
            fixture.register(id, registration, false, Vec::new());
        }
        fixture
    }

    fn new(brokers: usize) -> Self {
        Self::with_racks(&vec![None; brokers])
    }

    /// Topic `t` has one partition, on all the brokers in order.
    fn with_topic(brokers: i32, config: &[(&str, &str)]) -> Self {
        let mut fixture = Self::new(brokers as usize);
        let placement = Placement::Manual(vec![(1..=brokers).map(BrokerId).collect()]);
        fixture.create(new_topic("t", placement, config)).unwrap();
        fixture
    }

    fn commit<T>(&mut self, decide: impl FnOnce(&mut Draft) -> T) -> T {
        self.commit_knowing_logs(|draft, _| decide(draft))
    }

    fn commit_knowing_logs<T>(&mut self, decide: impl FnOnce(&mut Draft, &Recoveries) -> T) -> T {
        let mut draft = Draft::new(&self.image);
        let result = decide(&mut draft, &self.recoveries);
        self.recoveries.elect(&mut draft, self.now);
        let (records, outcome) = draft.finish();
        outcome.report(&mut self.counters);
        if !records.is_empty() {
            self.image.apply(&records, &mut Changes::default());
        }
        result
    }

    fn administer(&mut self, request: AdminRequest) -> AdminReply {
        let (id, mut random) = (self.random.u64(..), self.random.fork());
        self.commit_knowing_logs(|draft, logs| draft.administer(id, request, logs, &mut random))
    }

    fn ask(&mut self, request: AdminRequest) -> Result<Done, RefusalKind> {
        let result = self.administer(request).remove(0);
        result.map_err(|refusal| refusal.kind)
    }

    fn create(&mut self, topic: NewTopic) -> Result<Done, RefusalKind> {
        self.ask(AdminRequest::CreateTopics {
            topics: vec![topic],
            validate_only: false,
        })
    }

    fn configure(&mut self, scope: ConfigScope, name: &str, value: Option<&str>) {
        let changes = vec![ConfigChange {
            scope,
            replace: false,
            values: vec![(name.to_owned(), value.map(str::to_owned))],
        }];
        let request = AdminRequest::AlterConfigs {
            changes,
            validate_only: false,
        };
        self.ask(request).unwrap();
    }

    fn register(&mut self, id: i32, registration: Registration, clean: bool, logs: Vec<LogReport>) {
        let epoch = self.image.broker(BrokerId(id)).map(|old| old.epoch);
        let register = Register {
            replaces: epoch,
            clean_epoch: epoch.filter(|_| clean),
            registration,
            logs,
            directory_epoch: epoch.unwrap_or_default(),
        };
        let incarnation = Incarnation(self.random.u64(..));
        self.commit(|draft| draft.register(BrokerId(id), incarnation, register));
        self.transit(&[id], Transition::Returned);
    }

    fn transit(&mut self, ids: &[i32], transition: Transition) {
        let transitions: Vec<_> = ids.iter().map(|&id| (BrokerId(id), transition)).collect();
        self.commit(|draft| draft.move_brokers(&transitions));
    }

    fn id(&self) -> PartitionId {
        let topic = self.image.topic_named("t").unwrap().id;
        PartitionId { topic, index: 0 }
    }

    fn partition(&self) -> &Partition {
        self.image.partition(self.id()).unwrap()
    }

    /// `leader | ISR | ELR | last known leader`.
    fn state(&self) -> String {
        let p = self.partition();
        let columns = [
            p.leader.as_slice(),
            &p.isr,
            &p.elr,
            p.last_known_leader.as_slice(),
        ];
        let columns = columns.map(|ids| Ids(ids).to_string().replace("none", "-"));
        columns.join(" | ")
    }

    /// `epochs` are leader epochs and their end offsets, newest first.
    fn log(&self, state: LogState, epochs: &[(i32, i64)]) -> LogReport {
        let typed = |&(epoch, end): &(i32, i64)| (LeaderEpoch(epoch), Offset(end));
        LogReport {
            partition: self.id(),
            end_offset: Offset(epochs.first().map_or(0, |&(_, end)| end)),
            epochs: epochs.iter().map(typed).collect(),
            state,
            synced_offset: Offset(epochs.first().map_or(0, |&(_, end)| end)),
        }
    }
}

fn new_topic(name: &str, placement: Placement, config: &[(&str, &str)]) -> NewTopic {
    let owned = |&(name, value): &(&str, &str)| (name.to_owned(), value.to_owned());
    NewTopic {
        name: name.to_owned(),
        placement,
        config: config.iter().map(owned).collect(),
    }
}
