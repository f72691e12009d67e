//! Advice for a terminal.

use std::fmt;

use super::decision::Advice;
use super::evidence::Evidence;
use super::hazard::Hazard;
use super::setting::Setting;
use crate::results::units::{count, micros, round_micros};
use crate::results::{Estimate, Facet};

impl fmt::Display for Advice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.recommended {
            Some(setting) if self.is_unsettled(setting) => writeln!(
                f,
                "Recommended: {setting}. Its p99 was over the limit in this run, but not clearly.\n"
            )?,
            Some(setting) => writeln!(f, "Recommended: {setting}\n")?,
            None => writeln!(f, "No setting meets all of this.\n")?,
        }
        self.write_conditions(f)?;
        self.write_table(f)?;
        let title = match self.must_give.len() {
            1 => "What must give",
            _ => "What must give, one or the other",
        };
        write_list(f, title, &self.must_give)?;
        if let Some(setting) = self.recommended {
            write_list(f, "Cost", &Vec::from_iter(self.cost(setting)))?;
            write_list(f, "Remaining risk", &self.remaining_risk)?;
            write_list(f, "Outage to expect", &self.outages())?;
            let copies = self.replication_factor;
            let spread = if self.has_zones() {
                ", a broker.rack for each zone"
            } else {
                ""
            };
            writeln!(f, "\n# Topic (replication factor {copies}{spread})")?;
            for (key, value) in &self.topic_properties {
                writeln!(f, "{key}={value}")?;
            }
            writeln!(f, "\n# Producer")?;
            for (key, value) in &self.producer_properties {
                writeln!(f, "{key}={value}")?;
            }
        }
        write_list(f, "Notes", &self.notes)
    }
}

impl Advice<'_> {
    fn has_zones(&self) -> bool {
        self.candidates[0].healthy.setup.zones > 0
    }

    fn is_unsettled(&self, setting: Setting) -> bool {
        (self.candidates.iter()).any(|it| it.setting == setting && it.may_hold_p99)
    }

    fn write_conditions(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let setup = &self.candidates[0].healthy.setup;
        let load = [Facet::Rate, Facet::RecordSize, Facet::Partitions].map(|f| f.of(setup));
        write!(f, "Measured on {}: {}", self.broker, load.join(", "))?;
        if self.has_zones() {
            let round_trip = round_micros(setup.zone_rtt_us as f64);
            write!(f, ", {} zones {round_trip} apart", setup.zones)?;
        }
        writeln!(
            f,
            ". Losses are those of a lighter load, at most 1,000 records/s.\n"
        )
    }

    fn write_table(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut head = Vec::from(["", "p50", "p99 (interval)"].map(str::to_owned));
        head.extend(self.survive.iter().map(|hazard| format!("lost: {hazard}")));
        head.push(String::new());
        let rows = self.candidates.iter().map(|candidate| {
            let time = |figure: Option<Estimate>| figure.map_or("–".into(), |e| micros(e.value));
            let p99 = candidate.p99_us.map_or("–".into(), with_interval);
            let mut row = vec![candidate.setting.to_string(), time(candidate.p50_us), p99];
            let losses = candidate.faults.values();
            row.extend(losses.map(|under| under.lost.map_or("not tried".into(), count)));
            row.push(self.standing(candidate));
            row
        });
        let rows = Vec::from_iter([head].into_iter().chain(rows));
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        for row in &rows {
            let padded = row.iter().enumerate().map(|(column, text)| {
                match (column, width(column).unwrap_or(0)) {
                    (0, width) => format!("{text:width$}"),
                    _ if column == row.len() - 1 => text.clone(),
                    (_, width) => format!("{text:>width$}"),
                }
            });
            writeln!(f, "{}", Vec::from_iter(padded).join("  ").trim_end())?;
        }
        Ok(())
    }

    fn standing(&self, candidate: &Evidence) -> String {
        let standing = match candidate {
            _ if Some(candidate.setting) == self.recommended => "recommended",
            _ if !candidate.unguaranteed().is_empty() => "not guaranteed",
            _ if !candidate.lost_nothing() => "not shown to be safe",
            _ if !candidate.writes_with_one_node_down => "stops with one node down",
            _ if !candidate.kept_up => "did not keep up",
            _ if candidate.may_hold_p99 => "p99 not settled",
            _ if !candidate.holds_p99 => "over the p99",
            _ => "would also do",
        };
        match Some(candidate.setting) == self.current {
            true => format!("{standing} (current)"),
            false => standing.to_owned(),
        }
    }

    fn cost(&self, recommended: Setting) -> Option<String> {
        let Some(current) = self.current else {
            return Some("Give --current to see the cost over what you run today.".to_owned());
        };
        if current == recommended {
            return Some("None: it is the current setting.".to_owned());
        }
        let p99 = |setting| {
            let mut candidates = self.candidates.iter();
            Some(micros(
                candidates.find(|c| c.setting == setting)?.p99_us?.value,
            ))
        };
        Some(format!(
            "p99 {} against {} with the current setting. Round by round: {}.",
            p99(recommended)?,
            p99(current)?,
            self.cost_over_current?
        ))
    }

    fn outages(&self) -> Vec<String> {
        let pauses = self.outage_ms.iter().map(|(hazard, ms)| {
            let (cause, pause) = (hazard.words(self.has_zones()), micros(ms * 1e3));
            format!("When {cause}, writes pause for about {pause}.")
        });
        let mut lines = Vec::from_iter(pauses);
        if self.outage_ms.contains_key(&Hazard::TotalPowerLoss) {
            lines
                .push("After a total power loss, add the time until the machines are back.".into());
        }
        let profile = &self.candidates[0].healthy.setup.workload.client_profile;
        lines.push(match profile {
            _ if lines.is_empty() => "Not measured.".to_owned(),
            Some(profile) => format!("That is with the timeouts of the {profile} client."),
            None => "That is the cluster's share. A client adds its own timeouts.".to_owned(),
        });
        lines
    }
}

fn with_interval(figure: Estimate) -> String {
    let [value, low, high] = [figure.value, figure.low, figure.high].map(micros);
    format!("{value} ({low} – {high})")
}

fn write_list(f: &mut fmt::Formatter<'_>, title: &str, lines: &[String]) -> fmt::Result {
    if !lines.is_empty() {
        writeln!(f, "\n{title}:")?;
    }
    lines.iter().try_for_each(|line| writeln!(f, "- {line}"))
}
