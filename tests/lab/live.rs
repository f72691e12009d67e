//! The live view on a real terminal of 80 by 24, which tmux supplies.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{ACKLOG, Sandbox, WAIT_LIMIT, entries, has, wait_for};

/// Records the view's process id, and shows what it left of the terminal's modes.
const SESSION: &str = r#"mkdir tmp; TMPDIR=$PWD/tmp sh -c 'echo $$ >pid; exec "$ACKLOG" cluster --port 0 $FLAGS'
echo "exit code $?"; stty -a | grep -o -- '-\?icanon'; read -r _"#;

/// A tmux server of its own.
struct Terminal(Sandbox);

impl Terminal {
    fn open(flags: &str) -> Option<Self> {
        let installed = Command::new("tmux").arg("-V").output();
        has(installed.map(drop).map_err(|_| "tmux is missing".into())).then_some(())?;
        let terminal = Self(Sandbox::new());
        let (binary, flags) = (format!("ACKLOG={ACKLOG}"), format!("FLAGS={flags}"));
        let session = [
            "new-session",
            "-d",
            "-x80",
            "-y24",
            "-e",
            &binary,
            "-e",
            &flags,
        ];
        terminal.tmux(&[&session[..], &["sh", "-c", SESSION]].concat());
        Some(terminal)
    }

    fn tmux(&self, words: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        tmux.current_dir(self.0.path(""))
            .args(["-f", "/dev/null", "-S", "tmux.socket"]);
        String::from_utf8_lossy(&tmux.args(words).output().unwrap().stdout).into_owned()
    }

    fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    /// Waits for a screen that fits. Its words come with single spaces between them.
    #[track_caller]
    fn wait_until(&self, fits: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + WAIT_LIMIT;
        loop {
            let screen = self.tmux(&["capture-pane", "-p"]);
            let words = screen.split_whitespace().collect::<Vec<_>>().join(" ");
            if fits(&words) {
                return words;
            }
            assert!(Instant::now() < deadline, "waited in vain:\n{screen}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    fn shows(&self, words: &str) -> String {
        self.wait_until(|screen| screen.contains(words))
    }

    #[track_caller]
    fn wait_for_full_isr(&self) {
        self.wait_until(|screen| {
            screen.matches("up follower ISR").count() == 2 && screen.contains("up leader ISR")
        });
    }

    #[track_caller]
    fn wait_for_acks_beyond(&self, acks: &str, before: u64) -> [u64; 5] {
        let has_more = |screen: &str| counts(screen, acks).is_some_and(|row| row[0] > before);
        counts(&self.wait_until(has_more), acks).unwrap()
    }

    /// Presses what each step says, and gives the outcome.
    fn follow_lesson(&self, name: &str) -> String {
        let (mut done, end) = (String::new(), format!("{name}: what happened"));
        loop {
            let screen = self.wait_until(|screen| {
                screen.contains(&end) || next_keys(screen).is_some_and(|(step, _)| step != done)
            });
            let Some((step, keys)) = next_keys(&screen) else {
                let (_, outcome) = screen.split_once(&end).unwrap();
                return outcome.split_once("─ Events").expect(&screen).0.into();
            };
            self.press(&keys.replace(' ', ""));
            done = step.into();
        }
    }

    #[track_caller]
    fn assert_left_as_found(&self) {
        self.shows("exit code 0 icanon");
        let modes = self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]);
        assert_eq!(modes.trim(), "0 1");
        assert_eq!(self.0.nodes_running(), 0);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

/// Acknowledged, errors, unconfirmed, duplicated and lost.
fn counts(screen: &str, acks: &str) -> Option<[u64; 5]> {
    let (_, table) = screen.split_once("lost p50 p99")?;
    let (_, row) = table.split_once(&format!("acks={acks} "))?;
    let numbers = row.split(' ').map_while(|word| word.parse().ok()).take(5);
    numbers.collect::<Vec<_>>().try_into().ok()
}

/// The number of a lesson's step, and the keys that it asks for.
fn next_keys(screen: &str) -> Option<(&str, &str)> {
    let (step, text) = screen.split_once(": step ")?.1.split_once(' ')?;
    Some((step, text.split_once("─ Press ")?.1.split_once(" to ")?.0))
}

/// Each number that follows `lead`, in milliseconds if it is a time.
fn figures(outcome: &str, lead: &str) -> Vec<f64> {
    let figure = |rest: &str| {
        let mut words = rest.split(' ');
        let number: f64 = words.next()?.replace(',', "").parse().ok()?;
        Some(match words.next()? {
            "µs" => number / 1e3,
            "s" => number * 1e3,
            _ => number,
        })
    };
    outcome.split(lead).skip(1).filter_map(figure).collect()
}

/// They run at once, since they mostly wait.
#[test]
fn every_lesson_shows_what_it_claims() {
    type Claim = fn(&[f64]) -> bool;
    let only_first: Claim = |counts| matches!(counts, [(1.0..), 0.0]);
    let lessons: [(&str, &str, Claim); 10] = [
        ("cost", "p50 of ", |times| times.len() == 3),
        ("dead-leader", "lost ", |lost| matches!(lost, [_, (1.0..)])),
        ("isolated-leader", "lost ", only_first),
        ("min-isr", "took ", |lost| matches!(lost, [(50.0..)])),
        ("power-cut", "lost ", only_first),
        ("duplicates", "made ", only_first),
        ("transaction", "got ", |debits| debits == [2.0, 1.0]),
        ("slow-follower", "p50 of ", |ms| {
            matches!(ms, [(1000.0..), (..1000.0), _])
        }),
        ("elr", "lost ", |lost| lost == [0.0]),
        ("unclean-election", "lost ", |lost| {
            matches!(lost, [(50.0..)])
        }),
    ];
    let listed = Sandbox::new().succeed("cluster --lesson");
    let names = listed
        .lines()
        .skip(2)
        .filter_map(|line| line.split_whitespace().next());
    assert_eq!(Vec::from_iter(names), lessons.map(|(name, ..)| name));

    std::thread::scope(|scope| {
        for (name, lead, claim) in lessons {
            if name == "power-cut" && !has(acklog_loadgen::cluster::loop_disks_available()) {
                continue;
            }
            scope.spawn(move || {
                let Some(terminal) = Terminal::open(&format!("--lesson {name}")) else {
                    return;
                };
                let outcome = terminal.follow_lesson(name);
                assert!(claim(&figures(&outcome, lead)), "{name}: {outcome}");
                terminal.press("q");
                terminal.assert_left_as_found();
            });
        }
    });
}

#[test]
fn a_lesson_that_cannot_run_says_why() {
    let sandbox = Sandbox::new();
    assert!(
        sandbox
            .fail("cluster --lesson nonsense")
            .contains("dead-leader")
    );
    assert!(
        sandbox
            .fail("cluster --lesson cost")
            .contains("needs a terminal")
    );
}

#[test]
fn following_the_guide_loses_the_records_that_another_reader_finds_missing() {
    let Some(terminal) = Terminal::open("--dir data") else {
        return;
    };
    terminal.wait_for_acks_beyond("1", 0);
    terminal.wait_for_full_isr();
    terminal.shows("Press i to isolate the leader.");
    terminal.press("i");
    terminal.shows("isolated old leader out");
    terminal.press("h");
    terminal.shows("Now press a until acks=all.");
    terminal.press("a");
    let screen = terminal.wait_until(|screen| counts(screen, "all").is_some_and(|c| c[0] > c[2]));

    // The view's count is what another reader finds missing.
    let [acked, _, unconfirmed, _, lost] = counts(&screen, "1").unwrap();
    assert!(lost > 0 && unconfirmed == 0, "{screen}");
    let bootstrap = screen.split(' ').nth(3).unwrap();
    assert_eq!(missing_from_first_run(bootstrap, acked), lost);

    terminal.wait_for_full_isr();
    terminal.press("m");
    terminal.shows("min ISR 3");
    terminal.0.succeed("cluster kill 2 --dir data");
    terminal.shows("2 down follower ELR");
    terminal.shows("Producer: NOT_ENOUGH_REPLICAS");
    terminal.press("2r");
    terminal.wait_for_full_isr();
    terminal.press("q");
    terminal.assert_left_as_found();
    terminal.shows(&format!("acks=1: {acked} acknowledged, {lost} lost"));
}

/// A value begins with its run, its stream and its sequence.
fn missing_from_first_run(bootstrap: &str, acked: u64) -> u64 {
    use acklog_protocol::client::{Cluster, Consumer, Event, Position, Start};
    let (cluster, start) = (
        Cluster::connect(bootstrap).unwrap(),
        Start::At(Position::Earliest),
    );
    let mut consumer = Consumer::new(cluster, "acklog-live", &[], start).unwrap();
    consumer.stop_at_end().unwrap();
    let (mut first_run, mut missing) = (None, std::collections::BTreeSet::from_iter(0..acked));
    while !consumer.is_done() {
        let mut visit = |event: Event| {
            if let Event::Record { record, .. } = event
                && let Some(value) = record.value
                && *first_run.get_or_insert_with(|| value[..4].to_vec()) == value[..4]
            {
                missing.remove(&u64::from_be_bytes(value[8..16].try_into().unwrap()));
            }
        };
        consumer.poll(&mut visit).unwrap();
    }
    missing.len() as u64
}

#[test]
fn a_signal_restores_the_terminal_and_closing_the_terminal_leaves_nothing() {
    for signal in [Some(Signal::TERM), None] {
        let Some(terminal) = Terminal::open("--brokers 1") else {
            return;
        };
        terminal.wait_for_acks_beyond("1", 0);
        terminal.press("f");
        terminal.shows("1 frozen");
        assert_eq!(entries(&terminal.0.path("tmp")), 1);
        if let Some(signal) = signal {
            let pid = fs::read_to_string(terminal.0.path("pid")).unwrap();
            kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), signal).unwrap();
            terminal.assert_left_as_found();
        } else {
            terminal.tmux(&["kill-server"]);
        }
        wait_for("the cluster to be removed", || {
            entries(&terminal.0.path("tmp")) == 0 && terminal.0.nodes_running() == 0
        });
    }
}

#[test]
fn plain_prints_the_addresses_even_on_a_terminal() {
    if let Some(terminal) = Terminal::open("--brokers 1 --plain") {
        terminal.shows("Ready: --bootstrap-server 127.0.0.1:");
    }
}
