use std::collections::BTreeSet;

use acklog_protocol::guard::decode_assignment;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use uuid::Uuid;

use super::*;

const NEW_SESSION: Duration = Duration::from_secs(45);
const UNKNOWN_MEMBER: i16 = 25;
const REBALANCING: i16 = 27;
const FENCED_EPOCH: i16 = 110;

/// A client on the newer protocol, which follows each assignment at once.
struct Client {
    join: ConsumerGroupHeartbeatRequest,
    epoch: i32,
    owned: BTreeSet<(Uuid, i32)>,
}

impl Client {
    fn new(id: &str) -> Self {
        let join = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(GROUP).into())
            .with_member_id(text(id))
            .with_rebalance_timeout_ms(REBALANCE.as_millis() as i32)
            .with_subscribed_topic_names(Some(vec![topic("t")]));
        Self {
            join,
            epoch: 0,
            owned: BTreeSet::new(),
        }
    }

    fn request(&self) -> ConsumerGroupHeartbeatRequest {
        let owned = (self.owned.iter()).map(|&(id, index)| {
            TopicPartitions::default()
                .with_topic_id(id)
                .with_partitions(vec![index])
        });
        (self.join.clone().with_member_epoch(self.epoch))
            .with_topic_partitions(Some(owned.collect()))
    }

    fn take(&mut self, reply: ConsumerGroupHeartbeatResponse) -> i16 {
        match reply.error_code {
            0 => self.epoch = reply.member_epoch,
            UNKNOWN_MEMBER | FENCED_EPOCH => (self.epoch, self.owned) = Default::default(),
            _ => {}
        }
        if let Some(assignment) = reply.assignment {
            let topics = assignment.topic_partitions.iter();
            self.owned = topics
                .flat_map(|it| it.partitions.iter().map(|&index| (it.topic_id, index)))
                .collect();
        }
        reply.error_code
    }

    fn beat(&mut self, rig: &mut Rig) -> i16 {
        self.take(rig.ask(&self.request(), 1))
    }
}

/// Returns how many partitions each has once all have had their turns.
fn settle(rig: &mut Rig, clients: &mut [Client]) -> Vec<usize> {
    for _ in 0..4 {
        clients.iter_mut().for_each(|client| _ = client.beat(rig));
        rig.wait(Duration::from_secs(1));
    }
    clients.iter().map(|client| client.owned.len()).collect()
}

fn consumer_state(rig: &mut Rig) -> (String, usize) {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(GROUP).into()]);
    let group = rig.ask(&request, 1).groups.remove(0);
    (group.group_state.to_string(), group.members.len())
}

#[test]
fn a_partition_moves_only_once_its_owner_has_given_it_up() {
    let mut rig = Rig::new(&[]);
    let [mut old, mut new] = ["a", "b"].map(Client::new);
    old.beat(&mut rig);
    new.beat(&mut rig);
    assert_eq!((old.owned.len(), new.owned.len()), (100, 0));
    old.beat(&mut rig);
    rig.fail_over();
    new.beat(&mut rig);
    assert_eq!((old.owned.len(), new.owned.len()), (50, 0));
    assert_eq!(consumer_state(&mut rig), state("Reconciling", 2));
    old.beat(&mut rig);
    new.beat(&mut rig);
    assert_eq!((new.owned.len(), old.epoch), (50, new.epoch));
    assert_eq!(consumer_state(&mut rig), state("Stable", 2));

    let written = rig.log.batches.len();
    settle(&mut rig, &mut [old, new]);
    assert_eq!(rig.log.batches.len(), written);
}

#[test]
fn a_member_that_is_silent_or_never_revokes_is_removed() {
    let mut rig = Rig::new(&[]);
    let mut clients = ["a", "b", "c"].map(Client::new);
    clients[0].beat(&mut rig);
    let stubborn = clients[0].request();
    clients[2].beat(&mut rig);
    for _ in 0..=REBALANCE.as_secs() / 10 {
        clients[1].beat(&mut rig);
        rig.ask(&stubborn, 1);
        rig.wait(Duration::from_secs(10));
    }
    assert_eq!(rig.ask(&stubborn, 1).error_code, UNKNOWN_MEMBER);
    assert_eq!(settle(&mut rig, &mut clients[1..2]), [100]);
}

#[test]
fn a_static_member_keeps_its_partitions_for_one_session() {
    let mut rig = Rig::new(&[]);
    let instance = |id| {
        let mut client = Client::new(id);
        client.join.instance_id = Some("one".into());
        client
    };
    let mut clients = [Client::new("a"), instance("b")];
    settle(&mut rig, &mut clients);
    let (epoch, share) = (clients[0].epoch, clients[1].owned.clone());
    assert_eq!(instance("c").beat(&mut rig), 111);
    rig.ask(&clients[1].request().with_member_epoch(-2), 1);
    rig.fail_over();
    clients[1] = instance("c");
    settle(&mut rig, &mut clients);
    assert_eq!((clients[0].epoch, &clients[1].owned), (epoch, &share));

    rig.ask(&clients[1].request().with_member_epoch(-2), 1);
    rig.wait(NEW_SESSION * 2 / 3);
    assert_eq!(settle(&mut rig, &mut clients[..1]), [50]);
    rig.wait(NEW_SESSION / 3);
    assert_eq!(settle(&mut rig, &mut clients[..1]), [100]);
}

