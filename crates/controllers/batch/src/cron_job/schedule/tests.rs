use jiff::{Timestamp, tz::TimeZone};

use super::Schedule;

fn parse(text: &str) -> Schedule {
    Schedule::parse(text, TimeZone::UTC).unwrap()
}

fn second(time: &str) -> i64 {
    time.parse::<Timestamp>().unwrap().as_second()
}

/// The next three times, in UTC and without the year.
fn following(text: &str, from: &str) -> String {
    let schedule = parse(text);
    let times = std::iter::successors(Some(second(from)), |last| schedule.next(*last)).skip(1).take(3);
    let times = times.map(|time| Timestamp::from_second(time).unwrap().strftime("%m-%d %H:%M").to_string());
    times.collect::<Vec<_>>().join(", ")
}

#[test]
fn fields_names_steps_and_descriptors() {
    // It is a Tuesday.
    for (text, expected) in [
        ("* * * * *", "01-01 00:01, 01-01 00:02, 01-01 00:03"),
        (" 50/5,,+7\t3-9/6 ? * ? ", "01-01 03:07, 01-01 03:50, 01-01 03:55"),
        ("0 0 * feB-Mar SUN", "02-03 00:00, 02-10 00:00, 02-17 00:00"),
        ("0 0 5 * fri", "01-04 00:00, 01-05 00:00, 01-11 00:00"),
        ("0 0 */1 * fri", "01-04 00:00, 01-11 00:00, 01-18 00:00"),
        ("0 0 */2 * fri", "01-03 00:00, 01-04 00:00, 01-05 00:00"),
        ("0 0 31 * *", "01-31 00:00, 03-31 00:00, 05-31 00:00"),
        ("0 0 30 2 *", ""),
        (", * * * *", ""),
        ("@weekly", "01-06 00:00, 01-13 00:00, 01-20 00:00"),
        ("@every 1h30m", "01-01 01:30, 01-01 03:00, 01-01 04:30"),
        ("CRON_TZ=Asia/Kathmandu @daily", "01-01 18:15, 01-02 18:15, 01-03 18:15"),
    ] {
        assert_eq!(following(text, "2030-01-01T00:00:00Z"), expected, "{text}");
    }
    assert_eq!(parse("0 0 29 2 *").next(second("2096-03-01T00:00:00Z")), Some(second("2104-02-29T00:00:00Z")));
    assert_eq!(["@every -1h", "@every 5ms", "@every 2.9s"].map(|it| parse(it).next(0)), [Some(1), Some(1), Some(2)]);
}

#[test]
fn what_kubernetes_refuses_is_refused() {
    let fields = ["60", "5-1", "*/0", "1-2-3", "1/2/3", "-1", "mon", "L", "99999999999999999999"];
    let whole = ["", "* * * * * *", "* * 0 * *", "* * * * 7", "@reboot", "@every 1d", "TZ=UTC", "TZ=Nowhere @daily"];
    for text in fields.map(|field| format!("{field} * * * *")).into_iter().chain(whole.map(String::from)) {
        assert!(Schedule::parse(&text, TimeZone::UTC).is_err(), "{text}");
    }
}

#[test]
fn a_skipped_time_of_day_does_not_run_and_a_repeated_one_runs_twice() {
    let new_york = |text, from| following(&format!("TZ=America/New_York {text}"), from);
    assert_eq!(new_york("30 2 * * *", "2030-03-09T00:00:00Z"), "03-09 07:30, 03-11 06:30, 03-12 06:30");
    assert_eq!(new_york("30 1 * * *", "2030-11-03T00:00:00Z"), "11-03 05:30, 11-03 06:30, 11-04 06:30");
    assert_eq!(new_york("0 * * * *", "2030-11-03T04:30:00Z"), "11-03 05:00, 11-03 06:00, 11-03 07:00");
}

#[test]
fn the_search_agrees_with_trying_every_minute() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (zone, start) in [
        ("Australia/Lord_Howe", "2030-04-05T12:00:00Z"),
        ("America/Havana", "2030-03-09T00:00:00Z"),
        ("Europe/London", "2030-10-26T00:00:00Z"),
    ] {
        for _ in 0..25 {
            let (step, hour) = (rng.i8(1..60), rng.i8(0..4));
            let schedule = parse(&format!("TZ={zone} */{step} {hour} * * *"));
            let (zone, last) = (TimeZone::get(zone).unwrap(), second(start) + rng.i64(0..86_400));
            let now = last + rng.i64(0..2 * 86_400);
            let mut times = (last / 60 + 1..=now / 60).map(|minute| minute * 60).filter(|time| {
                let wall = zone.to_datetime(Timestamp::from_second(*time).unwrap());
                wall.hour() == hour && wall.minute() % step == 0
            });
            assert_eq!(schedule.latest(last, now), times.clone().next_back(), "{schedule:?}");
            assert_eq!(schedule.next(last).filter(|next| *next <= now), times.next(), "{schedule:?}");
        }
    }
}

#[test]
fn any_last_time_is_handled_at_once() {
    let now = second("2030-01-01T00:00:30Z");
    for last in [i64::MIN, second("0001-01-01T00:00:00Z"), Timestamp::MAX.as_second(), i64::MAX] {
        for text in ["* * * * *", "@every 30s"] {
            assert!(parse(text).latest(last, now).is_none_or(|latest| now - latest <= 30));
        }
    }
    assert_eq!(parse("* * * * *").latest(0, now), Some(now - 30));
}
