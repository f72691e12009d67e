//! Numbers as people read them: three significant digits and a unit.

/// `1,234,567`.
pub(crate) fn count(number: u64) -> String {
    let digits = number.to_string();
    let mut grouped = String::new();
    for (position, digit) in digits.chars().enumerate() {
        if position > 0 && (digits.len() - position).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// `1 record`, `1,200 records`.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        count(number),
        if number == 1 { "" } else { "s" }
    )
}

/// `0.25`, `1.50`, `12.3`, `1,234`.
pub(crate) fn number(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => count(value.round() as u64),
    }
}

fn scaled(mut value: f64, step: f64, units: &[&str], digits: fn(f64) -> String) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    format!("{}{}", digits(value), units[unit])
}

/// Without trailing zeros, for settings and for the ticks of an axis.
pub(crate) fn round_number(value: f64) -> String {
    format!("{value:.3}")
        .trim_end_matches('0')
        .trim_end_matches('.')
        .into()
}

pub(crate) fn micros(us: f64) -> String {
    scaled(us, 1e3, &[" µs", " ms", " s"], number)
}

pub(crate) fn round_micros(us: f64) -> String {
    scaled(us, 1e3, &[" µs", " ms", " s"], round_number)
}

/// `1.25M`, for the labels of a chart.
pub(crate) fn short(value: f64) -> String {
    scaled(value, 1e3, &["", "k", "M", "G"], number)
}

pub(crate) fn round_short(value: f64) -> String {
    scaled(value, 1e3, &["", "k", "M", "G"], round_number)
}

/// In powers of 1,000.
pub(crate) fn bytes(value: f64) -> String {
    scaled(value, 1e3, &[" B", " kB", " MB", " GB", " TB"], number)
}

/// A size that somebody chose, exactly: `100 B`, `16 KiB`.
pub(crate) fn exact_bytes(size: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units
        .iter()
        .find(|(shift, _)| size > 0 && size.trailing_zeros() >= *shift)
    {
        Some((shift, unit)) => format!("{} {unit}", count(size >> shift)),
        None => format!("{} B", count(size)),
    }
}

pub(crate) fn ratio(value: f64) -> String {
    match value {
        0.0 => "0×".into(),
        ..0.1 => format!("1/{}", number(1.0 / value)),
        _ => format!("{}×", number(value)),
    }
}

pub(crate) fn percent(share: f64) -> String {
    let decimals = usize::from(share > 0.0 && share < 0.0995);
    format!("{:.decimals$}%", share * 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        let shown = [0.0, 9.996, 99.96, 999.4, 999.6, 1_234_000.0].map(micros);
        assert_eq!(
            shown,
            ["0 µs", "10.0 µs", "100 µs", "999 µs", "1.00 ms", "1.23 s"]
        );
        assert_eq!(
            [0.0, 100.0, 1500.0, 1e6].map(round_short),
            ["0", "100", "1.5k", "1M"]
        );
        assert_eq!(
            [0, 999, 1000, 1_234_567].map(count),
            ["0", "999", "1,000", "1,234,567"]
        );
        assert_eq!(
            [0, 1000, 1024, 3 << 20].map(exact_bytes),
            ["0 B", "1,000 B", "1 KiB", "3 MiB"]
        );
    }
}
