//! A run's cells, summarised once and arranged by what differs between them.

use std::collections::BTreeMap;

use crate::results::{
    About, Acks, Cell, Facet, Fault, Fsync, Interval, Latencies, Percentiles, Rate, Run, Setup,
    Summary, Verdict,
};

pub(super) struct Study<'a> {
    pub about: &'a About,
    pub entries: Vec<Entry<'a>>,
    /// The facets in which some cells differ.
    pub varying: Vec<Facet>,
}

pub(super) struct Entry<'a> {
    /// From 1, in the plan's order.
    pub number: usize,
    pub cell: &'a Cell,
    pub summary: Summary,
    pub ack: Latencies,
    pub end_to_end: Latencies,
    words: [String; Facet::ALL.len()],
    /// The facets of the load that all cells of its name share, so that the name can stand for them.
    pub implied: Vec<Facet>,
}

/// Cells that agree in some facets. Never empty.
pub(super) type Group<'a> = Vec<&'a Entry<'a>>;

impl<'a> Study<'a> {
    pub fn new(run: &'a Run) -> Self {
        let mut entries: Vec<_> = (1..).zip(&run.cells).map(Entry::new).collect();
        let implied: Vec<_> = entries
            .iter()
            .map(|entry| implied_by_name(&entries, entry))
            .collect();
        entries
            .iter_mut()
            .zip(implied)
            .for_each(|(entry, implied)| entry.implied = implied);
        Self {
            about: &run.about,
            varying: Facet::varying(entries.iter().map(Entry::setup)),
            entries,
        }
    }

    /// The cells that have at least one repeat.
    pub fn measured(&self) -> impl Iterator<Item = &Entry<'a>> {
        self.entries
            .iter()
            .filter(|entry| entry.summary.repeats > 0)
    }

    /// The cells without a fault in which the broker took writes.
    pub fn healthy(&self) -> impl Iterator<Item = &Entry<'a>> {
        self.measured()
            .filter(|entry| entry.setup().fault == Fault::None && !entry.is_refused())
    }

    pub fn faulted(&self) -> impl Iterator<Item = &Entry<'a>> {
        self.measured()
            .filter(|entry| entry.setup().fault != Fault::None)
    }

    /// The facets that pass `test`, among those that vary in this run.
    pub fn facets(&self, test: impl Fn(Facet) -> bool) -> Vec<Facet> {
        self.varying
            .iter()
            .copied()
            .filter(|&facet| test(facet))
            .collect()
    }

    /// What tells this cell from the others of the run.
    pub fn name(&self, entry: &Entry) -> String {
        let mut facets = self.facets(|facet| !facet.is_timing());
        if !facets.iter().any(|facet| facet.is_setting()) {
            facets.insert(0, Facet::Acks);
        }
        entry.describe(&facets)
    }
}

