//! The model on a screen. Colour only repeats what the words say.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, TableState, Wrap};

use super::messages::{NodeState, Process};
use super::model::{ACKS_LEVELS, Model, describe};
use super::{RECORDS_PER_SECOND, TOPIC, guide};
use crate::results::Acks;

/// In fewer columns a number would lose digits.
const COLUMNS_MIN: u16 = 80;
/// With one node and no events in sight.
const ROWS_MIN: u16 = 16;
/// A section's rule and its table's heading.
const HEADING_ROWS: u16 = 2;
const KEYS: [&[(&str, &str)]; 2] = [
    &[
        ("↑↓ 1-9", "select"),
        ("k", "kill"),
        ("f", "freeze/thaw"),
        ("i", "isolate/reconnect"),
        ("r", "restart"),
    ],
    &[
        ("h", "heal all"),
        ("a", "acks"),
        ("m", "min ISR"),
        ("u", "unclean election"),
        ("s", "sync before ack"),
        ("q", "quit"),
    ],
];

pub(super) fn draw(frame: &mut Frame, model: &Model) {
    let area = frame.area();
    if area.width < COLUMNS_MIN || area.height < ROWS_MIN {
        let text = format!(
            "The cluster is running. Its view needs {COLUMNS_MIN} columns and {ROWS_MIN} rows: \
             enlarge the terminal, or quit with q and use --plain."
        );
        return frame.render_widget(Paragraph::new(text).wrap(Wrap { trim: true }), area);
    }
    let node_rows = (model.nodes.len() as u16).min(area.height - ROWS_MIN + 1);
    let [title, nodes, producer, advice, events, keys] = area.layout(&Layout::vertical([
        Length(2),
        Length(HEADING_ROWS + node_rows),
        Length(HEADING_ROWS + ACKS_LEVELS.len() as u16),
        Length(4),
        Fill(1),
        Length(2),
    ]));
    draw_title(frame, title, model);
    draw_nodes(frame, nodes, model);
    draw_producer(frame, producer, model);
    let text = Paragraph::new(guide::advice(model).cyan()).wrap(Wrap { trim: true });
    frame.render_widget(text.block(section("Try this".into())), advice);
    draw_events(frame, events, model);
    let line = |keys: &[(&'static str, &str)]| -> Line {
        let spans = |&(key, what): &(&'static str, &str)| [key.bold(), format!(" {what}  ").into()];
        keys.iter().flat_map(spans).collect()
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
        Line::from(format!("acks={}, {settings}", model.acks)),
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
    };
    let state = match (node.process, node.is_isolated) {
        (Process::Up, false) => process.green(),
        (Process::Up, true) => "isolated".red(),
        (_, false) => process.red(),
        (_, true) => format!("{process}, isolated").red(),
    };
    let partition = model.partition.as_ref();
    let set = match partition {
        Some(partition) if partition.isr.contains(&node.id) => "ISR".green(),
        Some(partition) if partition.elr.contains(&node.id) => "ELR".yellow(),
        Some(partition) if partition.replicas.contains(&node.id) => "out".red(),
        _ => Span::default(),
    };
    let gauges = model.gauges.get(&node.id);
    let is_current = model.answering.contains(&node.id);
    let role = match partition {
        _ if node.address.is_none() => "controller".into(),
        None => Span::default(),
        Some(partition) if partition.leader == Some(node.id) => "leader".into(),
        Some(partition) if !partition.replicas.contains(&node.id) => "no replica".dim(),
        Some(_) if is_current && gauges.is_some_and(|seen| seen.is_leader) => "old leader".red(),
        Some(_) => "follower".into(),
    };
    let offsets = gauges
        .into_iter()
        .flat_map(|seen| [seen.log_end, seen.synced, seen.high_watermark])
        .map(|offset| match is_current {
            true => right(offset.to_string()),
            false => right(format!("({offset})").dim()),
        });
    let words = [name.into(), state, role, set].map(Line::from);
    Row::new(words.into_iter().chain(offsets))
}

fn draw_producer(frame: &mut Frame, area: Rect, model: &Model) {
    let row = |acks| {
        let count = model.audit.count(acks);
        let promised = match acks {
            Acks::Zero => format!("{} sent", count.promised),
            Acks::One | Acks::All => count.promised.to_string(),
        };
        let lost = match count.lost {
            0 => "0".into(),
            lost => lost.to_string().red().bold(),
        };
        let others = [count.errors, count.unconfirmed, count.duplicated];
        let numbers = [promised.into()]
            .into_iter()
            .chain(others.map(|number| number.to_string().into()))
            .chain([lost]);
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
    ]
    .map(right);
    let table = Table::new(ACKS_LEVELS.map(row), [9, 14, 10, 13, 12, 14].map(Length))
        .header(Row::new([Line::default()].into_iter().chain(numbers)).dim())
        .highlight_symbol("> ")
        .row_highlight_style(Style::new().bold())
        .block(section(title));
    let current = ACKS_LEVELS.iter().position(|&acks| acks == model.acks);
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(current));
}

fn draw_events(frame: &mut Frame, area: Rect, model: &Model) {
    let block = section("Events".into());
    let hidden = (model.events.len()).saturating_sub(block.inner(area).height.into());
    let lines = model.events.iter().skip(hidden).map(|event| {
        let seconds = event.at.as_secs();
        let time = format!("{:3}:{:02}  ", seconds / 60, seconds % 60);
        let text = match event.is_loss {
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
