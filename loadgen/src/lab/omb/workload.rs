//! A workload file: the topics, the clients, the rate and the duration.

use super::document::Document;
use super::part::{Part, Scale};
use crate::load::MIN_RECORD_BYTES;

/// The last four are from Redpanda's fork.
pub(super) const KEYS: &[&str] = &[
    "name",
    "topics",
    "partitionsPerTopic",
    "keyDistributor",
    "messageSize",
    "payloadFile",
    "useRandomizedPayloads",
    "randomBytesRatio",
    "randomizedPayloadPoolSize",
    "subscriptionsPerTopic",
    "consumerPerSubscription",
    "producersPerTopic",
    "producerRate",
    "consumerBacklogSizeGB",
    "backlogDrainRatio",
    "testDurationMinutes",
    "warmupDurationMinutes",
    "sampleRateMillis",
    "existingTopicList",
    "existingProduceTopicList",
    "existingConsumeTopicList",
];

/// How the stock workloads say "as fast as possible".
const FLAT_OUT: u32 = 10_000_000;

/// The benchmark's latency includes the wait in this buffer, which is full when flat out.
const JAVA_BUFFER: &str = "32MiB";
/// A backlog may take this many times as long to drain as to pile up.
const DRAIN_ALLOWANCE: f64 = 3.0;

/// A rate of 0 asks for the highest sustainable one. A bound on p99 that only a growing queue
/// exceeds makes that a search.
const SUSTAINABLE_P99: &str = "100ms";

pub(super) fn read(file: &Document, scale: Scale) -> Result<Part, String> {
    file.allow_only(KEYS)?;
    if let Some(key) = KEYS
        .iter()
        .find(|key| key.starts_with("existing") && file.has(key))
    {
        return Err(format!(
            "`{key}` is not supported: the lab touches only topics that it made"
        ));
    }
    let mut part = Part::default();
    let (topics, partitions) = (
        file.required("topics")?,
        file.required("partitionsPerTopic")?,
    );
    let subscriptions = file.whole("subscriptionsPerTopic")?.unwrap_or(0);
    let consumers = file.whole("consumerPerSubscription")?.unwrap_or(0);
    part.set("topics", topics);
    part.set("partitions", partitions);
    part.set("producers", file.required("producersPerTopic")?);
    part.set("subscriptions", subscriptions);
    part.set("consumers", consumers);
    part.consumers = [topics, subscriptions, consumers.min(partitions)]
        .into_iter()
        .fold(1, |all: u64, count| all.saturating_mul(count.into()));
    part.set(
        "keys",
        match file.text("keyDistributor")?.as_deref() {
            None | Some("NO_KEY") => "none",
            Some("KEY_ROUND_ROBIN") => "round-robin",
            Some("RANDOM_NANO") => "random",
            Some(other) => {
                return Err(format!(
                    "`keyDistributor` must be NO_KEY, KEY_ROUND_ROBIN or RANDOM_NANO, not {other:?}"
                ));
            }
        },
    );
    let record_bytes = payload(file, &mut part)?;
    schedule(file, scale, record_bytes, &mut part)?;
    if file.has("sampleRateMillis") {
        part.notes.push("sampleRateMillis has no effect.".into());
    }
    Ok(part)
}

/// Returns the size of a record.
fn payload(file: &Document, part: &mut Part) -> Result<u32, String> {
    let size = file.required("messageSize")?;
    if size < MIN_RECORD_BYTES {
        return Err(format!(
            "`messageSize` must be at least {MIN_RECORD_BYTES}, to hold a record's identity"
        ));
    }
    part.set("record_size", size);
    if file.switch("useRandomizedPayloads")? == Some(true) {
        let ratio = file.number("randomBytesRatio")?.unwrap_or(0.0);
        if ratio > 1.0 {
            return Err(format!(
                "`randomBytesRatio` must be from 0 to 1, not {ratio}"
            ));
        }
        part.set("random_percent", (ratio * 100.0).round());
        if let Some(pool) = file.whole("randomizedPayloadPoolSize")? {
            part.set("payloads", pool);
        }
    } else if file.has("payloadFile") {
        // The benchmark sends the file's bytes in every record, so a batch compresses well.
        part.set("payloads", 1);
        part.notes.push(format!(
            "payloadFile is not read. Each value is {size} bytes: the record's identity, then the \
             same random bytes in every record."
        ));
    }
    Ok(size)
}

fn schedule(
    file: &Document,
    scale: Scale,
    record_bytes: u32,
    part: &mut Part,
) -> Result<(), String> {
    let asked = file.whole("producerRate")?.unwrap_or(0);
    let rate = (f64::from(asked) * scale.rate).round().max(1.0);
    match asked {
        0 => {
            part.set("rate", format!("p99={SUSTAINABLE_P99}"));
            part.notes.push(format!(
                "producerRate 0 is a search for the highest rate that holds p99 at \
                 {SUSTAINABLE_P99}."
            ));
        }
        FLAT_OUT.. => {
            part.set("rate", "max");
            part.set("buffer_size", JAVA_BUFFER);
        }
        _ => part.set("rate", rate),
    }

    let minutes = file
        .number("testDurationMinutes")?
        .filter(|&minutes| minutes > 0.0);
    let mut seconds =
        minutes.ok_or("`testDurationMinutes` must be given, and above 0")? * 60.0 * scale.duration;
    let warmup = file.number("warmupDurationMinutes")?.unwrap_or(1.0) * 60.0 * scale.duration;

    let gibibytes = file.number("consumerBacklogSizeGB")?.unwrap_or(0.0);
    if gibibytes > 0.0 {
        if asked == 0 {
            return Err("`consumerBacklogSizeGB` needs a `producerRate` above 0".into());
        }
        // Scaled by both, a backlog takes the same share of the run to pile up.
        let backlog = (gibibytes * f64::from(1 << 30) * scale.rate * scale.duration).ceil();
        let piling = backlog / (rate * f64::from(record_bytes));
        part.set("backlog", backlog);
        part.set("after_drain", milliseconds(seconds.max(1e-3)));
        seconds += piling * (1.0 + DRAIN_ALLOWANCE);
        part.notes.push(format!(
            "The backlog takes {piling:.1} s to pile up at the file's rate, and the test's \
             duration begins once it has drained. The whole may take at most {seconds:.1} s."
        ));
        if file
            .number("backlogDrainRatio")?
            .is_some_and(|ratio| ratio != 1.0)
        {
            part.notes
                .push("backlogDrainRatio has no effect: the whole backlog is drained.".into());
        }
    }
    part.set("warmup", milliseconds(warmup));
    part.set("duration", milliseconds(seconds.max(1e-3)));
    Ok(())
}

fn milliseconds(seconds: f64) -> String {
    format!("{}ms", (seconds * 1e3).round())
}
