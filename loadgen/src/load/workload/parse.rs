//! Values as people type them, in flags and in plans.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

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

pub(crate) fn word<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.to_lowercase()
        .parse()
        .or_else(|_| text.parse())
        .map_err(|error: T::Err| error.to_string())
}

pub(crate) fn count<T: FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| match text.parse::<u128>() {
        Ok(_) => format!("{text} is too large"),
        Err(_) => format!("{text:?} is not a whole number"),
    })
}

pub(crate) fn positive<T: FromStr + Default + PartialEq>(text: &str) -> Result<T, String> {
    let value = count(text)?;
    if value == T::default() {
        Err("it must be at least 1".to_owned())
    } else {
        Ok(value)
    }
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|_| {
        format!("{text:?} is not a duration: write it with a unit, such as 500us, 1ms or 10s")
    })
}

pub(crate) fn small_size(text: &str) -> Result<u32, String> {
    parse_size(text)?
        .try_into()
        .map_err(|_| format!("{text} is too large"))
}

pub(crate) fn percent(text: &str) -> Result<u8, String> {
    let share = text
        .trim_end_matches('%')
        .parse()
        .ok()
        .filter(|share| *share <= 100);
    share.ok_or_else(|| format!("{text:?} is not a whole number from 0 to 100"))
}

pub(crate) fn retries(text: &str) -> Result<u32, String> {
    if text == "unlimited" {
        Ok(u32::MAX)
    } else {
        count(text).map_err(|why| why + "; write a count or unlimited")
    }
}

pub(crate) fn switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "on" | "yes" | "y" | "t" | "1" => Ok(true),
        "false" | "off" | "no" | "n" | "f" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}
