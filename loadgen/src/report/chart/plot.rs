//! Lines over two axes.

use super::canvas::{Anchor, Font};
use super::{Axis, Canvas, Dash, PANEL_WIDTH, Style, palette};

const HEIGHT: f64 = 170.0;
pub(super) const LEFT: f64 = 48.0;
pub(super) const RIGHT: f64 = PANEL_WIDTH - 24.0;

pub(in crate::report) struct Plot {
    pub title: String,
    /// What the vertical axis shows.
    pub quantity: &'static str,
    /// What the horizontal axis shows, unless its ticks say so.
    pub along: &'static str,
    pub series: Vec<Series>,
    /// Levels to be held, drawn across the plot.
    pub limits: Vec<f64>,
}

pub(in crate::report) struct Series {
    pub name: String,
    pub style: Style,
    pub points: Vec<Point>,
}

#[derive(Clone, Copy, Default)]
pub(in crate::report) struct Point {
    pub x: f64,
    /// Zero leaves a gap in the line.
    pub y: f64,
    pub marked: bool,
    /// Drawn faint or hollow.
    pub doubtful: bool,
    pub interval: Option<(f64, f64)>,
}

/// A rectangle of the canvas and the axes that span it.
pub(super) struct Frame<'a> {
    pub x: &'a Axis,
    pub y: &'a Axis,
    pub top: f64,
    pub bottom: f64,
}

impl Plot {
    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.series.iter().flat_map(|series| &series.points)
    }

    /// Everything that the vertical axis must hold.
    pub fn levels(&self) -> impl Iterator<Item = f64> {
        let with_interval = |point: &Point| {
            let (low, high) = point.interval.unwrap_or((point.y, point.y));
            [point.y, low, high]
        };
        self.points()
            .flat_map(with_interval)
            .chain(self.limits.iter().copied())
    }

    pub fn draw(&self, x: &Axis, y: &Axis) -> Canvas {
        let mut canvas = Canvas::new(PANEL_WIDTH, 0.0);
        canvas.description = format!("{} {}", self.quantity, self.title);
        let mut top = canvas.paragraph(0.0, 0.0, PANEL_WIDTH, &self.title, Font::STRONG);
        top += canvas.paragraph(0.0, top, PANEL_WIDTH, self.quantity, Font::QUIET) + 10.0;
        let frame = Frame {
            x,
            y,
            top,
            bottom: top + HEIGHT,
        };
        frame.grid(&mut canvas);
        frame.label_x(&mut canvas);
        canvas.height = frame.bottom + 24.0;
        if !self.along.is_empty() {
            canvas.text(
                (LEFT + RIGHT) / 2.0,
                canvas.height + 3.0,
                self.along,
                Font::QUIET,
                Anchor::Middle,
            );
            canvas.height += 14.0;
        }
        for &limit in &self.limits {
            let (_, level) = frame.place(0.0, limit);
            let style = Style {
                dash: Dash::Dotted,
                ..Style::plain(palette::INK)
            };
            canvas.line(&[(LEFT, level), (RIGHT, level)], style, 1.0);
            canvas.text(
                LEFT + 4.0,
                level - 8.0,
                "target",
                Font::QUIET,
                Anchor::Start,
            );
        }
        for series in &self.series {
            canvas.titled(&series.name, |canvas| frame.series(canvas, series));
        }
        if self.points().all(|point| point.y <= 0.0) {
            let (x, y) = ((LEFT + RIGHT) / 2.0, top + HEIGHT / 2.0);
            canvas.text(x, y, "no samples", Font::QUIET, Anchor::Middle);
        }
        canvas
    }
}

impl Frame<'_> {
    pub fn place(&self, x: f64, y: f64) -> (f64, f64) {
        (
            self.x.place(x, LEFT, RIGHT),
            self.y.place(y, self.bottom, self.top),
        )
    }

    pub fn grid(&self, canvas: &mut Canvas) {
        for (x, _) in self.x.marks(LEFT, RIGHT, 0.0) {
            canvas.rule((x, self.top), (x, self.bottom), palette::GRID);
        }
        for (y, label) in self.y.marks(self.bottom, self.top, 13.0) {
            canvas.rule((LEFT, y), (RIGHT, y), palette::GRID);
            if let Some(label) = label {
                canvas.text(LEFT - 6.0, y, label, Font::QUIET, Anchor::End);
            }
        }
        canvas.rule((LEFT, self.bottom), (RIGHT, self.bottom), palette::SILVER);
    }

    pub fn label_x(&self, canvas: &mut Canvas) {
        for (x, label) in self.x.marks(LEFT, RIGHT, 38.0) {
            if let Some(label) = label {
                canvas.text(x, self.bottom + 12.0, label, Font::QUIET, Anchor::Middle);
            }
        }
    }

    pub fn series(&self, canvas: &mut Canvas, Series { points, style, .. }: &Series) {
        let place = |points: &[Point]| -> Vec<_> {
            points
                .iter()
                .map(|point| self.place(point.x, point.y))
                .collect()
        };
        for stretch in points.split(|point| point.y <= 0.0) {
            let sure = stretch
                .iter()
                .rposition(|point| !point.doubtful)
                .map_or(0, |last| last + 1);
            canvas.line(&place(&stretch[..sure]), *style, 1.5);
            if sure < stretch.len() {
                let rest = place(&stretch[sure.saturating_sub(1)..]);
                canvas.faded(0.35, |canvas| canvas.line(&rest, *style, 1.5));
            }
            for point in stretch {
                let (x, y) = self.place(point.x, point.y);
                if let Some((low, high)) = point.interval {
                    canvas.rule(
                        self.place(point.x, low),
                        self.place(point.x, high),
                        style.colour,
                    );
                }
                if point.marked {
                    canvas.marker(x, y, *style, point.doubtful);
                } else if stretch.len() == 1 {
                    canvas.rect(x - 1.2, y - 1.2, 2.4, 2.4, style.colour);
                }
            }
        }
    }
}
