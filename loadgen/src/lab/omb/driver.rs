//! A Kafka driver file: the replication factor, and four blocks of Java properties.

use std::collections::BTreeMap;
use std::str::FromStr;

use acklog_protocol::properties;

use super::document::{Document, unknown_key};
use super::part::Part;
use crate::load::{ClientSettings, Workload};

/// `reset` is from Confluent's and Redpanda's forks, `requestsPerTransaction` from Redpanda's, and the
/// other keys for transactions from DataStax's.
pub(super) const KEYS: &[&str] = &[
    "name",
    "driverClass",
    "replicationFactor",
    "topicConfig",
    "commonConfig",
    "producerConfig",
    "consumerConfig",
    "reset",
    "requestsPerTransaction",
    "useTransactions",
    "batchSize",
    "maxConcurrentTransactions",
];

/// What the benchmark's driver adds to the defaults of Java's present client: its own is from 3.x,
/// and its consumers are in groups and commit after each poll.
const DRIVER_DEFAULTS: [(&str, &str); 3] = [
    ("linger.ms", "0"),
    ("group.id", "acklog"),
    ("auto.commit.interval.ms", "0"),
];

/// One block's properties.
struct Config {
    block: &'static str,
    values: BTreeMap<String, String>,
}

impl Config {
    fn read(file: &Document, block: &'static str) -> Result<Self, String> {
        let text = file.text(block)?.unwrap_or_default();
        let mut values = BTreeMap::new();
        for property in properties::parse(&text).map_err(|error| format!("`{block}`: {error}"))? {
            let value = property.value.trim();
            // Without the `|`, YAML folds the lines into one, and all but the first would be lost.
            if value
                .split_whitespace()
                .skip(1)
                .any(|word| word.contains('='))
                && !property.key.contains("jaas")
            {
                return Err(format!(
                    "`{block}` has several settings on one line: write `{block}: |` and one on each line below it"
                ));
            }
            values.insert(property.key, value.into());
        }
        Ok(Self { block, values })
    }

    /// Removes the setting and parses it.
    fn take<T: FromStr>(&mut self, name: &str, kind: &str) -> Result<Option<T>, String> {
        let parse = |text: String| {
            let parsed = text.to_lowercase().parse();
            parsed.map_err(|_| format!("`{name}` in `{}` must be {kind}, not {text:?}", self.block))
        };
        self.values.remove(name).map(parse).transpose()
    }
}

/// Also returns the replication factor.
pub(super) fn read(file: &Document) -> Result<(Part, u16), String> {
    file.allow_only(KEYS)?;
    let speaks_kafka = |class: &String| {
        ["kafka", "redpanda"]
            .iter()
            .any(|name| class.to_lowercase().contains(name))
    };
    let requests = file.whole("requestsPerTransaction")?;
    let transaction = match (file.switch("useTransactions")?, requests) {
        (Some(_), Some(_)) => {
            return Err("`requestsPerTransaction` and `useTransactions` belong to different drivers: keep one".into());
        }
        (Some(true), None) => Some(file.whole("batchSize")?.unwrap_or(1)),
        (_, requests) => requests,
    };
    match file.text("driverClass")? {
        Some(class) if !speaks_kafka(&class) => {
            return Err(format!("`driverClass` {class} is not a Kafka driver"));
        }
        Some(class) if is_transactional(&class) && transaction.is_none() => {
            return Err(format!(
                "`driverClass` {class} does not say how large its transactions are: add \
                 `useTransactions: true`, and their records as `batchSize`"
            ));
        }
        _ => {}
    }
    let copies = u16::try_from(file.required("replicationFactor")?)
        .map_err(|_| "`replicationFactor` is too large")?;
    let mut part = Part::default();
    part.set("replication_factor", copies);
    topic(Config::read(file, "topicConfig")?, &mut part)?;

    clients(file, transaction, &mut part)?;
    if (transaction.is_none() || requests.is_some()) && file.has("batchSize") {
        part.notes
            .push("`batchSize` has no effect without `useTransactions`.".into());
    }
    if file.has("maxConcurrentTransactions") {
        part.notes.push(
            "`maxConcurrentTransactions` has no effect: each producer has one at a time.".into(),
        );
    }
    Ok((part, copies))
}

fn is_transactional(class: &str) -> bool {
    class.contains("Transaction") || class.contains(".tx.")
}

fn topic(mut config: Config, part: &mut Part) -> Result<(), String> {
    const WHOLE: &str = "a whole number";
    const TWO_POLICIES: &str = "`topicConfig` has both flush.messages and flush.ms, and a cell has \
        one fsync policy: keep one";
    part.set(
        "min_isr",
        config
            .take::<u16>("min.insync.replicas", WHOLE)?
            .unwrap_or(1),
    );
    let unclean = config.take("unclean.leader.election.enable", "true or false")?;
    part.set("unclean_election", unclean.unwrap_or(false));
    let mut flush = |name| {
        Ok::<_, String>(
            config
                .take::<u64>(name, WHOLE)?
                .filter(|&n| n < i64::MAX as u64),
        )
    };
    part.set(
        "fsync",
        match (flush("flush.messages")?, flush("flush.ms")?) {
            (Some(0 | 1), _) | (_, Some(0)) => "always".into(),
            (None, None) => "never".into(),
            (Some(records), None) => format!("{records}records"),
            (None, Some(ms)) => format!("{ms}ms"),
            (Some(_), Some(_)) => return Err(TWO_POLICIES.into()),
        },
    );
    for (name, value) in config.values {
        if let Some(meant) = ["min.insync.replicas", "flush.messages", "flush.ms"]
            .iter()
            .find(|known| strsim::damerau_levenshtein(&name, known) <= 2)
        {
            return Err(format!("`topicConfig`: {}", unknown_key(&name, &[meant])));
        }
        part.set(&format!("topic.{name}"), value);
    }
    Ok(())
}

/// `transaction` is the number of records in each.
fn clients(file: &Document, transaction: Option<u32>, part: &mut Part) -> Result<(), String> {
    let mut values: BTreeMap<_, _> = (DRIVER_DEFAULTS.iter())
        .map(|&(name, value)| (name.to_owned(), value.to_owned()))
        .collect();
    let translate = |values: &BTreeMap<String, String>| {
        ClientSettings::translate(values.iter().map(|(name, value)| (&**name, &**value)))
    };
    // The generator has one value where both clients have a setting, and the producer's counts.
    for block in ["commonConfig", "consumerConfig", "producerConfig"] {
        let config = Config::read(file, block)?;
        translate(&config.values).map_err(|why| format!("`{block}`: {why}"))?;
        values.extend(config.values);
    }
    // That is what the driver does anyway.
    values.retain(|name, value| name != "enable.auto.commit" || value != "false");
    let settings = translate(&values)?;

    let mut workload = Workload::default();
    let applied = settings.applied.iter().map(|it| (it.key, &*it.value));
    let size = transaction.map(|records| format!("{records}records"));
    let applied = applied.chain(size.as_deref().map(|size| ("transaction", size)));
    for (key, value) in [("client_profile", "java")].into_iter().chain(applied) {
        workload.set(key, value)?;
        part.set(key, value);
    }
    workload.validate().map_err(|error| error.to_string())?;
    part.notes.extend(settings.note());
    Ok(())
}
