//! Latency by percentile, over time, and against load.

use super::fold_after;
use super::words::{self, THIN_SAMPLES, is_thin, titled};
use crate::report::chart::{Axis, Body, Figure, Plot, Point, Series};
use crate::report::document::Block;
use crate::report::study::{Entry, Group, Study, differing, group_across, group_by, slug, with};
use crate::results::{Acks, Facet, Latencies, Rate, Verdict};

/// The facets that share a panel as separate lines.
const LINES: [Facet; 4] = [Facet::Target, Facet::Profile, Facet::Acks, Facet::MinIsr];
const POINTS_PER_NINE: u32 = 12;
const MAX_NINES: u32 = 5;

pub fn distributions(study: &Study) -> Vec<Block> {
    let facets = study.facets(|facet| facet.is_condition() || facet == Facet::Rate);
    let mut groups = group_by(study.healthy(), &facets);
    if groups.is_empty() {
        return Vec::new();
    }
    groups.sort_by_key(|group| !group.iter().any(|entry| entry.is_paced()));
    let subject = |group: &Group| group[0].describe(&with(&facets, &[Facet::Rate]));

    let curves = groups
        .iter()
        .map(|group| percentile_curves(study, group, &subject(group)));
    let over_time: Vec<Block> = groups
        .iter()
        .filter_map(|group| over_time(study, group, &subject(group)))
        .collect();
    let mut blocks = vec![Block::Paragraph(
        "A record is timed from when it was due, so a stall counts against every record that it \
         held up. Ack latency ends when the producer hears back, and end-to-end latency when a \
         consumer has the record."
            .into(),
    )];
    let open = if groups.len() == 1 || group_across(groups[0].clone(), &LINES).len() > 2 {
        1
    } else {
        2
    };
    blocks.extend(fold_after(
        open,
        "Percentiles at the other rates and workloads",
        curves.collect(),
    ));
    blocks.extend(fold_after(
        usize::from(groups.len() == 1),
        "Latency over time",
        over_time,
    ));
    blocks
}

/// The cells of each panel, and its title.
fn panels<'a>(cells: &Group<'a>, lines: &[Facet]) -> Vec<(String, Group<'a>)> {
    let mut facets = differing(cells, |facet| !lines.contains(&facet) && !facet.is_timing());
    if facets.is_empty() {
        facets.push(Facet::Fsync);
    }
    let groups = group_across(cells.iter().copied(), lines).into_iter();
    groups
        .map(|group| (group[0].describe(&facets), group))
        .collect()
}

fn series(study: &Study, entry: &Entry, points: Vec<Point>) -> Series {
    let name = format!("Cell {}: {}", entry.number, study.name(entry));
    Series {
        name,
        style: words::style(study, entry),
        points,
    }
}

fn figure(
    study: &Study,
    cells: &Group,
    title: String,
    note: &str,
    plots: &[Plot],
    x: &Axis,
) -> Figure {
    let y = Axis::latency(plots.iter().flat_map(Plot::levels));
    let several_minimums = !differing(cells, |facet| facet == Facet::MinIsr).is_empty();
    let alike = if several_minimums {
        " Lines that look alike differ only in min ISR."
    } else {
        ""
    };
    Figure {
        name: slug(&title),
        title,
        caption: format!(
            "{}. {note}{alike}",
            words::shared(study, cells, &[Facet::Rate])
        ),
        legend: words::legend(study, cells),
        body: Body::Panels(plots.iter().map(|plot| plot.draw(x, &y)).collect()),
    }
}

