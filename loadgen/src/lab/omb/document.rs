//! A YAML file as a flat map, with values read as leniently as the benchmark reads them.

use std::collections::BTreeMap;
use std::path::Path;

use acklog_protocol::properties;
use serde_json::Value;

pub(super) struct Document(BTreeMap<String, Value>);

impl Document {
    pub fn read(path: &Path) -> Result<Self, String> {
        let text = properties::read_text(path).map_err(|error| error.to_string())?;
        // Text pasted from a web page has no-break spaces where YAML needs plain ones.
        let text = text.replace('\u{a0}', " ");
        match serde_saphyr::from_str(&text)
            .map_err(|error| format!("it is not valid YAML: {error}"))?
        {
            Value::Object(fields) => Ok(Self(fields.into_iter().collect())),
            _ => {
                Err("it must hold lines of `key: value`, as a workload or driver file does".into())
            }
        }
    }

    /// Whether it has more of `these` keys than of `those`.
    pub fn resembles(&self, these: &[&str], those: &[&str]) -> bool {
        let count = |keys: &[&str]| keys.iter().filter(|&&key| self.0.contains_key(key)).count();
        count(these) > count(those)
    }

    /// Names every key that is not `known`.
    pub fn allow_only(&self, known: &[&str]) -> Result<(), String> {
        let unknown = self.0.keys().filter(|key| !known.contains(&key.as_str()));
        let problems: Vec<_> = unknown.map(|key| unknown_key(key, known)).collect();
        if problems.is_empty() {
            Ok(())
        } else {
            Err(problems.join("\n"))
        }
    }

    /// Whether the key has a value other than nothing or an empty list.
    pub fn has(&self, key: &str) -> bool {
        self.0
            .get(key)
            .is_some_and(|value| !value.is_null() && *value != Value::Array(Vec::new()))
    }

    pub fn text(&self, key: &str) -> Result<Option<String>, String> {
        match self.0.get(key) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.trim().into())),
            Some(Value::Array(_) | Value::Object(_)) => Err(format!(
                "`{key}` must be one value or a block of text, not a list or a map"
            )),
            Some(scalar) => Ok(Some(scalar.to_string())),
        }
    }

    fn parsed<T>(
        &self,
        key: &str,
        kind: &str,
        parse: fn(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let parse = |text: String| {
            parse(&text).ok_or_else(|| format!("`{key}` must be {kind}, not {text:?}"))
        };
        self.text(key)?.map(parse).transpose()
    }

    pub fn number(&self, key: &str) -> Result<Option<f64>, String> {
        self.parsed(key, "a number from 0 up", number)
    }

    pub fn whole(&self, key: &str) -> Result<Option<u32>, String> {
        self.parsed(key, "a whole number from 0 to 4294967295", |text| {
            number(text)
                .filter(|n| n.fract() == 0.0 && *n <= f64::from(u32::MAX))
                .map(|n| n as u32)
        })
    }

    /// A count without which nothing would run.
    pub fn required(&self, key: &str) -> Result<u32, String> {
        match self.whole(key)? {
            None => Err(format!("`{key}` is missing")),
            Some(0) => Err(format!("`{key}` must be at least 1")),
            Some(count) => Ok(count),
        }
    }

    pub fn switch(&self, key: &str) -> Result<Option<bool>, String> {
        self.parsed(key, "true or false", |text| {
            match text.to_lowercase().as_str() {
                "true" | "yes" | "on" => Some(true),
                "false" | "no" | "off" => Some(false),
                _ => None,
            }
        })
    }
}

fn number(text: &str) -> Option<f64> {
    text.replace('_', "")
        .parse()
        .ok()
        .filter(|n: &f64| n.is_finite() && *n >= 0.0)
}

/// Says that `key` is unknown, and which key was probably meant.
pub(super) fn unknown_key(key: &str, known: &[&str]) -> String {
    let distance =
        |name: &str| strsim::damerau_levenshtein(&key.to_lowercase(), &name.to_lowercase());
    match known.iter().min_by_key(|name| distance(name)) {
        Some(name) if distance(name) <= 1 + name.len() / 4 => {
            format!("unknown key `{key}`; did you mean `{name}`?")
        }
        _ => format!(
            "unknown key `{key}`; remove it, or use one of {}",
            known.join(", ")
        ),
    }
}
