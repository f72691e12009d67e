//! The conclusions that the data supports, the gravest first.

use super::costs;
use super::words::{list, numbers};
use crate::report::document::{Text, Tone};
use crate::report::study::{Entry, Group, Study, group_across};
use crate::results::units::{count, counted};
use crate::results::{Acks, Audit, Facet, Loss, Verdict};

/// Further costs come after the losses and the caveats.
const LEADING_COSTS: usize = 3;

pub fn all(study: &Study) -> Vec<Text> {
    let mut leading = costs::findings(study);
    let further = leading.split_off(leading.len().min(LEADING_COSTS));
    let mut findings = alarms(study);
    findings.extend(failures(study));
    findings.extend(unknown_faults(study));
    findings.extend(debug_build(study));
    findings.extend(leading);
    findings.extend(safe_twins(study));
    findings.extend(
        [min_isr(study), audit(study), caveats(study)]
            .into_iter()
            .flatten(),
    );
    findings.extend(further);
    findings
}

fn total(entries: &[&Entry], figure: fn(&Audit) -> u64) -> u64 {
    entries
        .iter()
        .map(|entry| figure(&entry.summary.audit))
        .sum()
}

/// What no correct broker does.
fn alarms(study: &Study) -> Vec<Text> {
    type Figure = fn(&Entry) -> u64;
    let kinds: [(&str, Figure); 4] = [
        ("lost although the settings guarantee them", |entry| {
            let broken = entry.summary.loss == Some(Loss::GuaranteeBroken);
            let loads = entry.cell.explained().filter(|_| broken);
            loads.map(|load| load.audit.lost).sum()
        }),
        ("read back with other bytes than were sent", |entry| {
            entry.summary.audit.corrupt
        }),
        ("refused and yet found in the log", |entry| {
            entry.summary.audit.phantom
        }),
        ("duplicated or reordered in spite of idempotence", |entry| {
            let promised = entry.setup().idempotence && entry.setup().guarantees_no_loss();
            let loads = entry.cell.explained().filter(|_| promised);
            loads
                .map(|load| load.audit.duplicated + load.audit.reordered)
                .sum()
        }),
    ];
    let alarm = |(what, figure): (&str, Figure)| {
        let cells: Group = study.measured().filter(|entry| figure(entry) > 0).collect();
        let worst = cells.iter().max_by_key(|entry| figure(entry))?;
        let records = counted(cells.iter().map(|entry| figure(entry)).sum(), "record");
        let detail = format!(
            "See {}. The worst is {}.",
            numbers(&cells),
            study.name(worst)
        );
        Some(
            Text::new(format!("{records} {what}."))
                .detail(detail)
                .tone(Tone::Alarm),
        )
    };
    kinds.into_iter().filter_map(alarm).collect()
}

/// A broker that crashed once matters, however well the other repeats went.
fn failures(study: &Study) -> Option<Text> {
    let failed = |entry: &&Entry| !entry.cell.failures.is_empty();
    let cells: Group = study.entries.iter().filter(failed).collect();
    let first = cells.first()?;
    let attempts: usize = cells.iter().map(|entry| entry.cell.failures.len()).sum();
    let lead = format!("{} failed.", counted(attempts as u64, "attempt"));
    let detail = format!(
        "See {}. The first: {}",
        numbers(&cells),
        first.cell.failures[0]
    );
    Some(Text::new(lead).detail(detail).tone(Tone::Alarm))
}

fn unknown_faults(study: &Study) -> Option<Text> {
    let cells: Group = study
        .measured()
        .filter(|entry| entry.cell.met_unknown_fault())
        .collect();
    (!cells.is_empty()).then(|| {
        Text::new("The cluster met a fault that was not planned.")
            .detail(format!(
                "In {}, a leader changed, a connection broke or a request failed. The cause is \
                 unknown, so no setting guarantees against loss there.",
                numbers(&cells)
            ))
            .tone(Tone::Caution)
    })
}

fn debug_build(study: &Study) -> Option<Text> {
    study.about.is_debug_build().then(|| {
        Text::new("This is a debug build, so its timings say little.")
            .detail("Build with --release to measure speed.")
            .tone(Tone::Caution)
    })
}

