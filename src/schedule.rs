//! When a schedule fires, and what a node does about a firing that is due. Pure.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::cron::{Cron, MAX_CLOCK_CORRECTION_MS, time_zone};
use crate::error::{Error, Result};
use crate::record::Fingerprint;
use crate::setting::{Located, Period, Scalar};

/// A firing that no node has seen for this many milliseconds was missed.
const MISSED_AFTER: i64 = 60_000;

/// Starts a job, or the executions of a center-cut that are ready, once for each firing on all nodes together.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScheduleSettings {
    /// The job to start.
    pub job: Option<Located>,
    /// For the job. `{date}` and `{time}` are those of the firing.
    #[serde(default)]
    pub parameters: BTreeMap<String, Scalar>,
    /// The CC_ID whose ready executions to start, instead of a job.
    pub center_cut: Option<Located>,
    /// From one firing to the next. The first comes at once.
    every: Option<Period>,
    /// The five fields of a crontab line.
    cron: Option<Cron>,
    /// Default the machine's.
    time_zone: Option<Located>,
    /// What a firing does while the job or center-cut is still running. Default `"skip"`.
    #[serde(default)]
    overlap: Overlap,
    /// What becomes of firings while no node was serving. Default `"once"`: one makes up for all with the same parameters.
    #[serde(default)]
    missed: Missed,
}

/// What a firing does while the job or center-cut is still running.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Overlap {
    #[default]
    Skip,
    Wait,
    Allow,
}

/// What becomes of firings during which no node was serving.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Missed {
    Skip,
    /// One makes up for all with the same parameters.
    #[default]
    Once,
    /// Each runs, in turn.
    All,
}

/// Times are in milliseconds since 1970.
pub struct Schedule {
    pub settings: ScheduleSettings,
    zone: TimeZone,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Wait,
    Pass { next: i64 },
    Fire { next: i64 },
}

impl Schedule {
    pub fn new(name: &Located, settings: &ScheduleSettings) -> Result<Self> {
        if settings.job.is_some() == settings.center_cut.is_some()
            || settings.every.is_some() == settings.cron.is_some()
        {
            return Err(Error::setting(
                name,
                "a schedule needs one of `job` and `center_cut`, and one of `every` and `cron`",
            ));
        }
        if settings.center_cut.is_some() && !settings.parameters.is_empty() {
            return Err(Error::setting(name, "`parameters` has no effect without `job`"));
        }
        let schedule = Self { settings: settings.clone(), zone: time_zone(settings.time_zone.as_ref())? };
        schedule.parameters(0).map_err(|why| Error::setting(name, why))?;
        Ok(schedule)
    }

    pub fn allows_overlap(&self) -> bool {
        self.settings.overlap == Overlap::Allow
    }

    /// Changes when the times do.
    pub fn spec(&self) -> i64 {
        Fingerprint::of(&[&self.spelt()]).short()
    }

    pub fn spelt(&self) -> String {
        let ScheduleSettings { every, cron, time_zone, .. } = &self.settings;
        let every = every.map(|every| format!("every {every}"));
        let parts = [every, cron.as_ref().map(|cron| cron.line.clone()), time_zone.as_ref().map(Located::to_string)];
        Vec::from_iter(parts.into_iter().flatten()).join(" ")
    }

    pub fn first(&self, now: i64) -> i64 {
        if self.settings.every.is_some() { now } else { self.after(now, now) }
    }

    /// Whether a timer at `due_at` was set by a clock that has since gone back.
    pub fn is_due_too_late(&self, due_at: i64, now: i64) -> bool {
        let tolerance = if self.settings.every.is_some() { 0 } else { MAX_CLOCK_CORRECTION_MS };
        due_at > self.after(now, now).saturating_add(tolerance)
    }

    /// The first firing after `time`. An interval keeps to the grid that `due` lies on.
    fn after(&self, due: i64, time: i64) -> i64 {
        match (self.settings.every.map(|every| every.0.as_millis() as i64), &self.settings.cron) {
            (Some(every), _) => due + ((time - due) / every + 1) * every,
            (_, cron) => {
                let next = cron
                    .as_ref()
                    .zip(Timestamp::from_millisecond(time).ok())
                    .and_then(|(cron, time)| cron.after(time, &self.zone));
                next.map_or(i64::MAX, Timestamp::as_millisecond)
            }
        }
    }

