//! The report's charts. A setting has the same style in all of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::words::THIN_SAMPLES;
use crate::report::chart::{Axis, Figure, Plot, Point, Series, Style};
use crate::report::text::{capitalised, join, list};
use crate::report::view::{
    CellView, FAULT_COLUMN, Group, RunView, SettingRow, differing, facets, group_by,
};
use crate::results::{Estimate, EventKind, Facet, Latencies, Measurement, Rate, Timeline};

/// More lines than this cannot be followed by eye.
const LINES_PER_CHART: usize = 9;
const POINTS_PER_NINE: u32 = 8;
const POINTS_OVER_TIME: usize = 120;

fn series(cell: &CellView, points: Vec<Point>) -> Series {
    Series {
        name: cell.setting.clone(),
        style: Style::nth(cell.setting_index),
        points,
    }
}

/// For the first rows that have a latency and have met the same faults.
pub fn cost_against_loss(groups: &[Vec<SettingRow>]) -> Option<Figure> {
    let is_struck = |cell: &&CellView| !cell.setup().fault.is_steady() && cell.summary.repeats > 0;
    let mut rows = Vec::from_iter(groups.first()?.iter().filter(|row| row.healthy().is_some()));
    let faults = |row: &SettingRow| -> Vec<String> {
        let struck = row.faults.iter().copied().filter(is_struck);
        struck.map(|cell| cell.describe(&FAULT_COLUMN)).collect()
    };
    let met = rows.iter().map(|row| faults(row)).max_by_key(Vec::len)?;
    rows.retain(|row| faults(row) == met);
    if met.is_empty() || rows.len() < 2 {
        return None;
    }
    let points = |cost: fn(&SettingRow) -> Option<Estimate>| {
        let point = |row: &&SettingRow| {
            let cost = cost(row)?;
            let struck = row.faults.iter().copied().filter(is_struck);
            let losses = struck.filter_map(|cell| cell.summary.intervals.lost_ms.as_ref());
            let means = losses.map(|ms| ms.repeats.iter().sum::<f64>() / ms.repeats.len() as f64);
            let lost_us = 1e3 * means.sum::<f64>();
            let point = Point {
                x: cost.value,
                y: Some(lost_us),
                whisker: Some([(cost.low, lost_us), (cost.high, lost_us)]),
            };
            Some(series(row.first, vec![point]))
        };
        Vec::from_iter(rows.iter().filter_map(point))
    };
    let plot = |title: &str, x_title, axis: fn(Vec<f64>) -> Axis, series: Vec<Series>| Plot {
        title: title.into(),
        x_title,
        x: axis(Series::extent(&series).map(|(x, _)| x).collect()),
        y: Axis::time(Series::extent(&series).map(|(_, y)| y).chain([1e3])),
        series,
        events: Vec::new(),
    };
    let latencies = points(|row| row.first.summary.uncertainty.p99_us);
    let rates = points(|row| row.peak?.summary.uncertainty.records_per_second);
    let plots = vec![
        plot(
            "Writes lost, against latency",
            "p99 (less is better)",
            Axis::latency,
            latencies,
        ),
        plot(
            "Writes lost, against throughput",
            "records/s (more is better)",
            Axis::count,
            rates,
        ),
    ];
    let caption = format!(
        "A loss is the time that the lost records took to write, summed over: {}. Whiskers are \
         intervals. At acks=0, latency is until a record is read.",
        list(met)
    );
    Figure::new("Cost against loss".into(), &caption, plots)
}

/// Healthy cells under one load, few enough for one chart. Flat-out latency is that of a full
/// queue, so it is drawn only if the run has no other.
fn under_each_load<'a>(run: &'a RunView) -> Vec<Group<'a>> {
    let has_paced = run.healthy().any(CellView::is_paced);
    let cells = run
        .healthy()
        .filter(|cell| !has_paced || cell.setup().rate != Rate::Max);
    let groups = group_by(cells, &facets(|f| f.is_condition() || f == Facet::Rate));
    let parts = groups.iter().flat_map(|group| {
        let charts = group.len().div_ceil(LINES_PER_CHART);
        group.chunks(group.len().div_ceil(charts))
    });
    parts.map(<[_]>::to_vec).collect()
}