/// For each setting, the starkest case in which changing it alone ended the damage.
fn safe_twins(study: &Study) -> Vec<Text> {
    use Facet::{Fault, Fsync, Idempotence, MinIsr, Rate, ReplicationFactor, UncleanElection};
    type Harm = (&'static str, fn(&Audit) -> u64);
    let lost: Harm = ("lost", |audit| audit.lost);
    let duplicated: Harm = ("duplicated", |audit| audit.duplicated);
    let cases = [
        (Facet::Acks, lost),
        (Fsync, lost),
        (MinIsr, lost),
        (ReplicationFactor, lost),
        (UncleanElection, lost),
        (Idempotence, duplicated),
    ];
    let twin = |(facet, (verb, harm)): (Facet, Harm)| {
        let pairs = group_across(study.faulted(), &[facet])
            .into_iter()
            .filter_map(|group| {
                let harm = |entry: &&Entry| harm(&entry.summary.audit);
                // Harm in spite of the protection is an alarm, and not the setting's doing.
                let is_protected = |entry: &Entry| match facet {
                    Idempotence => entry.setup().idempotence,
                    _ => entry.setup().guarantees_no_loss(),
                };
                let harmed = group
                    .iter()
                    .copied()
                    .filter(|entry| harm(entry) > 0 && !is_protected(entry));
                // A loss without any ack surprises nobody, so a harmed cell with acks comes first.
                let harmed = harmed.max_by_key(|e| (e.setup().acks != Acks::Zero, harm(e)))?;
                // A twin that was only lucky proves nothing.
                let safe = group.iter().copied().find(|entry| {
                    harm(entry) == 0
                        && is_protected(entry)
                        && entry.summary.loss == Some(Loss::NoneGuaranteed)
                })?;
                Some((harmed, safe))
            });
        let (harmed, safe) = pairs.max_by_key(|(harmed, safe)| {
            (
                std::cmp::Reverse(safe.oddness()),
                harm(&harmed.summary.audit),
            )
        })?;
        let (unsafe_word, safe_word) = match facet {
            Idempotence => ("retries without idempotence", "with it"),
            _ => (harmed.word(facet), safe.word(facet)),
        };
        let records = counted(harm(&harmed.summary.audit), "record");
        let lead = format!(
            "Under {}, {unsafe_word} {verb} {records}; {safe_word}, none.",
            harmed.word(Fault)
        );
        let others = study.facets(|f| ![facet, Fault, Rate].contains(&f) && !f.is_timing());
        let context = match safe.describe(&others) {
            words if words.is_empty() => words,
            words => format!(", both with {words}"),
        };
        let repeats = harmed
            .cell
            .repeats
            .iter()
            .filter(|repeat| harm(&repeat.load.audit) > 0);
        Some(Text::new(lead).tone(Tone::Caution).detail(format!(
            "Seen in {} of {}, with {} records sent. Cells {} and {}{context}.",
            repeats.count(),
            counted(harmed.summary.repeats as u64, "repeat"),
            count(harmed.summary.audit.sent),
            harmed.number,
            safe.number,
        )))
    };
    cases.into_iter().filter_map(twin).collect()
}

fn min_isr(study: &Study) -> Option<Text> {
    let mut matters: Vec<String> = Vec::new();
    let waiting = study
        .faulted()
        .filter(|entry| entry.setup().acks == Acks::All);
    for mut group in group_across(waiting, &[Facet::MinIsr]) {
        group.sort_by_key(|entry| entry.setup().min_isr);
        let (refusing, taking): (Group, Group) = group.iter().partition(|entry| {
            entry
                .summary
                .errors
                .keys()
                .any(|name| name.starts_with("NOT_ENOUGH_REPLICAS"))
        });
        let levels = |cells: &Group| list(cells.iter().map(|e| e.setup().min_isr.to_string()));
        let fault = group[0].word(Facet::Fault);
        let case = format!(
            "under {fault}, min ISR {} refused writes and {} did not",
            levels(&refusing),
            levels(&taking)
        );
        if !refusing.is_empty() && !taking.is_empty() && !matters.contains(&case) {
            matters.push(case);
        }
    }
    matters.truncate(3);
    let matters = (!matters.is_empty()).then(|| {
        format!(
            "It matters once replicas are missing: {}.",
            matters.join("; ")
        )
    });
    let evidence: Vec<String> = [costs::min_isr_evidence(study), matters]
        .into_iter()
        .flatten()
        .collect();
    (!evidence.is_empty()).then(|| {
        Text::new("On a healthy cluster, min.insync.replicas changes nothing.").detail(format!(
            "acks=all waits for the whole ISR, whatever the minimum. {}",
            evidence.join(" ")
        ))
    })
}

fn audit(study: &Study) -> Option<Text> {
    let cells: Group = study.measured().collect();
    let standing = |loss| -> Group {
        study
            .measured()
            .filter(|e| e.summary.loss == Some(loss))
            .collect()
    };
    let lossy: Group = study
        .measured()
        .filter(|entry| entry.summary.audit.lost > 0)
        .collect();
    let sent = counted(total(&cells, |audit| audit.sent), "record");
    let lead = match total(&cells, |audit| audit.lost) {
        _ if cells.is_empty() => return None,
        0 => format!("The audit found none of {sent} lost."),
        lost => format!(
            "The audit found {} of {sent} lost, in {}.",
            count(lost),
            counted(lossy.len() as u64, "cell")
        ),
    };
    let mut detail = vec![format!(
        "{} duplicated, {} reordered.",
        count(total(&cells, |audit| audit.duplicated)),
        count(total(&cells, |audit| audit.reordered))
    )];
    if !lossy.is_empty() && standing(Loss::GuaranteeBroken).is_empty() {
        detail.push("Every loss is one that the settings allow.".into());
    }
    let (lucky, unread) = (standing(Loss::NotObserved), standing(Loss::Unverified));
    if !lucky.is_empty() {
        detail.push(format!(
            "The zero in {} is not observed, not guaranteed.",
            numbers(&lucky)
        ));
    }
    if !unread.is_empty() {
        let records = counted(total(&unread, Audit::unread), "record");
        detail.push(format!(
            "In {}, {records} could not be read back.",
            numbers(&unread)
        ));
    }
    Some(Text::new(lead).detail(detail.join(" ")))
}

fn caveats(study: &Study) -> Option<Text> {
    use Verdict::*;
    let (mut doubtful, mut detail) = (0, Vec::new());
    for verdict in [Failed, NotRun, Skipped, Overloaded, GeneratorBound, Noisy] {
        let cells: Group = study
            .entries
            .iter()
            .filter(|e| e.summary.verdict == verdict)
            .collect();
        let Some(first) = cells.first() else { continue };
        let reason = first.summary.verdict_reason.as_ref();
        let one_reason = cells
            .iter()
            .all(|entry| entry.summary.verdict_reason.as_ref() == reason);
        let reason = reason
            .filter(|_| one_reason)
            .map(|why| format!(" ({why})"))
            .unwrap_or_default();
        let name = verdict.to_string().replace("not-run", "not run");
        detail.push(format!(
            "{}{}: {}{reason}.",
            name[..1].to_uppercase(),
            &name[1..],
            numbers(&cells)
        ));
        doubtful += cells.len();
    }
    let unrepeated =
        study.measured().count() > 1 && study.measured().all(|e| e.summary.repeats == 1);
    if unrepeated {
        detail.push(
            "With one repeat there are no intervals, and small differences may be chance.".into(),
        );
    }
    let lead = match (doubtful, study.entries.len()) {
        (0, _) if unrepeated => "Each cell ran once.".into(),
        (0, _) => return None,
        (_, 1) => "This cell is not valid.".into(),
        (1, cells) => format!("1 of {cells} cells is not valid."),
        (_, cells) => format!("{doubtful} of {cells} cells are not valid."),
    };
    Some(Text::new(lead).detail(detail.join(" ")).tone(Tone::Caution))
}
