//! Plans as TOML files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use toml::{Table, Value};

use super::hosts::{self, HostPlan, Role};
use super::keys::{self, TOPIC_PREFIX};
use super::matrix::Matrix;
use super::model::{Plan, PlanError};
use super::settings::{BrokerSettings, Settings};

const VERSION: u32 = 1;
const FILE_BYTES_MAX: u64 = 1 << 20;

/// The keys that belong to the plan as a whole.
const PLAN_KEYS: [&str; 15] = [
    "version",
    "title",
    "description",
    "repeats",
    "seed",
    "share_faults",
    "brokers",
    "disk_budget",
    "jvm_warmup",
    "broker_cpus",
    "generator_cpus",
    "broker",
    "profiles",
    "hosts",
    "cells",
];

const HOST_KEYS: [&str; 7] = [
    "ssh",
    "roles",
    "address",
    "dir",
    "acklog",
    "kafka_home",
    "command_config",
];

impl Plan {
    /// Reads a plan file. Its values are checked by [`Plan::expand`].
    pub fn load(path: &Path) -> Result<Self, PlanError> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("cannot read it: {error}"))
            .and_then(|_| decode(bytes))
            .and_then(|text| parse(&text))
            .map_err(|message| PlanError(format!("{}: {message}", path.display())))
    }
}

impl std::str::FromStr for Plan {
    type Err = PlanError;

    fn from_str(toml: &str) -> Result<Self, PlanError> {
        parse(toml).map_err(PlanError)
    }
}

fn decode(bytes: Vec<u8>) -> Result<String, String> {
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(format!(
            "it is larger than {FILE_BYTES_MAX} bytes, so it is not a plan"
        ));
    }
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    text.ok_or_else(|| "it is not UTF-8 text, as TOML must be; save it as UTF-8".to_owned())
}

fn parse(text: &str) -> Result<Plan, String> {
    let table: Table = text
        .parse()
        .map_err(|error: toml::de::Error| error.to_string())?;
    if table.is_empty() {
        return Err(
            "the plan is empty; give it at least one key, such as acks = [1, \"all\"]".into(),
        );
    }
    let mut plan = Plan::default();
    for (written, value) in &table {
        let key = written.replace('-', "_");
        if PLAN_KEYS.contains(&key.as_str()) {
            set_plan_key(&mut plan, &key, value)?;
        } else {
            set_cell_key(&mut plan.common, written, value, &PLAN_KEYS)?;
        }
    }
    if !table.contains_key("brokers") {
        plan.brokers = plan
            .brokers
            .max(hosts::numbers_of(&plan.hosts, Role::Broker).count());
    }
    Ok(plan)
}

fn set_plan_key(plan: &mut Plan, key: &str, value: &Value) -> Result<(), String> {
    match key {
        "broker" => plan.broker = broker_settings(key, value)?,
        "hosts" => plan.hosts = read_hosts(value)?,
        "profiles" => {
            for (name, profile) in table(key, value)? {
                let settings = broker_settings(&format!("profiles.{name}"), profile)?;
                plan.profiles.insert(name.clone(), settings);
            }
        }
        "cells" => {
            let blocks = value
                .as_array()
                .ok_or("write [[cells]], with double brackets")?;
            for (number, block) in (1..).zip(blocks) {
                let matrix =
                    matrix(block).map_err(|why| format!("in [[cells]] number {number}: {why}"));
                plan.blocks.push(matrix?);
            }
        }
        _ => set_plain_key(plan, key, value).map_err(|why| format!("{key}: {why}"))?,
    }
    Ok(())
}

fn set_plain_key(plan: &mut Plan, key: &str, value: &Value) -> Result<(), String> {
    let cpus = || {
        words(value)?
            .iter()
            .map(|cpu| keys::count(cpu))
            .collect::<Result<_, String>>()
    };
    match key {
        "title" => plan.title = word(value)?,
        "description" => plan.description = word(value)?,
        "repeats" => plan.repeats = keys::positive(&word(value)?)?,
        "share_faults" => plan.share_faults = keys::switch(&word(value)?)?,
        "seed" => plan.seed = keys::count(&word(value)?)?,
        "brokers" => plan.brokers = keys::positive(&word(value)?)?,
        "disk_budget" => plan.disk_budget = Some(keys::parse_size(&word(value)?)?),
        "jvm_warmup" => plan.jvm_warmup_ms = keys::duration(&word(value)?)?.as_millis() as u64,
        "broker_cpus" => plan.broker_cpus = cpus()?,
        "generator_cpus" => plan.generator_cpus = cpus()?,
        _ if keys::count(&word(value)?) == Ok(VERSION) => {}
        _ => {
            return Err(format!(
                "this acklog reads plans of version {VERSION}, not {value}"
            ));
        }
    }
    Ok(())
}

fn matrix(block: &Value) -> Result<Matrix, String> {
    let mut matrix = Matrix::default();
    for (key, value) in table("cells", block)? {
        if key != "repeats" && PLAN_KEYS.contains(&key.replace('-', "_").as_str()) {
            return Err(format!(
                "`{key}` is for the whole plan; move it above the first table"
            ));
        }
        set_cell_key(&mut matrix, key, value, &[])?;
    }
    Ok(matrix)
}