pub fn by_percentile(run: &RunView) -> Vec<Figure> {
    let figure = |cells: Group| {
        let lines = |which: fn(&Measurement) -> &Latencies| {
            let lines = cells
                .iter()
                .map(|c| series(c, distribution(&c.stored.merged(which))));
            Vec::from_iter(lines.filter(|line| !line.points.is_empty()))
        };
        let panels = [
            ("Until the ack", lines(|load| &load.ack)),
            (
                "Until a reader has the record",
                lines(|load| &load.end_to_end),
            ),
        ];
        let extent = Vec::from_iter(panels.iter().flat_map(|(_, lines)| Series::extent(lines)));
        let nines = extent.iter().map(|(x, _)| x.ceil() as u32).max()?;
        let plots = panels.map(|(title, series)| Plot {
            title: title.into(),
            x_title: "",
            x: Axis::percentiles(nines.max(2)),
            y: Axis::latency(extent.iter().map(|&(_, y)| y)),
            series,
            events: Vec::new(),
        });
        Figure::new(
            format!("Latency by percentile: {}", run.load_of(cells[0])),
            "All repeats are merged. A line ends where fewer than 10 samples lie above it.",
            plots.into(),
        )
    };
    under_each_load(run)
        .into_iter()
        .filter_map(figure)
        .collect()
}

/// Along the number of nines, so that 2 is p99.
fn distribution(latencies: &Latencies) -> Vec<Point> {
    let last = (latencies.count() as f64 / THIN_SAMPLES).log10();
    let nines = (1..).map(|step| f64::from(step) / f64::from(POINTS_PER_NINE));
    let point =
        |nines: f64| Point::latency(nines, latencies.quantile_us(1.0 - 0.1_f64.powf(nines)));
    nines
        .take_while(|&nines| nines <= last)
        .map(point)
        .collect()
}

/// For settings that ran at several fixed rates, or in a search.
pub fn against_load(run: &RunView) -> Vec<Figure> {
    let figure = |cells: Group| {
        let settings = group_by(cells.iter().copied(), &facets(Facet::is_setting));
        let lines = |tail: bool| {
            let lines = settings
                .iter()
                .map(|cells| series(cells[0], load_curve(cells, tail)));
            Vec::from_iter(lines.filter(|line| line.points.len() > 1))
        };
        let panels = [("p99", lines(true)), ("p50", lines(false))];
        let extent = Vec::from_iter(panels.iter().flat_map(|(_, lines)| Series::extent(lines)));
        let plots = panels.map(|(title, series)| Plot {
            title: title.into(),
            x_title: "records/s offered",
            x: Axis::rate(extent.iter().map(|&(x, _)| x)),
            y: Axis::latency(extent.iter().map(|&(_, y)| y)),
            series,
            events: Vec::new(),
        });
        let conditions =
            cells[0].describe(&facets(|f| f.is_condition() && run.varying.contains(&f)));
        Figure::new(
            join(["Latency against load", &conditions], ": "),
            "Until the ack, or at acks=0 until read. Whiskers are intervals. A point without one \
             is a single step of the first search.",
            plots.into(),
        )
    };
    let groups = group_by(run.healthy(), &facets(Facet::is_condition));
    groups.into_iter().filter_map(figure).collect()
}

fn load_curve(cells: &[&CellView], tail: bool) -> Vec<Point> {
    let mut points = BTreeMap::new();
    for cell in cells {
        let search = cell.stored.repeats[0].search.iter();
        for step in search.flat_map(|search| &search.steps) {
            let us = if tail { step.p99_us } else { step.p50_us };
            points
                .entry(step.offered)
                .or_insert(Point::latency(step.offered as f64, us));
        }
        let figures = cell.summary.uncertainty;
        let estimate = if tail { figures.p99_us } else { figures.p50_us };
        if let (Rate::Fixed(rate), Some(us)) = (cell.setup().rate, estimate) {
            let whisker = Some([us.low, us.high].map(|end| (rate as f64, end)));
            points.insert(
                rate,
                Point {
                    whisker,
                    ..Point::latency(rate as f64, us.value)
                },
            );
        }
    }
    points.into_values().collect()
}

