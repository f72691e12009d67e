//! Shapes and text in SVG. All text is escaped here.

use std::fmt::{self, Write};

use crate::report::document::{printable, wrap};

/// The hues are Okabe and Ito's, which stay distinct under the common kinds of colour blindness.
pub(in crate::report) mod palette {
    pub const BLUE: &str = "#0072b2";
    pub const SKY: &str = "#56b4e9";
    pub const GREEN: &str = "#009e73";
    pub const ORANGE: &str = "#e69f00";
    pub const VERMILION: &str = "#d55e00";
    /// Vermilion, dark enough for text.
    pub const RUST: &str = "#b34700";
    pub const INK: &str = "#1c2127";
    pub const GREY: &str = "#5f6b7a";
    pub const SILVER: &str = "#b4bcc6";
    pub const GRID: &str = "#e4e8ec";
    pub const WHITE: &str = "#fff";
}

/// Fonts with the same metrics, so that the estimate of a text's width holds everywhere.
const FONTS: &str = "Helvetica,Arial,'Liberation Sans',sans-serif";
const MEAN_LETTER_WIDTH: f64 = 0.53;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::report) struct Style {
    pub colour: &'static str,
    pub dash: Dash,
    /// Says what the colour says, for readers without colour.
    pub shape: Shape,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::report) enum Dash {
    Solid,
    Dashed,
    Dotted,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::report) enum Shape {
    None,
    Circle,
    Square,
    Triangle,
}

impl Style {
    pub const fn grey(self) -> Self {
        Self {
            colour: palette::SILVER,
            ..self
        }
    }

    pub const fn plain(colour: &'static str) -> Self {
        Self {
            colour,
            dash: Dash::Solid,
            shape: Shape::None,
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
        colour: palette::INK,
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
    pub const VALUE: Self = Self {
        size: 11.0,
        ..Self::LABEL
    };
    pub const QUIET: Self = Self {
        colour: palette::GREY,
        ..Self::VALUE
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
pub(in crate::report) struct Canvas {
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

impl Canvas {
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

    /// Gives what `draw` draws a tooltip.
    pub(super) fn titled(&mut self, title: &str, draw: impl FnOnce(&mut Self)) {
        self.add(format_args!("<g><title>{}</title>", escape(title)));
        draw(self);
        self.body += "</g>";
    }

    pub(super) fn faded(&mut self, opacity: f64, draw: impl FnOnce(&mut Self)) {
        self.add(format_args!(r#"<g opacity="{opacity}">"#));
        draw(self);
        self.body += "</g>";
    }

    pub(super) fn rect(&mut self, x: f64, y: f64, width: f64, height: f64, fill: &str) {
        let [x, y, width, height] = [x, y, width.max(0.0), height.max(0.0)].map(Px);
        self.add(format_args!(
            r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{fill}"/>"#
        ));
    }

    pub(super) fn rule(&mut self, from: (f64, f64), to: (f64, f64), colour: &'static str) {
        self.line(&[from, to], Style::plain(colour), 1.0);
    }

    pub(super) fn line(&mut self, points: &[(f64, f64)], style: Style, width: f64) {
        if points.len() < 2 {
            return;
        }
        let dash = match style.dash {
            Dash::Solid => "",
            Dash::Dashed => r#" stroke-dasharray="6 3""#,
            Dash::Dotted => r#" stroke-dasharray="2 2""#,
        };
        let (path, colour) = (path(points), style.colour);
        self.add(format_args!(
            r#"<path d="{path}" fill="none" stroke="{colour}" stroke-width="{width}"{dash}/>"#
        ));
    }

    pub(super) fn polygon(&mut self, points: &[(f64, f64)], fill: &str) {
        self.add(format_args!(
            r#"<path d="{}Z" fill="{fill}"/>"#,
            path(points)
        ));
    }

    pub(super) fn marker(&mut self, x: f64, y: f64, style: Style, hollow: bool) {
        let outline = match style.shape {
            Shape::None => return,
            Shape::Circle => "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0",
            Shape::Square => "m-2.6-2.6h5.2v5.2h-5.2",
            Shape::Triangle => "m0-3.4l3.3 5.8h-6.6",
        };
        let (x, y, colour) = (Px(x), Px(y), style.colour);
        let fill = if hollow { palette::WHITE } else { colour };
        self.add(format_args!(
            r#"<path d="M{x} {y}{outline}z" fill="{fill}" stroke="{colour}" stroke-width="1.3"/>"#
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

impl fmt::Display for Canvas {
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
