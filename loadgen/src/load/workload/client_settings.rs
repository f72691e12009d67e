//! Producer and consumer settings under Java's and librdkafka's names, as keys of a workload.

use std::collections::BTreeMap;

use super::{MAX_FETCH_BYTES, Workload};

/// A client's setting, and what it is here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientSetting {
    /// As the client names it.
    pub name: String,
    /// For [`Workload::set`].
    pub key: &'static str,
    pub value: String,
}

/// What a client's properties mean for a workload.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientSettings {
    /// In the order of [`Workload::keys`], each key once.
    pub applied: Vec<ClientSetting>,
    pub without_effect: Vec<String>,
}

#[derive(Clone, Copy)]
enum Unit {
    Same,
    Milliseconds,
    /// Zero is no limit.
    Timeout,
    Kibibytes,
    Retries,
    /// Clients take a limit above what brokers send, and mean none.
    FetchLimit,
}
use Unit::*;

const AUTO_COMMIT: &str = "enable.auto.commit";
/// The longest that a workload takes.
const NO_TIMEOUT: &str = "30d";

/// Each key, with the names that clients have for it.
const NAMES: &[(&str, Unit, &str)] = &[
    ("client_id", Same, "client.id"),
    ("client_rack", Same, "client.rack"),
    ("group", Same, "group.id"),
    ("commit_interval", Milliseconds, "auto.commit.interval.ms"),
    ("compression", Same, "compression.type compression.codec"),
    ("batch_size", Same, "batch.size"),
    ("batch_records", Same, "batch.num.messages"),
    ("request_size", Same, "max.request.size message.max.bytes"),
    ("buffer_size", Same, "buffer.memory"),
    ("buffer_size", Kibibytes, "queue.buffering.max.kbytes"),
    ("buffer_records", Same, "queue.buffering.max.messages"),
    ("linger", Milliseconds, "linger.ms queue.buffering.max.ms"),
    (
        "in_flight",
        Same,
        "max.in.flight.requests.per.connection max.in.flight",
    ),
    ("retries", Retries, "retries message.send.max.retries"),
    ("retry_backoff", Milliseconds, "retry.backoff.ms"),
    ("retry_backoff_max", Milliseconds, "retry.backoff.max.ms"),
    ("reconnect_backoff", Milliseconds, "reconnect.backoff.ms"),
    (
        "reconnect_backoff_max",
        Milliseconds,
        "reconnect.backoff.max.ms",
    ),
    (
        "request_timeout",
        Milliseconds,
        "request.timeout.ms socket.timeout.ms",
    ),
    (
        "delivery_timeout",
        Timeout,
        "delivery.timeout.ms message.timeout.ms",
    ),
    (
        "fetch_size",
        FetchLimit,
        "max.partition.fetch.bytes fetch.message.max.bytes",
    ),
    ("fetch_max_size", FetchLimit, "fetch.max.bytes"),
    ("fetch_min_size", Same, "fetch.min.bytes"),
    (
        "fetch_wait",
        Milliseconds,
        "fetch.max.wait.ms fetch.wait.max.ms",
    ),
    ("acks", Same, "acks request.required.acks"),
    ("idempotence", Same, "enable.idempotence"),
];

impl ClientSettings {
    /// Takes names with values, of which a later one replaces an earlier. A name that is not known
    /// here has no effect, since clients have hundreds, unless it looks like a known one misspelt.
    pub fn translate<'a>(
        properties: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, String> {
        let (mut applied, mut without_effect) = (BTreeMap::new(), Vec::new());
        let mut commits_by_hand = false;
        for (name, text) in properties {
            let Some(&(key, unit, _)) =
                NAMES.iter().find(|row| row.2.split(' ').any(|n| n == name))
            else {
                if name == AUTO_COMMIT {
                    commits_by_hand =
                        !super::parse::switch(text).map_err(|why| fault(name, why))?;
                } else {
                    check_spelling(name)?;
                }
                if !without_effect.iter().any(|known| known == name) {
                    without_effect.push(name.to_owned());
                }
                continue;
            };
            let value = convert(text, unit).map_err(|why| fault(name, why))?;
            (Workload::default().set(key, &value)).map_err(|why| fault(name, why))?;
            let name = name.to_owned();
            applied.insert(key, ClientSetting { name, key, value });
        }
        if applied.contains_key("group") {
            without_effect.retain(|name| name != AUTO_COMMIT);
            if commits_by_hand {
                // An application that commits by hand usually does so after each poll.
                let (name, key, value) = (AUTO_COMMIT.into(), "commit_interval", "0s".into());
                let replaced = applied.insert(key, ClientSetting { name, key, value });
                without_effect.extend(replaced.map(|setting| setting.name));
            }
        }
        let in_order = Workload::keys().filter_map(|key| applied.remove(key));
        Ok(Self {
            applied: in_order.collect(),
            without_effect,
        })
    }

