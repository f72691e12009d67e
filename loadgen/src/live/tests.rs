use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use acklog_protocol::Offset;
use ratatui::Terminal;
use ratatui::backend::TestBackend;

use super::audit::Count;
use super::messages::*;
use super::model::Model;
use crate::cluster::NodeId;
use crate::results::Acks;

/// Three brokers and a controller. Broker 2 leads, and run 1 is at acks=1.
struct View(Model);

impl View {
    fn new() -> Self {
        let mut view = Self(Model::new("127.0.0.1:9092".into()));
        view.tell(Input::Nodes([1, 2, 3, 101].map(node).into()));
        view.elect(Some(2), &[1, 2, 3], &[]);
        view.tell(Input::Settings(Settings {
            min_isr: 2,
            unclean_election: false,
            sync_before_ack: false,
        }));
        view.tell(Input::RunStarted(RunId(1), Acks::One));
        view
    }

    fn tell(&mut self, input: Input) -> Vec<Effect> {
        self.0.handle(input, Duration::ZERO)
    }

    fn press(&mut self, keys: &str) -> Vec<Effect> {
        let inputs = keys.chars().map(|key| Input::Key(Key::Char(key)));
        inputs.flat_map(|input| self.tell(input)).collect()
    }

    fn set(&mut self, id: NodeId, process: Process, is_isolated: bool) {
        let mut nodes = self.0.nodes.clone();
        let node = nodes.iter_mut().find(|node| node.id == id).unwrap();
        (node.process, node.is_isolated) = (process, is_isolated);
        self.tell(Input::Nodes(nodes));
    }

    fn elect(&mut self, leader: Option<NodeId>, isr: &[NodeId], elr: &[NodeId]) {
        self.tell(Input::Partition(Partition {
            leader,
            leader_epoch: 0,
            replicas: vec![1, 2, 3],
            isr: isr.into(),
            elr: elr.into(),
        }));
    }

    fn acknowledge(&mut self, promised: u64) {
        self.tell(Input::Produced {
            promised,
            failed: 0,
            last_error: None,
        });
    }

    fn read(&mut self, offset: i64, run: u32, sequences: Range<u64>) {
        let records = sequences.zip(offset..).map(|(sequence, offset)| Sighting {
            offset: Offset(offset),
            run: RunId(run),
            sequence,
        });
        self.tell(Input::Read(records.collect()));
    }

    /// Unconfirmed, duplicated and lost.
    fn fate(&self, acks: Acks) -> [u64; 3] {
        let count: Count = self.0.audit.count(acks);
        [count.unconfirmed, count.duplicated, count.lost]
    }

    /// The words on the screen, with single spaces between them.
    fn screen(&self, columns: u16, rows: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(columns, rows)).unwrap();
        let frame = terminal.draw(|frame| super::draw::draw(frame, &self.0));
        let lines = frame.unwrap().buffer.content.chunks(columns.into());
        let text: String = lines
            .flat_map(|line| line.iter().map(|cell| cell.symbol()).chain([" "]))
            .collect();
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Also checks that the advice and the keys are there in full.
    #[track_caller]
    fn shows(&self, words: &str) {
        let screen = self.screen(80, 24);
        for expected in [words, &super::guide::advice(&self.0), "r restart", "q quit"] {
            assert!(screen.contains(expected), "no {expected:?} in {screen:?}");
        }
    }
}

fn node(id: NodeId) -> NodeState {
    NodeState {
        id,
        address: (id < 101).then(|| SocketAddr::from(([127, 0, 0, 1], 9091 + id as u16))),
        metrics: None,
        is_voter: id > 100,
        process: Process::Up,
        is_isolated: false,
    }
}

#[test]
fn a_missing_record_is_lost_only_once_a_later_one_is_committed() {
    let mut view = View::new();
    view.acknowledge(30);
    view.read(0, 1, 0..10);
    assert_eq!(view.fate(Acks::One), [20, 0, 0]);
    view.read(10, 1, 25..28);
    assert_eq!(view.fate(Acks::One), [2, 0, 15]);
    view.shows("LOST 15 records acknowledged at acks=1");
}

#[test]
fn the_tail_of_a_run_is_judged_by_the_next_run_and_not_by_a_stranger() {
    let mut view = View::new();
    view.acknowledge(12);
    view.read(0, 1, 0..10);
    view.tell(Input::RunStarted(RunId(2), Acks::All));
    view.acknowledge(3);
    view.read(10, 77, 0..5);
    assert_eq!(view.fate(Acks::One), [2, 0, 0]);
    view.read(15, 2, 0..3);
    assert_eq!(view.fate(Acks::One), [0, 0, 2]);
    assert_eq!(view.fate(Acks::All), [0, 0, 0]);
}

#[test]
fn a_truncation_loses_what_was_acknowledged_and_a_retry_only_duplicates() {
    let mut view = View::new();
    view.acknowledge(9);
    view.read(0, 1, 0..3);
    view.read(3, 1, 2..10);
    assert_eq!(view.fate(Acks::One), [0, 1, 0]);
    view.tell(Input::Truncated(Offset(6)));
    assert_eq!(view.fate(Acks::One), [0, 1, 4]);
    view.tell(Input::Truncated(Offset(3)));
    assert_eq!(view.fate(Acks::One), [0, 0, 6]);
}

