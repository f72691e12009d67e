//! The page and the chart files in headless Chromium.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::Stored;
use crate::invented::{self, HOSTILE};

/// Has each defect that the inspection looks for, which shows that it can find them.
const BAD_PAGE: &str = r#"<!doctype html><script>undefinedFunction()</script>
<img src="missing.png"><p style="width:900px">wide</p>
<svg viewBox="0 0 50 20"><text y="15">far too long for its drawing</text></svg>"#;

fn chromium() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let names = ["chromium", "chromium-browser", "google-chrome"];
    let mut candidates =
        std::env::split_paths(&path).flat_map(|dir| names.map(|name| dir.join(name)));
    std::env::var_os("CHROMIUM")
        .map(PathBuf::from)
        .or_else(|| candidates.find(|path| path.is_file()))
}

/// What `inspect.html` finds in each page, and the browser's console messages.
fn inspect(chromium: &Path, pages: &[PathBuf], charts: &[PathBuf]) -> (Vec<Value>, Vec<String>) {
    let scratch = tempfile::tempdir().unwrap();
    let (harness, log) = (
        scratch.path().join("inspect.html"),
        scratch.path().join("log"),
    );
    let inputs = json!({ "pages": pages, "charts": charts }).to_string();
    fs::write(
        &harness,
        include_str!("inspect.html").replace("INPUTS", &inputs),
    )
    .unwrap();

    let mut browser = Command::new("timeout");
    browser.arg("180").arg(chromium).args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--allow-file-access-from-files",
        "--enable-logging=stderr",
        "--dump-dom",
    ]);
    if rustix::process::geteuid().is_root() {
        browser.arg("--no-sandbox");
    }
    browser.arg(format!(
        "--user-data-dir={}",
        scratch.path().join("profile").display()
    ));
    let output = browser
        .arg(&harness)
        .stderr(File::create(&log).unwrap())
        .output()
        .unwrap();

    let (dom, log) = (
        String::from_utf8_lossy(&output.stdout),
        fs::read_to_string(log).unwrap(),
    );
    let found = dom
        .split_once("<output>")
        .and_then(|(_, rest)| rest.split_once("</output>"));
    let found = found
        .unwrap_or_else(|| panic!("no result from Chromium: {log}"))
        .0;
    let found = found
        .replace("&lt;", "<")
        .replace("&gt;", ">")
        .replace("&amp;", "&");
    let console = log
        .lines()
        .filter(|line| line.contains(":CONSOLE"))
        .map(String::from);
    (
        serde_json::from_str(&found).unwrap_or_else(|error| panic!("{error}: {log}")),
        console.collect(),
    )
}

#[test]
fn reports_of_any_size_are_sound_on_a_phone_and_a_desktop() {
    let Some(chromium) = chromium() else {
        return crate::common::skip("this needs chromium on PATH, or named in CHROMIUM");
    };
    let everything = [invented::table(), invented::faults(), invented::sweep()].concat();
    let runs = [
        Stored::new("hostile", &invented::hostile()),
        Stored::new(
            "single",
            &invented::run(invented::matrix()[7..8].into(), 1, 0.1, 1),
        ),
        Stored::new("large", &invented::run(everything, 2, 0.2, 1)),
    ];
    let (mut pages, mut charts) = (Vec::new(), Vec::new());
    for run in &runs {
        run.report();
        pages.push(run.dir.join("report.html"));
        charts.extend(
            run.names("charts", ".svg")
                .iter()
                .map(|name| run.dir.join("charts").join(name)),
        );
    }
    pages.push(runs[0].dir.join("bad.html"));
    fs::write(&pages[3], BAD_PAGE).unwrap();

    let (found, console) = inspect(&chromium, &pages, &charts);
    assert_eq!(found.len(), 2 * pages.len() + charts.len());
    let (bad, sound): (Vec<_>, Vec<_>) = found
        .iter()
        .partition(|page| page["path"] == json!(pages[3]));
    for page in &sound {
        assert_eq!(
            page["defects"],
            json!([]),
            "{} at {}",
            page["path"],
            page["width"]
        );
        assert!(page["drawings"].as_u64() > Some(0), "{page}");
    }
    assert_eq!(sound[0]["heading"], HOSTILE);
    let (expected, unexpected): (Vec<_>, Vec<_>) =
        console.iter().partition(|line| line.contains("bad.html"));
    assert_eq!(unexpected, [""; 0]);

    assert!(
        expected
            .iter()
            .any(|line| line.contains("undefinedFunction")),
        "{console:?}"
    );
    for defect in [
        "overflows",
        "has a script",
        "refers to missing.png",
        "clips",
    ] {
        assert!(
            bad[0]["defects"].to_string().contains(defect),
            "{defect}: {}",
            bad[0]
        );
    }
}
