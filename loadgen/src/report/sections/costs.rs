//! What one setting costs, from pairs of healthy cells that differ in nothing else.

use std::collections::BTreeMap;

use super::words::{P50, P99, whole};
use crate::report::document::{Block, Table, Text, Tone};
use crate::report::study::{Entry, Study, group_across, with};
use crate::results::units::{micros, ratio};
use crate::results::{Acks, Facet, Interval, Verdict};

/// Two cells that differ in one facet.
#[derive(Clone, Copy)]
struct Pair<'a> {
    baseline: &'a Entry<'a>,
    subject: &'a Entry<'a>,
}

/// Reads one figure off a cell, with its interval across repeats, if the cell measures it.
type Reading = for<'a> fn(&'a Entry) -> Option<(f64, Option<&'a Interval>)>;

const MEDIAN: Reading = |entry| {
    let p50 = entry.latency().filter(|_| entry.is_paced())?.p50;
    Some((p50, entry.summary.intervals.p50_us.as_ref()))
};
const TAIL: Reading = |entry| {
    let p99 = entry.latency().filter(|_| entry.is_paced())?.p99;
    Some((p99, entry.summary.intervals.p99_us.as_ref()))
};
const END_TO_END: Reading = |entry| {
    Some((
        entry
            .summary
            .end_to_end_latency_us
            .filter(|_| entry.is_paced())?
            .p50,
        None,
    ))
};
const CAPACITY: Reading = |entry| {
    entry
        .capacity()
        .map(|(rate, interval)| (rate, Some(interval)))
};

impl Pair<'_> {
    /// The subject's figure and the baseline's.
    fn read(self, reading: Reading) -> Option<(f64, f64)> {
        Some((reading(self.subject)?.0, reading(self.baseline)?.0)).filter(|&(_, base)| base > 0.0)
    }

    fn ratio(self, reading: Reading) -> Option<f64> {
        self.read(reading)
            .map(|(subject, baseline)| subject / baseline)
    }

    /// Why the difference in this figure may not be the setting's doing.
    fn doubt(self, reading: Reading) -> Option<String> {
        let (subject, baseline) = (reading(self.subject)?.1?, reading(self.baseline)?.1?);
        match self
            .subject
            .summary
            .verdict
            .max(self.baseline.summary.verdict)
        {
            Verdict::Valid => (subject.repeats.len() > 1 && subject.overlaps(baseline))
                .then(|| "within the spread of repeats".into()),
            verdict => Some(verdict.to_string()),
        }
    }
}

/// The pairs for `facet`, keyed by the subject's value and the baseline's.
fn pairs<'a>(study: &'a Study, facet: Facet) -> BTreeMap<(&'a str, &'a str), Vec<Pair<'a>>> {
    // Without an ack there is nothing to hold against another level's ack latency.
    let cells = study
        .healthy()
        .filter(|e| facet != Facet::Acks || e.setup().acks != Acks::Zero);
    let mut pairs: BTreeMap<_, Vec<Pair>> = BTreeMap::new();
    for mut group in group_across(cells, &[facet]) {
        group.sort_by_key(|entry| entry.setup());
        for &other in group[1..]
            .iter()
            .filter(|other| other.word(facet) != group[0].word(facet))
        {
            // acklog sorts first, and is the subject against each peer.
            let (baseline, subject) = if facet == Facet::Target {
                (other, group[0])
            } else {
                (group[0], other)
            };
            let key = (subject.word(facet), baseline.word(facet));
            pairs
                .entry(key)
                .or_default()
                .push(Pair { baseline, subject });
        }
    }
    pairs
}

/// One finding for each value of each facet that was varied, the main facets first.
pub fn findings(study: &Study) -> Vec<Text> {
    let main = [Facet::Target, Facet::Acks, Facet::Fsync, Facet::Delay];
    let mut facets = study.facets(|f| (f.is_setting() || f.is_condition()) && f != Facet::MinIsr);
    facets.sort_by_key(|facet| !main.contains(facet));
    let per_facet = facets.into_iter().flat_map(|facet| {
        pairs(study, facet)
            .into_values()
            .filter_map(move |pairs| cost(study, facet, &pairs))
    });
    per_facet.chain(readers_wait(study)).collect()
}

/// The pair nearest to the usual settings, among those that measure `reading`.
fn typical<'a>(pairs: &[Pair<'a>], reading: Reading) -> Option<Pair<'a>> {
    let measured = pairs.iter().filter(|pair| pair.read(reading).is_some());
    measured
        .min_by_key(|pair| {
            (
                pair.subject.oddness(),
                std::cmp::Reverse(pair.subject.setup().rate == crate::results::Rate::Max),
            )
        })
        .copied()
}

fn circumstances(study: &Study, facet: Facet, pair: Pair) -> String {
    let others = study.facets(|f| f != facet && f != Facet::Fault && !f.is_timing());
    pair.subject
        .setup()
        .describe(&with(&others, &[Facet::Rate]))
}

/// `1.20× to 1.90× over 6 pairs`.
fn spread(pairs: &[Pair], reading: Reading) -> Option<String> {
    let ratios: Vec<f64> = pairs
        .iter()
        .filter_map(|pair| pair.ratio(reading))
        .collect();
    let (low, high) = (
        ratios.iter().copied().reduce(f64::min)?,
        ratios.iter().copied().reduce(f64::max)?,
    );
    (ratios.len() > 1).then(|| {
        format!(
            "{} to {} over {} pairs",
            ratio(low),
            ratio(high),
            ratios.len()
        )
    })
}

