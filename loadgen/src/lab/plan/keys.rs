//! The keys of a cell, and how their values are read.

use super::cell::CellPlan;
use super::settings::TargetKind;
use crate::cluster::rack_of;
use crate::load::Workload;
pub(super) use crate::load::parse::{count, duration, parse_size, positive, switch, word};

/// Keys that start with this are settings of the cell's topic.
pub(super) const TOPIC_PREFIX: &str = "topic.";

type Setter = fn(&mut CellPlan, &str) -> Result<(), String>;

macro_rules! keys {
    ($($name:literal => $($field:ident).+ = $parse:expr,)*) => {
        /// Those that are not the workload's.
        const KEYS: &[(&str, Setter)] = &[$(
            ($name, |cell, text| $parse(text).map(|value| cell.$($field).+ = value)),
        )*];
    };
}

keys! {
    "name" => name = |text: &str| Ok(Some(text.to_owned())),
    "fault" => fault = word,
    "repeats" => repeats = repeats,
    "kills" => kills = positive,
    "topics" => topics = positive,
    "partitions" => partitions = positive,
    "zones" => zones = zones,
    "follower_fetch" => workload.client_rack = |text| switch(text).map(|on| on.then(|| rack_of(0))),
    "zone_rtt" => delay = |text| duration(text).map(|round_trip| round_trip / 2),
    "delay" => delay = duration,
    "replication_factor" => replication_factor = positive,
    "fsync" => fsync = word,
    "min_isr" => min_isr = positive,
    "commit_rule" => commits_at_min_isr = commit_rule,
    "unclean_election" => unclean_election = switch,
    "target" => target = target,
    "profile" => profile = |text: &str| Ok((text != "default").then(|| text.to_owned())),
}

/// Every key, in the order in which they are applied and cells are listed: the last varies fastest.
pub(super) fn names<'a>() -> impl Iterator<Item = &'a str> + Clone {
    const LAST: [&str; 13] = [
        "rate",
        "zones",
        "zone_rtt",
        "delay",
        "replication_factor",
        "fsync",
        "acks",
        "min_isr",
        "commit_rule",
        "unclean_election",
        "idempotence",
        "target",
        "profile",
    ];
    let all = KEYS.iter().map(|(name, _)| *name).chain(Workload::keys());
    let ordered = all.filter(|name| !LAST.contains(name)).chain(LAST);
    ordered.map(|name| -> &'a str { name })
}

/// Kafka's names for what is an axis here.
const AXES_BY_KAFKA_NAME: [(&str, &str); 13] = [
    ("min.insync.replicas", "min_isr"),
    ("replication.factor", "replication_factor"),
    ("default.replication.factor", "replication_factor"),
    ("unclean.leader.election.enable", "unclean_election"),
    ("commit.rule", "commit_rule"),
    ("flush.messages", "fsync"),
    ("flush.ms", "fsync"),
    ("log.flush.interval.messages", "fsync"),
    ("log.flush.interval.ms", "fsync"),
    ("enable.idempotence", "idempotence"),
    ("linger.ms", "linger"),
    ("batch.size", "batch_size"),
    ("max.in.flight.requests.per.connection", "in_flight"),
];

/// Refuses a broker or topic setting that would contradict what a cell says it measured.
pub(super) fn check_not_an_axis(setting: &str) -> Result<(), String> {
    match AXES_BY_KAFKA_NAME.iter().find(|(name, _)| *name == setting) {
        Some((_, key)) => Err(format!(
            "`{setting}` is set for each cell: use the key `{key}` (flag --{})",
            key.replace('_', "-")
        )),
        None => Ok(()),
    }
}

pub(super) fn apply(cell: &mut CellPlan, key: &str, text: &str) -> Result<(), String> {
    if let Some(setting) = key.strip_prefix(TOPIC_PREFIX) {
        check_not_an_axis(setting)?;
        cell.topic_settings
            .insert(setting.to_owned(), text.to_owned());
        return Ok(());
    }
    if Workload::keys().any(|name| name == key) {
        return (cell.workload.set(key, text)).map_err(|reason| format!("{key}: {reason}"));
    }
    let Some((_, setter)) = KEYS.iter().find(|(name, _)| *name == key) else {
        check_not_an_axis(key)?;
        return Err(unknown_key(key, names()));
    };
    setter(cell, text).map_err(|reason| format!("{key}: {reason}"))
}

pub(super) fn unknown_key<'a>(key: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    let lower = key.to_lowercase();
    let nearest = known
        .clone()
        .min_by_key(|name| strsim::damerau_levenshtein(&lower, name));
    match nearest.filter(|name| strsim::damerau_levenshtein(&lower, name) <= 1 + name.len() / 4) {
        Some(name) => format!("unknown key `{key}`; did you mean `{name}`?"),
        None => format!(
            "unknown key `{key}`; the keys are {}",
            known.collect::<Vec<_>>().join(", ")
        ),
    }
}

pub(super) fn repeats(text: &str) -> Result<u32, String> {
    const REPEATS_MAX: u32 = 1000;
    let count = count(text).ok().filter(|n| (1..=REPEATS_MAX).contains(n));
    count.ok_or_else(|| format!("it must be from 1 to {REPEATS_MAX}, not {text}"))
}

/// Whether it is `min-isr`.
pub(crate) fn commit_rule(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "isr" => Ok(false),
        "min-isr" => Ok(true),
        _ => Err(format!("{text:?} is not a commit rule: use isr or min-isr")),
    }
}

/// One zone is the same as none.
fn zones(text: &str) -> Result<u16, String> {
    match count(text)? {
        0 | 1 => Ok(0),
        2 => Err(
            "one of two zones holds most of the controllers, and nothing outlives its loss; \
             use 3 or more"
                .to_owned(),
        ),
        zones => Ok(zones),
    }
}

fn target(text: &str) -> Result<TargetKind, String> {
    [TargetKind::Acklog, TargetKind::Kafka, TargetKind::External]
        .into_iter()
        .find(|target| target.name().eq_ignore_ascii_case(text))
        .ok_or_else(|| format!("{text:?} is not a target: use acklog or kafka"))
}
