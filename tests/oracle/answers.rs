//! Transcripts by case, and the files that keep them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

/// Begins the last line of a case that could not go on.
pub const STOPPED: &str = "the case stopped";

#[derive(Default)]
pub struct Answers(pub BTreeMap<String, Vec<String>>);

impl Answers {
    pub fn load(who: &str) -> Self {
        let text = fs::read_to_string(path(who)).unwrap();
        let cases = text.split_terminator("\n\n").map(|case| {
            let mut lines = case.lines().map(|line| line.trim_start().to_owned());
            (lines.next().unwrap(), lines.collect())
        });
        Self(cases.collect())
    }

    pub fn save(&self, who: &str) {
        let cases = self
            .0
            .iter()
            .map(|(name, lines)| format!("{name}\n  {}\n\n", lines.join("\n  ")));
        // The other test may be reading the file.
        let staged = path(who).with_extension("new");
        fs::write(&staged, cases.collect::<String>()).unwrap();
        fs::rename(staged, path(who)).unwrap();
    }

    pub fn only(&self, wanted: impl Fn(&str) -> bool) -> Self {
        Self(
            self.0
                .clone()
                .into_iter()
                .filter(|(name, _)| wanted(name))
                .collect(),
        )
    }

    pub fn assert_matches(&self, expected: &Self, who: &str) {
        assert!(!self.0.is_empty(), "no case ran");
        let mut report = String::new();
        let mut differing = 0;
        for (name, actual) in &self.0 {
            let expected = expected.0.get(name).map_or(&[][..], Vec::as_slice);
            if actual == expected {
                assert!(
                    !actual.iter().any(|line| line.starts_with(STOPPED)),
                    "{name}: {actual:?}"
                );
                continue;
            }
            differing += 1;
            for step in
                (0..actual.len().max(expected.len())).filter(|&i| actual.get(i) != expected.get(i))
            {
                let [expected, actual] = [expected, actual]
                    .map(|lines| lines.get(step).map_or("nothing", String::as_str));
                writeln!(
                    report,
                    "{name}, step {}\n  expected {expected}\n  got      {actual}",
                    step + 1
                )
                .unwrap();
            }
        }
        assert!(
            differing == 0,
            "{who} differs in {differing} of {} cases:\n{report}",
            self.0.len()
        );
        println!("{who} answered {} cases as expected", self.0.len());
    }
}

fn path(who: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/oracle/answers/{who}.txt"))
}
