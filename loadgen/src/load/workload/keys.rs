//! A workload's settings by name. Flags, plans and clients' properties all go through these.

use std::collections::BTreeMap;

use super::Workload;
use super::parse::{
    count, duration, parse_size, percent, positive, retries, small_size, switch, word,
};

type Setter = fn(&mut Workload, &str) -> Result<(), String>;

macro_rules! keys {
    ($($name:literal => $field:ident = $parse:expr,)*) => {
        const KEYS: &[(&str, Setter)] = &[
            ("client_profile", use_profile),
            $(($name, |workload, text| $parse(text).map(|value| workload.$field = value)),)*
            ("transaction", set_transaction),
            ("idempotence", set_idempotence),
        ];
    };
}

keys! {
    "client_id" => client_id = |text: &str| Ok(text.to_owned()),
    "producers" => producers = positive,
    "subscriptions" => subscriptions = count,
    "consumers" => consumers = count,
    "group" => group = |text: &str| Ok((!matches!(text, "none" | "")).then(|| text.to_owned())),
    "client_rack" => client_rack = |text: &str| Ok((!matches!(text, "none" | "")).then(|| text.to_owned())),
    "abort_every" => abort_every = count,
    "commit_interval" => commit_interval = duration,
    "record_size" => record_bytes = small_size,
    "random_percent" => random_percent = percent,
    "payloads" => payloads = count,
    "keys" => keys = word,
    "compression" => compression = word,
    "arrivals" => arrivals = word,
    "batch_size" => batch_bytes = small_size,
    "batch_records" => batch_records = count,
    "request_size" => request_bytes = small_size,
    "buffer_size" => buffer_bytes = parse_size,
    "buffer_records" => buffer_records = count,
    "linger" => linger = duration,
    "in_flight" => in_flight = positive,
    "retries" => retries = retries,
    "retry_backoff" => retry_backoff = duration,
    "retry_backoff_max" => retry_backoff_max = duration,
    "reconnect_backoff" => reconnect_backoff = duration,
    "reconnect_backoff_max" => reconnect_backoff_max = duration,
    "request_timeout" => request_timeout = duration,
    "delivery_timeout" => delivery_timeout = duration,
    "fetch_size" => fetch_bytes = small_size,
    "fetch_max_size" => fetch_max_bytes = small_size,
    "fetch_min_size" => fetch_min_bytes = small_size,
    "fetch_wait" => fetch_wait = duration,
    "backlog" => backlog_bytes = parse_size,
    "after_drain" => after_drain = duration,
    "threads" => threads = count,
    "warmup" => warmup = duration,
    "duration" => duration = duration,
    "rate" => rate = word,
    "acks" => acks = word,
}

fn use_profile(workload: &mut Workload, text: &str) -> Result<(), String> {
    if text != "none" {
        workload.use_profile(word(text).map_err(|why| why + ", none")?);
    }
    Ok(())
}

fn set_transaction(workload: &mut Workload, text: &str) -> Result<(), String> {
    workload.transaction = (text != "none").then(|| word(text)).transpose()?;
    workload.idempotence |= workload.transaction.is_some() && workload.allows_idempotence();
    Ok(())
}

/// `auto` is on where the other settings allow it.
fn set_idempotence(workload: &mut Workload, text: &str) -> Result<(), String> {
    let is_wanted = text == "auto" || switch(text)?;
    let in_flight = workload.in_flight;
    // librdkafka lowers its default to what idempotence allows.
    if is_wanted && in_flight == super::MAX_IN_FLIGHT {
        workload.in_flight = super::IDEMPOTENT_WINDOW;
    }
    workload.idempotence = is_wanted;
    if text == "auto" && !workload.allows_idempotence() {
        (workload.idempotence, workload.in_flight) = (false, in_flight);
    }
    Ok(())
}

impl Workload {
    /// In the order to set them: the profile first, and idempotence after what can rule it out.
    pub fn keys() -> impl Iterator<Item = &'static str> + Clone {
        KEYS.iter().map(|(name, _)| *name)
    }

    /// Sets one of [`keys`](Self::keys). As in stock clients, a setting that rules out idempotence
    /// switches it off.
    pub fn set(&mut self, key: &str, text: &str) -> Result<(), String> {
        let found = KEYS.iter().find(|(name, _)| *name == key);
        found.ok_or_else(|| format!("unknown key `{key}`"))?.1(self, text)?;
        if matches!(key, "acks" | "in_flight" | "retries") {
            self.idempotence &= self.allows_idempotence();
        }
        Ok(())
    }

    /// The settings that [`describe`](Self::describe) leaves out, where they are not the defaults
    /// of the workload's client profile.
    pub fn extras(&self) -> BTreeMap<String, String> {
        let mut usual = Self::default();
        if let Some(profile) = self.client_profile {
            usual.use_profile(profile);
        }
        let mut extras = BTreeMap::new();
        macro_rules! unusual {
            ($($name:literal $field:ident)*) => {$(
                if self.$field != usual.$field {
                    extras.insert($name.to_owned(), format!("{:?}", self.$field));
                }
            )*};
        }
        unusual! {
            "subscriptions" subscriptions "payloads" payloads "batch_records" batch_records
            "request_size" request_bytes "buffer_size" buffer_bytes "buffer_records" buffer_records
            "retry_backoff" retry_backoff "retry_backoff_max" retry_backoff_max
            "reconnect_backoff" reconnect_backoff "reconnect_backoff_max" reconnect_backoff_max
            "request_timeout" request_timeout "delivery_timeout" delivery_timeout
            "fetch_size" fetch_bytes "fetch_max_size" fetch_max_bytes
            "fetch_min_size" fetch_min_bytes "fetch_wait" fetch_wait
            "after_drain" after_drain "threads" threads "abort_every" abort_every
        }
        let transaction = self.transaction.map(|size| size.to_string());
        extras.extend(transaction.map(|size| ("transaction".to_owned(), size)));
        extras.extend((self.client_rack.clone()).map(|rack| ("client_rack".to_owned(), rack)));
        if self.retries > 0 {
            unusual!("retries" retries);
        }
        if self.group.is_some() {
            let interval = humantime::format_duration(self.commit_interval).to_string();
            extras.insert("commit_interval".to_owned(), interval);
        }
        extras
    }

    fn allows_idempotence(&self) -> bool {
        let is_ordered = self.in_flight <= super::IDEMPOTENT_WINDOW && self.retries > 0;
        self.acks == crate::results::Acks::All && is_ordered
    }
}
