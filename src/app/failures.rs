//! `failures` and `trace`, and single records.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::App;
use super::routes::within_report_timeout;
use crate::error::{Error, Result};
use crate::record::{Execution, RecordId};
use crate::setting::Period;
use crate::store::{FailureGroup, RecordReport};
use crate::trigger_table::TriggerRowReport;

const MOST_GROUPS: usize = 50;
const MOST_TRACED: usize = 50;

#[derive(Debug, Default, clap::Args, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FailureQuery {
    /// Only those of this route or center-cut
    pub route: Option<String>,
    /// Only those since then: a length of time such as 2h, a date, or a time
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| Since::try_from(text.to_owned()))]
    pub since: Option<Since>,
    /// How many records to show of each reason [default: 5]
    #[arg(long, value_name = "N")]
    pub limit: Option<u16>,
}

/// A length of time before now, a date, or a time.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Since(pub i64);

impl TryFrom<String> for Since {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let local = || {
            text.parse::<jiff::civil::DateTime>()
                .ok()
                .and_then(|time| jiff::tz::TimeZone::system().to_timestamp(time).ok())
        };
        let ago =
            || Period::try_from(text.clone()).ok().and_then(|period| jiff::Timestamp::now().checked_sub(period.0).ok());
        let time = text.parse().ok().or_else(local).or_else(ago);
        time.map(|time| Self(time.as_millisecond()))
            .ok_or("expected a length of time such as 2h, a date such as 2027-01-04, or a time")
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Failures {
    /// The largest first.
    pub groups: Vec<FailureGroup>,
    /// Smaller groups that are left out.
    pub more_groups: usize,
}

#[derive(Debug, clap::Args, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TraceQuery {
    /// A business key such as 10248, a delivery id, or the name of a file
    pub key: String,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Trace {
    pub trigger_rows: Vec<TriggerRowReport>,
    /// The latest fifty, in order.
    pub records: Vec<RecordReport>,
    /// Sources that could not be looked at, and why.
    pub unreachable: Vec<String>,
}

#[derive(Debug, clap::Args, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RecordName {
    pub route: String,
    /// EXECUTION/SEQ, or a delivery id
    pub id: String,
}

/// The record that `text` names: as `EXECUTION/SEQ`, or by a delivery id of this route.
pub(super) fn record_id(cc_id: &str, text: &str) -> Result<RecordId> {
    let delivered = || text.strip_prefix(cc_id)?.strip_prefix('-')?.rsplit_once('-')?.0.split_once('-');
    let parsed = text.rsplit_once('/').or_else(delivered).and_then(|(exe_id, seq)| Some((exe_id, seq.parse().ok()?)));
    let (exe_id, seq) =
        parsed.ok_or_else(|| Error::Request(format!("`{text}` is no record's id, such as 20270104/17")))?;
    Ok(RecordId { execution: Arc::new(Execution::new(cc_id, exe_id)), seq })
}

fn route_of(legs: &[super::routes::Leg<'_>], cc_id: &str) -> Option<String> {
    legs.iter().find(|leg| leg.cc_id == cc_id).map(|leg| leg.name.clone())
}

impl App {
    /// That of a route, or else of a center-cut.
    async fn cc_id(&self, name: &str) -> Result<String> {
        match self.leg(name) {
            Err(Error::Missing(_)) if self.store().await?.center_cuts().await?.contains_key(name) => Ok(name.into()),
            leg => leg.map(|leg| leg.cc_id),
        }
    }

    pub async fn failures(&self, query: &FailureQuery) -> Result<Failures> {
        let (store, mut cc_id) = (self.store().await?, None);
        if let Some(route) = &query.route {
            cc_id = Some(self.cc_id(route).await?);
        }
        let mut groups = store.failure_groups(cc_id.as_deref(), query.since.map_or(0, |since| since.0)).await?;
        let more_groups = groups.drain(MOST_GROUPS.min(groups.len())..).count();
        let legs = self.legs()?;
        for group in &mut groups {
            group.route = route_of(&legs, &group.cc_id);
            store.fill_group(group, query.limit.unwrap_or(5).max(1).into()).await?;
        }
        Ok(Failures { groups, more_groups })
    }

    pub async fn record(&self, name: &RecordName) -> Result<RecordReport> {
        let id = record_id(&self.cc_id(&name.route).await?, &name.id)?;
        let found = self.store().await?.record_reports(&[id], true).await?.pop();
        let legs = self.legs()?;
        let found = found.map(|record| RecordReport { route: route_of(&legs, &record.cc_id), ..record });
        found.ok_or_else(|| Error::Missing(format!("`{}` has no record {}", name.route, name.id)))
    }

    pub async fn trace(&self, TraceQuery { key }: &TraceQuery) -> Result<Trace> {
        let (store, legs, key) = (self.store().await?, self.legs()?, key.trim());
        if key.is_empty() || key.contains('\0') {
            return Err(Error::Request("name the key to look for".into()));
        }
        let mut ids = store.find_records(key, MOST_TRACED).await?;
        ids.extend(legs.iter().filter_map(|leg| record_id(&leg.cc_id, key).ok()));
        let mut trace =
            Trace { records: store.record_reports(&ids, false).await?, trigger_rows: vec![], unreachable: vec![] };
        trace.records.iter_mut().for_each(|record| record.route = route_of(&legs, &record.cc_id));
        trace.records.sort_by_key(|record| record.made_at);
        for route in self.wire()? {
            let is_own =
                |record: &&RecordReport| legs.iter().any(|leg| *leg.route == route.name && leg.cc_id == record.cc_id);
            let families =
                Vec::from_iter(trace.records.iter().filter(is_own).filter_map(|record| record.family_id.as_deref()));
            match within_report_timeout(route.source.database().name(), route.source.rows_of(&families, key)).await {
                Ok(rows) => trace.trigger_rows.extend(rows),
                Err(error) => trace.unreachable.push(self.file.locate(error).to_string()),
            }
        }
        let inbound_rows = self.trace_inbound(key, &mut trace.unreachable).await;
        trace.trigger_rows.extend(inbound_rows);
        trace.unreachable.dedup();
        Ok(trace)
    }
}