fn percentile_curves(study: &Study, cells: &Group, subject: &str) -> Block {
    let samples = cells
        .iter()
        .map(|entry| entry.ack.count().max(entry.end_to_end.count()))
        .max();
    let nines = samples.unwrap_or(0).max(1).ilog10().clamp(2, MAX_NINES);
    type Kind = (&'static str, for<'a> fn(&'a Entry) -> &'a Latencies);
    let kinds: [Kind; 2] = [
        ("Ack latency", |e| &e.ack),
        ("End-to-end latency", |e| &e.end_to_end),
    ];
    let mut plots = Vec::new();
    for (title, group) in panels(cells, &LINES) {
        plots.extend(kinds.map(|(quantity, latencies)| {
            Plot {
                title: title.clone(),
                quantity,
                along: "",
                series: group
                    .iter()
                    .map(|e| series(study, e, curve(latencies(e), nines, e.setup().acks)))
                    .collect(),
                limits: Vec::new(),
            }
        }));
    }
    let mut note = format!(
        "Histograms of all repeats, merged. Both axes are logarithmic. A line is faint where fewer \
         than {THIN_SAMPLES} samples lie above it."
    );
    if cells[0].setup().rate == Rate::Max {
        note += " Flat out, latency is mostly time in queues.";
    }
    let title = titled("Latency by percentile", subject);
    Block::Figure(figure(
        study,
        cells,
        title,
        &note,
        &plots,
        &Axis::percentiles(nines),
    ))
}

fn curve(latencies: &Latencies, nines: u32, acks: Acks) -> Vec<Point> {
    // Each level has its markers in other places, so that lines which coincide can all be seen.
    let stagger = POINTS_PER_NINE / 3 * (Acks::All as u32 - acks as u32);
    let point = |step: u32| {
        let x = f64::from(step) / f64::from(POINTS_PER_NINE);
        let share = 1.0 - 10_f64.powf(-x);
        Point {
            x,
            y: latencies.quantile_us(share),
            marked: (step + stagger).is_multiple_of(POINTS_PER_NINE),
            doubtful: is_thin(latencies.count(), share),
            interval: None,
        }
    };
    let points = (1..=nines * POINTS_PER_NINE).map(point);
    points
        .take_while(|point| 10_f64.powf(point.x) <= latencies.count() as f64)
        .collect()
}

fn over_time(study: &Study, cells: &Group, subject: &str) -> Option<Block> {
    let timeline = |entry: &Entry| {
        let loads = entry.cell.repeats.iter().map(|repeat| &repeat.load);
        let worst = loads.max_by_key(|load| load.timeline.p99_us.iter().max());
        let mut points = worst
            .map(|load| Point::over_time(&load.timeline, &load.timeline.p99_us))
            .unwrap_or_default();
        // A few markers tell the lines apart without colour.
        let (gap, level) = (points.len() / 3 + 1, entry.setup().acks as usize);
        points
            .iter_mut()
            .skip(gap * (level + 1) / 4)
            .step_by(gap)
            .for_each(|point| point.marked = true);
        points
    };
    let plot = |(title, group): (String, Group)| Plot {
        title,
        quantity: "p99 of each step",
        along: "",
        series: group
            .iter()
            .map(|entry| series(study, entry, timeline(entry)))
            .collect(),
        limits: Vec::new(),
    };
    let plots: Vec<Plot> = panels(cells, &LINES).into_iter().map(plot).collect();
    plots.iter().flat_map(Plot::points).nth(1)?;
    let repeats = cells.iter().flat_map(|entry| &entry.cell.repeats);
    let x = Axis::seconds(
        repeats
            .map(|r| r.load.timeline.seconds())
            .fold(0.0, f64::max),
    );
    let note =
        "Ack latency, or at acks=0 end-to-end latency, in the repeat with the highest spike.";
    Some(Block::Figure(figure(
        study,
        cells,
        titled("Latency over time", subject),
        note,
        &plots,
        &x,
    )))
}

pub fn load_curves(study: &Study) -> Vec<Block> {
    let offered = study
        .healthy()
        .filter(|e| matches!(e.setup().rate, Rate::Fixed(_) | Rate::Search { .. }));
    let mut sweeps = group_across(offered, &[Facet::Rate]);
    sweeps.retain(|sweep| load_points(sweep, false).len() > 1);

    let conditions = study.facets(Facet::is_condition);
    let lines = with(&LINES, &[Facet::Rate]);
    let figures = group_by(sweeps.into_iter().flatten(), &conditions).into_iter().map(|cells| {
        let mut plots = Vec::new();
        for (title, group) in panels(&cells, &lines) {
            let sweeps = group_across(group.iter().copied(), &[Facet::Rate]);
            let mut targets: Vec<f64> = group.iter().filter_map(|entry| match entry.setup().rate {
                Rate::Search { p99 } => Some(p99.as_micros() as f64),
                _ => None,
            }).collect();
            targets.sort_by(f64::total_cmp);
            targets.dedup();
            plots.extend([("p50", false), ("p99", true)].map(|(quantity, tail)| Plot {
                title: title.clone(),
                quantity,
                along: "records offered a second",
                series: sweeps.iter().map(|s| series(study, s[0], load_points(s, tail))).collect(),
                limits: if tail { targets.clone() } else { Vec::new() },
            }));
        }
        let x = Axis::rate(plots.iter().flat_map(Plot::points).map(|point| point.x));
        let kind = match cells.iter().any(|entry| entry.setup().acks == Acks::Zero) {
            true => "Ack latency, or at acks=0 end-to-end latency.",
            false => "Ack latency.",
        };
        let note = format!(
            "{kind} Both axes are logarithmic. A hollow mark is a rate that was not held, and an \
             upright line the interval across repeats."
        );
        let title = titled("Latency against offered load", &cells[0].describe(&conditions));
        Block::Figure(figure(study, &cells, title, &note, &plots, &x))
    });
    fold_after(1, "The other workloads", figures.collect())
}

/// One point for each fixed rate, and for each step of the search with the median result.
fn load_points(sweep: &Group, tail: bool) -> Vec<Point> {
    let mut points = Vec::new();
    for entry in sweep {
        if let (Rate::Fixed(rate), Some(latency)) = (entry.setup().rate, entry.latency()) {
            let intervals = &entry.summary.intervals;
            let (y, interval) = if tail {
                (latency.p99, &intervals.p99_us)
            } else {
                (latency.p50, &intervals.p50_us)
            };
            let doubtful = entry.summary.verdict == Verdict::Overloaded;
            points.push(Point {
                x: rate as f64,
                y,
                marked: true,
                doubtful,
                interval: words::ends(interval.as_ref()),
            });
        }
        let mut searches: Vec<_> = entry
            .cell
            .repeats
            .iter()
            .filter_map(|r| r.search.as_ref())
            .collect();
        searches.sort_by_key(|search| search.found());
        let steps = searches
            .get(searches.len() / 2)
            .into_iter()
            .flat_map(|search| &search.steps);
        points.extend(steps.map(|step| Point {
            x: step.offered as f64,
            y: if tail { step.p99_us } else { step.p50_us },
            marked: true,
            doubtful: !step.held,
            interval: None,
        }));
    }
    points.sort_by(|a, b| a.x.total_cmp(&b.x));
    points
}
