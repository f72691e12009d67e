//! Shapes and text in SVG. All text is escaped here.

use std::fmt::{self, Write};

use crate::report::text::{printable, wrap};

pub(super) const INK: &str = "#1c2127";
pub(super) const GREY: &str = "#5f6b7a";
pub(super) const GRID: &str = "#e4e8ec";

/// Okabe and Ito's hues, which stay distinct under the common kinds of colour blindness.
const COLOURS: [&str; 7] = [
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", INK,
];
const DASHES: [&str; 5] = ["none", "7 3", "2 2", "9 3 2 3", "4 4"];
/// Outlines around a point: circle, square, triangle, diamond, cross and upturned triangle.
const MARKERS: [&str; 6] = [
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "m-3.5-3.5h7v7h-7z",
    "m0-5l4.5 8h-9z",
    "m0-5l5 5l-5 5l-5-5z",
    "m-4-4l8 8m0-8l-8 8",
    "m0 5l4.5-8h-9z",
];

/// Fonts with the same metrics, so that the estimate of a text's width holds everywhere.
const FONTS: &str = "Helvetica,Arial,'Liberation Sans',sans-serif";
const MEAN_LETTER_WIDTH: f64 = 0.53;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Style {
    colour: &'static str,
    dash: &'static str,
    marker: &'static str,
}

impl Style {
    /// The three lists have lengths without a common factor. So of the first 30 styles any two
    /// differ in dash or marker, and can be told apart without colour.
    pub fn nth(index: usize) -> Self {
        Self {
            colour: COLOURS[index % COLOURS.len()],
            dash: DASHES[index % DASHES.len()],
            marker: MARKERS[index % MARKERS.len()],
        }
    }

    pub(super) fn solid(self) -> Self {
        Self {
            dash: DASHES[0],
            ..self
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Font {
    pub size: f64,
    pub colour: &'static str,
    pub bold: bool,
}

impl Font {
    pub const LABEL: Self = Self {
        size: 12.0,
        colour: INK,
        bold: false,
    };
    pub const STRONG: Self = Self {
        bold: true,
        ..Self::LABEL
    };
    pub const TITLE: Self = Self {
        size: 17.0,
        ..Self::STRONG
    };
    pub const QUIET: Self = Self {
        size: 11.0,
        colour: GREY,
        bold: false,
    };

    pub fn line_height(self) -> f64 {
        (self.size * 1.3).round()
    }

    fn letter_width(self) -> f64 {
        self.size * MEAN_LETTER_WIDTH * if self.bold { 1.07 } else { 1.0 }
    }

    pub fn wrap(self, text: &str, width: f64) -> Vec<String> {
        wrap(text, (width / self.letter_width() + 0.01) as usize)
    }
}

pub(super) fn text_width(text: &str, font: Font) -> f64 {
    text.chars().count() as f64 * font.letter_width()
}

#[derive(Clone, Copy)]
pub(super) enum Anchor {
    Start,
    Middle,
    End,
}

/// A drawing. It displays as an `<svg>` element.
pub struct Svg {
    pub(super) width: f64,
    pub(super) height: f64,
    /// For screen readers. Without one the drawing counts as decoration.
    pub(super) description: String,
    body: String,
}

/// A coordinate to a tenth of a pixel, in as few characters as that takes.
struct Px(f64);

impl fmt::Display for Px {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", (self.0 * 10.0).round() / 10.0)
    }
}

impl Svg {
    pub(super) fn new(width: f64, height: f64) -> Self {
        Self {
            width,
            height,
            description: String::new(),
            body: String::new(),
        }
    }

    fn add(&mut self, element: fmt::Arguments) {
        self.body
            .write_fmt(element)
            .expect("a String takes every write");
    }

    pub(super) fn place(&mut self, x: f64, y: f64, part: &Self) {
        self.add(format_args!(
            r#"<g transform="translate({} {})">{}</g>"#,
            Px(x),
            Px(y),
            part.body
        ));
    }

    pub(super) fn rule(&mut self, from: (f64, f64), to: (f64, f64), colour: &str) {
        let path = path(&[from, to]);
        self.add(format_args!(r#"<path d="{path}" stroke="{colour}"/>"#));
    }

    pub(super) fn line(&mut self, points: &[(f64, f64)], style: Style) {
        let dash = format!(r#" stroke-dasharray="{}""#, style.dash);
        self.stroke(&path(points), style, &dash);
    }

    /// Hollow, so that one does not hide another in the same place.
    pub(super) fn marker(&mut self, at: (f64, f64), style: Style) {
        self.stroke(&(path(&[at]) + style.marker), style, "");
    }

    fn stroke(&mut self, path: &str, Style { colour, .. }: Style, more: &str) {
        self.add(format_args!(
            r#"<path d="{path}" fill="none" stroke="{colour}" stroke-width="1.6"{more}/>"#
        ));
    }

    /// `y` is the middle of the line.
    pub(super) fn text(&mut self, x: f64, y: f64, text: &str, font: Font, anchor: Anchor) {
        let anchor = match anchor {
            Anchor::Start => "",
            Anchor::Middle => r#" text-anchor="middle""#,
            Anchor::End => r#" text-anchor="end""#,
        };
        let weight = if font.bold {
            r#" font-weight="700""#
        } else {
            ""
        };
        let (x, y, Font { size, colour, .. }) = (Px(x), Px(y + font.size * 0.35), font);
        self.add(format_args!(
            r#"<text x="{x}" y="{y}" font-size="{size}" fill="{colour}"{weight}{anchor}>{}</text>"#,
            escape(text)
        ));
    }

    /// Sets `text` from `top` down, and returns the height that it took.
    pub(super) fn paragraph(
        &mut self,
        x: f64,
        top: f64,
        width: f64,
        text: &str,
        font: Font,
    ) -> f64 {
        let lines = font.wrap(text, width);
        for (index, line) in lines.iter().enumerate() {
            self.text(
                x,
                top + (index as f64 + 0.5) * font.line_height(),
                line,
                font,
                Anchor::Start,
            );
        }
        lines.len() as f64 * font.line_height()
    }

    pub(super) fn on_white(mut self) -> Self {
        self.body
            .insert_str(0, r##"<rect width="100%" height="100%" fill="#fff"/>"##);
        self
    }
}

impl fmt::Display for Svg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (width, height) = (self.width.ceil(), self.height.ceil());
        write!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" "#
        )?;
        write!(
            f,
            r#"viewBox="0 0 {width} {height}" font-family="{FONTS}" stroke-linejoin="round" "#
        )?;
        match self.description.as_str() {
            "" => write!(f, r#"aria-hidden="true">"#)?,
            words => write!(f, r#"role="img" aria-label="{}">"#, escape(words))?,
        }
        write!(f, "{}</svg>", self.body)
    }
}

fn path(points: &[(f64, f64)]) -> String {
    let pairs = points.iter().map(|&(x, y)| format!("{} {}", Px(x), Px(y)));
    format!("M{}", pairs.collect::<Vec<_>>().join(" "))
}

fn escape(text: &str) -> String {
    let text = printable(text).replace('&', "&amp;");
    text.replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thirty_lines_differ_even_in_black_and_white() {
        let looks = (0..30).map(Style::nth).map(|s| (s.dash, s.marker));
        assert_eq!(std::collections::BTreeSet::from_iter(looks).len(), 30);
    }
}
