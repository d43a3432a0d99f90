//! Removing what is resolved and old, a batch at a time.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use rowgate_adapters::database::Access;

use super::audit::{Entry, entries};
use super::checkpoints::remove_checkpoints;
use super::{EXECUTION, RECORD_KEY, Store};
use crate::error::Result;
use crate::family_id::FamilyId;
use crate::record::{Execution, Status, Totals};
use crate::sql::{Database, Session, Writes, sql};

async fn raise_floor(session: &mut Session, cc_id: &str, to: i64) -> Result<()> {
    session
        .execute(sql!(
            "UPDATE RG_ROUTE SET FLOOR_KEY = ? WHERE CC_ID = ? AND (FLOOR_KEY IS NULL OR FLOOR_KEY < ?)",
            to,
            cc_id,
            to
        ))
        .await
        .map(drop)
}

/// One batch of a purge.
pub struct Purged {
    pub records: Vec<Entry>,
    /// The last SEQ that it has looked at; `None` at the end.
    pub reached: Option<i64>,
}

impl Store {
    /// Those of the next records that are resolved, and were made `before`.
    pub async fn purgeable(&self, execution: &Arc<Execution>, after: i64, before: i64, limit: usize) -> Result<Purged> {
        let mut records = entries(&mut self.database.reader().await?, execution, after, limit).await?;
        let reached = records.last().filter(|_| records.len() == limit).map(|last| last.record.id.seq);
        let is_resolved =
            |entry: &Entry| entry.status == Status::Done || (entry.status == Status::Failed && entry.superseded);
        records.retain(|entry| is_resolved(entry) && !entry.is_parked && entry.made_at < before);
        Ok(Purged { records, reached })
    }

    /// Removes the records, and takes them off the totals.
    pub async fn purge(&self, execution: &Execution, records: &[Entry]) -> Result<()> {
        let mut transaction = self.database.begin(Access::Write).await?;
        let (keys, mut totals) = (Vec::from_iter(records.iter().map(|entry| entry.record.id.key())), Totals::default());
        records.iter().for_each(|entry| totals.shift(Some(entry.status), None, &entry.record.amount));
        let tables = &self.tables;
        if tables.data.delete(&mut transaction, RECORD_KEY, &keys).await? != keys.len() as u64 {
            return transaction.abandon(crate::Error::Conflict("another purge is at work".into())).await;
        }
        for table in [&tables.record, &tables.overflow, &tables.event, &tables.original] {
            table.delete(&mut transaction, RECORD_KEY, &keys).await?;
        }
        if let Some(highest) =
            records.iter().filter_map(|entry| FamilyId::parse(entry.record.family.as_ref()?).rowkey.parse().ok()).max()
        {
            raise_floor(&mut transaction, &execution.cc_id, highest).await?;
        }
        self.tables.add_totals(&mut transaction, Writes::default(), &[(execution, &totals)]).await?;
        transaction.commit("purge").await
    }

    /// The families of these records that no other record refers to.
    pub async fn families_of_only<'a>(&self, records: &'a [Entry]) -> Result<Vec<&'a str>> {
        let keys = Vec::from_iter(
            BTreeSet::from_iter(records.iter().map(|entry| entry.key_hash)).into_iter().map(|hash| vec![hash.into()]),
        );
        let mut others = HashMap::<String, i64>::new();
        for (_, (family,)) in self
            .tables
            .record
            .lookup::<(Option<String>,)>(&mut self.database.reader().await?, "FAMILY", "KEY_HASH", &keys)
            .await?
        {
            *others.entry(family.unwrap_or_default()).or_default() += 1;
        }
        let is_last =
            |family: &&str| others.get_mut(*family).is_some_and(|count| std::mem::replace(count, *count - 1) == 1);
        Ok(records.iter().filter_map(|entry| entry.record.family.as_deref()).filter(is_last).collect())
    }

    /// The highest Rowkey that may have been taken without a record in the route's ledger.
    pub async fn floor(&self, cc_id: &str) -> Result<Option<i64>> {
        let floor = self
            .database
            .reader()
            .await?
            .fetch_first(sql!("SELECT FLOOR_KEY FROM RG_ROUTE WHERE CC_ID = ?", cc_id))
            .await?;
        Ok(floor.and_then(|(floor,)| floor))
    }

    pub async fn raise_floor(&self, cc_id: &str, to: i64) -> Result<()> {
        raise_floor(&mut self.database.writer().await?, cc_id, to).await
    }

    /// Removes what is left of an execution without records. A center-cut's summary stays, so that its id stays used.
    pub async fn purge_summary(&self, execution: &Execution) -> Result<()> {
        let mut transaction = self.database.begin(Access::Write).await?;
        let is_empty =
            format!("SELECT TOT_DSCNT FROM PO_CC_SUMR WHERE {EXECUTION} AND TOT_DSCNT = 0 AND CC_STATUS IN (15, 16)");
        if transaction.fetch_first::<(i64,)>(sql!(is_empty, execution)).await?.is_some() {
            for table in ["PO_CC_SVCM", "PO_CC_SVCM_UNIT", "RG_EXECUTION", "RG_HOOK", "RG_CALL"] {
                transaction.execute(sql!(format!("DELETE FROM {table} WHERE {EXECUTION}"), execution)).await?;
            }
            let of_route =
                format!("DELETE FROM PO_CC_SUMR WHERE {EXECUTION} AND CC_ID IN (SELECT CC_ID FROM RG_ROUTE)");
            transaction.execute(sql!(of_route, execution)).await?;
        }
        transaction.commit("purge").await
    }

    /// Removes some of the jobs' executions that were done `before`, and returns how many.
    /// Their checkpoints in `other_databases` go with them.
    pub async fn purge_jobs(&self, before: i64, limit: usize, other_databases: &[&Database]) -> Result<usize> {
        const TABLES: [&str; 7] =
            ["RG_SKIPPED", "RG_PARTITION", "RG_JOB_INPUT", "RG_JOB_START", "PO_TASK_STATUS", "PO_JOB_STATUS", "RG_JOB"];
        let query =
            sql!("SELECT JOB_EXECUTION_ID, TAG FROM RG_JOB WHERE STATUS = 15 AND ENDED_AT < ? ORDER BY STATUS", before);
        let executions: Vec<(String, i64)> = self.database.reader().await?.fetch(query.limit(limit)).await?;
        for database in other_databases {
            for (_, tag) in &executions {
                remove_checkpoints(database, *tag).await?;
            }
        }
        let mut transaction = self.database.begin(Access::Write).await?;
        for (id, _) in &executions {
            for table in TABLES {
                transaction.execute(sql!(format!("DELETE FROM {table} WHERE JOB_EXECUTION_ID = ?"), id)).await?;
            }
        }
        transaction.commit("purge").await.map(|()| executions.len())
    }

    /// Forgets some of the message ids that were seen `before`, and returns how many.
    pub async fn purge_seen(&self, before: i64, limit: usize) -> Result<usize> {
        let mut session = self.database.writer().await?;
        let old = session
            .fetch(
                sql!("SELECT CC_ID, MESSAGE_ID FROM RG_SEEN WHERE MADE_AT < ? ORDER BY MADE_AT", before).limit(limit),
            )
            .await?;
        self.tables.seen.delete(&mut session, "CC_ID, MESSAGE_ID", &old).await.map(|_| old.len())
    }
}