fn set_cell_key(
    matrix: &mut Matrix,
    written: &str,
    value: &Value,
    other_keys: &[&str],
) -> Result<(), String> {
    for (path, value) in flatten(written, value) {
        let key = if path.starts_with(TOPIC_PREFIX) {
            path.clone()
        } else {
            path.replace('-', "_")
        };
        let known = keys::names();
        if !key.starts_with(TOPIC_PREFIX) && !known.clone().any(|name| name == key) {
            keys::check_not_an_axis(&path)?;
            return Err(keys::unknown_key(
                written,
                known.chain(other_keys.iter().copied()),
            ));
        }
        if matrix.get(&key).is_some() {
            return Err(format!("`{key}` is given twice"));
        }
        matrix.vary(&key, words(value).map_err(|why| format!("{key}: {why}"))?);
    }
    Ok(())
}

fn broker_settings(name: &str, value: &Value) -> Result<BrokerSettings, String> {
    let mut settings = BrokerSettings::default();
    for (target, lines) in table(name, value)? {
        let section: &mut Settings = match (target.as_str(), lines) {
            ("all", Value::Table(_)) => &mut settings.all,
            ("acklog", Value::Table(_)) => &mut settings.acklog,
            ("kafka", Value::Table(_)) => &mut settings.kafka,
            _ => {
                return Err(format!(
                    "unknown key `{target}` in [{name}]; settings go under [{name}.all], \
                     [{name}.acklog] or [{name}.kafka]"
                ));
            }
        };
        for (key, value) in table(name, lines)?
            .iter()
            .flat_map(|(key, value)| flatten(key, value))
        {
            if is_plan_or_cell_key(&key) {
                return Err(format!(
                    "`{key}` in [{name}.{target}] is no broker setting; move it above the first table"
                ));
            }
            section.insert(
                key.clone(),
                word(value).map_err(|why| format!("{key}: {why}"))?,
            );
        }
    }
    Ok(settings)
}

/// Reads `[[hosts]]` tables, or a list in which a word stands for a table with only `ssh`.
fn read_hosts(value: &Value) -> Result<Vec<HostPlan>, String> {
    let entries = value.as_array().filter(|entries| !entries.is_empty());
    let entries = entries.ok_or(
        "write [[hosts]], with double brackets, or a list such as hosts = [\"a\", \"b\", \"c\"]",
    )?;
    let numbered = (1..).zip(entries);
    numbered
        .map(|(number, entry)| read_host(entry).map_err(|why| format!("host {number}: {why}")))
        .collect()
}

fn read_host(entry: &Value) -> Result<HostPlan, String> {
    let mut host = HostPlan {
        roles: [Role::Broker].into(),
        ..HostPlan::default()
    };
    let Value::Table(table) = entry else {
        host.ssh = word(entry)?;
        return Ok(host);
    };
    for (written, value) in table {
        let key = written.replace('-', "_");
        let in_key = |why| format!("{key}: {why}");
        let text = || word(value).map_err(in_key);
        match key.as_str() {
            "ssh" => host.ssh = text()?,
            "address" => host.address = Some(text()?),
            "dir" => host.dir = Some(text()?),
            "acklog" => host.acklog = Some(text()?),
            "kafka_home" => host.kafka_home = Some(text()?),
            "command_config" => host.command_config = Some(text()?),
            "roles" => {
                let roles = words(value).and_then(|words| words.iter().map(|w| role(w)).collect());
                host.roles = roles.map_err(in_key)?;
            }
            _ if is_plan_or_cell_key(&key) => {
                return Err(format!(
                    "`{written}` is no key of a host; move it above the first table"
                ));
            }
            _ => return Err(keys::unknown_key(written, HOST_KEYS.into_iter())),
        }
    }
    if !table.contains_key("ssh") {
        return Err("say how to reach it, as in ssh = \"USER@HOST\"".into());
    }
    Ok(host)
}

fn role(text: &str) -> Result<Role, String> {
    match text.to_lowercase().as_str() {
        "broker" => Ok(Role::Broker),
        "controller" => Ok(Role::Controller),
        "generator" => Ok(Role::Generator),
        _ => Err(format!(
            "{text:?} is not a role: use broker, controller or generator"
        )),
    }
}

fn is_plan_or_cell_key(key: &str) -> bool {
    PLAN_KEYS.contains(&key) || keys::names().any(|name| name == key)
}

/// Kafka's names have dots, which TOML reads as nested tables unless they are quoted.
fn flatten<'a>(key: &str, value: &'a Value) -> Vec<(String, &'a Value)> {
    match value {
        Value::Table(table) if !table.is_empty() => table
            .iter()
            .flat_map(|(inner, value)| flatten(&format!("{key}.{inner}"), value))
            .collect(),
        _ => vec![(key.to_owned(), value)],
    }
}

fn table<'a>(name: &str, value: &'a Value) -> Result<&'a Table, String> {
    value
        .as_table()
        .ok_or_else(|| format!("`{name}` must be a table, not {value}"))
}

fn words(value: &Value) -> Result<Vec<String>, String> {
    match value {
        Value::Array(values) => values.iter().map(word).collect(),
        _ => Ok(vec![word(value)?]),
    }
}

fn word(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Integer(_) | Value::Boolean(_) => Ok(value.to_string()),
        _ => Err(format!("expected a word or a number, not {value}")),
    }
}
