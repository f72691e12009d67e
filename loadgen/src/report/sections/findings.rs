//! The conclusions that the data bears and that the table does not show.

use super::words::{self, numbers};
use crate::report::document::{Text, Tone};
use crate::report::text::{capitalised, join};
use crate::report::view::{
    CellView, ComparedFigure, Contrast, Group, RunView, contrasts, facets, group_by,
};
use crate::results::units::{count, counted, ratio};
use crate::results::{Acks, Audit, Facet, Fsync, Interval, Loss, Metric, Verdict};

/// Further comparisons are folded away.
const LEADING_CONTRASTS: usize = 5;

pub struct Findings {
    /// What must be read before any figure.
    pub alarms: Vec<Text>,
    pub main: Vec<Text>,
    pub further: Vec<Text>,
}

pub fn all(run: &RunView) -> Findings {
    let mut main = Vec::from_iter(contrasts(run).iter().map(|each| contrast(run, each)));
    let further = main.split_off(main.len().min(LEADING_CONTRASTS));
    let others = [outages, duplicates, unknown_faults, throttling, doubts];
    main.extend(others.into_iter().filter_map(|finding| finding(run)));
    let mut alarms = defects(run);
    alarms.extend(failures(run));
    if run.about.is_debug_build() {
        let debug = Text::new("This is a debug build, so its timings say little.");
        alarms.push(debug.tone(Tone::Caution));
    }
    Findings {
        alarms,
        main,
        further,
    }
}

/// Leads with p99, where the rows have one.
fn contrast(run: &RunView, contrast: &Contrast) -> Text {
    let [base, other] = contrast.figures[0].cells;
    let name = |figure: &ComparedFigure| match (figure.metric, base.setup().acks) {
        (Metric::P99, Acks::Zero) => "end-to-end p99",
        (Metric::P99, _) => "p99",
        (Metric::P50, _) => "p50",
        _ => "throughput",
    };
    let (first, rest) = (&contrast.figures[0], &contrast.figures[1..]);
    let verdict = match first.difference.range() {
        None => format!("too few repeats to compare {}", name(first)),
        Some(range) if first.difference.is_clear() => {
            format!(
                "{} the {} ({range})",
                ratio(first.difference.ratio),
                name(first)
            )
        }
        Some(range) => format!("no clear difference in {} ({range}×)", name(first)),
    };
    let rest = rest
        .iter()
        .map(|figure| format!("{}: {}", name(figure), figure.difference));
    let [was, is] = [base, other].map(|cell| match join(cell.key(&contrast.facets), ", ") {
        none if none.is_empty() => "the default".into(),
        words => words,
    });
    let lead = format!("{is} against {was}: {verdict}.");

    let shared = facets(|facet| match facet {
        _ if !run.varying.contains(&facet) || base.word(facet) != other.word(facet) => false,
        Facet::MinIsr => base.setup().acks == Acks::All,
        Facet::Fsync => base.setup().fsync != Fsync::Never,
        Facet::Rate => group_by(run.healthy(), &[facet]).len() > 2,
        _ => facet.is_setting() || facet.is_condition(),
    });
    let context = Some(base.describe(&shared)).filter(|words| !words.is_empty());
    let context = context.map(|words| format!("Both with {words}"));
    let detail = join([join(rest, "; ")].into_iter().chain(context), ". ");
    let stop = if detail.is_empty() { "" } else { "." };
    Text::new(lead).detail(detail + stop)
}

/// What no correct broker does.
fn defects(run: &RunView) -> Vec<Text> {
    fn explained(cell: &CellView, records: fn(&Audit) -> u64) -> u64 {
        cell.stored
            .explained()
            .map(|load| records(&load.audit))
            .sum()
    }
    type Count = fn(&CellView) -> u64;
    let kinds: [(&str, Count); 5] = [
        (
            "lost although the settings guarantee them",
            |cell| match cell.summary.loss {
                Some(Loss::GuaranteeBroken) => explained(cell, |audit| audit.lost),
                _ => 0,
            },
        ),
        (
            "lost at acks=all, which no planned fault explains",
            |cell| match cell.summary.loss {
                Some(Loss::Unexplained) => cell.summary.audit.lost,
                _ => 0,
            },
        ),
        ("read back with other bytes than were sent", |cell| {
            cell.summary.audit.corrupt
        }),
        ("refused or aborted, and yet found in the log", |cell| {
            cell.summary.audit.phantom
        }),
        ("duplicated or reordered in spite of idempotence", |cell| {
            let is_promised = cell.setup().idempotence && cell.setup().guarantees_no_loss();
            u64::from(is_promised) * explained(cell, |audit| audit.duplicated + audit.reordered)
        }),
    ];
    let alarm = |(what, records): (&str, Count)| {
        let cells: Group = run.measured().filter(|cell| records(cell) > 0).collect();
        let worst = run.name(cells.iter().max_by_key(|cell| records(cell))?);
        let total = counted(cells.iter().map(|cell| records(cell)).sum(), "record");
        let detail = format!("See {}. The worst is {worst}.", numbers(&cells));
        Some(
            Text::new(format!("{total} {what}."))
                .detail(detail)
                .tone(Tone::Alarm),
        )
    };
    (kinds.into_iter().filter_map(alarm))
        .chain(torn_transactions(run))
        .collect()
}

