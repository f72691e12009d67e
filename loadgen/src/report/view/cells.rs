//! A run's cells, each summarised and put into words once.

use std::collections::BTreeMap;

use crate::report::text::join;
use crate::results::{About, Acks, Cell, Facet, Fsync, Rate, Run, Setup, Summary, Verdict};

pub struct RunView<'a> {
    pub about: &'a About,
    pub cells: Vec<CellView<'a>>,
    /// The facets in which some cells differ.
    pub varying: Vec<Facet>,
}

pub struct CellView<'a> {
    /// From 1, in the plan's order.
    pub number: usize,
    pub stored: &'a Cell,
    pub summary: Summary,
    /// Its settings, in as few words as tell them from the run's others.
    pub setting: String,
    /// The place of `setting` among the run's, which picks its style in every chart.
    pub setting_index: usize,
    words: [String; Facet::ALL.len()],
}

/// Cells that agree in some facets.
pub type Group<'a> = Vec<&'a CellView<'a>>;

impl<'a> RunView<'a> {
    pub fn new(run: &'a Run) -> Self {
        let mut cells: Vec<_> = (1..).zip(&run.cells).map(CellView::new).collect();
        let varying = differing(&Vec::from_iter(&cells), |_| true);

        // Below acks=all, min ISR promises nothing. It is named only where it tells cells apart.
        let apart_from_min_isr = facets(|facet| facet.is_setting() && facet != Facet::MinIsr);
        let mut settings = vec![String::new(); cells.len()];
        for group in group_by(&cells, &apart_from_min_isr) {
            let setup = group[0].setup();
            let min_isr_differs = differing(&group, |_| true).contains(&Facet::MinIsr);
            let named = facets(|facet| match facet {
                Facet::Acks | Facet::Idempotence | Facet::UncleanElection => true,
                Facet::MinIsr => setup.acks == Acks::All || min_isr_differs,
                Facet::Fsync => setup.fsync != Fsync::Never,
                Facet::ReplicationFactor => setup.replication_factor != 3,
                Facet::Retries => !setup.workload.retries && varying.contains(&facet),
                _ => facet.is_setting() && varying.contains(&facet),
            });
            for cell in group {
                settings[cell.number - 1] = cell.describe(&named);
            }
        }
        let mut places = BTreeMap::new();
        for (cell, setting) in cells.iter_mut().zip(settings) {
            let next = places.len();
            cell.setting_index = *places.entry(setting.clone()).or_insert(next);
            cell.setting = setting;
        }
        Self {
            about: &run.about,
            cells,
            varying,
        }
    }

    /// The cells that have at least one repeat.
    pub fn measured(&self) -> impl Iterator<Item = &CellView<'a>> {
        self.cells.iter().filter(|cell| cell.summary.repeats > 0)
    }

    /// The cells without a fault in which the broker took writes.
    pub fn healthy(&self) -> impl Iterator<Item = &CellView<'a>> {
        self.measured()
            .filter(|cell| cell.setup().fault.is_none() && !cell.is_refused())
    }

    pub fn faulted(&self) -> impl Iterator<Item = &CellView<'a>> {
        self.measured().filter(|cell| !cell.setup().fault.is_none())
    }

    /// The cell's rate, and those of its other conditions that vary in this run.
    pub fn load_of(&self, cell: &CellView) -> String {
        let conditions = facets(|facet| facet.is_condition() && self.varying.contains(&facet));
        join([cell.word(Facet::Rate), &cell.describe(&conditions)], ", ")
    }

    /// What tells this cell from the others of the run.
    pub fn name(&self, cell: &CellView) -> String {
        let fault = cell.describe(&[Facet::Fault, Facet::Kills]);
        join([&cell.setting, &self.load_of(cell), &fault], ", ")
    }
}

impl<'a> CellView<'a> {
    fn new((number, stored): (usize, &'a Cell)) -> Self {
        let summary = stored.summary();
        let setup = &summary.setup;
        let read_back = stored.repeats.last().map(|repeat| &repeat.read_back);
        let unsaid = read_back.filter(|_| setup.is_external());
        let word = |facet: Facet| match facet {
            Facet::Fault => setup.fault.words().to_string(),
            Facet::MinIsr if unsaid.is_some_and(|topic| topic.min_isr.is_none()) => {
                "min ISR unknown".into()
            }
            Facet::Fsync if unsaid.is_some_and(|t| !t.settings.contains_key("flush.messages")) => {
                "fsync unknown".into()
            }
            _ => facet.of(setup),
        };
        Self {
            number,
            stored,
            words: Facet::ALL.map(word),
            summary,
            setting: String::new(),
            setting_index: 0,
        }
    }

    pub fn setup(&self) -> &Setup {
        &self.summary.setup
    }

    pub fn word(&self, facet: Facet) -> &str {
        &self.words[facet as usize]
    }

    pub fn key(&self, facets: &[Facet]) -> Vec<&str> {
        facets.iter().map(|&facet| self.word(facet)).collect()
    }

    /// The values of `facets`, without those that readers assume.
    pub fn describe(&self, facets: &[Facet]) -> String {
        let telling = (facets.iter()).filter(|facet| !facet.goes_without_saying(self.setup()));
        join(telling.map(|&facet| self.word(facet)), ", ")
    }

    pub fn is_refused(&self) -> bool {
        self.summary.verdict == Verdict::Refused
    }

    /// Whether the cell asks for latency at a given load, and not for the highest load.
    pub fn is_paced(&self) -> bool {
        matches!(self.setup().rate, Rate::Fixed(_) | Rate::Serial)
    }

    /// Record values on all replicas in one repeat, before compression.
    pub fn bytes_written(&self) -> f64 {
        let (audit, setup) = (self.summary.audit, self.setup());
        let copies = f64::from(setup.replication_factor) / self.summary.repeats.max(1) as f64;
        let records = audit.sent.saturating_sub(audit.refused) as f64;
        records * copies * f64::from(setup.workload.record_bytes)
    }
}

/// The facets that pass `test`, in the usual order.
pub fn facets(test: impl Fn(Facet) -> bool) -> Vec<Facet> {
    Facet::ALL.into_iter().filter(|&f| test(f)).collect()
}

/// The facets that pass `test` and in which `cells` differ.
pub fn differing(cells: &[&CellView], test: impl Fn(Facet) -> bool) -> Vec<Facet> {
    facets(|f| test(f) && cells.iter().any(|cell| cell.word(f) != cells[0].word(f)))
}

/// Splits `cells` into groups that agree in `facets`, in the order of their first cells.
pub fn group_by<'a>(
    cells: impl IntoIterator<Item = &'a CellView<'a>>,
    facets: &[Facet],
) -> Vec<Group<'a>> {
    let mut positions = BTreeMap::new();
    let mut groups: Vec<Group> = Vec::new();
    for cell in cells {
        let position = *positions.entry(cell.key(facets)).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push(cell);
    }
    groups
}
