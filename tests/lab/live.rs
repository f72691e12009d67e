//! The live view on a real terminal of 80 by 24, which tmux supplies.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{ACKLOG, PATIENCE, Sandbox, entries, has, wait_for};

/// Records the view's process id, and shows what it left of the terminal's modes.
const SESSION: &str = r#"TMPDIR=$PWD/tmp sh -c 'echo $$ >pid; exec "$ACKLOG" cluster --port 0 $FLAGS'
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
        let deadline = Instant::now() + PATIENCE;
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
    let (_, table) = screen.split_once("duplicated lost")?;
    let (_, row) = table.split_once(&format!("acks={acks} "))?;
    let numbers = row.split(' ').map_while(|word| word.parse().ok());
    numbers.collect::<Vec<_>>().try_into().ok()
}

#[test]
fn following_the_guide_loses_records_at_acks_1_and_none_at_acks_all() {
    let Some(terminal) = Terminal::open("--dir data") else {
        return;
    };
    for (acks, after_election) in [("1", "has not heard"), ("all", "nothing alone")] {
        terminal.wait_for_acks_beyond(acks, 0);
        terminal.wait_for_full_isr();
        terminal.shows("Press i to isolate the leader.");
        terminal.press("i");
        terminal.shows(after_election);
        terminal.shows("isolated old leader out");
        terminal.press("h");
        if acks == "1" {
            terminal.shows("Now press a until acks=all.");
            terminal.press("a");
        }
    }
    let [acked, ..] = terminal.wait_for_acks_beyond("all", 0);
    // Enough more that the audit has read past the fault.
    let is_judged = |row: [u64; 5]| row[0] - row[2] > acked;
    let screen = terminal.wait_until(|screen| counts(screen, "all").is_some_and(is_judged));
    assert_eq!(counts(&screen, "all").unwrap()[4], 0, "{screen}");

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

#[test]
fn an_unclean_election_takes_back_records_that_were_read() {
    let Some(terminal) = Terminal::open("--dir data") else {
        return;
    };
    terminal.wait_for_full_isr();
    terminal.press("a1k");
    terminal.shows("1 down follower out");
    let [acked, ..] = terminal.wait_for_acks_beyond("all", 0);
    terminal.wait_for_acks_beyond("all", acked + 20);
    terminal.press("2k");
    terminal.shows("2 down follower ELR");
    terminal.press("3k");
    terminal.shows("3 down");
    terminal.press("1r");
    terminal.shows("none may lead");
    terminal.press("u");
    terminal.shows("1 up leader ISR");
    terminal.wait_until(|screen| counts(screen, "all").is_some_and(|row| row[4] > 0));

    // The new leader is under min ISR, and cannot tell a new run where its log ends.
    let screen = terminal.shows("under the minimum");
    terminal.press("aa");
    terminal.wait_for_acks_beyond("1", counts(&screen, "1").unwrap()[0]);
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
