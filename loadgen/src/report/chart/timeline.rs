//! One repeat over time: throughput, latency and records at risk, with what happened marked.

use super::canvas::{Anchor, Font};
use super::plot::{Frame, LEFT, RIGHT};
use super::{Axis, Canvas, Dash, Key, PANEL_WIDTH, Point, Series, Style, palette};
use crate::results::{Acks, Event, EventKind, Repeat, Timeline};

const STRIP_HEIGHT: f64 = 52.0;
/// Events closer than this many pixels share one number.
const BADGE_ROOM: f64 = 13.0;
const MAX_LISTED_MOMENTS: usize = 10;

const COMPLETED: &str = "#a9d3ee";

const FAULT: Style = Style::plain(palette::INK);
const CHANGE: Style = Style {
    dash: Dash::Dotted,
    ..Style::plain(palette::GREY)
};

/// The axes that the timelines of one figure share.
pub(in crate::report) struct TimelineAxes {
    time: Axis,
    rate: Axis,
    latency: Axis,
    /// Absent if no repeat recorded it.
    unreplicated: Option<Axis>,
}

impl TimelineAxes {
    pub fn holding(timelines: &[&Timeline]) -> Self {
        let all = |column: fn(&Timeline) -> &Vec<u32>| {
            timelines
                .iter()
                .flat_map(move |&timeline| column(timeline))
                .map(|&v| f64::from(v))
        };
        let rates = timelines.iter().flat_map(|timeline| {
            let arrived = if timeline.acked.iter().any(|&n| n > 0) {
                &timeline.acked
            } else {
                &timeline.delivered
            };
            per_second(timeline, arrived).chain(per_second(timeline, &timeline.failed))
        });
        Self {
            time: Axis::seconds(timelines.iter().map(|t| t.seconds()).fold(0.0, f64::max)),
            rate: Axis::count(rates, 3),
            latency: Axis::latency(all(|t| &t.p50_us).chain(all(|t| &t.p99_us))),
            unreplicated: all(|t| &t.unreplicated)
                .next()
                .map(|_| Axis::count(all(|t| &t.unreplicated), 3)),
        }
    }
}

pub(in crate::report) fn timeline_legend() -> Vec<Key> {
    let upright = |label, style| {
        Key::drawn(label, |swatch| {
            swatch.line(&[(24.0, 0.0), (24.0, 12.0)], style, 1.5)
        })
    };
    vec![
        Key::fill("completed", COMPLETED),
        Key::fill("failed attempts", palette::VERMILION),
        Key::line("p99", Style::plain(palette::BLUE)),
        Key::line("p50", Style::plain(palette::SILVER)),
        upright("fault", FAULT),
        upright("repair, or change of ISR or leader", CHANGE),
    ]
}

pub(in crate::report) fn timeline(
    title: &str,
    outcome: &str,
    acks: Acks,
    repeat: &Repeat,
    axes: &TimelineAxes,
) -> Canvas {
    let steps = &repeat.load.timeline;
    let step = f64::from(steps.step_ms) / 1e3;
    let mut canvas = Canvas::new(PANEL_WIDTH, 0.0);
    canvas.description = format!("Timeline of {title}: {outcome}");
    let mut y = canvas.paragraph(0.0, 0.0, PANEL_WIDTH, title, Font::STRONG);
    y += canvas.paragraph(0.0, y, PANEL_WIDTH, outcome, Font::VALUE) + 18.0;
    let badges = y - 9.0;

    let mut strip = |canvas: &mut Canvas, name: &str, axis| {
        canvas.text(LEFT, y + 6.0, name, Font::QUIET, Anchor::Start);
        let frame = Frame {
            x: &axes.time,
            y: axis,
            top: y + 16.0,
            bottom: y + 16.0 + STRIP_HEIGHT,
        };
        frame.grid(canvas);
        y = frame.bottom + 8.0;
        frame
    };
    let stairs = |frame: &Frame, values: &mut dyn Iterator<Item = f64>| {
        let values: Vec<f64> = values.collect();
        let (mut outline, mut index) = (vec![frame.place(0.0, 0.0)], 0.0);
        for level in values.chunk_by(|a, b| a == b) {
            outline.push(frame.place(index * step, level[0]));
            index += level.len() as f64;
            outline.push(frame.place(index * step, level[0]));
        }
        outline.push(frame.place(index * step, 0.0));
        outline
    };
    let (completed, rate_name, latency_name) = match acks {
        Acks::Zero => (
            &steps.delivered,
            "Records delivered a second",
            "End-to-end latency",
        ),
        _ => (&steps.acked, "Records acknowledged a second", "Ack latency"),
    };

    let rates = strip(&mut canvas, rate_name, &axes.rate);
    canvas.polygon(
        &stairs(&rates, &mut per_second(steps, completed)),
        COMPLETED,
    );
    if steps.failed.iter().any(|&records| records > 0) {
        let failed = stairs(&rates, &mut per_second(steps, &steps.failed));
        canvas.faded(0.85, |canvas| canvas.polygon(&failed, palette::VERMILION));
    }

    let latencies = strip(&mut canvas, latency_name, &axes.latency);
    for (column, colour) in [
        (&steps.p50_us, palette::SILVER),
        (&steps.p99_us, palette::BLUE),
    ] {
        let points = Point::over_time(steps, column);
        latencies.series(
            &mut canvas,
            &Series {
                name: String::new(),
                style: Style::plain(colour),
                points,
            },
        );
    }

    let at_risk = axes
        .unreplicated
        .as_ref()
        .filter(|_| acks != Acks::Zero)
        .map(|axis| {
            let frame = strip(
                &mut canvas,
                "Records acknowledged but not yet replicated",
                axis,
            );
            let records = &mut steps.unreplicated.iter().map(|&records| f64::from(records));
            canvas.polygon(&stairs(&frame, records), palette::ORANGE);
            frame
        });

    let frames: Vec<Frame> = [rates, latencies].into_iter().chain(at_risk).collect();
    let last = &frames[frames.len() - 1];
    last.label_x(&mut canvas);
    let listed = mark_events(
        &mut canvas,
        &repeat.events,
        &frames,
        badges,
        last.bottom + 24.0,
    );
    canvas.height = listed + 10.0;
    canvas
}

