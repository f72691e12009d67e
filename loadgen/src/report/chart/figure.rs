//! Plots under one title, legend and caption.

use super::plot::{PLOT_WIDTH, Plot};
use super::svg::{Anchor, Font, Svg, text_width};
use crate::report::text::{GENERATED_MARK, slug};

pub const CHARTS_DIR: &str = "charts";

const SWATCH_WIDTH: f64 = 34.0;

pub struct Figure {
    /// Of its file.
    pub name: String,
    pub title: String,
    /// What is shown, and under which conditions.
    pub caption: String,
    /// Left out of the Markdown, which is kept small.
    pub page_only: bool,
    /// A sample of each line, and its name.
    pub legend: Vec<(Svg, String)>,
    pub panels: Vec<Svg>,
}

impl Figure {
    /// `None` if no plot has a point.
    pub fn new(title: String, caption: &str, mut plots: Vec<Plot>) -> Option<Self> {
        plots.retain(|plot| plot.series.iter().any(|series| !series.points.is_empty()));
        let mut legend: Vec<(Svg, String)> = Vec::new();
        for series in plots.iter().flat_map(|plot| &plot.series) {
            if legend.iter().all(|(_, name)| *name != series.name) {
                let mut swatch = Svg::new(SWATCH_WIDTH, 12.0);
                if series.points.len() != 1 {
                    swatch.line(&[(0.0, 6.0), (SWATCH_WIDTH, 6.0)], series.style);
                }
                swatch.marker((SWATCH_WIDTH - 10.0, 6.0), series.style);
                legend.push((swatch, series.name.clone()));
            }
        }
        (!plots.is_empty()).then(|| Self {
            name: slug(&title),
            title,
            caption: caption.into(),
            page_only: false,
            legend,
            panels: plots.iter().map(Plot::draw).collect(),
        })
    }

    /// Relative to the run's folder.
    pub fn path(&self) -> String {
        format!("{CHARTS_DIR}/{}.svg", self.name)
    }

    /// The figure as a file of its own, on white.
    pub fn standalone(&self) -> String {
        const MARGIN: f64 = 20.0;
        const GAP: f64 = 16.0;
        const WIDTH: f64 = 2.0 * PLOT_WIDTH + GAP;
        let mut page = Svg::new(WIDTH + 2.0 * MARGIN, 0.0);
        let mut y = MARGIN + page.paragraph(MARGIN, MARGIN, WIDTH, &self.title, Font::TITLE) + 8.0;

        let mut x = MARGIN;
        for (swatch, name) in &self.legend {
            let name = Font::LABEL.wrap(name, WIDTH - 2.0 * SWATCH_WIDTH);
            let name = name.first().map_or("", String::as_str);
            let length = SWATCH_WIDTH + 6.0 + text_width(name, Font::LABEL);
            if x > MARGIN && x + length > MARGIN + WIDTH {
                (x, y) = (MARGIN, y + 18.0);
            }
            page.place(x, y, swatch);
            page.text(
                x + SWATCH_WIDTH + 6.0,
                y + 6.0,
                name,
                Font::LABEL,
                Anchor::Start,
            );
            x += length + GAP;
        }
        y += 24.0;

        for pair in self.panels.chunks(2) {
            for (column, panel) in pair.iter().enumerate() {
                page.place(MARGIN + column as f64 * (PLOT_WIDTH + GAP), y, panel);
            }
            y += pair.iter().map(|panel| panel.height).fold(0.0, f64::max) + GAP / 2.0;
        }
        page.height = y + page.paragraph(MARGIN, y, WIDTH, &self.caption, Font::QUIET) + MARGIN;
        page.description = self.title.clone();
        format!("<!-- {GENERATED_MARK} -->\n{}\n", page.on_white())
    }
}
