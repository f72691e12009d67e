//! Text for a terminal.

use crate::report::document::{Block, Row, Table, Text, printable, wrap};

const LINE_WIDTH: usize = 100;

pub(in crate::report) fn render(blocks: &[Block]) -> String {
    let parts = blocks
        .iter()
        .flat_map(Block::unfolded)
        .map(block)
        .filter(|lines| !lines.is_empty());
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
        Block::Figure(_) | Block::Fold(..) => Vec::new(),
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

/// Shows each cell's main words, without its detail.
fn table(table: &Table) -> Vec<String> {
    let widths: Vec<usize> = (0..table.columns.len())
        .map(|index| {
            let texts = table.cells().map(|cells| &cells[index].main);
            texts
                .chain([&table.columns[index].title])
                .map(|t| t.chars().count())
                .max()
                .unwrap_or(0)
        })
        .collect();
    let line = |texts: Vec<&String>| {
        let padded =
            texts
                .iter()
                .zip(&table.columns)
                .zip(&widths)
                .map(|((text, column), &width)| {
                    if column.numeric {
                        format!("{text:>width$}")
                    } else {
                        format!("{text:width$}")
                    }
                });
        padded.collect::<Vec<_>>().join("  ")
    };
    let mut lines = vec![line(
        table.columns.iter().map(|column| &column.title).collect(),
    )];
    for row in &table.rows {
        match row {
            Row::Group(title) => lines.extend([String::new(), format!("[{}]", title.joined())]),
            Row::Cells(cells) => lines.push(line(cells.iter().map(|cell| &cell.main).collect())),
        }
    }
    lines
}