/// Draws a numbered line for each moment, lists the moments from `y` down, and returns the end.
fn mark_events(
    canvas: &mut Canvas,
    events: &[Event],
    frames: &[Frame],
    badges: f64,
    mut y: f64,
) -> f64 {
    let x = |event: &Event| frames[0].place(event.at_ms as f64 / 1e3, 0.0).0;
    let mut events: Vec<&Event> = events.iter().collect();
    events.sort_by_key(|event| event.at_ms);
    let mut moments: Vec<Vec<&Event>> = Vec::new();
    for event in events {
        let style = if event.kind == EventKind::Fault {
            FAULT
        } else {
            CHANGE
        };
        for frame in frames {
            canvas.line(
                &[(x(event), frame.top), (x(event), frame.bottom)],
                style,
                1.0,
            );
        }
        match moments.last_mut() {
            Some(moment) if x(event) - x(moment[0]) < BADGE_ROOM => moment.push(event),
            _ => moments.push(vec![event]),
        }
    }
    let badge = Font {
        size: 10.0,
        ..Font::STRONG
    };
    for (number, moment) in (1..).zip(&moments) {
        canvas.text(
            x(moment[0]),
            badges,
            &number.to_string(),
            badge,
            Anchor::Middle,
        );
        if number <= MAX_LISTED_MOMENTS {
            let when = match moment[0].at_ms {
                ..0 => "before".into(),
                ms => format!("{:.1} s", ms as f64 / 1e3),
            };
            let what: Vec<&str> = moment.iter().map(|event| event.text.as_str()).collect();
            canvas.text(LEFT - 6.0, y + 7.0, &number.to_string(), badge, Anchor::End);
            let story = format!("{when}: {}", what.join("; "));
            y += canvas.paragraph(LEFT, y, RIGHT - LEFT, &story, Font::QUIET);
        }
    }
    if moments.len() > MAX_LISTED_MOMENTS {
        y += canvas.paragraph(
            LEFT,
            y,
            RIGHT - LEFT,
            "The rest are in results.json.",
            Font::QUIET,
        );
    }
    y
}

fn per_second<'a>(timeline: &Timeline, column: &'a [u32]) -> impl Iterator<Item = f64> + use<'a> {
    let step = f64::from(timeline.step_ms.max(1)) / 1e3;
    column.iter().map(move |&records| f64::from(records) / step)
}

impl Point {
    /// One of a timeline's columns, each value in the middle of its step, over seconds.
    pub fn over_time(timeline: &Timeline, column: &[u32]) -> Vec<Self> {
        let step = f64::from(timeline.step_ms) / 1e3;
        let point = |(index, &value): (usize, &u32)| Self {
            x: (index as f64 + 0.5) * step,
            y: f64::from(value),
            ..Self::default()
        };
        column.iter().enumerate().map(point).collect()
    }
}
