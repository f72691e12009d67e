//! Turns a run into reports, and compares two runs.
//!
//! `view` arranges the cells, `sections` say what the report holds in the terms of `document`,
//! `chart` draws, and `formats` writes it all out.

mod chart;
mod compare;
mod document;
mod formats;
mod sections;
mod text;
mod view;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use compare::{Change, CompareError, Comparison, compare};

use crate::results::{FolderError, Run, RunFolder};
use chart::CHARTS_DIR;
use document::Document;
use formats::{data, hlog, html, markdown, plain};
use text::GENERATED_MARK;
pub(crate) use text::wrap;
use view::RunView;

/// The lab's own copy of the plan, and the one that a user may keep beside it.
const PLAN_FILES: [&str; 2] = ["plan.json", "plan.toml"];

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReportError {
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Folder(#[from] FolderError),
}

/// Writes `report.html`, `report.md`, `results.json`, `results.csv`, `charts/*.svg` and `*.hlog`
/// into `dir`, in place of an earlier report. The same run always gives the same bytes.
pub fn write(dir: &Path, run: &Run) -> Result<(), ReportError> {
    let view = RunView::new(run);
    let document = sections::document(&view);
    let mut files = vec![
        ("results.json".into(), data::json(&view)),
        ("results.csv".into(), data::csv(&view)),
        ("report.html".into(), html::render(&document)),
    ];
    files.extend(hlog::files(&view));
    write_with_markdown(dir, &document, files)
}

/// Writes into `to` what is worth keeping of the run in `from`: its plan, its raw data compressed,
/// `report.md` and the charts that this shows. [`write`] rebuilds the rest from them.
pub fn publish(from: &Path, to: &Path) -> Result<(), ReportError> {
    let run = RunFolder::read(from)?;
    fs::create_dir_all(to).map_err(failed(to))?;
    RunFolder::publish(to, &run)?;
    let plans = PLAN_FILES.iter().filter(|name| from.join(name).exists());
    let plans = plans.map(|&name| Ok((name.into(), fs::read_to_string(from.join(name))?)));
    let plans = plans.collect::<io::Result<_>>().map_err(failed(to))?;
    write_with_markdown(to, &sections::document(&RunView::new(&run)), plans)
}

/// The run's table and findings as plain text.
pub fn terminal(run: &Run) -> String {
    plain::render(&sections::terminal(&RunView::new(run)))
}

/// `files` holds further names and their contents.
fn write_with_markdown(
    dir: &Path,
    document: &Document,
    mut files: Vec<(String, String)>,
) -> Result<(), ReportError> {
    files.push(("report.md".into(), markdown::render(document)));
    files.extend(markdown::figures(document).map(|figure| (figure.path(), figure.standalone())));
    let charts = dir.join(CHARTS_DIR);
    fs::create_dir_all(&charts).map_err(failed(&charts))?;
    remove_generated(dir, "hlog")?;
    remove_generated(&charts, "svg")?;
    files.iter().try_for_each(|(name, text)| {
        let path = dir.join(name);
        replace(&path, text).map_err(failed(&path))
    })
}

/// A reader sees the old file or the new one, never a part.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_added_extension("part");
    fs::write(&draft, text)
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| {
            let _ = fs::remove_file(&draft);
        })
}

fn remove_generated(dir: &Path, extension: &str) -> Result<(), ReportError> {
    let is_generated = |path: &Path| {
        let mut head = Vec::new();
        File::open(path)
            .and_then(|file| file.take(64).read_to_end(&mut head))
            .is_ok()
            && String::from_utf8_lossy(&head).contains(GENERATED_MARK)
    };
    for entry in fs::read_dir(dir).map_err(failed(dir))? {
        let path = entry.map_err(failed(dir))?.path();
        if path.extension().is_some_and(|found| found == extension) && is_generated(&path) {
            fs::remove_file(&path).map_err(failed(&path))?;
        }
    }
    Ok(())
}

fn failed(path: &Path) -> impl Fn(io::Error) -> ReportError {
    move |cause| ReportError::Write {
        path: path.into(),
        cause,
    }
}