#[test]
fn keys_act_on_the_leader_and_stay_with_the_node_that_they_struck() {
    let mut view = View::new();
    assert_eq!(view.press("i"), [Effect::Do(Action::Isolate, 2)]);
    view.set(2, Process::Up, true);
    view.elect(Some(3), &[1, 3], &[]);
    assert_eq!(view.press("i"), [Effect::Do(Action::Reconnect, 2)]);
    assert_eq!(view.press("lk"), [Effect::Do(Action::Kill, 3)]);
    assert_eq!(view.press("19f"), [Effect::Do(Action::Freeze, 1)]);
    view.tell(Input::Key(Key::Up));
    assert_eq!(view.press("r"), [Effect::Do(Action::Restart, 101)]);

    view.set(1, Process::Frozen, false);
    view.set(2, Process::Down, true);
    let cures = [
        (Action::Thaw, 1),
        (Action::Reconnect, 2),
        (Action::Restart, 2),
    ];
    assert_eq!(view.press("h"), cures.map(|(a, id)| Effect::Do(a, id)));
}

#[test]
fn quick_presses_step_through_a_setting_and_the_screen_shows_only_what_is_in_force() {
    let mut view = View::new();
    let steps = [3, 1].map(|count| Effect::Change(Change::MinIsr(count)));
    assert_eq!(view.press("mm"), steps);
    view.shows("min ISR 2");
    view.tell(Input::NotChanged("no controller".into()));
    assert_eq!(view.press("m"), steps[..1]);
    let levels = [Acks::All, Acks::Zero, Acks::One];
    assert_eq!(view.press("aaa"), levels.map(Effect::Produce));
}

#[test]
fn the_guide_leads_from_a_loss_at_acks_1_to_the_same_fault_at_acks_all() {
    let mut view = View::new();
    view.shows("Press i to isolate the leader.");
    view.press("1");
    view.shows("Press l to select the leader");
    view.set(2, Process::Up, true);
    view.shows("wait for the controller");
    view.elect(Some(3), &[1, 3], &[]);
    view.shows("broker 2 has not heard");
    view.press("h");
    view.set(2, Process::Up, false);
    view.acknowledge(9);
    view.read(0, 1, 8..9);
    view.shows("acks=1 lost 8 records");
    view.press("a");
    view.shows("Does acks=all survive");
    view.set(3, Process::Up, true);
    view.elect(Some(1), &[1, 2], &[]);
    view.shows("can acknowledge nothing alone");
    view.set(3, Process::Up, false);
    view.shows("acks=all has lost 0 records");
}

#[test]
fn the_guide_says_why_writes_have_stopped() {
    let mut view = View::new();
    view.set(2, Process::Frozen, false);
    view.shows("Broker 2 is silent");
    view.elect(Some(1), &[1, 3], &[]);
    view.shows("still works");
    view.press("aa");
    view.tell(Input::RunStarted(RunId(2), Acks::Zero));
    view.acknowledge(100);
    view.shows("goes on writing to the frozen broker");
    view.elect(Some(1), &[1], &[2]);
    view.shows("under the minimum of 2");
    view.elect(None, &[], &[1, 2]);
    view.shows("none may lead");
    view.shows("Producer: waiting for a leader");
    view.set(1, Process::Down, false);
    view.set(3, Process::Down, false);
    view.shows("as last seen");
    view.set(101, Process::Down, false);
    view.shows("no majority");
}

#[test]
fn each_replica_shows_its_role_its_set_and_its_offsets() {
    let mut view = View::new();
    let gauges = |log_end, is_leader| Gauges {
        log_end: Offset(log_end),
        synced: Offset(5),
        high_watermark: Offset(7),
        is_leader,
    };
    view.tell(Input::Gauges([(1, gauges(8, false))].into()));
    let current = [(2, gauges(123_456_789, true)), (3, gauges(9, true))];
    view.tell(Input::Gauges(current.into()));
    view.set(1, Process::Stopping, true);
    view.set(2, Process::Up, true);
    view.elect(Some(3), &[3], &[1]);
    view.shows("1 stopping, isolated follower ELR (8) (5) (7)");
    view.shows("2 isolated old leader out 123456789 5 7");
    view.shows("> 3 up leader ISR 9 5 7");
}

#[test]
fn many_nodes_scroll_and_a_small_terminal_says_what_it_needs() {
    let mut view = View::new();
    view.tell(Input::Nodes((1..=101).map(node).collect()));
    view.press("1");
    view.tell(Input::Key(Key::Up));
    view.shows("> 101 up controller");
    assert!(view.screen(80, 16).contains("> 101 up controller"));
    assert!(view.screen(60, 24).contains("needs 80 columns"));
    assert_eq!(view.screen(1, 1), "T");
}
