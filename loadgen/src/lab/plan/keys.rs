//! The keys of a cell, and how their values are read.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use super::{CellPlan, TargetKind};

/// Keys that start with this are settings of the cell's topic.
pub(super) const TOPIC_PREFIX: &str = "topic.";

type Setter = fn(&mut CellPlan, &str) -> Result<(), String>;

macro_rules! keys {
    ($($name:literal => $($field:ident).+ = $parse:expr,)*) => {
        /// In the order in which cells are listed: the last key varies fastest.
        pub(super) const KEYS: &[(&str, Setter)] = &[$(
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
    "producers" => workload.producers = positive,
    "subscriptions" => workload.subscriptions = count,
    "consumers" => workload.consumers = count,
    "record_size" => workload.record_bytes = small_size,
    "random_percent" => workload.random_percent = percent,
    "keys" => workload.keys = word,
    "compression" => workload.compression = word,
    "arrivals" => workload.arrivals = word,
    "batch_size" => workload.batch_bytes = small_size,
    "linger" => workload.linger = duration,
    "in_flight" => workload.in_flight = positive,
    "retries" => workload.retries = retries,
    "request_timeout" => workload.request_timeout = duration,
    "delivery_timeout" => workload.delivery_timeout = duration,
    "fetch_size" => workload.fetch_bytes = small_size,
    "backlog" => workload.backlog_bytes = parse_size,
    "threads" => workload.threads = count,
    "warmup" => workload.warmup = duration,
    "duration" => workload.duration = duration,
    "rate" => workload.rate = word,
    "zones" => zones = zones,
    "zone_rtt" => delay = |text| duration(text).map(|round_trip| round_trip / 2),
    "delay" => delay = duration,
    "replication_factor" => replication_factor = positive,
    "fsync" => fsync = word,
    "acks" => workload.acks = word,
    "min_isr" => min_isr = positive,
    "unclean_election" => unclean_election = switch,
    "idempotence" => workload.idempotence = switch,
    "target" => target = target,
    "profile" => profile = |text: &str| Ok((text != "default").then(|| text.to_owned())),
}

/// Kafka's names for what is an axis here.
const AXES_BY_KAFKA_NAME: [(&str, &str); 12] = [
    ("min.insync.replicas", "min_isr"),
    ("replication.factor", "replication_factor"),
    ("default.replication.factor", "replication_factor"),
    ("unclean.leader.election.enable", "unclean_election"),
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
    let Some((_, setter)) = KEYS.iter().find(|(name, _)| *name == key) else {
        check_not_an_axis(key)?;
        return Err(unknown_key(key, KEYS.iter().map(|(name, _)| *name)));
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

/// Reads a number of bytes, such as `100`, `16KiB` or `1.5GB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let unit_at = text
        .find(|c: char| c.is_ascii_alphabetic())
        .unwrap_or(text.len());
    let (number, unit) = text.split_at(unit_at);
    let scale: Option<u64> = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "kib" => Some(1 << 10),
        "mib" => Some(1 << 20),
        "gib" => Some(1 << 30),
        "tib" => Some(1 << 40),
        _ => None,
    };
    let number = number.trim().replace('_', "");
    let whole = |scale: u64| number.parse::<u64>().ok()?.checked_mul(scale);
    let fraction = |scale: u64| {
        let bytes = number.parse::<f64>().ok()? * scale as f64;
        (scale > 1 && (0.0..u64::MAX as f64).contains(&bytes)).then_some(bytes.round() as u64)
    };
    scale
        .and_then(|scale| whole(scale).or_else(|| fraction(scale)))
        .ok_or_else(|| {
            format!("{text:?} is not a size: write bytes such as 100, or 16KiB, 1MiB, 2GB")
        })
}

pub(super) fn word<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.to_lowercase()
        .parse()
        .or_else(|_| text.parse())
        .map_err(|error: T::Err| error.to_string())
}

pub(super) fn count<T: FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| match text.parse::<u128>() {
        Ok(_) => format!("{text} is too large"),
        Err(_) => format!("{text:?} is not a whole number"),
    })
}

pub(super) fn positive<T: FromStr + Default + PartialEq>(text: &str) -> Result<T, String> {
    let value = count(text)?;
    if value == T::default() {
        Err("it must be at least 1".to_owned())
    } else {
        Ok(value)
    }
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|_| {
        format!("{text:?} is not a duration: write it with a unit, such as 500us, 1ms or 10s")
    })
}

fn small_size(text: &str) -> Result<u32, String> {
    parse_size(text)?
        .try_into()
        .map_err(|_| format!("{text} is too large"))
}

fn percent(text: &str) -> Result<u8, String> {
    let share = text
        .trim_end_matches('%')
        .parse()
        .ok()
        .filter(|share| *share <= 100);
    share.ok_or_else(|| format!("{text:?} is not a whole number from 0 to 100"))
}

fn retries(text: &str) -> Result<u32, String> {
    if text == "unlimited" {
        Ok(u32::MAX)
    } else {
        count(text).map_err(|why| why + "; write a count or unlimited")
    }
}

pub(super) fn repeats(text: &str) -> Result<u32, String> {
    const REPEATS_MAX: u32 = 1000;
    let count = count(text).ok().filter(|n| (1..=REPEATS_MAX).contains(n));
    count.ok_or_else(|| format!("it must be from 1 to {REPEATS_MAX}, not {text}"))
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

pub(super) fn switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "on" | "yes" => Ok(true),
        "false" | "off" | "no" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

fn target(text: &str) -> Result<TargetKind, String> {
    [TargetKind::Acklog, TargetKind::Kafka, TargetKind::External]
        .into_iter()
        .find(|target| target.name().eq_ignore_ascii_case(text))
        .ok_or_else(|| format!("{text:?} is not a target: use acklog or kafka"))
}
