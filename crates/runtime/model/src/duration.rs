//! Durations as Kubernetes' flags and configuration files spell them.

use std::time::Duration;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration; expected numbers with units, such as 500ms, 15s or 1h30m")]
pub struct DurationError(String);

/// Parses Go's syntax, such as `1m30s` or `1.5h`. Negative durations are refused.
pub fn parse_go_duration(text: &str) -> Result<Duration, DurationError> {
    parse(text.strip_prefix('+').unwrap_or(text)).ok_or_else(|| DurationError(text.to_owned()))
}

fn parse(mut rest: &str) -> Option<Duration> {
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return None,
        };
        nanos += number.parse::<f64>().ok()? * scale;
        if tail.is_empty() {
            return (nanos < i64::MAX as f64).then(|| Duration::from_nanos(nanos.round() as u64));
        }
        rest = tail;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_spellings_parse_and_others_do_not() {
        for (text, millis) in [("0", 0), ("15s", 15_000), ("1m0s", 60_000), ("1.5h", 5_400_000), ("+.5s250ms", 750)] {
            assert_eq!(parse_go_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "15", "s", "-1s", "1d", "1 s", "1s2", "1..2s", "9999999h"] {
            assert!(parse_go_duration(text).is_err(), "{text}");
        }
    }
}