    /// Counts the settings whose key is given elsewhere as having no effect. Idempotence gives
    /// way where such a key rules it out.
    pub fn yield_to(&mut self, is_given: impl Fn(&str) -> bool) {
        if ["acks", "in_flight", "retries"].into_iter().any(&is_given) {
            let mut applied = self.applied.iter_mut();
            let insists = |it: &&mut ClientSetting| it.key == "idempotence" && it.value == "true";
            if let Some(setting) = applied.find(insists) {
                setting.value = "auto".into();
            }
        }
        let overridden = self.applied.extract_if(.., |setting| is_given(setting.key));
        let names = overridden.map(|setting| format!("{} (overridden)", setting.name));
        self.without_effect.extend(names);
    }

    /// A sentence that names the settings without effect, if there are any.
    pub fn note(&self) -> Option<String> {
        let names = self.without_effect.join(", ");
        (!names.is_empty()).then(|| format!("These client settings have no effect: {names}."))
    }
}

fn convert(text: &str, unit: Unit) -> Result<String, String> {
    let whole = || super::parse::count::<u64>(text);
    Ok(match unit {
        Same if text.eq_ignore_ascii_case("true") => "true".into(),
        Same => text.to_owned(),
        Timeout if text == "0" => NO_TIMEOUT.into(),
        Milliseconds | Timeout => match text.parse::<f64>() {
            Ok(ms) if (0.0..=f64::from(i32::MAX)).contains(&ms) => {
                format!("{}us", (ms * 1e3).round())
            }
            _ => return Err(format!("{text:?} is not a number of milliseconds")),
        },
        Kibibytes => format!("{}KiB", whole()?),
        Retries if whole()? >= i32::MAX as u64 => "unlimited".into(),
        Retries => text.to_owned(),
        FetchLimit => whole()?.min(MAX_FETCH_BYTES.into()).to_string(),
    })
}

fn check_spelling(name: &str) -> Result<(), String> {
    let plain = name.to_lowercase().replace(['_', '-'], ".");
    let mut known = NAMES.iter().flat_map(|row| row.2.split(' '));
    let is_near = |known: &&str| {
        strsim::damerau_levenshtein(&plain, known) <= if known.len() > 8 { 2 } else { 1 }
    };
    match known.find(is_near) {
        Some(meant) => Err(format!("unknown key `{name}`; did you mean `{meant}`?")),
        None => Ok(()),
    }
}

fn fault(name: &str, why: String) -> String {
    format!("`{name}`: {why}")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::results::Acks;

    fn translate(text: &str) -> Result<ClientSettings, String> {
        ClientSettings::translate(text.split(' ').map(|pair| pair.split_once('=').unwrap()))
    }

    fn workload(profile: &str, text: &str) -> Workload {
        let mut workload = Workload::default();
        workload.set("client_profile", profile).unwrap();
        for setting in translate(text).unwrap().applied {
            workload.set(setting.key, &setting.value).unwrap();
        }
        workload
    }

    #[test]
    fn javas_and_librdkafkas_names_mean_the_same() {
        let java = "linger.ms=0.5 acks=-1 buffer.memory=2048 retries=2147483647 \
                    compression.type=LZ4 fetch.max.wait.ms=7";
        let librdkafka = "queue.buffering.max.ms=0.5 request.required.acks=all \
                          queue.buffering.max.kbytes=2 compression.codec=lz4 fetch.wait.max.ms=7";
        let found = workload("none", java);
        assert_eq!(found, workload("none", librdkafka));
        assert_eq!(found.linger, Duration::from_micros(500));
        assert_eq!((found.buffer_bytes, found.retries), (2048, u32::MAX));
    }

    #[test]
    fn a_profiles_idempotence_gives_way_unless_it_is_asked_for() {
        let weak = workload("java", "acks=1");
        assert_eq!((weak.acks, weak.idempotence), (Acks::One, false));
        let asked = workload("java", "enable.idempotence=true acks=1");
        assert!(asked.validate().is_err());
        let ordered = workload("librdkafka", "enable.idempotence=true");
        assert_eq!((ordered.in_flight, ordered.validate()), (5, Ok(())));
        for profile in ["java", "librdkafka", "franz-go", "kafka-go"] {
            let stock = workload(profile, "acks=all");
            assert_eq!((stock.validate(), stock.extras().len()), (Ok(()), 0));
        }
    }

    #[test]
    fn what_has_no_effect_is_named_and_a_misspelling_is_refused() {
        let mut settings = translate("acks=1 max.block.ms=5 enable.auto.commit=false").unwrap();
        settings.yield_to(|key| key == "acks");
        let expected = "max.block.ms, enable.auto.commit, acks (overridden).";
        assert!(settings.note().unwrap().ends_with(expected));
        let by_hand = workload("none", "group.id=g enable.auto.commit=false");
        assert_eq!(by_hand.commit_interval, Duration::ZERO);
        for (text, expected) in [
            ("LINGER_MS=5", "did you mean `linger.ms`"),
            ("linger.ms=5ms", "`linger.ms`: \"5ms\" is not a number"),
            ("acks=2", "0, 1 or all"),
        ] {
            assert!(translate(text).unwrap_err().contains(expected), "{text}");
        }
    }
}