/// Settings that may lose records may lose part of a transaction too.
fn torn_transactions(run: &RunView) -> Option<Text> {
    let torn = |cell: &CellView| cell.summary.audit.torn;
    let is_broken = |cell: &&CellView| torn(cell) > 0 && cell.setup().guarantees_no_loss();
    let cells = Group::from_iter(run.measured().filter(is_broken));
    let total = counted(cells.iter().map(|cell| torn(cell)).sum(), "transaction");
    let text = Text::new(format!("{total} read in part.")).tone(Tone::Alarm);
    (!cells.is_empty()).then(|| text.detail(format!("See {}.", numbers(&cells))))
}

/// A broker that crashed once matters, however well the other repeats went.
fn failures(run: &RunView) -> Option<Text> {
    let cells = Group::from_iter(run.cells.iter().filter(|c| !c.stored.failures.is_empty()));
    let first = &cells.first()?.stored.failures[0];
    let attempts: usize = cells.iter().map(|cell| cell.stored.failures.len()).sum();
    let lead = format!("{} failed.", counted(attempts as u64, "attempt"));
    let detail = format!("See {}. The first: {first}", numbers(&cells));
    Some(Text::new(lead).detail(detail).tone(Tone::Alarm))
}

/// The longest of any setting, for each fault. It includes the time for which the lab kept the
/// brokers down.
fn outages(run: &RunView) -> Option<Text> {
    let struck = Group::from_iter(run.faulted().filter(|cell| !cell.setup().fault.is_steady()));
    let named = facets(|facet| {
        facet == Facet::Fault || (facet == Facet::Target && run.varying.contains(&facet))
    });
    let longest = group_by(struck.iter().copied(), &named)
        .into_iter()
        .filter_map(|cells| {
            let outages = cells
                .iter()
                .filter_map(|cell| cell.summary.intervals.outage_ms.as_ref());
            let longest: &Interval = outages.max_by(|a, b| a.median.total_cmp(&b.median))?;
            Some(format!(
                "{} ({})",
                words::time_range(longest),
                cells[0].describe(&named)
            ))
        });
    let longest = Some(join(longest, ", ")).filter(|words| !words.is_empty())?;
    let detail = format!("{longest}. {}", words::outage_client(&struck));
    Some(Text::new("Longest pause in writes:").detail(detail))
}

fn duplicates(run: &RunView) -> Option<Text> {
    let doubled = |cell: &&CellView| cell.summary.audit.duplicated > 0 && !cell.setup().idempotence;
    let cells: Group = run.measured().filter(doubled).collect();
    let worst = cells
        .iter()
        .max_by_key(|cell| cell.summary.audit.duplicated)?;
    let records = counted(
        cells.iter().map(|c| c.summary.audit.duplicated).sum(),
        "record",
    );
    let (most, name) = (count(worst.summary.audit.duplicated), run.name(worst));
    let lead = format!("Retries without idempotence duplicated {records}.");
    Some(Text::new(lead).detail(format!("The most is {most}, with {name}.")))
}

fn unknown_faults(run: &RunView) -> Option<Text> {
    let cells: Group = run
        .measured()
        .filter(|cell| cell.stored.met_unknown_fault())
        .collect();
    let detail = format!(
        "In {}, a leader changed, a connection broke or a request failed.",
        numbers(&cells)
    );
    let finding = Text::new("The cluster met a fault that was not planned.").detail(detail);
    (!cells.is_empty()).then(|| finding.tone(Tone::Caution))
}

fn throttling(run: &RunView) -> Option<Text> {
    let cells: Group = run
        .measured()
        .filter(|cell| cell.summary.throttled_ms > 0.0)
        .collect();
    let total = words::millis(cells.iter().map(|cell| cell.summary.throttled_ms).sum());
    let finding = Text::new(format!(
        "The brokers throttled the clients for {total} in all."
    ))
    .detail(format!(
        "The figures of {} are those of a quota.",
        numbers(&cells)
    ));
    (!cells.is_empty()).then(|| finding.tone(Tone::Caution))
}

fn doubts(run: &RunView) -> Option<Text> {
    use Verdict::{Failed, GeneratorBound, Noisy, NotRun, Overloaded};
    let (mut doubtful, mut detail) = (0, Vec::new());
    for verdict in [Failed, NotRun, Overloaded, GeneratorBound, Noisy] {
        let cells = Group::from_iter(run.cells.iter().filter(|c| c.summary.verdict == verdict));
        let Some(first) = cells.first() else { continue };
        let reason = match (&first.summary.verdict_reason, cells.len()) {
            (None, _) => String::new(),
            (Some(reason), 1) => format!(" ({reason})"),
            (Some(reason), _) => format!(" (in the first, {reason})"),
        };
        let name = capitalised(&verdict.to_string());
        detail.push(format!("{name}: {}{reason}.", numbers(&cells)));
        doubtful += cells.len();
    }
    let cells = counted(run.cells.len() as u64, "cell");
    let finding = Text::new(format!("Not valid: {doubtful} of {cells}.")).detail(detail.join(" "));
    (doubtful > 0).then(|| finding.tone(Tone::Caution))
}
