//! Charts with one labelled row for each setting, and a column for each figure.

use super::canvas::{Anchor, Font, text_width};
use super::{Axis, Body, Canvas, Dash, Style, palette};
use crate::report::document::{Text, Tone, unbroken};
use crate::results::units::micros;

/// Narrow enough to keep its type size in a README. Long labels or many columns take more.
const WIDE: f64 = 790.0;
const WIDEST: f64 = 920.0;
const NARROW: f64 = 360.0;
const WIDEST_LABEL: f64 = 240.0;
const ROW_HEIGHT: f64 = 23.0;
const BAR_HEIGHT: f64 = 12.0;
const COLUMN_GAP: f64 = 20.0;
/// Kept free beside the marks for their figures.
const FIGURE_ROOM: f64 = 46.0;

#[derive(Default)]
pub(in crate::report) struct RowChart {
    columns: Vec<Column>,
    rows: Vec<Row>,
}

struct Column {
    title: String,
    subtitle: String,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Marks,
    /// Its bars are microseconds, and not counts.
    Times,
    /// It holds only words, and so is narrower.
    Words,
}

struct Row {
    group: String,
    label: String,
    style: Style,
    marks: Vec<Mark>,
}

pub(in crate::report) enum Mark {
    /// From the median to p99, on a logarithmic axis that all columns share.
    Spread {
        p50: f64,
        p99: f64,
    },
    Bar {
        value: f64,
        interval: Option<(f64, f64)>,
        label: String,
    },
    /// A bar in the colour of damage, whatever the row's.
    Harm {
        value: f64,
        label: String,
    },
    /// Parts of a whole, each with its colour.
    Shares {
        parts: Vec<(f64, &'static str)>,
        label: String,
    },
    Words(Text),
}

impl RowChart {
    pub fn column(&mut self, title: &str, subtitle: &str) {
        self.add_column(title, subtitle, Kind::Marks);
    }

    /// A column whose bars are microseconds.
    pub fn timed_column(&mut self, title: &str, subtitle: &str) {
        self.add_column(title, subtitle, Kind::Times);
    }

    pub fn text_column(&mut self, title: &str, subtitle: &str) {
        self.add_column(title, subtitle, Kind::Words);
    }

    fn add_column(&mut self, title: &str, subtitle: &str, kind: Kind) {
        self.columns.push(Column {
            title: title.into(),
            subtitle: subtitle.into(),
            kind,
        });
    }

    /// One mark for each column. Consecutive rows of one `group` stand under one heading.
    pub fn row(&mut self, group: String, label: String, style: Style, marks: Vec<Mark>) {
        assert_eq!(
            marks.len(),
            self.columns.len(),
            "a row has one mark for each column"
        );
        self.rows.push(Row {
            group,
            label: unbroken(&label),
            style,
            marks,
        });
    }

    pub fn draw(&self) -> Body {
        let all: Vec<usize> = (0..self.columns.len()).collect();
        let wanted = self.label_width(WIDEST_LABEL) + 215.0 * all.len() as f64;
        let mut wide = self.block(&all, wanted.clamp(WIDE, WIDEST), WIDEST_LABEL);
        let mut narrow = Canvas::new(NARROW, 0.0);
        for column in all {
            let block = self.block(&[column], NARROW, 120.0);
            narrow.place(0.0, narrow.height, &block);
            narrow.height += block.height + 12.0;
        }
        let titles: Vec<_> = self
            .columns
            .iter()
            .map(|column| column.title.as_str())
            .collect();
        wide.description = format!("{}, for each setting", titles.join(", "));
        narrow.description = wide.description.clone();
        Body::Sheet { wide, narrow }
    }

    fn label_width(&self, limit: f64) -> f64 {
        let widths = self
            .rows
            .iter()
            .map(|row| text_width(&row.label, Font::LABEL));
        widths.fold(50.0, f64::max).min(limit)
    }

