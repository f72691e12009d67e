use std::net::SocketAddr;
use std::time::Duration;

use acklog_protocol::Offset;
use ratatui::Terminal;
use ratatui::backend::TestBackend;

use super::app::App;
use super::lessons::{LESSONS, Lesson};
use super::messages::*;
use crate::cluster::control::Request;
use crate::cluster::{NodeId, Partition};
use crate::load::RunningCounts;
use crate::results::Acks;

/// Three brokers and a controller. Broker 2 leads.
struct View(App);

impl View {
    fn new() -> Self {
        Self::with(None)
    }

    fn with(lesson: Option<&'static Lesson>) -> Self {
        let mut view = Self(App::new("127.0.0.1:9092".into(), lesson));
        view.tell(Input::Nodes([1, 2, 3, 101].map(node).into()));
        view.elect(Some(2), &[1, 2, 3], &[]);
        view.tell(Input::Settings(Settings {
            min_isr: 2,
            unclean_election: false,
            sync_before_ack: false,
            commits_at_min_isr: false,
        }));
        view
    }

    fn tell(&mut self, input: Input) -> Option<Effect> {
        self.0.handle(input, Duration::ZERO)
    }

    fn press(&mut self, keys: &str) -> Vec<Effect> {
        let inputs = keys.chars().map(|key| Input::Key(Key::Char(key)));
        inputs.flat_map(|input| self.tell(input)).collect()
    }

    fn set(&mut self, id: NodeId, process: Process, is_isolated: bool) {
        let mut nodes = self.0.model.nodes.clone();
        let node = nodes.iter_mut().find(|node| node.id == id).unwrap();
        (node.process, node.is_isolated) = (process, is_isolated);
        self.tell(Input::Nodes(nodes));
    }

    fn elect(&mut self, leader: Option<NodeId>, isr: &[NodeId], elr: &[NodeId]) {
        self.tell(Input::Partition(
            Partition {
                leader,
                leader_epoch: 0,
                replicas: vec![1, 2, 3],
                isr: isr.into(),
            },
            elr.into(),
        ));
    }

    fn count(&mut self, acks: Acks, promised: u64, judged: u64, lost: u64) {
        let mut counts = ACKS_LEVELS.map(|acks| self.0.model.counts(acks));
        counts[acks as usize] = RunningCounts {
            promised,
            judged,
            lost,
            ..RunningCounts::default()
        };
        self.tell(Input::Counts(counts.into(), None));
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
        for expected in [words, &self.0.advice().1, "x drop ack", "h heal", "q quit"] {
            assert!(screen.contains(expected), "no {expected:?} in {screen:?}");
        }
    }
}

fn node(id: NodeId) -> NodeState {
    NodeState {
        id,
        address: (id < 101).then(|| SocketAddr::from(([127, 0, 0, 1], 9091 + id as u16))),
        is_voter: id > 100,
        process: Process::Up,
        is_isolated: false,
        is_slow: false,
    }
}

#[test]
fn keys_act_on_the_leader_and_stay_with_the_node_that_they_struck() {
    let mut view = View::new();
    assert_eq!(view.press("i"), [Effect::Do(Request::Isolate(2))]);
    view.set(2, Process::Up, true);
    view.elect(Some(3), &[1, 3], &[]);
    assert_eq!(view.press("i"), [Effect::Do(Request::Reconnect(2))]);
    assert_eq!(view.press("lk"), [Effect::Do(Request::Kill(3))]);
    assert_eq!(view.press("19f"), [Effect::Do(Request::Freeze(1))]);
    view.tell(Input::Key(Key::Up));
    assert_eq!(view.press("r"), [Effect::Restart(101)]);

    view.press("1");
    for delay in DELAYS.into_iter().chain([Duration::ZERO]) {
        assert_eq!(view.press("d"), [Effect::Do(Request::Slow(1, delay))]);
        view.tell(Input::Done(Request::Slow(1, delay), String::new()));
    }
}

