//! `purge`: removes what is resolved and old, a small batch to a transaction.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::App;
use crate::config::RetentionSettings;
use crate::error::{Error, Result};
use crate::record::Status;
use crate::setting::Period;
use crate::store::{Receipts, Schema, stamp_at};

const BATCH: usize = 1000;

#[derive(Debug, clap::Args, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Purge {
    /// A length of time such as 90d [default: `keep` in [retention]]
    #[arg(long, value_name = "AGE", value_parser = |text: &str| Period::try_from(text.to_owned()))]
    pub older_than: Option<Period>,
    /// Also delete their families from the trigger table, where every row is 1
    #[arg(long)]
    #[serde(default)]
    pub trigger_rows: bool,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct PurgeReport {
    pub records: usize,
    pub trigger_rows: u64,
    pub job_executions: usize,
}

impl App {
    pub async fn purge(&self, purge: &Purge, who: &str) -> Result<PurgeReport> {
        let usual = self.config.retention.as_ref();
        let keep = purge.older_than.or(usual.map(|usual| usual.keep));
        let keep =
            keep.ok_or_else(|| Error::Request("say how old with --older-than, or with `keep` in [retention]".into()))?;
        let trigger_rows = purge.trigger_rows || usual.is_some_and(|usual| usual.trigger_rows);
        self.record_action(
            who,
            &format!("purge what is older than {keep}{}", if trigger_rows { ", with its trigger rows" } else { "" }),
        )
        .await?;
        self.located(self.retain(&RetentionSettings { keep, trigger_rows })).await
    }

    pub(super) async fn retain(
        &self,
        RetentionSettings { keep, trigger_rows }: &RetentionSettings,
    ) -> Result<PurgeReport> {
        let (store, legs, mut report) = (self.store().await?, self.legs()?, PurgeReport::default());
        let before =
            store.now().await?.saturating_sub_unsigned(keep.0.as_millis().try_into().unwrap_or(u64::MAX)).max(0);
        let (center_cuts, mut receipts) = (store.center_cuts().await?, Vec::new());
        for (database, _) in self.schemas()?.into_iter().filter(|(_, schema)| *schema == Schema::Receipts) {
            receipts.push((database, Receipts::open(database).await?));
        }
        let last_day = jiff::Timestamp::from_millisecond(before).unwrap_or_default().strftime("%Y%m%d").to_string();
        for summary in store.executions(None).await?.into_iter().rev() {
            let (is_old, before) = match center_cuts.get(&summary.cc_id) {
                Some(main) if main.is_route => (summary.id <= last_day, before),
                // A retry holds all its records against its totals, so it is purged whole or not at all.
                _ => (
                    summary.status == Status::Done
                        && summary.ended.as_ref().is_some_and(|ended| *ended < stamp_at(before)),
                    i64::MAX,
                ),
            };
            let route = legs.iter().find(|leg| leg.cc_id == summary.cc_id && *trigger_rows).map(|leg| leg.route);
            let source = self.wire()?.iter().find(|wired| Some(&wired.name) == route).map(|wired| &wired.source);
            let (execution, mut after) =
                (Arc::new(summary.execution()), (is_old && summary.totals.all.count > 0).then_some(i64::MIN));
            while let Some(from) = after {
                let purged = store.purgeable(&execution, from, before, BATCH).await?;
                // The records go last, since only they tell what else is to go.
                if let Some(source) = source {
                    report.trigger_rows += source.purge(&store.families_of_only(&purged.records).await?).await?;
                }
                for (database, receipts) in &receipts {
                    receipts
                        .remove(&mut database.writer().await?, purged.records.iter().map(|entry| &entry.record))
                        .await?;
                }
                if !purged.records.is_empty() {
                    store.purge(&execution, &purged.records).await?;
                }
                (report.records, after) = (report.records + purged.records.len(), purged.reached);
            }
            if is_old && (summary.totals.all.count > 0 || before < i64::MAX) {
                store.purge_summary(&execution).await?;
            }
        }
        let other_databases: Vec<_> = receipts.iter().map(|(database, _)| *database).collect();
        while let removed @ 1.. = store.purge_jobs(before, 100, &other_databases).await? {
            report.job_executions += removed;
        }
        while store.purge_seen(before, BATCH).await? > 0 {}
        Ok(report)
    }
}
