//! Static SVG charts. They use no script and no style sheet, so they look the same in the page,
//! in a README and in print.

mod axis;
mod canvas;
mod plot;
mod rows;
mod timeline;

pub(super) use axis::Axis;
pub(super) use canvas::{Canvas, Dash, Shape, Style, palette};
pub(super) use plot::{Plot, Point, Series};
pub(super) use rows::{Mark, RowChart};
pub(super) use timeline::{TimelineAxes, timeline, timeline_legend};

use super::{CHARTS_DIR, GENERATED_MARK};
use canvas::{Anchor, Font, text_width};

/// Narrow enough to be read on a phone. A wide screen shows two side by side.
const PANEL_WIDTH: f64 = 400.0;

pub(super) struct Figure {
    /// Of its file.
    pub name: String,
    pub title: String,
    /// What is shown, and under which conditions.
    pub caption: String,
    pub legend: Vec<Key>,
    pub body: Body,
}

pub(super) enum Body {
    /// Small charts on shared axes.
    Panels(Vec<Canvas>),
    /// One chart, laid out for a wide and for a narrow screen.
    Sheet { wide: Canvas, narrow: Canvas },
}

/// One entry of a legend.
pub(super) struct Key {
    pub swatch: Canvas,
    pub label: String,
}

impl Key {
    const WIDTH: f64 = 28.0;
    const HEIGHT: f64 = 12.0;

    fn drawn(label: &str, draw: impl FnOnce(&mut Canvas)) -> Self {
        let mut swatch = Canvas::new(Self::WIDTH, Self::HEIGHT);
        draw(&mut swatch);
        Self {
            swatch,
            label: label.into(),
        }
    }

    pub fn line(label: &str, style: Style) -> Self {
        Self::drawn(label, |swatch| {
            swatch.line(&[(0.0, 6.0), (Self::WIDTH, 6.0)], style, 1.6);
            swatch.marker(14.0, 6.0, style, false);
        })
    }

    pub fn fill(label: &str, colour: &'static str) -> Self {
        Self::drawn(label, |swatch| swatch.rect(12.0, 1.0, 16.0, 10.0, colour))
    }
}

impl Figure {
    /// Relative to the run's folder.
    pub fn path(&self) -> String {
        format!("{CHARTS_DIR}/{}.svg", self.name)
    }

    /// The figure as a file of its own, on white, with its title, legend and caption.
    pub fn standalone(&self) -> String {
        const MARGIN: f64 = 20.0;
        const GAP: f64 = 16.0;
        let parts: Vec<&Canvas> = match &self.body {
            Body::Panels(panels) => panels.iter().collect(),
            Body::Sheet { wide, .. } => vec![wide],
        };
        let width = match &self.body {
            Body::Panels(_) => 2.0 * PANEL_WIDTH + GAP,
            Body::Sheet { wide, .. } => wide.width,
        };
        let mut page = Canvas::new(width + 2.0 * MARGIN, 0.0);
        let mut y = MARGIN + page.paragraph(MARGIN, MARGIN, width, &self.title, Font::TITLE) + 8.0;

        let mut x = MARGIN;
        for key in &self.legend {
            let length = Key::WIDTH + 6.0 + text_width(&key.label, Font::LABEL);
            if x > MARGIN && x + length > MARGIN + width {
                (x, y) = (MARGIN, y + 18.0);
            }
            page.place(x, y, &key.swatch);
            page.text(
                x + Key::WIDTH + 6.0,
                y + 6.0,
                &key.label,
                Font::LABEL,
                Anchor::Start,
            );
            x += length + GAP;
        }
        y += if self.legend.is_empty() { 0.0 } else { 24.0 };

        for pair in parts.chunks(2) {
            for (column, part) in pair.iter().enumerate() {
                page.place(MARGIN + column as f64 * (PANEL_WIDTH + GAP), y, part);
            }
            y += pair.iter().map(|part| part.height).fold(0.0, f64::max) + GAP / 2.0;
        }
        page.height = y + page.paragraph(MARGIN, y, width, &self.caption, Font::QUIET) + MARGIN;
        page.description = self.title.clone();
        format!("<!-- {GENERATED_MARK} -->\n{}\n", page.on_white())
    }
}
