//! A report's content, apart from its format. All strings are plain text; each format escapes them.

use super::chart::Figure;
use super::text::join;

pub(super) struct Document {
    pub title: String,
    pub subtitle: String,
    /// What a reader sees first.
    pub lead: Vec<Block>,
    /// Folded away.
    pub sections: Vec<Section>,
}

pub(super) struct Section {
    pub title: &'static str,
    pub blocks: Vec<Block>,
}

pub(super) enum Block {
    Heading(String),
    Paragraph(String),
    /// Small print under a table.
    Note(String),
    Findings(Vec<Text>),
    Facts(Vec<(String, String)>),
    Command(String),
    Table(Table),
    Figure(Figure),
}

#[derive(Default)]
pub(super) struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// On a narrow screen each row becomes a card, where other tables scroll.
    pub cards: bool,
}

pub(super) struct Column {
    pub title: String,
    /// A title over this column and its neighbours with the same one.
    pub span: String,
    pub numeric: bool,
}

pub(super) enum Row {
    /// Names what the rows below have in common.
    Group(String),
    Cells(Vec<Text>),
}

/// A table's cell or a finding: the main words, and a detail in smaller type.
#[derive(Clone, Default)]
pub(super) struct Text {
    pub main: String,
    pub detail: String,
    pub tone: Tone,
}

/// Only ever stresses what the words say, so that nothing is lost without colour.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Tone {
    #[default]
    Plain,
    Muted,
    Caution,
    Alarm,
}

impl Column {
    /// The title with its span, for formats that have one row of titles.
    pub fn full_title(&self) -> String {
        join([&self.span, &self.title], ": ")
    }
}

impl Table {
    /// A title that starts with `>` is that of a column of numbers, which is set flush right.
    pub fn new<T: AsRef<str>>(titles: impl IntoIterator<Item = T>) -> Self {
        let column = |title: T| Column {
            numeric: title.as_ref().starts_with('>'),
            title: title.as_ref().trim_start_matches('>').into(),
            span: String::new(),
        };
        Self {
            columns: titles.into_iter().map(column).collect(),
            ..Self::default()
        }
    }

    /// Each run of columns with the same span. Empty if no column has one.
    pub fn spans(&self) -> Vec<&[Column]> {
        let has_spans = self.columns.iter().any(|column| !column.span.is_empty());
        let runs = self.columns.chunk_by(|a, b| a.span == b.span);
        runs.filter(|_| has_spans).collect()
    }

    /// Does nothing for an empty title.
    pub fn group(&mut self, title: String) {
        if !title.is_empty() {
            self.rows.push(Row::Group(title));
        }
    }

    /// Cells that are left out at the end stay empty.
    pub fn push(&mut self, cells: impl IntoIterator<Item = Text>) {
        let mut cells: Vec<Text> = cells.into_iter().collect();
        assert!(
            cells.len() <= self.columns.len(),
            "a row is wider than its table"
        );
        cells.resize_with(self.columns.len(), Text::default);
        self.rows.push(Row::Cells(cells));
    }

    pub fn cells(&self) -> impl Iterator<Item = &[Text]> {
        self.rows.iter().filter_map(|row| match row {
            Row::Cells(cells) => Some(&cells[..]),
            Row::Group(_) => None,
        })
    }

    /// Drops the columns in which no row says anything.
    pub fn finish(mut self) -> Self {
        for index in (0..self.columns.len()).rev() {
            if self.cells().all(|cells| cells[index].main.is_empty()) {
                self.columns.remove(index);
                for row in &mut self.rows {
                    if let Row::Cells(cells) = row {
                        cells.remove(index);
                    }
                }
            }
        }
        self
    }
}

impl Text {
    pub fn new(main: impl Into<String>) -> Self {
        Self {
            main: main.into(),
            ..Self::default()
        }
    }

    pub fn muted(main: impl Into<String>) -> Self {
        Self::new(main).tone(Tone::Muted)
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self {
            detail: detail.into(),
            ..self
        }
    }

    /// The main words, with the detail in brackets.
    pub fn joined(&self) -> String {
        match self.detail.as_str() {
            "" => self.main.clone(),
            detail => format!("{} ({detail})", self.main),
        }
    }

    pub fn tone(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }
}
