//! Reads the tables of `docs/run/compatibility.md`.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

const MANUAL: &str = include_str!("../../docs/run/compatibility.md");

/// The cases named in the last column of the table of differences.
pub fn deliberate_cases() -> BTreeSet<String> {
    let last_cells = rows("## Deliberate differences").filter_map(|mut cells| cells.pop());
    last_cells
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .map(str::to_owned)
        .collect()
}

/// Each API's name, key and versions.
pub fn api_table() -> Vec<(String, i16, RangeInclusive<i16>)> {
    let number = |text: &str| text.parse::<i16>().expect(text);
    let api = |cells: Vec<&str>| {
        let (lowest, highest) = cells[2].split_once('-').unwrap_or((cells[2], cells[2]));
        (
            cells[0].to_owned(),
            number(cells[1]),
            number(lowest)..=number(highest),
        )
    };
    rows("## APIs and versions").map(api).collect()
}

/// The cells of every table's body in one section.
fn rows(heading: &str) -> impl Iterator<Item = Vec<&'static str>> {
    let (_, rest) = MANUAL.split_once(heading).expect(heading);
    let section = rest.split("\n## ").next().unwrap_or(rest);
    let tables = section
        .split("\n\n")
        .filter(|paragraph| paragraph.starts_with('|'));
    let rows = tables.flat_map(|table| table.lines().skip(2));
    rows.map(|row| row[1..row.len() - 1].split('|').map(str::trim).collect())
}
