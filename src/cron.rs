//! When a crontab line fires. The cron crate reads the fields; their meaning here is crontab's.

use cron::TimeUnitSpec;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;

use crate::setting::Located;

/// A clock that goes back by less than this repeats no firing. A larger step starts the schedule anew, as cron does.
pub const MAX_CLOCK_CORRECTION_MS: i64 = 3 * 3600 * 1000;

const DAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

/// Minute, hour, day of the month, month, and day of the week from 0 for Sunday.
#[derive(Debug, Clone, serde::Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Cron {
    pub line: String,
    fields: cron::Schedule,
    /// Read as minutes, since the crate numbers the days otherwise.
    weekdays: cron::Schedule,
    /// Both kinds of day are restricted, so either will do.
    either_day: bool,
}

impl TryFrom<String> for Cron {
    type Error = &'static str;

    fn try_from(line: String) -> Result<Self, Self::Error> {
        const EXPECTED: &str = r#"expected the five fields of a crontab line that fires, such as "30 2 * * MON-FRI""#;
        let [minute, hour, day, month, weekday] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(EXPECTED);
        };
        // Quartz, and with it Spring, writes `?` for the kind of day that is not restricted.
        let [minute, hour, day, month, weekday] =
            [minute, hour, day, month, weekday].map(|field| if field == "?" { "*" } else { field });
        let named = weekday.to_uppercase().replace("-SUN", "-7").replace('*', "0-7");
        let numbered = (0..).zip(DAYS).fold(named, |text, (n, name): (u8, _)| text.replace(name, &n.to_string()));
        let cron = Self {
            fields: format!("0 {minute} {hour} {day} {month} *").parse().map_err(|_| EXPECTED)?,
            weekdays: format!("0 {numbered} * * * *").parse().map_err(|_| EXPECTED)?,
            line: line.clone(),
            either_day: !day.starts_with('*') && !weekday.starts_with('*'),
        };
        let is_sound = cron.weekdays.minutes().iter().all(|day| day <= 7)
            && cron.after(Timestamp::UNIX_EPOCH, &TimeZone::UTC).is_some();
        if is_sound { Ok(cron) } else { Err(EXPECTED) }
    }
}

impl Cron {
    /// A time that the clock skips fires after the gap. One that it repeats fires once, unless every hour does.
    pub fn after(&self, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let (hours, minutes) = (self.fields.hours(), self.fields.minutes());
        let days = zone.to_datetime(now).date().series(jiff::Span::new().days(1)).take(30 * 366);
        days.filter(|day| self.fires_on(*day)).find_map(|day| {
            let times = hours.iter().flat_map(|hour| minutes.iter().map(move |minute| (hour as i8, minute as i8)));
            let instants = times.map(|(hour, minute)| zone.to_ambiguous_timestamp(day.at(hour, minute, 0, 0)));
            let firings = instants
                .flat_map(|instant| [instant.compatible().ok(), instant.later().ok().filter(|_| hours.count() == 24)]);
            firings.flatten().filter(|firing| *firing > now).min()
        })
    }

    fn fires_on(&self, day: jiff::civil::Date) -> bool {
        let of_month = self.fields.days_of_month().includes(day.day() as u32);
        let of_week = self.weekdays.minutes().iter().any(|own| own % 7 == day.weekday().to_sunday_zero_offset() as u32);
        self.fields.months().includes(day.month() as u32)
            && if self.either_day { of_month || of_week } else { of_month && of_week }
    }
}

/// Left out, the machine's.
pub fn time_zone(name: Option<&Located>) -> crate::Result<TimeZone> {
    let Some(name) = name else { return Ok(TimeZone::system()) };
    TimeZone::get(name.get_ref())
        .map_err(|_| crate::Error::setting(name, r#"expected a time zone such as "Europe/Stockholm""#))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn firings(line: &str, from: &str) -> Vec<String> {
        let (cron, zone) =
            (Cron::try_from(line.to_owned()).unwrap(), TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
        let all = std::iter::successors(from.parse().ok(), |now| cron.after(*now, &zone));
        all.skip(1).take(3).map(|at| at.to_zoned_datetime(zone.clone()).strftime("%d %H:%M").to_string()).collect()
    }

    #[test]
    fn half_past_two_fires_once_on_the_nights_when_the_clock_changes() {
        assert_eq!(firings("30 2 * * *", "2027-03-27T00:00Z"), ["27 02:30", "28 03:30", "29 02:30"]);
        assert_eq!(firings("30 2 * * *", "2027-10-30T00:00Z"), ["30 02:30", "31 02:30", "01 02:30"]);
        assert_eq!(firings("30 * * * *", "2027-10-31T00:00Z"), ["31 02:30", "31 02:30", "31 03:30"]);
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_line_that_is_taken_fires(line in r"((\*|[0-9]|[12][0-9]|1-7|mon|jan|ö|99999999999)([,/-](0|2|sun)){0,1} |\* ){5}") {
            let now = "2027-03-28T00:30Z".parse().unwrap();
            if let Ok(cron) = Cron::try_from(line) {
                assert!(cron.after(now, &TimeZone::get("Europe/Stockholm").unwrap()) > Some(now));
            }
        }
    }

    #[test]
    fn days_mean_what_they_do_in_a_crontab() {
        assert_eq!(firings("0 9 5 * 0", "2027-01-01T00:00Z"), ["03 09:00", "05 09:00", "10 09:00"]);
        assert_eq!(firings("0 9 * * sat-sun", "2027-01-01T00:00Z"), ["02 09:00", "03 09:00", "09 09:00"]);
        assert_eq!(firings("0 9 ? * MON", "2027-01-01T00:00Z"), ["04 09:00", "11 09:00", "18 09:00"]);
        assert_eq!(firings("0 9 5 * ?", "2027-01-01T00:00Z"), ["05 09:00", "05 09:00", "05 09:00"]);
        assert!(["0 9 * *", "0 9 30 2 *", "0 9 * * 8"].iter().all(|line| Cron::try_from(line.to_string()).is_err()));
    }
}
