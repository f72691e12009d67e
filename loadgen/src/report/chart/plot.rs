//! Lines and points over two axes.

use super::axis::Axis;
use super::svg::{Anchor, Font, GREY, GRID, Style, Svg, text_width};

/// Narrow enough to be read on a phone. A wide screen shows two side by side.
pub(super) const PLOT_WIDTH: f64 = 400.0;
const HEIGHT: f64 = 150.0;
const LEFT: f64 = 48.0;
const RIGHT: f64 = PLOT_WIDTH - 24.0;
/// Markers on a line, so that it can be matched with the legend without colour.
const MARKERS_PER_LINE: usize = 5;
/// Events are named in this many lines above the plot. One that finds no room is only marked.
const EVENT_LINES: usize = 4;

pub struct Plot {
    /// Says what the vertical axis shows.
    pub title: String,
    /// What the horizontal axis shows, unless its ticks say so.
    pub x_title: &'static str,
    pub x: Axis,
    pub y: Axis,
    pub series: Vec<Series>,
    /// Positions on the horizontal axis, and what happened there.
    pub events: Vec<(f64, String)>,
}

pub struct Series {
    pub name: String,
    pub style: Style,
    pub points: Vec<Point>,
}

#[derive(Clone, Copy)]
pub struct Point {
    pub x: f64,
    /// `None` leaves a gap in the line.
    pub y: Option<f64>,
    /// The two ends of an error bar.
    pub whisker: Option<[(f64, f64); 2]>,
}

impl Point {
    /// A latency of zero means that there was no sample.
    pub fn latency(x: f64, us: f64) -> Self {
        Self {
            x,
            y: (us > 0.0).then_some(us),
            whisker: None,
        }
    }
}

impl Series {
    /// Every place that the axes must hold.
    pub fn extent(all: &[Self]) -> impl Iterator<Item = (f64, f64)> {
        let points = all.iter().flat_map(|series| &series.points);
        points.flat_map(|point| {
            let own = (point.x, point.y.unwrap_or(0.0));
            [own].into_iter().chain(point.whisker.into_iter().flatten())
        })
    }
}

impl Plot {
    pub(super) fn draw(&self) -> Svg {
        let mut svg = Svg::new(PLOT_WIDTH, 0.0);
        svg.description = self.title.clone();
        let title_end = svg.paragraph(0.0, 0.0, PLOT_WIDTH, &self.title, Font::STRONG);
        let labels = self.event_labels();
        let lines = labels
            .iter()
            .filter_map(|label| Some(label.line? + 1))
            .max();
        let line_height = Font::QUIET.line_height();
        let top = title_end + lines.unwrap_or(0) as f64 * line_height + 12.0;
        let bottom = top + HEIGHT;
        let place = |(x, y)| (self.x.place(x, LEFT, RIGHT), self.y.place(y, bottom, top));

        for (x, label) in self.x.marks(LEFT, RIGHT, 40.0) {
            svg.rule((x, top), (x, bottom), GRID);
            if let Some(label) = label {
                svg.text(x, bottom + 14.0, label, Font::QUIET, Anchor::Middle);
            }
        }
        for (y, label) in self.y.marks(bottom, top, 13.0) {
            svg.rule((LEFT, y), (RIGHT, y), GRID);
            if let Some(label) = label {
                svg.text(LEFT - 7.0, y, label, Font::QUIET, Anchor::End);
            }
        }
        svg.height = bottom + 26.0;
        if !self.x_title.is_empty() {
            let middle = (LEFT + RIGHT) / 2.0;
            svg.text(
                middle,
                svg.height + 4.0,
                self.x_title,
                Font::QUIET,
                Anchor::Middle,
            );
            svg.height += 14.0;
        }
        for label in labels {
            svg.rule((label.at, top - 6.0), (label.at, bottom), GREY);
            if let Some(line) = label.line {
                let y = title_end + (line as f64 + 0.7) * line_height;
                svg.text(label.from, y, label.text, Font::QUIET, Anchor::Start);
            }
        }
        for (index, Series { points, style, .. }) in self.series.iter().enumerate() {
            for [from, to] in points.iter().filter_map(|point| point.whisker) {
                svg.line(&[place(from), place(to)], style.solid());
            }
            // Each line starts its markers elsewhere, so that those of close lines do not pile up.
            let step = (points.len() / MARKERS_PER_LINE).max(1);
            for stretch in points.split(|point| point.y.is_none()) {
                let placed =
                    Vec::from_iter(stretch.iter().filter_map(|p| Some(place((p.x, p.y?)))));
                if placed.len() > 1 {
                    svg.line(&placed, *style);
                }
                let first = index % step.min(placed.len()).max(1);
                for &at in placed.iter().skip(first).step_by(step) {
                    svg.marker(at, *style);
                }
            }
        }
        svg
    }

    fn event_labels(&self) -> Vec<EventLabel<'_>> {
        let mut ends = [0.0; EVENT_LINES];
        let mut labels = Vec::new();
        for (x, text) in &self.events {
            let (at, width) = (self.x.place(*x, LEFT, RIGHT), text_width(text, Font::QUIET));
            let from = at.min(PLOT_WIDTH - 4.0 - width);
            let line = ends.iter().position(|&end| end <= from);
            if let Some(line) = line {
                ends[line] = from + width + 6.0;
            }
            labels.push(EventLabel {
                at,
                from,
                line,
                text,
            });
        }
        labels
    }
}

struct EventLabel<'a> {
    at: f64,
    from: f64,
    line: Option<usize>,
    text: &'a str,
}