    /// `idle_since` is when its job or center-cut last ended, or `None` while that runs.
    pub fn decide(&self, due: i64, now: i64, idle_since: Option<i64>) -> Decision {
        let ScheduleSettings { overlap, missed, .. } = self.settings;
        // A firing for another day makes up for nothing.
        let own = self.parameters(due);
        let catches_up = missed == Missed::All || (missed == Missed::Once && own != self.parameters(now));
        let mut next = self.after(due, if catches_up { due } else { now });
        while missed == Missed::Once && next <= now && self.parameters(next) == own {
            next = self.after(due, next);
        }
        let late_by = now - idle_since.filter(|_| overlap == Overlap::Wait).map_or(due, |since| since.max(due));
        let is_behind = late_by > MISSED_AFTER || next <= now;
        match (idle_since, overlap) {
            _ if now < due => Decision::Wait,
            (None, Overlap::Wait) => Decision::Wait,
            (None, Overlap::Skip) if is_behind && catches_up => Decision::Wait,
            (None, Overlap::Skip) => Decision::Pass { next },
            // A later firing may be only just due.
            _ if is_behind && missed == Missed::Skip => {
                Decision::Pass { next: self.after(due, due.max(now - MISSED_AFTER)) }
            }
            _ => Decision::Fire { next },
        }
    }

    /// The date of a firing, in the schedule's time zone.
    pub fn get_date(&self, due: i64) -> jiff::civil::Date {
        self.zone.to_datetime(Timestamp::from_millisecond(due).unwrap_or_default()).date()
    }

    pub fn parameters(&self, due: i64) -> Result<BTreeMap<String, String>, String> {
        let at = Timestamp::from_millisecond(due).unwrap_or_default().to_zoned_datetime(self.zone.clone());
        let value = |name: &str| match name {
            "date" => Ok(self.get_date(due).to_string()),
            "time" => Ok(at.strftime("%H%M%S").to_string()),
            _ => Err(format!("a schedule knows {{date}} and {{time}}, and not {{{name}}}")),
        };
        self.settings
            .parameters
            .iter()
            .map(|(name, text)| Ok((name.clone(), crate::template::fill(&text.to_string(), value)?)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(settings: &str) -> Schedule {
        Schedule::new(&Located::given("s"), &toml::from_str(&format!("job = 'j'\n{settings}")).unwrap()).unwrap()
    }

    fn at(time: &str) -> i64 {
        time.parse::<Timestamp>().unwrap().as_millisecond()
    }

    /// The firings that a node makes which looks every second from `from` on, with its job always idle.
    fn firings(schedule: &Schedule, mut due: i64, from: i64, seconds: i64) -> Vec<i64> {
        let fires = |now| match schedule.decide(due, now, Some(0)) {
            Decision::Wait => None,
            Decision::Pass { next } => {
                due = next;
                None
            }
            Decision::Fire { next } => Some(std::mem::replace(&mut due, next)),
        };
        (0..seconds).map(|second| from + 1000 * second).filter_map(fires).collect()
    }

    #[test]
    fn the_nights_on_which_the_clock_changes_have_one_firing_and_no_gap() {
        for (evening, firing) in
            [("2027-03-27T23:00Z", "2027-03-28T01:30Z"), ("2027-10-30T23:00Z", "2027-10-31T00:30Z")]
        {
            let daily = schedule("cron = '30 2 * * *'\ntime_zone = 'Europe/Stockholm'");
            assert_eq!(firings(&daily, daily.first(at(evening)), at(evening), 4 * 3600), [at(firing)]);
            let often =
                firings(&schedule("every = '15s'\ntime_zone = 'Europe/Stockholm'"), at(evening), at(evening), 4 * 3600);
            assert!(often.len() == 960 && often.windows(2).all(|pair| pair[1] - pair[0] == 15_000));
        }
    }

    #[test]
    fn missed_firings_follow_the_setting() {
        let hour = 3_600_000;
        for (missed, expected) in [("skip", vec![]), ("once", vec![0]), ("all", vec![0, hour, 2 * hour])] {
            assert_eq!(
                firings(&schedule(&format!("every = '1h'\nmissed = '{missed}'")), 0, 5 * hour / 2, 10),
                expected
            );
        }
        assert_eq!(firings(&schedule("every = '1h'\nmissed = 'skip'"), 0, 2 * hour + 5, 10), [2 * hour]);
    }

    #[test]
    fn each_missed_day_has_its_firing_where_the_job_is_told_the_date() {
        let (hour, daily) = (3_600_000, schedule("every = '1h'\ntime_zone = 'UTC'\nparameters = { day = '{date}' }"));
        assert_eq!(firings(&daily, 5 * hour, 50 * hour + 5, 10), [5 * hour, 24 * hour, 48 * hour]);
    }

    #[test]
    fn overlap_follows_the_setting() {
        let next = 1000;
        for (overlap, expected) in
            [("skip", Decision::Pass { next }), ("wait", Decision::Wait), ("allow", Decision::Fire { next })]
        {
            assert_eq!(schedule(&format!("every = '1s'\noverlap = '{overlap}'")).decide(0, 10, None), expected);
        }
        let waited = schedule("every = '1h'\noverlap = 'wait'\nmissed = 'skip'").decide(0, 600_000, Some(599_000));
        assert_eq!(waited, Decision::Fire { next: 3_600_000 });
    }
}
