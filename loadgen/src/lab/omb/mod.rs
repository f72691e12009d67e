//! Turns OpenMessaging Benchmark workload and driver files into a plan.
//!
//! The benchmark itself passes over what it does not know. Here every key is used, or named in the
//! report as having no effect, or refused.

mod document;
mod driver;
mod part;
#[cfg(test)]
mod tests;
mod workload;

use std::path::{Path, PathBuf};

use super::{Matrix, Plan};
use crate::load::MAX_GROUP_MEMBERS;
use document::Document;
pub use part::Scale;

/// Files that cannot run. The text names the file, the key and what it may be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ImportError(String);

/// One cell for each workload with each driver. The files may come in any order. Without a
/// driver, the lab's own defaults hold.
pub fn import(files: &[PathBuf], scale: Scale) -> Result<Plan, ImportError> {
    for (what, factor) in [("rate", scale.rate), ("duration", scale.duration)] {
        if !(factor.is_finite() && factor > 0.0) {
            return Err(ImportError(format!(
                "the {what} scale must be above 0, not {factor}"
            )));
        }
    }
    let mut plan = Plan::default();
    let (mut workloads, mut drivers) = (Vec::new(), Vec::new());
    for path in files {
        let in_file = |problem: String| ImportError(format!("{}: {problem}", path.display()));
        let document = Document::read(path).map_err(in_file)?;
        let (list, name, part) = if document.resembles(driver::KEYS, workload::KEYS) {
            let (part, replication_factor) = driver::read(&document).map_err(in_file)?;
            plan.brokers = plan.brokers.max(replication_factor.into());
            (&mut drivers, stem(path), part)
        } else {
            let part = workload::read(&document, scale).map_err(in_file)?;
            let name = document
                .text("name")
                .map_err(in_file)?
                .filter(|name| !name.is_empty());
            (&mut workloads, name.unwrap_or_else(|| stem(path)), part)
        };
        plan.notes.extend(
            part.notes
                .iter()
                .map(|note| format!("{}: {note}", stem(path))),
        );
        list.push((name, part));
    }
    if workloads.is_empty() {
        let problem =
            "a driver file needs a workload file beside it: one with `topics` and `producerRate`";
        return Err(ImportError(problem.into()));
    }
    if scale != Scale::default() {
        let Scale { rate, duration } = scale;
        plan.notes.push(format!(
            "Fixed rates are scaled by {rate} and durations by {duration}, and a backlog by both."
        ));
    }

    plan.title = match &workloads[..] {
        [(name, _)] => format!("OpenMessaging workload: {name}"),
        _ => "OpenMessaging workloads".into(),
    };
    if drivers.is_empty() {
        drivers.push(Default::default());
    }
    for (workload_name, workload) in &workloads {
        for (driver_name, driver) in &drivers {
            let mut block = Matrix::default();
            match drivers.len() {
                1 => block.set("name", workload_name),
                _ => block.set("name", format!("{workload_name} ({driver_name})")),
            };
            for (key, value) in workload.keys.iter().chain(&driver.keys) {
                block.set(key, value);
            }
            if workload.consumers > MAX_GROUP_MEMBERS && block.get("group").is_some() {
                block.set("group", "none");
                plan.notes.push(format!(
                    "{workload_name} has more than {MAX_GROUP_MEMBERS} consumers, so they join no \
                     groups and commit nothing."
                ));
            }
            plan.blocks.push(block);
        }
    }
    plan.notes.dedup();
    Ok(plan)
}

fn stem(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