impl<'a> Entry<'a> {
    fn new((number, cell): (usize, &'a Cell)) -> Self {
        let summary = cell.summary();
        Self {
            number,
            cell,
            ack: cell.merged(|load| &load.ack),
            end_to_end: cell.merged(|load| &load.end_to_end),
            words: Facet::ALL.map(|facet| facet.of(&summary.setup)),
            implied: Vec::new(),
            summary,
        }
    }

    pub fn setup(&self) -> &Setup {
        &self.summary.setup
    }

    pub fn word(&self, facet: Facet) -> &str {
        &self.words[facet as usize]
    }

    /// The values of `facets` in as few words as tell the cell from others.
    pub fn describe(&self, facets: &[Facet]) -> String {
        let is_due =
            |facet: &Facet| !(facets.contains(&Facet::Name) && self.implied.contains(facet));
        self.setup()
            .describe(&facets.iter().copied().filter(is_due).collect::<Vec<_>>())
    }

    pub fn key(&self, facets: &[Facet]) -> Vec<&str> {
        facets.iter().map(|&facet| self.word(facet)).collect()
    }

    pub fn is_refused(&self) -> bool {
        self.summary.verdict == Verdict::Refused
    }

    /// Of acks, or at acks=0 of deliveries.
    pub fn latency(&self) -> Option<Percentiles> {
        match self.setup().acks {
            Acks::Zero => self.summary.end_to_end_latency_us,
            _ => self.summary.ack_latency_us,
        }
    }

    /// Whether the latencies are those of a broker that keeps up, and not of a full queue.
    pub fn is_paced(&self) -> bool {
        matches!(self.setup().rate, Rate::Fixed(_) | Rate::Serial)
            && self.summary.verdict != Verdict::Overloaded
    }

    /// The most that the broker can take, if this cell asks that, in records a second.
    pub fn capacity(&self) -> Option<(f64, &Interval)> {
        let intervals = &self.summary.intervals;
        match self.setup().rate {
            Rate::Max => Some((
                self.summary.records_per_second,
                intervals.records_per_second.as_ref()?,
            )),
            Rate::Search { .. } => intervals
                .rate_found
                .as_ref()
                .map(|found| (found.median, found)),
            Rate::Fixed(_) | Rate::Serial => None,
        }
    }

    /// How far the cell is from the settings that most people run. Lower stands for a group better.
    pub fn oddness(&self) -> usize {
        let setup = self.setup();
        let odd = [
            setup.acks != Acks::All,
            setup.min_isr != 2,
            setup.replication_factor != 3,
            setup.fsync != Fsync::Never,
            setup.broker_delay_us != 0,
            setup.unclean_election,
            setup.rate == Rate::Serial,
        ];
        odd.into_iter().filter(|&odd| odd).count()
    }
}

fn implied_by_name(entries: &[Entry], entry: &Entry) -> Vec<Facet> {
    let name = entry.word(Facet::Name);
    if name.is_empty() {
        return Vec::new();
    }
    let namesakes: Vec<&Entry> = entries
        .iter()
        .filter(|other| other.word(Facet::Name) == name)
        .collect();
    let differs = differing(&namesakes, Facet::is_condition);
    let of_load = Facet::ALL
        .into_iter()
        .filter(|facet| facet.is_condition() && *facet > Facet::Delay);
    of_load.filter(|facet| !differs.contains(facet)).collect()
}

/// Splits `entries` into groups that agree in `facets`, in the order of their first cells.
pub(super) fn group_by<'a>(
    entries: impl IntoIterator<Item = &'a Entry<'a>>,
    facets: &[Facet],
) -> Vec<Group<'a>> {
    let mut positions = BTreeMap::new();
    let mut groups: Vec<Group> = Vec::new();
    for entry in entries {
        let position = *positions.entry(entry.key(facets)).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push(entry);
    }
    groups
}

/// Splits `entries` into groups whose cells differ only in `facets`, and in their name and length.
pub(super) fn group_across<'a>(
    entries: impl IntoIterator<Item = &'a Entry<'a>>,
    facets: &[Facet],
) -> Vec<Group<'a>> {
    let others = Facet::ALL
        .into_iter()
        .filter(|f| !facets.contains(f) && !f.is_timing() && *f != Facet::Name);
    group_by(entries, &others.collect::<Vec<_>>())
}

/// The facets in which `entries` differ and that pass `test`.
pub(super) fn differing(entries: &[&Entry], test: impl Fn(Facet) -> bool) -> Vec<Facet> {
    let varies = |facet| {
        entries
            .iter()
            .any(|entry| entry.word(facet) != entries[0].word(facet))
    };
    Facet::ALL
        .into_iter()
        .filter(|&facet| test(facet) && varies(facet))
        .collect()
}

/// `facets` and `more`, each once, in the usual order.
pub(super) fn with(facets: &[Facet], more: &[Facet]) -> Vec<Facet> {
    Facet::ALL
        .into_iter()
        .filter(|facet| facets.contains(facet) || more.contains(facet))
        .collect()
}

/// Lower-case letters, digits and dashes, for the name of a file or an anchor.
pub(super) fn slug(text: &str) -> String {
    const MAX_LENGTH: usize = 80;
    let text = text
        .replace("records/s", "per s")
        .replace(",0", "0")
        .to_ascii_lowercase();
    let words = text
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    let mut slug = words.collect::<Vec<_>>().join("-");
    slug.truncate(MAX_LENGTH);
    slug.trim_end_matches('-').into()
}
