//! Holds the tables in `docs/run/settings.md` to the code.

use std::fmt::Write;

use acklog_replication::config::{Kind, TOPIC_SETTINGS};

use super::table::SECTIONS;

const MARKER: &str =
    "<!-- What follows is written by: UPDATE_DOCS=1 cargo test -p acklog-broker reference -->\n";

#[test]
fn the_settings_page_matches_the_tables() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/run/settings.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (prose, _) = page.split_once(MARKER).expect("the page has the marker");
    let wanted = format!("{prose}{MARKER}{}", tables().unwrap());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, wanted).unwrap();
    } else {
        assert!(
            page == wanted,
            "docs/run/settings.md is out of date. {MARKER}"
        );
    }
}

fn tables() -> Result<String, std::fmt::Error> {
    let mut out = String::new();
    writeln!(out, "\n## Topic settings\n")?;
    writeln!(out, "| Setting | Broker-level name | Default | Meaning |")?;
    writeln!(out, "|---|---|---|---|")?;
    let mut inert = Vec::new();
    for setting in TOPIC_SETTINGS {
        let Some(doc) = setting.doc else {
            inert.push(format!("`{}`", setting.name));
            continue;
        };
        let synonyms = setting.synonyms.iter().map(|s| format!("`{}`", s.name));
        let synonyms = synonyms.collect::<Vec<_>>().join(", ");
        let (default, floor) = (default(Some(setting.default)), floor(setting.kind));
        let name = setting.name;
        writeln!(out, "| `{name}` | {synonyms} | {default} | {doc}{floor} |")?;
    }
    let inert = inert.join(", ");
    writeln!(out, "\nStored and shown, but without effect: {inert}.")?;

    writeln!(out, "\n## Node settings")?;
    for section in SECTIONS {
        writeln!(out, "\n### {}\n", section.title)?;
        writeln!(out, "| Setting | Default | Meaning |\n|---|---|---|")?;
        for setting in section.settings {
            let (default, floor) = (default(setting.default), floor(setting.kind));
            let (name, doc) = (setting.name, setting.doc);
            writeln!(out, "| `{name}` | {default} | {doc}{floor} |")?;
        }
    }
    Ok(out)
}

fn default(value: Option<&str>) -> String {
    match value {
        None => "unset".to_owned(),
        Some(value) if value.parse() == Ok(i64::MAX) => "never".to_owned(),
        Some("") => "empty".into(),
        Some(value) => format!("`{value}`"),
    }
}

/// Mentions only a lower bound that a reader would not guess.
fn floor(kind: Kind) -> String {
    match kind {
        Kind::Int { min, .. } if min > 1 => format!(" At least {min}."),
        _ => String::new(),
    }
}
