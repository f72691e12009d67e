//! Takes the terminal over, and gives it back however the view ends.

use std::io::{self, IsTerminal, Stdout};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, panic, thread};

use crossbeam::channel::Sender;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use ratatui::{Frame, Terminal};

use crate::live::messages::{Input, Key};

const KEY_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Whether the terminal still has to be given back.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Whether this process runs in the foreground of a terminal that can show the view.
pub fn has_terminal() -> bool {
    let foreground = rustix::termios::tcgetpgrp(io::stdin());
    foreground == Ok(rustix::process::getpgrp())
        && io::stdout().is_terminal()
        && env::var_os("TERM").is_some_and(|name| !name.is_empty() && name != "dumb")
}

pub(super) struct Screen {
    /// Present until the drop.
    terminal: Option<Terminal<CrosstermBackend<Stdout>>>,
}

impl Screen {
    /// Sends the keys to `inputs`. A panic on any thread sets `interrupt`.
    pub fn open(inputs: Sender<Input>, interrupt: &Arc<AtomicBool>) -> io::Result<Self> {
        let screen = Self {
            terminal: Some(Terminal::new(CrosstermBackend::new(io::stdout()))?),
        };
        // A release build aborts on a panic and drops nothing.
        let (report, interrupt) = (panic::take_hook(), interrupt.clone());
        panic::set_hook(Box::new(move |info| {
            interrupt.store(true, Ordering::Relaxed);
            give_back();
            report(info);
        }));
        IS_TAKEN.store(true, Ordering::SeqCst);
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen)?;
        // Not joined, since crossterm never returns from reading a terminal that has hung up.
        thread::Builder::new()
            .name("keys".into())
            .spawn(move || forward_keys(&inputs))?;
        Ok(screen)
    }

    pub fn draw(&mut self, render: impl FnOnce(&mut Frame)) -> io::Result<()> {
        // Held so that a frame cannot follow the message of another thread's panic.
        let _output = io::stdout().lock();
        match &mut self.terminal {
            Some(terminal) if IS_TAKEN.load(Ordering::SeqCst) => terminal.draw(render).map(drop),
            _ => Ok(()),
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
        // Its own drop would panic on a closed terminal, before the cluster's files are removed.
        std::mem::forget(self.terminal.take());
    }
}

fn give_back() {
    let mut output = io::stdout().lock();
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        // These fail only if the terminal is gone.
        let _ = terminal::disable_raw_mode();
        let _ = execute!(output, LeaveAlternateScreen, cursor::Show);
    }
}

fn forward_keys(inputs: &Sender<Input>) -> io::Result<()> {
    while IS_TAKEN.load(Ordering::SeqCst) {
        if event::poll(KEY_POLL_INTERVAL)?
            && let Event::Key(pressed) = event::read()?
        {
            let key = match (pressed.code, pressed.modifiers) {
                (KeyCode::Up, _) => Key::Up,
                (KeyCode::Down, _) => Key::Down,
                (KeyCode::Char('c'), KeyModifiers::CONTROL) => Key::Interrupt,
                (KeyCode::Char(letter), KeyModifiers::NONE | KeyModifiers::SHIFT) => {
                    Key::Char(letter)
                }
                _ => continue,
            };
            if inputs.send(Input::Key(key)).is_err() {
                break;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    const IN_TERMINAL: &str = "ACKLOG_TEST_IN_TERMINAL";

    /// Runs itself again under `script`, which supplies the terminal.
    #[test]
    fn a_panic_on_another_thread_gives_the_terminal_back_and_ends_the_view() {
        if env::var_os(IN_TERMINAL).is_some() {
            let interrupt = Arc::default();
            let screen = Screen::open(crossbeam::channel::unbounded().0, &interrupt).unwrap();
            assert!(terminal::is_raw_mode_enabled().unwrap());
            thread::spawn(|| panic!("on purpose")).join().unwrap_err();
            std::mem::forget(screen);
            return assert!(interrupt.load(Ordering::Relaxed));
        }
        let words = format!(
            "stty rows 24 cols 80; \"${IN_TERMINAL}\" --nocapture a_panic_on_another_thread && stty -a"
        );
        let mut script = Command::new("script")
            .args(["--quiet", "--return", "--command", &words, "/dev/null"])
            .env(IN_TERMINAL, env::current_exe().unwrap())
            .env("SHELL", "/bin/sh")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("util-linux's `script` is installed");
        let text = io::read_to_string(script.stdout.take().unwrap()).unwrap();
        assert!(script.wait().unwrap().success(), "{text}");
        let (_, after) = text.split_once("\x1b[?1049l\x1b[?25h").expect(&text);
        assert!(after.contains("on purpose"), "{text}");
        assert!(
            after.contains(" icanon") && after.contains(" echo "),
            "{text}"
        );
    }
}