fn cost(study: &Study, facet: Facet, pairs: &[Pair]) -> Option<Text> {
    let (mut claims, mut evidence) = (Vec::new(), Vec::new());
    for (is_latency, reading) in [(true, MEDIAN), (false, CAPACITY)] {
        let Some(pair) = typical(pairs, reading) else {
            continue;
        };
        let (subject, baseline) = pair.read(reading)?;
        let (name, figures) = if is_latency {
            let (tail, base_tail) = pair.read(TAIL)?;
            let [subject, baseline, tail, base_tail] =
                [subject, baseline, tail, base_tail].map(micros);
            let name = match pair.subject.setup().acks {
                Acks::Zero => "median end-to-end latency",
                _ => "median ack latency",
            };
            (
                name,
                format!("p50 {subject} against {baseline}, p99 {tail} against {base_tail}"),
            )
        } else {
            (
                "throughput",
                format!("{} against {} records/s", whole(subject), whole(baseline)),
            )
        };
        let doubt = pair
            .doubt(reading)
            .map(|doubt| format!(" ({doubt})"))
            .unwrap_or_default();
        claims.push(format!("{} the {name}{doubt}", ratio(subject / baseline)));
        let spread = spread(pairs, reading)
            .map(|spread| format!("; {spread}"))
            .unwrap_or_default();
        evidence.push(format!(
            "{figures} ({}){spread}.",
            circumstances(study, facet, pair)
        ));
    }
    let Pair { baseline, subject } = pairs[0];
    let word = |entry: &Entry| match entry.word(facet) {
        "" => "the defaults".to_owned(),
        word => word.to_owned(),
    };
    let lead = format!(
        "{} against {}: {}.",
        word(subject),
        word(baseline),
        claims.join(", ")
    );
    (!claims.is_empty()).then(|| Text::new(lead).detail(evidence.join(" ")))
}

fn readers_wait(study: &Study) -> Option<Text> {
    let pairs = pairs(study, Facet::Acks).into_values().next()?;
    let pair = typical(&pairs, END_TO_END)?;
    let (all, one) = pair.read(END_TO_END)?;
    let lead = format!(
        "For readers, acks=all has {} the median latency of acks=1.",
        ratio(all / one)
    );
    Some(Text::new(lead).detail(format!(
        "End to end, p50 is {} against {} ({}). At every acks level a reader sees a record only \
         once the whole ISR has it.",
        micros(all),
        micros(one),
        circumstances(study, Facet::Acks, pair)
    )))
}

/// How higher values of min ISR compare with the lowest, on a healthy cluster.
pub fn min_isr_evidence(study: &Study) -> Option<String> {
    let mut pairs: Vec<Pair> = pairs(study, Facet::MinIsr)
        .into_values()
        .flatten()
        .collect();
    pairs.retain(|pair| pair.subject.setup().acks == Acks::All);
    let figures = [("median ack latency", MEDIAN), ("throughput", CAPACITY)].into_iter();
    let figures = figures.filter_map(|(name, reading)| {
        let single = || pairs.iter().find_map(|pair| pair.ratio(reading)).map(ratio);
        Some(format!(
            "{name} {}",
            spread(&pairs, reading).or_else(single)?
        ))
    });
    let figures = figures.collect::<Vec<_>>().join(", ");
    (!figures.is_empty()).then(|| format!("Measured against the lowest minimum: {figures}."))
}

/// Every pair of targets, with who is ahead in each figure.
pub fn side_by_side(study: &Study) -> Vec<Block> {
    let mut blocks = Vec::new();
    for ((subject, baseline), pairs) in pairs(study, Facet::Target) {
        let mut table = Table::new([
            "Cell",
            "Figure",
            &format!(">{subject}"),
            &format!(">{baseline}"),
            ">Ratio",
            "Ahead",
        ]);
        let (mut behind, mut total) = (0, 0);
        for pair in pairs {
            let kind = if pair.subject.setup().acks == Acks::Zero {
                "End-to-end"
            } else {
                "Ack"
            };
            let mut name = circumstances(study, Facet::Target, pair);
            for (figure, reading, is_latency) in [
                (P50.name, MEDIAN, true),
                (P99.name, TAIL, true),
                ("Records/s", CAPACITY, false),
            ] {
                let Some((ours, theirs)) = pair.read(reading) else {
                    continue;
                };
                let format = if is_latency { micros } else { whole };
                let peer_leads = if is_latency {
                    theirs < ours
                } else {
                    theirs > ours
                };
                (behind, total) = (behind + usize::from(peer_leads), total + 1);
                let ahead = match peer_leads {
                    _ if ours == theirs => Text::muted("neither"),
                    true => Text::new(baseline).tone(Tone::Caution),
                    false => Text::new(subject),
                };
                table.push([
                    Text::new(std::mem::take(&mut name)),
                    Text::new(if is_latency {
                        format!("{kind} {figure}")
                    } else {
                        figure.into()
                    }),
                    Text::new(format(ours)),
                    Text::new(format(theirs)),
                    Text::new(ratio(ours / theirs)),
                    ahead.detail(pair.doubt(reading).unwrap_or_default()),
                ]);
            }
        }
        if total > 0 {
            blocks.push(Block::Paragraph(format!(
                "{subject} and {baseline} ran the same cells with the same client. {baseline} is \
                 ahead in {behind} of {total} figures. Latencies are left out where either was \
                 overloaded."
            )));
            blocks.push(table.finish());
        }
    }
    blocks
}
