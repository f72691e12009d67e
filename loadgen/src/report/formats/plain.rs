//! Text for a terminal.

use crate::report::document::{Block, Row, Table, Text};
use crate::report::text::{printable, unbroken, wrap};

const LINE_WIDTH: usize = 100;
/// Longer words in a cell of a table are wrapped.
const COLUMN_WIDTH: usize = 22;
const GAP: &str = "  ";

pub(in crate::report) fn render(blocks: &[Block]) -> String {
    let parts = blocks.iter().map(block).filter(|lines| !lines.is_empty());
    let parts = parts.map(|lines| {
        lines
            .iter()
            .map(|l| printable(l).trim_end().to_owned() + "\n")
            .collect()
    });
    parts.collect::<Vec<String>>().join("\n")
}

fn block(content: &Block) -> Vec<String> {
    match content {
        Block::Heading(text) | Block::Paragraph(text) | Block::Note(text) => wrap(text, LINE_WIDTH),
        Block::Command(text) => vec![text.clone()],
        Block::Findings(findings) => findings
            .iter()
            .flat_map(|finding| hanging("- ", &sentence(finding)))
            .collect(),
        Block::Facts(facts) => {
            let width = facts
                .iter()
                .map(|(name, _)| name.chars().count())
                .max()
                .unwrap_or(0);
            facts
                .iter()
                .flat_map(|(name, value)| hanging(&format!("{name:width$}  "), value))
                .collect()
        }
        Block::Table(content) => table(content),
        Block::Figure(_) => Vec::new(),
    }
}

fn sentence(finding: &Text) -> String {
    format!("{} {}", finding.main, finding.detail)
}

fn hanging(lead: &str, text: &str) -> Vec<String> {
    let indent = lead.chars().count();
    let lines = wrap(text, LINE_WIDTH.saturating_sub(indent).max(20))
        .into_iter()
        .enumerate();
    lines
        .map(|(index, line)| format!("{:indent$}{line}", if index == 0 { lead } else { "" }))
        .collect()
}

/// A cell's detail stands under its main words.
fn table(table: &Table) -> Vec<String> {
    let lines_of = |cell: &Text| -> Vec<String> {
        let parts = [&cell.main, &cell.detail].map(|part| wrap(&unbroken(part), COLUMN_WIDTH));
        parts
            .concat()
            .iter()
            .map(|line| line.replace('\u{a0}', " "))
            .collect()
    };
    let mut widths = vec![0; table.columns.len()];
    for (index, (column, width)) in table.columns.iter().zip(&mut widths).enumerate() {
        let content = table.cells().flat_map(|cells| lines_of(&cells[index]));
        let longest = content.map(|line| line.chars().count()).max().unwrap_or(0);
        // Titles are wrapped between words, into four lines at most.
        let word = column
            .title
            .split(' ')
            .map(|word| word.chars().count())
            .max();
        let fits = |width: &usize| wrap(&column.title, *width).len() <= 4;
        *width = (longest.max(word.unwrap_or(0))..)
            .find(fits)
            .unwrap_or(longest);
    }
    let mut spans = Vec::new();
    let mut rest = &mut widths[..];
    for columns in table.spans() {
        let own;
        (own, rest) = rest.split_at_mut(columns.len());
        let title = &columns[0].span;
        let width = own.iter().sum::<usize>() + GAP.len() * (own.len() - 1);
        own[0] += title.chars().count().saturating_sub(width);
        spans.push(match title.as_str() {
            "" => " ".repeat(width),
            _ if title.chars().count() + 4 > width => format!("{title:>width$}"),
            _ => format!("{:─^width$}", format!(" {title} ")),
        });
    }
    let side_by_side = |cells: Vec<Vec<String>>| -> Vec<String> {
        let line = |row: usize| {
            let padded =
                (cells.iter().zip(&table.columns).zip(&widths)).map(|((lines, column), &width)| {
                    let text = lines.get(row).map_or("", String::as_str);
                    match column.numeric {
                        true => format!("{text:>width$}"),
                        false => format!("{text:width$}"),
                    }
                });
            Vec::from_iter(padded).join(GAP)
        };
        (0..cells.iter().map(Vec::len).max().unwrap_or(0))
            .map(line)
            .collect()
    };

    let titles = table.columns.iter().zip(&widths);
    let mut lines = Vec::from_iter((!spans.is_empty()).then(|| spans.join(GAP)));
    lines.extend(side_by_side(
        titles.map(|(c, &width)| wrap(&c.title, width)).collect(),
    ));
    lines.push(Vec::from_iter(widths.iter().map(|&width| "─".repeat(width))).join(GAP));
    for (index, row) in table.rows.iter().enumerate() {
        match row {
            Row::Group(title) => {
                lines.extend((index > 0).then(String::new));
                lines.extend(wrap(&format!("[{title}]"), LINE_WIDTH));
            }
            Row::Cells(cells) => lines.extend(side_by_side(cells.iter().map(lines_of).collect())),
        }
    }
    lines
}
