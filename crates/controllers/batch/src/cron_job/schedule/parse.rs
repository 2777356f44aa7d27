//! The syntax of a schedule.

use jiff::tz::TimeZone;

use super::{Calendar, Field, Schedule};

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

impl Schedule {
    /// `zone` applies unless the text begins with its own. The error says what is wrong.
    pub(crate) fn parse(mut text: &str, mut zone: TimeZone) -> Result<Self, String> {
        if let Some(zoned) = text.strip_prefix("TZ=").or_else(|| text.strip_prefix("CRON_TZ=")) {
            let (name, rest) = zoned.split_once(' ').ok_or("nothing follows the time zone")?;
            (zone, text) = (find_zone(name)?, rest.trim());
        }
        if let Some(interval) = text.strip_prefix("@every ") {
            // An interval below a second, even a negative one, means a second.
            let size = interval.strip_prefix('-');
            let seconds = model::parse_go_duration(size.unwrap_or(interval)).map_err(|it| it.to_string())?.as_secs();
            return Ok(Self::Every(if size.is_some() { 1 } else { seconds.try_into().unwrap_or(i64::MAX).max(1) }));
        }
        let text = match text {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            _ if text.starts_with('@') => return Err(format!("unknown descriptor {text:?}")),
            _ => text,
        };
        let fields: Vec<_> = text.split_whitespace().collect();
        let [minutes, hours, days, months, weekdays] = fields[..] else {
            return Err(format!("expected 5 fields, found {}", fields.len()));
        };
        Ok(Self::Calendar(Calendar {
            minutes: field(minutes, 0, 59, &[])?,
            hours: field(hours, 0, 23, &[])?,
            days: field(days, 1, 31, &[])?,
            months: field(months, 1, 12, &MONTHS)?,
            weekdays: field(weekdays, 0, 6, &WEEKDAYS)?,
            zone,
        }))
    }
}

/// Also knows the two names that Go adds to the database.
pub(crate) fn find_zone(name: &str) -> Result<TimeZone, String> {
    match name {
        "" => Ok(TimeZone::UTC),
        "Local" => Ok(TimeZone::system()),
        _ => TimeZone::get(name).map_err(|_| format!("unknown time zone {name:?}")),
    }
}

/// `names` stand for the values from `min` on.
fn field(text: &str, min: usize, max: usize, names: &[&str]) -> Result<Field, String> {
    let number = |text: &str| text.parse::<usize>().map_err(|_| format!("{text:?} is not a number"));
    let value = |text: &str| match names.iter().position(|name| name.eq_ignore_ascii_case(text)) {
        Some(position) => Ok(min + position),
        None => number(text),
    };
    let mut field = Field::default();
    for item in text.split(',').filter(|item| !item.is_empty()) {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (range, Some(number(step)?)),
            None => (item, None),
        };
        let is_wildcard = matches!(range.split('-').next(), Some("*" | "?"));
        let (first, last) = match range.split_once('-') {
            _ if is_wildcard => (min, max),
            Some((first, last)) => (value(first)?, value(last)?),
            None if step.is_some() => (value(range)?, max),
            None => (value(range)?, value(range)?),
        };
        if first < min || last > max || first > last {
            return Err(format!("{item:?} is not a range within {min}-{max}"));
        }
        let step =
            Some(step.unwrap_or(1)).filter(|step| *step > 0).ok_or_else(|| format!("{item:?} has a step of 0"))?;
        (first..=last).step_by(step).for_each(|value| field.values |= 1 << value);
        field.is_wildcard |= is_wildcard && step == 1;
    }
    Ok(field)
}
