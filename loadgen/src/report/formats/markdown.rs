//! The report as GitHub-flavoured Markdown, with its charts as files beside it.

use crate::report::chart::Figure;
use crate::report::document::{Block, Document, Row, Table, Text, Tone};
use crate::report::text::{join, printable};

pub(in crate::report) fn render(document: &Document) -> String {
    let blocks = |blocks: &[Block]| join(blocks.iter().map(block), "\n\n");
    let mut parts = vec![
        format!("# {}", escape(&document.title)),
        escape(&document.subtitle),
        blocks(&document.lead),
    ];
    for section in &document.sections {
        let (title, content) = (section.title, blocks(&section.blocks));
        if !content.is_empty() {
            parts.push(format!(
                "<details><summary>{title}</summary>\n\n{content}\n\n</details>"
            ));
        }
    }
    join(parts, "\n\n") + "\n"
}

/// The charts that [`render`] refers to.
pub(in crate::report) fn figures(document: &Document) -> impl Iterator<Item = &Figure> {
    let folded = document.sections.iter().flat_map(|section| &section.blocks);
    (document.lead.iter().chain(folded)).filter_map(|block| match block {
        Block::Figure(figure) if !figure.page_only => Some(figure),
        _ => None,
    })
}

fn block(content: &Block) -> String {
    let lines = |lines: &mut dyn Iterator<Item = String>| lines.collect::<Vec<_>>().join("\n");
    match content {
        Block::Heading(text) => format!("### {}", escape(text)),
        Block::Paragraph(text) | Block::Note(text) => escape(text),
        Block::Findings(findings) => lines(&mut findings.iter().map(|finding| {
            format!(
                "- **{}** {}",
                escape(&finding.main),
                escape(&finding.detail)
            )
        })),
        Block::Facts(facts) => lines(
            &mut facts
                .iter()
                .map(|(name, value)| format!("- **{}:** {}", escape(name), escape(value))),
        ),
        // No line of the command can close a fence, since it is one line and starts with `$`.
        Block::Command(text) => format!("```\n$ {}\n```", printable(text)),
        Block::Table(content) => table(content),
        Block::Figure(figure) if figure.page_only => String::new(),
        Block::Figure(figure) => format!("![{}]({})", escape(&figure.title), figure.path()),
    }
}

fn table(table: &Table) -> String {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let rule = |numeric| if numeric { "---:" } else { "---" }.to_owned();
    let mut lines = vec![
        line(
            table
                .columns
                .iter()
                .map(|column| escape(&column.full_title()))
                .collect(),
        ),
        line(
            table
                .columns
                .iter()
                .map(|column| rule(column.numeric))
                .collect(),
        ),
    ];
    lines.extend(table.rows.iter().map(|row| match row {
        Row::Cells(cells) => line(cells.iter().map(cell).collect()),
        Row::Group(title) => {
            format!(
                "| **{}** |{}",
                escape(title),
                " |".repeat(table.columns.len().saturating_sub(1))
            )
        }
    }));
    lines.join("\n")
}

fn cell(text: &Text) -> String {
    let main = match text.tone {
        Tone::Alarm => format!("**{}**", escape(&text.main)),
        _ => escape(&text.main),
    };
    if text.detail.is_empty() {
        main
    } else {
        format!("{main} ({})", escape(&text.detail))
    }
}

/// Escapes only where a sign could be markup, so that the file also reads well as it is.
fn escape(text: &str) -> String {
    let letters: Vec<char> = printable(text).trim().chars().collect();
    let mut escaped = String::new();
    for (index, &letter) in letters.iter().enumerate() {
        let (before, after) = (&letters[..index], &letters[index + 1..]);
        let in_word = |side: Option<&char>| side.is_some_and(|c| c.is_alphanumeric());
        let is_markup = match letter {
            '\\' | '`' | '*' | '[' | ']' | '<' | '>' | '|' | '&' | '#' | '~' | '$' | '@' => true,
            '_' => !(in_word(before.last()) && in_word(after.first())),
            '-' | '+' | '=' => before.is_empty(),
            ':' => after.starts_with(&['/', '/']),
            '.' if before.ends_with(&['w'; 3]) => true,
            '.' | ')' => {
                after.first().is_none_or(|&next| next == ' ')
                    && before.iter().all(char::is_ascii_digit)
            }
            _ => false,
        };
        if is_markup {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_is_escaped_and_ordinary_text_is_not() {
        assert_eq!(
            escape("a|b\n<i>_c_ [d](http://e)"),
            r"a\|b \<i\>\_c\_ \[d\](http\://e)"
        );
        assert_eq!(escape("1. - x"), r"1\. - x");
        let ordinary = "1.50 ms, NOT_ENOUGH_REPLICAS (kill-leader): acks=all.";
        assert_eq!(escape(ordinary), ordinary);
    }
}
