//! A progress bar on a terminal, and a line for each measurement anywhere else.

use std::time::Duration;

use acklog_loadgen::lab::Progress;
use acklog_loadgen::results::{Repeat, Setup};
use indicatif::{ProgressBar, ProgressStyle};

/// Rare, so that drawing does not compete with the brokers.
const REDRAW_INTERVAL: Duration = Duration::from_secs(1);

pub struct Display {
    bar: ProgressBar,
    done: usize,
    total: usize,
}

impl Display {
    pub fn new() -> Self {
        let template = "{elapsed_precise} [{bar:24}] {prefix} {wide_msg}";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        Self {
            bar: ProgressBar::no_length().with_style(style.progress_chars("=> ")),
            done: 0,
            total: 0,
        }
    }

    pub fn show(&mut self, progress: Progress) {
        match progress {
            Progress::Planned { measurements, time } => {
                self.total = measurements;
                self.bar.set_length(time.as_millis() as u64);
                self.bar.set_prefix(format!("0/{measurements}"));
                self.bar.enable_steady_tick(REDRAW_INTERVAL);
            }
            Progress::StartingKafka => self.announce("starting Kafka"),
            Progress::WarmingUpKafka => self.announce("warming up Kafka's JVMs"),
            Progress::Measuring { setup, others } => self.bar.set_message(match others {
                0 => setup.label(),
                _ => format!("{} settings: {}", others + 1, setup.fault.words()),
            }),
            Progress::Measured {
                setup,
                weight,
                outcome,
            } => {
                self.done += 1;
                let count = format!("{}/{}", self.done, self.total);
                match outcome {
                    Ok(repeat) if self.bar.is_hidden() => {
                        eprintln!("[{count}] {}: {}", setup.label(), gist(setup, repeat))
                    }
                    Ok(_) => {}
                    Err(error) => self
                        .bar
                        .suspend(|| eprintln!("[{count}] {} failed: {error}", setup.label())),
                }
                self.bar.inc(weight.as_millis() as u64);
                self.bar.set_prefix(count);
            }
            _ => {}
        }
    }

    fn announce(&self, activity: &'static str) {
        if self.bar.is_hidden() {
            eprintln!("{activity}");
        }
        self.bar.set_message(activity);
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn gist(setup: &Setup, repeat: &Repeat) -> String {
    let (rate, audit) = (
        repeat.load.records_per_second(setup.acks),
        repeat.load.audit,
    );
    let counts = [
        (audit.lost, "lost"),
        (audit.duplicated, "duplicated"),
        (audit.refused, "refused"),
        (audit.unknown, "unknown"),
        (audit.unavailable, "unavailable"),
    ];
    let shown = counts
        .into_iter()
        .filter(|&(count, word)| count > 0 || word == "lost");
    shown.fold(format!("{rate:.0} records/s"), |text, (count, word)| {
        format!("{text}, {count} {word}")
    })
}
