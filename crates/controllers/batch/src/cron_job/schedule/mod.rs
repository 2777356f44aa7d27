//! The times of a schedule, as `github.com/robfig/cron/v3` gives them to Kubernetes. All are seconds since the epoch.
//!
//! No crate is used because a schedule must keep its meaning to the minute, and cron dialects differ: here `*/2`
//! restricts a day field, Sunday is only 0, and there is `@every`. When the clocks change, a time of day that is skipped
//! does not run, and one that is repeated runs both times.

mod parse;
#[cfg(test)]
mod tests;

use jiff::{
    Timestamp,
    civil::{Date, DateTime},
    tz::TimeZone,
};

pub(super) use self::parse::find_zone;

/// The longest wait for a 29 February.
const YEARS_SEARCHED: i16 = 8;

#[derive(Debug)]
pub(super) enum Schedule {
    /// So many seconds after the last time.
    Every(i64),
    Calendar(Calendar),
}

#[derive(Debug)]
pub(super) struct Calendar {
    minutes: Field,
    hours: Field,
    days: Field,
    months: Field,
    weekdays: Field,
    zone: TimeZone,
}

#[derive(Clone, Copy, Debug, Default)]
struct Field {
    /// One bit for each value.
    values: u64,
    is_wildcard: bool,
}

impl Schedule {
    /// The time that follows `last`. `None` if there never is one.
    pub(super) fn next(&self, last: i64) -> Option<i64> {
        match self {
            Self::Every(interval) => last.checked_add(*interval),
            Self::Calendar(calendar) => calendar.next(last),
        }
    }

    /// The latest time after `last` and up to `now`. The number of times in between costs nothing.
    pub(super) fn latest(&self, last: i64, now: i64) -> Option<i64> {
        let mut latest = self.next(last).filter(|first| *first <= now)?;
        if let Self::Every(interval) = self {
            return Some(now - now.checked_sub(last)? % interval);
        }
        // Halves the span in which a later one may be.
        let mut end = now;
        while latest < end {
            let middle = latest + (end - latest) / 2;
            match self.next(middle).filter(|later| *later <= end) {
                Some(later) => latest = later,
                None => end = middle,
            }
        }
        Some(latest)
    }
}

impl Calendar {
    /// Between two changes of the zone's offset, the wall clock only runs forwards.
    fn next(&self, last: i64) -> Option<i64> {
        let mut from = Timestamp::from_second(last.checked_add(1)?).ok()?;
        loop {
            let offset = self.zone.to_offset(from);
            let found = offset.to_timestamp(self.first_match(offset.to_datetime(from))?).ok()?;
            match self.zone.following(from).next().map(|change| change.timestamp()) {
                Some(change) if from < change && change <= found => from = change,
                _ => return Some(found.as_second()),
            }
        }
    }

    fn first_match(&self, from: DateTime) -> Option<DateTime> {
        let mut date = from.date();
        while date.year() <= from.year() + YEARS_SEARCHED {
            if !self.months.has(date.month()) {
                date = date.last_of_month();
            } else if self.has_day(date) {
                let hours =
                    (0..24).filter(|hour| self.hours.has(*hour) && (date > from.date() || *hour >= from.hour()));
                let mut times =
                    hours.flat_map(|hour| self.minutes.iter().map(move |minute| date.at(hour, minute, 0, 0)));
                if let Some(time) = times.find(|time| *time >= from) {
                    return Some(time);
                }
            }
            date = date.tomorrow().ok()?;
        }
        None
    }

    /// If both day fields are restricted, either will do.
    fn has_day(&self, date: Date) -> bool {
        let (day, weekday) = (self.days.has(date.day()), self.weekdays.has(date.weekday().to_sunday_zero_offset()));
        if self.days.is_wildcard || self.weekdays.is_wildcard { day && weekday } else { day || weekday }
    }
}

impl Field {
    fn has(self, value: i8) -> bool {
        (self.values >> value) & 1 == 1
    }

    fn iter(self) -> impl Iterator<Item = i8> {
        (0..60).filter(move |value| self.has(*value))
    }
}