    fn block(&self, columns: &[usize], width: f64, widest_label: f64) -> Canvas {
        let label_width = self.label_width(widest_label);
        let weight = |&column: &usize| {
            if self.columns[column].kind == Kind::Words {
                0.8
            } else {
                1.0
            }
        };
        let pitch = (width - label_width) / columns.iter().map(weight).sum::<f64>();
        let mut right = label_width;
        let lanes = columns.iter().map(|column| {
            let left = right + COLUMN_GAP;
            right += weight(column) * pitch;
            self.lane(*column, left, right)
        });
        let lanes: Vec<Lane> = lanes.collect();

        let mut canvas = Canvas::new(width, 0.0);
        let headings = lanes.iter().map(|lane| {
            let Column {
                title, subtitle, ..
            } = &self.columns[lane.column];
            let left = if lanes.len() == 1 && width < WIDE {
                0.0
            } else {
                lane.left
            };
            let height = canvas.paragraph(left, 0.0, lane.right - left, title, Font::STRONG);
            height + canvas.paragraph(left, height, lane.right - left, subtitle, Font::QUIET)
        });
        let mut y = headings.fold(0.0, f64::max) + 4.0;

        for group in self.rows.chunk_by(|a, b| a.group == b.group) {
            canvas.rule((0.0, y), (width, y), palette::SILVER);
            y += 5.0;
            y += canvas.paragraph(0.0, y, width, &group[0].group, Font::STRONG);
            let mut rows = Canvas::new(width, 0.0);
            for row in group {
                let lines = Font::LABEL.wrap(&row.label, label_width).len() as f64;
                let text_height = lines * Font::LABEL.line_height();
                let words = lanes
                    .iter()
                    .map(|lane| lane.text_height(&row.marks[lane.column]));
                let height = (words.fold(text_height, f64::max) + 6.0).max(ROW_HEIGHT);
                let middle = rows.height + height / 2.0;
                rows.paragraph(
                    0.0,
                    middle - text_height / 2.0,
                    label_width,
                    &row.label,
                    Font::LABEL,
                );
                for lane in &lanes {
                    lane.draw(&mut rows, middle, row.style, &row.marks[lane.column]);
                }
                rows.height += height;
            }
            for (x, _) in lanes.iter().flat_map(Lane::ticks) {
                canvas.rule((x, y), (x, y + rows.height), palette::GRID);
            }
            canvas.place(0.0, y, &rows);
            y += rows.height + 5.0;
        }

        canvas.rule((0.0, y), (width, y), palette::SILVER);
        for (x, label) in lanes.iter().flat_map(Lane::ticks) {
            if let Some(label) = label {
                canvas.text(x, y + 12.0, label, Font::QUIET, Anchor::Middle);
            }
        }
        canvas.height = y + 22.0;
        canvas
    }

    fn lane(&self, column: usize, left: f64, right: f64) -> Lane {
        let marks = || self.rows.iter().map(|row| &row.marks[column]);
        let spread = |mark: &Mark| match *mark {
            Mark::Spread { p50, p99 } => Some([p50, p99]),
            _ => None,
        };
        let bars: Vec<f64> = marks()
            .filter_map(|mark| match *mark {
                Mark::Harm { value, .. } => Some(value),
                Mark::Bar {
                    value, interval, ..
                } => Some(value.max(interval.unwrap_or_default().1)),
                _ => None,
            })
            .collect();
        let (axis, from) = if marks().any(|mark| spread(mark).is_some()) {
            let spreads = self
                .rows
                .iter()
                .flat_map(|row| &row.marks)
                .filter_map(spread);
            (Some(Axis::latency(spreads.flatten())), left + FIGURE_ROOM)
        } else if bars.is_empty() {
            (None, left)
        } else if self.columns[column].kind == Kind::Times {
            (Some(Axis::time(bars, 4)), left)
        } else {
            (Some(Axis::count(bars, 4)), left)
        };
        Lane {
            column,
            left,
            right,
            from,
            to: right - FIGURE_ROOM,
            axis,
        }
    }
}

/// A column's place on the canvas.
struct Lane {
    column: usize,
    left: f64,
    right: f64,
    /// The ends of the axis.
    from: f64,
    to: f64,
    axis: Option<Axis>,
}

impl Lane {
    fn ticks(&self) -> Vec<(f64, Option<&str>)> {
        self.axis
            .iter()
            .flat_map(|axis| axis.marks(self.from, self.to, 40.0))
            .collect()
    }

