//! Dates and deadlines, in seconds since the Unix epoch.

use std::time::Duration;

use jiff::{Timestamp, civil::Date};

pub(crate) const HOUR: i64 = 3600;
pub(crate) const DAY: i64 = 24 * HOUR;

/// `None` once `deadline` has come.
pub(crate) fn until(deadline: i64, now: Timestamp) -> Option<Duration> {
    let left = deadline.saturating_mul(1000).saturating_sub(now.as_millisecond());
    (left > 0).then(|| Duration::from_millis(left.unsigned_abs()))
}

/// The start of a `YYYY-MM-DD` in UTC.
pub(crate) fn parse_date(text: &str) -> Option<i64> {
    let date = text.parse::<Date>().ok().filter(|date| text.len() == 10 && date.to_string() == text)?;
    Some(date.duration_since(Date::constant(1970, 1, 1)).as_secs())
}

/// RFC 3339 as Go reads it, rounded up. jiff takes more forms, and refuses the last day of the year 9999.
pub(crate) fn parse_time(text: &str) -> Option<i64> {
    let (date, rest) = text.split_once('T')?;
    let (clock, zone) = rest.split_at(rest.find(['Z', '+', '-'])?);
    let (clock, fraction) = clock.split_once(['.', ',']).unwrap_or((clock, "0"));
    let offset = match zone.split_at(1) {
        ("Z", "") => 0,
        ("+", offset) => seconds(offset, &[(24, HOUR), (60, 60)])?,
        ("-", offset) => -seconds(offset, &[(24, HOUR), (60, 60)])?,
        _ => return None,
    };
    // The hour alone may have one digit.
    let clock = seconds(&format!("{clock:0>8}"), &[(23, HOUR), (59, 60), (59, 1)]).filter(|_| clock.len() >= 7)?;
    let rounding = is_number(fraction).then(|| i64::from(fraction.bytes().any(|digit| digit != b'0')))?;
    Some(parse_date(date)? + clock + rounding - offset)
}

/// Pairs of digits between colons, each with its greatest value and its unit.
fn seconds(text: &str, fields: &[(i64, i64)]) -> Option<i64> {
    let values = text.split(':').zip(fields).map(|(digits, (max, unit))| {
        Some(digits.parse::<i64>().ok().filter(|value| digits.len() == 2 && is_number(digits) && value <= max)? * unit)
    });
    values.sum::<Option<i64>>().filter(|_| text.split(':').count() == fields.len())
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_go_reads_them() {
        for (text, expected) in [
            ("1970-01-02T01:00:05Z", DAY + HOUR + 5),
            ("1970-01-02T1:00:05.000Z", DAY + HOUR + 5),
            ("1970-01-01T02:00:00.25+01:30", 1801),
            ("1970-01-01T00:00:00-02:00", 2 * HOUR),
            ("9999-12-31T23:59:59Z", 253_402_300_799),
        ] {
            assert_eq!(parse_time(text), Some(expected), "{text}");
        }
        for clock in
            ["", "T01:00Z", " 01:00:00Z", "T01:00:00", "T24:00:00Z", "T:00:00Z", "T01:00:00.Z", "T01:00:00+01", "Té+"]
        {
            assert_eq!(parse_time(&format!("2030-01-01{clock}")), None, "{clock}");
        }
        assert!(["2030-02-30", "20300101", "2030-1-1", "2030-01-01T00:00"].iter().all(|it| parse_date(it).is_none()));
    }
}
