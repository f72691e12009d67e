//! A report's content, apart from its format. All strings are plain text; each format escapes them.

use super::chart::Figure;

pub(super) struct Document {
    pub title: String,
    pub subtitle: String,
    pub sections: Vec<Section>,
}

pub(super) struct Section {
    pub anchor: &'static str,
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
    /// Detail that a page shows on request. Folds do not nest.
    Fold(String, Vec<Block>),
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
    pub numeric: bool,
}

pub(super) enum Row {
    /// Names what the rows below have in common.
    Group(Text),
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

impl Document {
    pub fn figures(&self) -> impl Iterator<Item = &Figure> {
        let blocks = self.sections.iter().flat_map(|section| &section.blocks);
        blocks
            .flat_map(Block::unfolded)
            .filter_map(|block| match block {
                Block::Figure(figure) => Some(figure),
                _ => None,
            })
    }
}

impl Block {
    /// Whether this is a table with `sign` in some cell's main words.
    pub fn shows(&self, sign: &str) -> bool {
        matches!(self, Self::Table(table) if table.cells().flatten().any(|text| text.main.contains(sign)))
    }

    /// A fold's content, or else the block itself.
    pub fn unfolded(&self) -> &[Self] {
        match self {
            Self::Fold(_, blocks) => blocks,
            block => std::slice::from_ref(block),
        }
    }
}

impl Table {
    /// A title that starts with `>` is that of a column of numbers, which is set flush right.
    pub fn new<T: AsRef<str>>(titles: impl IntoIterator<Item = T>) -> Self {
        let column = |title: T| Column {
            numeric: title.as_ref().starts_with('>'),
            title: title.as_ref().trim_start_matches('>').into(),
        };
        Self {
            columns: titles.into_iter().map(column).collect(),
            ..Self::default()
        }
    }

    /// Does nothing for an empty title.
    pub fn group(&mut self, title: Text) {
        if !title.main.is_empty() {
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
    pub fn finish(mut self) -> Block {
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
        Block::Table(self)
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

/// `text` with spaces for control characters, which would break lines, steer a terminal, reorder
/// the text around them or make XML invalid.
pub(super) fn printable(text: &str) -> String {
    let steers = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    text.replace(steers, " ")
}

/// `text` with no-break spaces in its short phrases, so that a line ends at a comma.
pub(super) fn unbroken(text: &str) -> String {
    const SHORT: usize = 18;
    let phrase = |words: &str| {
        if words.len() <= SHORT {
            words.replace(' ', "\u{a0}")
        } else {
            words.into()
        }
    };
    text.split(", ")
        .map(phrase)
        .collect::<Vec<String>>()
        .join(", ")
}

/// Breaks `text` into lines of at most `width` characters, between words where it can.
pub(super) fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_ascii_whitespace() {
        let letters: Vec<char> = word.chars().collect();
        for piece in letters.chunks(width.max(1)) {
            match lines.last_mut() {
                Some(line) if line.chars().count() + 1 + piece.len() <= width => {
                    line.push(' ');
                    line.extend(piece);
                }
                _ => lines.push(piece.iter().collect()),
            }
        }
    }
    lines
}