    fn place(&self, value: f64) -> f64 {
        self.axis
            .as_ref()
            .map_or(self.from, |axis| axis.place(value, self.from, self.to))
    }

    fn text_height(&self, mark: &Mark) -> f64 {
        let Mark::Words(text) = mark else { return 0.0 };
        let lines = Font::VALUE.wrap(&text.main, self.right - self.left - 4.0);
        lines.len() as f64 * Font::VALUE.line_height()
    }

    fn draw(&self, canvas: &mut Canvas, y: f64, style: Style, mark: &Mark) {
        // A paler fill marks another target, as dashes do on a line.
        let opacity = if style.dash == Dash::Solid { 1.0 } else { 0.45 };
        let top = y - BAR_HEIGHT / 2.0;
        match mark {
            Mark::Spread { p50, p99 } => {
                let (median, tail) = (self.place(*p50), self.place(*p99));
                canvas.faded(opacity, |canvas| {
                    canvas.rect(median, y - 1.25, tail - median, 2.5, style.colour);
                    canvas.rect(tail - 1.0, y - 4.5, 2.0, 9.0, style.colour);
                });
                canvas.marker(median, y, style, style.dash != Dash::Solid);
                canvas.text(median - 8.0, y, &micros(*p50), Font::VALUE, Anchor::End);
                canvas.text(tail + 6.0, y, &micros(*p99), Font::QUIET, Anchor::Start);
            }
            Mark::Bar {
                value,
                interval,
                label,
            } => {
                let mut end = self.place(*value).max(self.from + 1.0);
                canvas.faded(opacity, |c| {
                    c.rect(self.from, top, end - self.from, BAR_HEIGHT, style.colour)
                });
                if let Some((low, high)) = interval {
                    let (low, high) = (self.place(*low), self.place(*high));
                    let whisker = [
                        (low, y - 3.0),
                        (low, y + 3.0),
                        (low, y),
                        (high, y),
                        (high, y - 3.0),
                        (high, y + 3.0),
                    ];
                    canvas.line(&whisker, Style::plain(palette::INK), 1.0);
                    end = end.max(high);
                }
                canvas.text(end + 5.0, y, label, Font::VALUE, Anchor::Start);
            }
            Mark::Harm { value, label } => {
                let bar = Mark::Bar {
                    value: *value,
                    interval: None,
                    label: label.clone(),
                };
                self.draw(
                    canvas,
                    y,
                    Style {
                        colour: palette::VERMILION,
                        ..style
                    },
                    &bar,
                );
            }
            Mark::Shares { parts, label } => {
                let total: f64 = parts.iter().map(|(part, _)| part).sum();
                let mut x = self.from;
                for (part, colour) in parts.iter().filter(|(part, _)| *part > 0.0) {
                    let width = part / total * (self.to - self.from - 4.0);
                    canvas.rect(x, top, (width - 1.0).max(0.5), BAR_HEIGHT, colour);
                    x += width;
                }
                canvas.text(self.right, y, label, Font::VALUE, Anchor::End);
            }
            Mark::Words(text) => {
                let font = match text.tone {
                    Tone::Plain => Font::VALUE,
                    Tone::Muted => Font::QUIET,
                    Tone::Caution | Tone::Alarm => Font {
                        colour: palette::RUST,
                        ..Font::VALUE
                    },
                };
                let top = y - self.text_height(mark) / 2.0;
                canvas.paragraph(
                    self.left + 4.0,
                    top,
                    self.right - self.left - 4.0,
                    &text.main,
                    font,
                );
            }
        }
    }
}