#[test]
fn a_regular_expression_matches_whole_names_of_old_and_new_topics() {
    let mut rig = Rig::new(&[]);
    let mut clients = [Client::new("a")];
    clients[0].join.subscribed_topic_names = None;
    clients[0].join.subscribed_topic_regex = Some("u|v.".into());
    assert_eq!(settle(&mut rig, &mut clients), [1]);
    for name in ["v1", "v10", "uu"] {
        rig.log.cluster.create(name, 10);
    }
    rig.notice_metadata();
    assert_eq!(settle(&mut rig, &mut clients), [11]);
}

#[test]
fn a_live_classic_group_changes_its_protocol_and_back() {
    let mut rig = Rig::new(&[]);
    let mut classic = rig.ask(&consumer(), 3);
    let mut assigning = sync(&classic);
    assigning.assignments[0].assignment =
        Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x07\xff\xff\xff\xff");
    rig.ask(&assigning, 3);

    let mut clients = [Client::new("a")];
    settle(&mut rig, &mut clients);
    rig.fail_over();
    assert!(clients[0].owned.iter().all(|&(_, index)| index != 7));
    assert_eq!(rig.heartbeat(&classic), REBALANCING);
    assert_eq!(rig.commit(&commit_as(&classic, "t", 5)), 0);
    classic = rig.ask(&consumer().with_member_id(classic.member_id), 5);
    let assignment = decode_assignment(rig.ask(&sync(&classic), 3).assignment).unwrap();
    assert_eq!(assignment.assigned_partitions[0].partitions.len(), 50);
    assert_eq!(
        (rig.heartbeat(&classic), consumer_state(&mut rig)),
        (0, state("Stable", 2))
    );

    rig.ask(&clients[0].request().with_member_epoch(-1), 1);
    rig.fail_over();
    assert_eq!(rig.heartbeat(&classic), REBALANCING);
    assert_eq!(rig.state(), state("PreparingRebalance", 1));
    assert_eq!(rig.fetch("t", 0, 7), Ok(5));
}

#[test]
fn an_empty_group_takes_either_protocol_and_keeps_its_offsets() {
    let mut rig = Rig::new(&[]);
    rig.commit(&commit("t", 0, 5));
    for _ in 0..2 {
        let mut client = Client::new("a");
        assert_eq!(client.beat(&mut rig), 0);
        rig.ask(&client.request().with_member_epoch(-1), 1);
        rig.fail_over();
        assert_eq!(consumer_state(&mut rig), state("Empty", 0));
        let member = rig.form(&[consumer()]).remove(0);
        // Its assignment is not a consumer's.
        assert_eq!(Client::new("b").beat(&mut rig), 69);
        rig.leave(&member);
        rig.fail_over();
        assert_eq!(
            (rig.state(), rig.fetch("t", 0, 7)),
            (state("Empty", 0), Ok(5))
        );
    }
}

#[test]
fn many_members_that_join_at_once_share_a_few_assignments() {
    let mut rig = Rig::new(&[]);
    let mut clients = Vec::from_iter((0..1_000).map(|id| Client::new(&id.to_string())));
    let shares = settle(&mut rig, &mut clients);
    assert_eq!(shares.iter().filter(|&&share| share == 1).count(), 100);
    let epochs = BTreeSet::from_iter(clients.iter().map(|client| client.epoch));
    assert_eq!(
        (epochs.len(), consumer_state(&mut rig)),
        (1, state("Stable", 1_000))
    );
}

/// Members come, go and change their topics while replies are lost and coordinators die.
#[test]
fn no_partition_ever_has_two_owners() {
    for seed in 0..30 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new(&[]);
        rig.log.cluster.create("v", 7);
        rig.notice_metadata();
        let mut clients = ["a", "b", "c", "d"].map(Client::new);
        for client in &mut clients {
            client.join.subscribed_topic_names = Some(vec![topic("v")]);
            client.join.server_assignor =
                Some(if seed % 2 == 0 { "range" } else { "uniform" }.into());
        }
        let mut sent = [const { None }; 4];
        rig.followers_keep_up = false;
        for _ in 0..400 {
            let at = rng.usize(0..4);
            let client = &mut clients[at];
            match (rng.usize(0..20), &sent[at]) {
                (0, _) => rig.fail_over_losing(rng.usize(0..=rig.uncommitted())),
                (1..6, _) => rig.replicate_one(),
                (6, None) => {
                    rig.send(&client.request().with_member_epoch(-1), 1);
                    (client.epoch, client.owned) = Default::default();
                }
                (7, None) => {
                    let names = ["u", "v"].into_iter().filter(|_| rng.bool());
                    client.join.subscribed_topic_names = Some(names.map(topic).collect());
                }
                (8, Some(_)) => sent[at] = None,
                (_, None) => sent[at] = Some(rig.send(&client.request(), 1)),
                (_, Some(request)) => {
                    if let Some(reply) = rig.reply(request) {
                        client.take(reply);
                        sent[at] = None;
                    }
                }
            }
            let mut seen = BTreeSet::new();
            let mut owned = clients.iter().flat_map(|client| &client.owned);
            assert!(owned.all(|partition| seen.insert(partition)), "seed {seed}");
        }
        rig.followers_keep_up = true;
        for client in &mut clients {
            client.join.subscribed_topic_names = Some(vec![topic("u"), topic("v")]);
        }
        assert_eq!(
            settle(&mut rig, &mut clients).iter().sum::<usize>(),
            8,
            "seed {seed}"
        );
    }
}
