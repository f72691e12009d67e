//! The model on a screen. Colour only repeats what the words say.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, TableState, Wrap};

use super::app::App;
use super::messages::{ACKS_LEVELS, NodeState, Process, RECORDS_PER_SECOND, TOPIC};
use super::model::{Model, describe, on_or_off};
use crate::report::wrap;
use crate::results::Acks;
use crate::results::units::micros;

const HELP: &str = include_str!("help.txt");
/// In fewer columns a number would lose digits.
const COLUMNS_MIN: u16 = 80;
/// With one node and no events in sight.
const ROWS_MIN: u16 = 16;
/// A section's rule and its table's heading.
const HEADING_ROWS: u16 = 2;
/// Each is `key:meaning`.
const KEYS: [&str; 2] = [
    "k:kill w:wipe f:freeze i:isolate d:delay r:restart p:power x:drop_ack h:heal",
    "a:acks e:idempotent m/M:min_ISR u:unclean s:sync c:rule t/T:txn ?:help q:quit",
];

pub(super) fn draw(frame: &mut Frame, app: &App) {
    let (area, model) = (frame.area(), &app.model);
    if area.width < COLUMNS_MIN || area.height < ROWS_MIN {
        let text = format!(
            "The cluster is running. Its view needs {COLUMNS_MIN} columns and {ROWS_MIN} rows: \
             enlarge the terminal, or quit with q and use --plain."
        );
        return frame.render_widget(Paragraph::new(text).wrap(Wrap { trim: true }), area);
    }
    if app.shows_help {
        return frame.render_widget(Paragraph::new(HELP), area);
    }
    let (advice_title, advice_text) = app.advice();
    let advice_lines = wrap(&advice_text, area.width.into());
    let node_rows = (model.nodes.len() as u16).min(area.height - ROWS_MIN + 1);
    let [title, nodes, producer, advice, events, keys] = area.layout(&Layout::vertical([
        Length(2),
        Length(HEADING_ROWS + node_rows),
        Length(HEADING_ROWS + ACKS_LEVELS.len() as u16),
        Length(1 + advice_lines.len().max(3) as u16),
        Fill(1),
        Length(2),
    ]));
    draw_title(frame, title, model);
    draw_nodes(frame, nodes, model);
    draw_producer(frame, producer, model);
    let text = Paragraph::new(advice_lines.join("\n")).cyan();
    let block = section(advice_title.into());
    frame.render_widget(&block, advice);
    frame.render_widget(text, block.inner(advice));
    draw_events(frame, events, model);
    let line = |keys: &'static str| -> Line {
        let pairs = keys.split(' ').filter_map(|pair| pair.split_once(':'));
        pairs
            .flat_map(|(key, what)| [key.bold(), format!(" {} ", what.replace('_', " ")).dim()])
            .collect()
    };
    frame.render_widget(Paragraph::new(KEYS.map(line).to_vec()), keys);
}

fn draw_title(frame: &mut Frame, area: Rect, model: &Model) {
    let settings = model.settings.map(describe).unwrap_or_default();
    let lines = vec![
        Line::from_iter([
            "acklog cluster".bold(),
            format!(" on {}", model.bootstrap).into(),
        ]),
        Line::from(format!(
            "acks={}, idempotence {}, {settings}",
            model.producer.acks,
            on_or_off(model.producer.idempotence)
        )),
    ];
    frame.render_widget(Paragraph::new(lines), area);
}

fn draw_nodes(frame: &mut Frame, area: Rect, model: &Model) {
    let words = ["node", "state", "role", "in"].map(Line::from);
    let numbers = ["log end", "synced", "high watermark"].map(right);
    let rows = model.nodes.iter().map(|node| node_row(model, node));
    let table = Table::new(rows, [7, 18, 11, 3, 9, 9, 14].map(Length))
        .header(Row::new(words.into_iter().chain(numbers)).dim())
        .highlight_symbol("> ")
        .row_highlight_style(Style::new().bold())
        .block(section(format!("Replicas of topic {TOPIC}").into()));
    let selected = model.selected();
    let row = model.nodes.iter().position(|node| Some(node) == selected);
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(row));
}