pub fn healthy_over_time(run: &RunView) -> Vec<Figure> {
    let figure = |cells: Group| {
        let lines = |column: fn(&Timeline) -> &[u32]| {
            Vec::from_iter(
                cells
                    .iter()
                    .map(|cell| series(cell, steps(cell.stored.loads(), column))),
            )
        };
        let panels = vec![
            ("p99".into(), lines(|timeline| &timeline.p99_us), Vec::new()),
            ("p50".into(), lines(|timeline| &timeline.p50_us), Vec::new()),
        ];
        over_time(
            format!("Latency over time: {}", run.load_of(cells[0])),
            "Each setting's repeats, one after another. A point is the worst of the steps it covers.",
            panels,
        )
    };
    under_each_load(run)
        .into_iter()
        .filter_map(figure)
        .collect()
}

/// A panel for each cell, of its repeat with the greatest loss, or else the longest outage.
/// The fault that lost most comes first.
pub fn faults_over_time(run: &RunView) -> Vec<Figure> {
    let figure = |cells: Group| {
        let load = differing(&cells, |facet| facet.is_condition() || facet == Facet::Rate);
        let panel = |cell: &&CellView| {
            let repeats = cell.stored.repeats.iter();
            let worst = repeats.max_by_key(|r| (r.load.audit.lost, r.load.outage_ms as u64))?;
            let line = |index, name: &str, column| Series {
                name: name.into(),
                style: Style::nth(index),
                points: steps([&worst.load], column),
            };
            let lines = vec![line(0, "p99", |t| &t.p99_us), line(1, "p50", |t| &t.p50_us)];
            let events = worst
                .events
                .iter()
                .filter(|e| e.at_ms >= 0 && e.kind != EventKind::Isr);
            let events = events.map(|event| (event.at_ms as f64 * 1e3, event.text.clone()));
            let title = join([&cell.setting, &cell.describe(&load)], ", ");
            Some((title, lines, events.collect()))
        };
        over_time(
            capitalised(&cells[0].describe(&FAULT_COLUMN)) + ", over time",
            "Latency of each setting's worst repeat. In a gap, no write completed.",
            cells.iter().filter_map(panel).collect(),
        )
    };
    let struck = run.faulted().filter(|cell| !cell.setup().fault.is_steady());
    let mut faults = group_by(struck, &FAULT_COLUMN);
    faults.sort_by_key(|cells| Reverse(cells.iter().map(|c| c.summary.audit.lost).max()));
    faults.into_iter().filter_map(figure).collect()
}

/// A title, lines and events.
type Panel = (String, Vec<Series>, Vec<(f64, String)>);

fn over_time(title: String, caption: &str, panels: Vec<Panel>) -> Option<Figure> {
    let extent = Vec::from_iter(
        panels
            .iter()
            .flat_map(|(_, lines, _)| Series::extent(lines)),
    );
    let plots = panels.into_iter().map(|(title, series, events)| Plot {
        title,
        x_title: "",
        x: Axis::time(extent.iter().map(|&(x, _)| x)),
        y: Axis::latency(extent.iter().map(|&(_, y)| y)),
        series,
        events,
    });
    Some(Figure {
        page_only: true,
        ..Figure::new(title, caption, plots.collect())?
    })
}

/// One column of the timelines, end to end, along microseconds.
fn steps<'a>(
    loads: impl IntoIterator<Item = &'a Measurement>,
    column: fn(&Timeline) -> &[u32],
) -> Vec<Point> {
    let (mut steps, mut opened_us) = (Vec::new(), 0.0);
    for Measurement { timeline, .. } in loads {
        let end_of = |step: u32| opened_us + f64::from(step) * f64::from(timeline.step_ms) * 1e3;
        steps.extend((1..).map(end_of).zip(column(timeline).iter().copied()));
        opened_us += timeline.seconds() * 1e6;
    }
    let parts = steps.chunks(steps.len().div_ceil(POINTS_OVER_TIME).max(1));
    let worst = parts.filter_map(|part| part.iter().max_by_key(|(_, value)| *value));
    worst
        .map(|&(at_us, value)| Point::latency(at_us, value.into()))
        .collect()
}
