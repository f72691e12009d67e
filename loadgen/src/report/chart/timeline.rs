//! One repeat over time: throughput, latency and records at risk, with what happened marked.

use super::canvas::{Anchor, Font};
use super::plot::{Frame, LEFT, RIGHT};
use super::{Axis, Canvas, Dash, Key, PANEL_WIDTH, Point, Series, Style, palette};
use crate::results::{Acks, Event, EventKind, Repeat, Timeline, median};

const STRIP_HEIGHT: f64 = 52.0;
/// Events closer than this many pixels share one number.
const BADGE_ROOM: f64 = 13.0;
const MAX_LISTED_MOMENTS: usize = 10;

/// The axis of rates ends at this many times the usual rate, or bursts would flatten the rest.
const BURST_ROOM: f64 = 1.8;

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
    unreplicated: Axis,
}

impl TimelineAxes {
    pub fn holding(repeats: &[(Acks, &Repeat)]) -> Self {
        let timelines = || {
            repeats
                .iter()
                .map(|(acks, repeat)| (*acks, &repeat.load.timeline))
        };
        let values =
            |column: &Vec<u32>| -> Vec<f64> { column.iter().map(|&v| f64::from(v)).collect() };
        let rates = timelines().map(|(acks, timeline)| {
            let busy =
                || per_second(timeline, completed(acks, timeline)).filter(|&rate| rate > 0.0);
            let highest = busy()
                .chain(per_second(timeline, &timeline.failed))
                .fold(0.0, f64::max);
            if busy().next().is_none() {
                highest
            } else {
                highest.min(BURST_ROOM * median(busy()))
            }
        });
        let latencies =
            timelines().flat_map(|(_, t)| [values(&t.p50_us), values(&t.p99_us)].concat());
        let at_risk = timelines().filter(|(acks, _)| *acks == Acks::One);
        Self {
            time: Axis::seconds(
                repeats
                    .iter()
                    .map(|(_, repeat)| eventful_seconds(repeat))
                    .fold(0.0, f64::max),
            ),
            rate: Axis::count(rates, 3),
            latency: Axis::latency(latencies),
            unreplicated: Axis::count(at_risk.flat_map(|(_, t)| values(&t.unreplicated)), 3),
        }
    }
}

fn completed(acks: Acks, timeline: &Timeline) -> &[u32] {
    if acks == Acks::Zero {
        &timeline.delivered
    } else {
        &timeline.acked
    }
}

/// Leaves out most of a long wait at the end, as for a partition that never came back.
fn eventful_seconds(Repeat { load, events, .. }: &Repeat) -> f64 {
    let timeline = &load.timeline;
    let last_step = timeline
        .p99_us
        .iter()
        .rposition(|&us| us > 0)
        .map_or(0, |step| step + 1);
    let last_event_ms = events.iter().map(|event| event.at_ms).max().unwrap_or(0);
    let last_ms = (last_step as f64 * f64::from(timeline.step_ms)).max(last_event_ms as f64);
    if last_ms > 0.0 {
        timeline.seconds().min(1.3 * last_ms / 1e3)
    } else {
        timeline.seconds()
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
    let (rate_name, latency_name) = match acks {
        Acks::Zero => ("Records delivered a second", "End-to-end latency"),
        _ => ("Records acknowledged a second", "Ack latency"),
    };

    let rates = strip(&mut canvas, rate_name, &axes.rate);
    canvas.polygon(
        &stairs(&rates, &mut per_second(steps, completed(acks, steps))),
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

    // acks=0 acknowledges nothing, and acks=all nothing that is unreplicated.
    let at_risk = (acks == Acks::One && !steps.unreplicated.is_empty()).then(|| {
        let frame = strip(
            &mut canvas,
            "Records acknowledged but not yet replicated",
            &axes.unreplicated,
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
            canvas.text(LEFT - 6.0, y + 7.0, &number.to_string(), badge, Anchor::End);
            let story = story(moment);
            y += canvas.paragraph(LEFT, y, PANEL_WIDTH - LEFT, &story, Font::QUIET);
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

/// `3.0 s: kill broker 1; leader 2. 3.4 s: ISR 2,3`.
fn story(events: &[&Event]) -> String {
    let when = |event: &Event| match event.at_ms {
        ..0 => "Before".into(),
        ms => format!("{:.1} s", ms as f64 / 1e3),
    };
    let sentences = events.chunk_by(|a, b| when(a) == when(b)).map(|together| {
        let what: Vec<&str> = together.iter().map(|event| event.text.as_str()).collect();
        format!("{}: {}", when(together[0]), what.join("; "))
    });
    sentences.collect::<Vec<_>>().join(". ")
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