fn node_row(model: &Model, node: &NodeState) -> Row<'static> {
    let name = match node.is_voter && node.address.is_some() {
        true => format!("{} voter", node.id),
        false => node.id.to_string(),
    };
    let process = match node.process {
        Process::Up => "up",
        Process::Frozen => "frozen",
        Process::Stopping => "stopping",
        Process::Down => "down",
        Process::PoweredOff => "no power",
    };
    let state = match (node.process, node.is_isolated) {
        (Process::Up, false) => match model.delays.get(&node.id) {
            Some(delay) => format!("delayed {delay:?}").red(),
            None => process.green(),
        },
        (Process::Up, true) => "isolated".red(),
        (_, false) => process.red(),
        (_, true) => format!("{process}, isolated").red(),
    };
    let partition = model.partition.as_ref();
    let set = match partition {
        Some(partition) if partition.isr.contains(&node.id) => "ISR".green(),
        Some(_) if model.elr.contains(&node.id) => "ELR".yellow(),
        Some(partition) if partition.replicas.contains(&node.id) => "out".red(),
        _ => Span::default(),
    };
    let gauges = model.gauges.get(&node.id);
    let is_current = model.answering.contains(&node.id);
    // Only a broker can tell who leads, so without one the roles are as last seen.
    let is_stale = !(model.nodes.iter()).any(|node| node.address.is_some() && node.is_well());
    let role = match partition {
        _ if node.address.is_none() => "controller".into(),
        None => Span::default(),
        Some(partition) if partition.leader == Some(node.id) && is_stale => "(leader)".dim(),
        Some(partition) if partition.leader == Some(node.id) => "leader".into(),
        Some(partition) if !partition.replicas.contains(&node.id) => "no replica".dim(),
        Some(_) if is_current && gauges.is_some_and(|seen| seen.is_leader) => "old leader".red(),
        Some(_) => "follower".into(),
    };
    let offsets = gauges.into_iter().flat_map(|seen| {
        let high_watermark = match model.relearning.contains_key(&node.id) {
            true => "relearning".into(),
            false => seen.high_watermark.to_string(),
        };
        [
            seen.log_end.to_string(),
            seen.synced.to_string(),
            high_watermark,
        ]
    });
    let offsets = offsets.map(|offset| match is_current {
        true => right(offset),
        false => right(format!("({offset})").dim()),
    });
    let words = [name.into(), state, role, set].map(Line::from);
    Row::new(words.into_iter().chain(offsets))
}

fn draw_producer(frame: &mut Frame, area: Rect, model: &Model) {
    let row = |acks| {
        let count = model.counts(acks);
        let promised = match acks {
            Acks::Zero => format!("{} sent", count.promised),
            Acks::One | Acks::All => count.promised.to_string(),
        };
        let lost = match count.lost {
            0 => "0".into(),
            lost => lost.to_string().red().bold(),
        };
        let latency = model.latency(acks).map(|us| [us.p50, us.p99].map(micros));
        let latency = latency.unwrap_or_default();
        let others = [
            count.errors,
            count.promised - count.judged,
            count.duplicated,
        ];
        let numbers = [promised.into()]
            .into_iter()
            .chain(others.map(|number| number.to_string().into()))
            .chain([lost])
            .chain(latency.map(Span::from));
        let name = Line::from(format!("acks={acks}"));
        Row::new([name].into_iter().chain(numbers.map(right::<Span>)))
    };
    let title = match &model.trouble {
        _ if model.leader().is_none() => "Producer: waiting for a leader".red(),
        Some(trouble) => format!("Producer: {trouble}").red(),
        None => format!("Producer: {RECORDS_PER_SECOND} records a second").into(),
    };
    let numbers = [
        "acknowledged",
        "errors",
        "unconfirmed",
        "duplicated",
        "lost",
        "p50",
        "p99",
    ]
    .map(right);
    let table = Table::new(
        ACKS_LEVELS.map(row),
        [8, 13, 7, 11, 10, 6, 8, 8].map(Length),
    )
    .header(Row::new([Line::default()].into_iter().chain(numbers)).dim())
    .highlight_symbol("> ")
    .row_highlight_style(Style::new().bold())
    .block(section(title));
    let current = ACKS_LEVELS
        .iter()
        .position(|&acks| acks == model.producer.acks);
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(current));
}

fn draw_events(frame: &mut Frame, area: Rect, model: &Model) {
    let block = section("Events".into());
    let hidden = (model.events.len()).saturating_sub(block.inner(area).height.into());
    let lines = model.events.iter().skip(hidden).map(|event| {
        let time = event.time() + "  ";
        let text = match event.is_harm {
            true => event.text.as_str().red().bold(),
            false => event.text.as_str().into(),
        };
        Line::from_iter([time.dim(), text])
    });
    frame.render_widget(Paragraph::new(Vec::from_iter(lines)).block(block), area);
}

fn section(title: Span<'_>) -> Block<'_> {
    Block::new()
        .borders(Borders::TOP)
        .title(Line::from_iter(["─ ".into(), title, " ".into()]))
}

fn right<'a, T: Into<Line<'a>>>(text: T) -> Line<'a> {
    text.into().right_aligned()
}
