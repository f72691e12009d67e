//! What one setting costs, from pairs of healthy cells that differ in nothing else.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::lines::at_rate;
use super::words::{P50, P99, SYSTEM, whole};
use crate::report::document::{Block, Table, Text, Tone};
use crate::report::study::{Entry, Study, group_across};
use crate::results::units::{micros, ratio};
use crate::results::{Acks, Facet, Interval, Rate, Verdict};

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

const ACHIEVED: Reading = |entry| {
    Some((
        entry.summary.records_per_second,
        entry.summary.intervals.records_per_second.as_ref(),
    ))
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
fn pairs<'a>(study: &'a Study, facet: Facet) -> BTreeMap<(String, String), Vec<Pair<'a>>> {
    // Without an ack there is nothing to hold against another level's ack latency.
    let cells = study
        .healthy()
        .filter(|e| facet != Facet::Acks || e.setup().acks != Acks::Zero);
    let mut pairs: BTreeMap<_, Vec<Pair>> = BTreeMap::new();
    // A profile is one target's tuning, so each of a peer's is held against our usual cell.
    let across = if facet == Facet::Target {
        &SYSTEM[..]
    } else {
        &[facet]
    };
    for mut group in group_across(cells, across) {
        group.sort_by_key(|entry| entry.setup());
        let first = group[0];
        for &other in group
            .iter()
            .filter(|other| other.word(facet) != first.word(facet))
        {
            // acklog sorts first, and is the subject against each peer.
            let (baseline, subject) = if facet == Facet::Target {
                (other, first)
            } else {
                (first, other)
            };
            let name = |entry: &Entry| match entry.setup().spell_out(across) {
                none if none.is_empty() => "the defaults".into(),
                words => words,
            };
            pairs
                .entry((name(subject), name(baseline)))
                .or_default()
                .push(Pair { baseline, subject });
        }
    }
    pairs
}

/// One finding for each value of each facet that was varied, the main facets first.
pub fn findings(study: &Study) -> Vec<Text> {
    let main = [Facet::Target, Facet::Acks, Facet::Fsync, Facet::Delay];
    let mut facets = study.facets(|f| {
        (f.is_setting() || f.is_condition()) && ![Facet::MinIsr, Facet::Name].contains(&f)
    });
    facets.sort_by_key(|facet| !main.contains(facet));
    let per_facet = facets.into_iter().flat_map(|facet| {
        pairs(study, facet)
            .into_iter()
            .filter_map(move |(names, pairs)| cost(study, &names, &pairs))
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
                Reverse(pair.subject.setup().rate == Rate::Max),
            )
        })
        .copied()
}

/// What the two cells share of the facets that vary in the run, apart from the rate.
fn circumstances(study: &Study, Pair { baseline, subject }: Pair) -> String {
    let alike = |facet: Facet| baseline.word(facet) == subject.word(facet);
    subject.describe(
        &study.facets(|facet| alike(facet) && (facet.is_setting() || facet.is_condition())),
    )
}

/// `At 5,000 records/s (min ISR 2)`.
fn occasion(study: &Study, pair: Pair) -> String {
    let rate = at_rate(pair.subject);
    let rate = rate[..1].to_uppercase() + &rate[1..];
    match circumstances(study, pair) {
        none if none.is_empty() => rate,
        words => format!("{rate} ({words})"),
    }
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

fn cost(study: &Study, (subject, baseline): &(String, String), pairs: &[Pair]) -> Option<Text> {
    let (mut claims, mut evidence) = (Vec::new(), Vec::new());
    let mut state = |pair: Pair, reading, name: &str, figures: String| {
        let doubt = pair
            .doubt(reading)
            .map(|doubt| format!(" ({doubt})"))
            .unwrap_or_default();
        claims.extend(
            pair.ratio(reading)
                .map(|value| format!("{} the {name}{doubt}", ratio(value))),
        );
        let spread = spread(pairs, reading)
            .map(|spread| format!(" The ratio runs from {spread}."))
            .unwrap_or_default();
        evidence.push(format!("{}: {figures}.{spread}", occasion(study, pair)));
    };
    if let Some(pair) = typical(pairs, MEDIAN) {
        let against = |reading| {
            pair.read(reading)
                .map(|(a, b)| format!("{} against {}", micros(a), micros(b)))
        };
        let kind = if pair.subject.setup().acks == Acks::Zero {
            "end-to-end"
        } else {
            "ack"
        };
        let figures = format!("p50 {}, p99 {}", against(MEDIAN)?, against(TAIL)?);
        state(pair, MEDIAN, &format!("median {kind} latency"), figures);
    }
    if let Some(pair) = typical(pairs, CAPACITY) {
        let (ours, theirs) = pair.read(CAPACITY)?;
        state(
            pair,
            CAPACITY,
            "throughput",
            format!("{} against {} records/s", whole(ours), whole(theirs)),
        );
    }
    let lead = format!("{subject} against {baseline}: {}.", claims.join(", "));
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
        "{}: end-to-end p50 {} against {}. At every acks level, a reader sees a record only once the \
         whole ISR has it.", occasion(study, pair), micros(all), micros(one))))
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
    for ((subject, peer), pairs) in pairs(study, Facet::Target) {
        let mut table = Table::new([
            "Cell",
            "Figure",
            &format!(">{subject}"),
            &format!(">{peer}"),
            ">Ratio",
            "Ahead",
        ]);
        let mut behind = 0;
        for pair in pairs {
            let mut name =
                Text::new(pair.subject.word(Facet::Rate)).detail(circumstances(study, pair));
            for (figure, reading, is_latency) in contests(pair) {
                let Some((ours, theirs)) = pair.read(reading) else {
                    continue;
                };
                let peer_leads = if is_latency {
                    theirs < ours
                } else {
                    theirs > ours
                };
                behind += usize::from(peer_leads);
                let ahead = match peer_leads {
                    _ if ours == theirs => Text::muted("neither"),
                    true => Text::new(&peer).tone(Tone::Caution),
                    false => Text::new(&subject),
                };
                let format = if is_latency { micros } else { whole };
                let figures =
                    [figure, format(ours), format(theirs), ratio(ours / theirs)].map(Text::new);
                let ahead = ahead.detail(pair.doubt(reading).unwrap_or_default());
                table.push(
                    [std::mem::take(&mut name)]
                        .into_iter()
                        .chain(figures)
                        .chain([ahead]),
                );
            }
        }
        if !table.rows.is_empty() {
            blocks.push(Block::Paragraph(format!(
                "{subject} and {peer} ran the same cells with the same client. {peer} is ahead in \
                 {behind} of {} figures. Where either was overloaded, the rate achieved stands in \
                 place of the latencies.",
                table.rows.len()
            )));
            blocks.push(table.finish());
        }
    }
    blocks
}

/// The figures by which a pair is compared, and whether each is a latency.
fn contests(pair: Pair) -> Vec<(String, Reading, bool)> {
    let kind = if pair.subject.setup().acks == Acks::Zero {
        "End-to-end"
    } else {
        "Ack"
    };
    match (pair.read(MEDIAN), pair.read(CAPACITY)) {
        (Some(_), _) => [(P50, MEDIAN), (P99, TAIL)]
            .map(|(q, reading)| (format!("{kind} {}", q.name), reading, true))
            .into(),
        (None, Some(_)) => vec![("Records/s".into(), CAPACITY, false)],
        (None, None) => vec![("Records/s achieved".into(), ACHIEVED, false)],
    }
}
