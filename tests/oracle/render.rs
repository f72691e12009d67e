//! Turns a reply into one line that is the same on every run, by rewriting its `Debug` form.
//!
//! Every field is compared except the wording of messages. What a broker is free to choose becomes
//! a placeholder, numbered by first appearance, so that equal values stay equal. Fields that hold
//! -1 or nothing are left out for brevity.

use std::collections::BTreeMap;
use std::fmt::Debug;

use acklog_protocol::Now;
use acklog_protocol::client::ErrorCode;

const IGNORED: [&str; 5] = [
    "error_message",
    "batch_index_error_message",
    "documentation",
    "total_bytes",
    "usable_bytes",
];
const CHOSEN_BY_THE_BROKER: [&str; 7] = [
    "topic_id",
    "producer_id",
    "member_id",
    "leader",
    "cluster_id",
    "port",
    "log_dir",
];
const NOTHING: [&str; 5] = [
    "-1",
    "-2147483648",
    "[]",
    "{}",
    "00000000-0000-0000-0000-000000000000",
];
/// Lists of structs are sorted, since Kafka's come out of hash maps, but these have an order.
const ORDERED: [&str; 2] = ["synonyms", "record_errors"];
const MINUTE_MS: i64 = 60_000;

pub struct Renderer {
    case: String,
    started: i64,
    placeholders: BTreeMap<&'static str, Vec<String>>,
}

impl Renderer {
    pub fn new(case: &str) -> Self {
        Self {
            case: case.to_owned(),
            started: Now::read().wall.0,
            placeholders: BTreeMap::new(),
        }
    }

    /// The time that a case's records count from, shown as `T`: far enough back to tell from now.
    pub fn origin(&self) -> i64 {
        self.started - 60 * MINUTE_MS
    }

    pub fn time(&self, time: i64) -> String {
        if time.abs_diff(self.origin()) < 10 * MINUTE_MS as u64 {
            format!("T{:+}", time - self.origin())
        } else if time.abs_diff(self.started) < 10 * MINUTE_MS as u64 {
            "now".to_owned()
        } else {
            time.to_string()
        }
    }

    /// The case's name, which is also that of its topic and group, is shown as `$`.
    pub fn render(&mut self, reply: &impl Debug) -> String {
        let text = format!("{reply:?}").replace(&self.case, "$");
        self.value("", &mut text.as_str())
    }

    fn value(&mut self, field: &str, rest: &mut &str) -> String {
        let word = take_word(rest);
        if eat(rest, "(") {
            let inner = self.value(field, rest);
            assert!(eat(rest, ")"), "{rest}");
            inner
        } else if eat(rest, " { ") || eat(rest, "{") {
            let mut fields = Vec::new();
            while !(eat(rest, " }") || eat(rest, "}")) {
                let name = take_word(rest);
                assert!(eat(rest, ": "), "{rest}");
                let value = self.value(name, rest);
                let is_unthrottled = name == "throttle_time_ms" && value == "0";
                if !(IGNORED.contains(&name) || NOTHING.contains(&&*value) || is_unthrottled) {
                    fields.push(format!("{name}={value}"));
                }
                eat(rest, ", ");
            }
            format!("{{{}}}", fields.join(" "))
        } else if eat(rest, "[") {
            let mut items = Vec::new();
            while !eat(rest, "]") {
                items.push(self.value(field, rest));
                eat(rest, ", ");
            }
            if !ORDERED.contains(&field) && items.first().is_some_and(|item| item.starts_with('{'))
            {
                items.sort();
            }
            format!("[{}]", items.join(" "))
        } else {
            self.leaf(field, word)
        }
    }

    fn leaf(&mut self, field: &str, word: &str) -> String {
        let is_unset = NOTHING.contains(&word)
            || ["None", "\"\"", "0"].contains(&word) && field != "producer_id";
        if let Some(&kind) = CHOSEN_BY_THE_BROKER
            .iter()
            .find(|&&kind| kind == field && !is_unset)
        {
            let seen = self
                .placeholders
                .entry(if kind == "leader" { "member_id" } else { kind })
                .or_default();
            if !seen.iter().any(|known| known == word) {
                seen.push(word.to_owned());
            }
            return format!(
                "#{}",
                seen.iter().position(|known| known == word).unwrap() + 1
            );
        }
        match word.parse::<i64>() {
            Ok(code) if field.ends_with("error_code") => ErrorCode(code as i16).to_string(),
            Ok(time) if field.contains("time") => self.time(time),
            _ if word == "None" => "null".to_owned(),
            _ => word.to_owned(),
        }
    }
}

fn eat(rest: &mut &str, prefix: &str) -> bool {
    rest.strip_prefix(prefix)
        .map(|after| *rest = after)
        .is_some()
}

/// A name, a number or a quoted string; empty at a bracket.
fn take_word<'a>(rest: &mut &'a str) -> &'a str {
    let (mut quoted, mut escaped) = (false, false);
    let end = rest.find(|character| {
        quoted ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
        !quoted && " ,:(){}[]".contains(character)
    });
    let (word, after) = rest.split_at(end.unwrap_or(rest.len()));
    *rest = after;
    word
}
