//! The types that a setting can have, and how text is checked against them.

use super::ReplicaList;

/// What values a setting takes.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Kind {
    /// `true` or `false`.
    Bool,
    /// A 32-bit whole number within inclusive bounds.
    Int { min: i32, max: i32 },
    /// A 64-bit whole number of at least `min`.
    Long { min: i64 },
    /// A number from 0 to 1.
    Ratio,
    /// One of these words.
    Choice(&'static [&'static str]),
    /// Comma-separated words from these.
    Choices(&'static [&'static str]),
    /// Comma-separated text.
    List,
    /// `*`, or comma-separated `PARTITION:BROKER` pairs.
    Replicas,
    /// Any text.
    Text,
}

impl Kind {
    /// A 32-bit whole number of at least `min`.
    pub const fn int(min: i32) -> Self {
        Self::Int { min, max: i32::MAX }
    }

    /// The one spelling of `text` that is stored and shown, or `None` if it is not of this kind.
    /// Letter case and surrounding spaces are forgiven.
    pub fn normalise(self, text: &str) -> Option<String> {
        let text = text.trim();
        let word = |words: &[&'static str], text: &str| {
            words.iter().copied().find(|w| w.eq_ignore_ascii_case(text))
        };
        let items = || text.split(',').map(str::trim).filter(|i| !i.is_empty());
        match self {
            Self::Bool => word(&["true", "false"], text).map(str::to_owned),
            Self::Int { min, max } => {
                let number: i32 = text.parse().ok()?;
                (min..=max).contains(&number).then(|| number.to_string())
            }
            Self::Long { min } => {
                let number: i64 = text.parse().ok()?;
                (number >= min).then(|| number.to_string())
            }
            Self::Ratio => {
                let number: f64 = text.parse().ok()?;
                (0.0..=1.0).contains(&number).then(|| format!("{number:?}"))
            }
            Self::Choice(words) => word(words, text).map(str::to_owned),
            Self::Choices(words) => {
                let mut chosen = Vec::new();
                for item in items() {
                    let item = word(words, item)?;
                    if !chosen.contains(&item) {
                        chosen.push(item);
                    }
                }
                (!chosen.is_empty()).then(|| chosen.join(","))
            }
            Self::List => Some(items().collect::<Vec<_>>().join(",")),
            Self::Replicas => {
                (Self::List.normalise(text)).filter(|list| ReplicaList::parse(list).is_some())
            }
            Self::Text => Some(text.to_owned()),
        }
    }

    /// The values of this kind in words, to follow "expected".
    pub fn expected(self) -> String {
        match self {
            Self::Bool => "true or false".to_owned(),
            Self::Int { min, max } => format!("a whole number from {min} to {max}"),
            Self::Long { min } => format!("a whole number of at least {min}"),
            Self::Ratio => "a number from 0 to 1".to_owned(),
            Self::Choice(words) => format!("one of {}", words.join(", ")),
            Self::Choices(words) => format!("one or more of {}", words.join(", ")),
            Self::List => "a comma-separated list".to_owned(),
            Self::Replicas => "* or PARTITION:BROKER pairs, such as 0:1,0:2".to_owned(),
            Self::Text => "text".to_owned(),
        }
    }
}

/// The known name that `typed` most likely stands for, if any is near enough.
pub fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    /// No real name is this long, and comparing costs the product of both lengths.
    const MAX_NAME_BYTES: usize = 128;
    if typed.len() > MAX_NAME_BYTES {
        return None;
    }
    let typed = typed.to_ascii_lowercase().replace(['_', '-'], ".");
    let edits_allowed = (typed.len() / 5).clamp(1, 3);
    known
        .into_iter()
        .filter(|name| name.len().abs_diff(typed.chars().count()) <= edits_allowed)
        .map(|name| (strsim::osa_distance(&typed, name), name))
        .filter(|&(edits, _)| edits <= edits_allowed)
        .min()
        .map(|(_, name)| name)
}

/// `text` cut to a length that is safe to repeat in an error message.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 120;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