#[test]
fn quick_presses_step_through_a_setting_and_the_screen_shows_only_what_is_in_force() {
    let mut view = View::new();
    let steps = [3, 1].map(|count| Effect::Change(Change::MinIsr(count)));
    assert_eq!(view.press("mm"), steps);
    view.shows("min ISR 2");
    view.tell(Input::NotChanged("no controller".into()));
    assert_eq!(view.press("m"), steps[..1]);
    assert_eq!(View::new().press("MM"), [steps[1]; 2]);
    let producers = [(Acks::All, true), (Acks::Zero, false), (Acks::One, false)];
    let producers =
        producers.map(|(acks, idempotence)| Effect::Produce(Producer { acks, idempotence }));
    assert_eq!(view.press("eaa"), producers);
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
    view.count(Acks::One, 9, 9, 8);
    view.shows("LOST 8 records acknowledged at acks=1");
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
    view.count(Acks::Zero, 500, 0, 0);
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

#[test]
fn the_guide_explains_a_kill_that_lost_nothing_and_a_single_copy() {
    let mut view = View::new();
    view.tell(Input::Done(Request::Kill(2), "killed node 2".into()));
    view.set(2, Process::Down, false);
    view.elect(Some(1), &[1, 3], &[]);
    view.shows("A plain kill seldom loses a record here");
    let settings = view.0.model.settings.unwrap();
    view.tell(Input::Settings(Settings {
        min_isr: 1,
        ..settings
    }));
    view.elect(Some(1), &[1], &[]);
    view.shows("even acks=all means one copy");
}

#[test]
fn a_high_watermark_never_falls_without_a_reason() {
    let mut view = View::new();
    let mut report = |log_end, high_watermark, shown: &str| {
        let [log_end, synced, high_watermark] = [log_end, 0, high_watermark].map(Offset);
        let gauges = Gauges {
            log_end,
            synced,
            high_watermark,
            is_leader: false,
        };
        view.tell(Input::Gauges([(1, gauges)].into()));
        view.shows(shown);
    };
    report(90, 90, "ISR 90 0 90");
    report(
        90,
        0,
        "broker 1 restarted, and has to relearn the high watermark",
    );
    report(90, 40, "ISR 90 0 relearning");
    report(95, 93, "ISR 95 0 93");
    report(7, 7, "broker 1's log went back from offset 95 to 7");
}

#[test]
fn the_help_fits_and_the_key_that_closes_it_does_nothing_else() {
    let mut view = View::new();
    view.press("?");
    let help = include_str!("help.txt")
        .split_whitespace()
        .collect::<Vec<_>>();
    assert_eq!(view.screen(80, 24), help.join(" "));
    assert_eq!(view.press("k"), []);
    view.shows("Try this");
}

#[test]
fn a_lesson_follows_the_cluster_and_reports_what_was_counted() {
    let mut view = View::with(
        LESSONS
            .iter()
            .find(|lesson| lesson.name == "isolated-leader"),
    );
    let mut total = 10;
    view.count(Acks::One, total, total, 0);
    for (acks, old, new, lost) in [(Acks::One, 2, 3, 77), (Acks::All, 3, 1, 0)] {
        view.shows(&format!("Press {old} i to cut the leader off"));
        view.press("i");
        view.shows("Wait and watch.");
        view.set(old, Process::Up, true);
        view.elect(Some(new), &[1, 2, 3], &[]);
        view.shows("Press h to heal");
        view.set(old, Process::Up, false);
        total += 1000;
        view.count(acks, total, total, lost);
        view.press("a");
        view.count(Acks::All, total, total, 0);
    }
    view.shows("acks=1 lost 77 records");
    view.shows("acks=all lost 0 records");
}

#[test]
fn the_commit_rule_has_a_key_and_never_goes_with_a_minimum_of_one() {
    let mut view = View::new();
    let rule = |is_on| Effect::Change(Change::CommitAtMinIsr(is_on));
    assert_eq!(view.press("cM"), [rule(true)]);
    view.shows("needs min ISR 2 or more: press c first");
    view.tell(Input::Settings(view.0.model.expected.unwrap()));
    view.press("a");
    view.shows("acks=all, idempotence off, commit at min ISR 2, unclean election off, sync off");
    let lowered = Effect::Change(Change::MinIsr(1));
    assert_eq!(view.press("cMc"), [rule(false), lowered]);
    view.shows("press m first");
}
