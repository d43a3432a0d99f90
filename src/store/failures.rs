//! The records that have failed or wait, by their kind of reason.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::Store;
use crate::error::Result;
use crate::record::{Execution, RecordId};
use crate::sql::{Sql, sql};

/// Records whose reasons differ only in data, such as keys, numbers and quoted values, and not in an error code.
#[derive(Debug, Serialize, JsonSchema)]
pub struct FailureGroup {
    pub cc_id: String,
    /// As commands name it. A center-cut has none, and its execution is retried as a whole.
    pub route: Option<String>,
    /// Names the group, for `retry` and `skip`.
    pub reason_id: String,
    /// `failed`, or `waiting` for another attempt.
    pub state: String,
    pub count: i64,
    /// When the first and the last of them failed, in milliseconds since 1970.
    pub first_at: i64,
    pub last_at: i64,
    /// The earliest.
    pub records: Vec<FailureReport>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct FailureReport {
    /// `EXECUTION/SEQ`.
    pub id: String,
    pub state: String,
    /// The business key.
    pub key: Option<String>,
    /// With the target's answer.
    pub reason: Option<String>,
    pub at: i64,
    /// How many records of its key are held behind it.
    pub held: i64,
}

/// A head of its key in RG_PARKED, as an operator may choose it.
#[derive(Debug, Clone)]
pub struct Resolvable {
    pub id: RecordId,
    pub has_failed: bool,
    /// The service has seen it, so its payload is a message.
    pub was_sent: bool,
    pub reason: String,
    pub reason_id: String,
    /// When it last failed, in milliseconds since 1970.
    pub parked_at: i64,
}

impl Store {
    /// The largest groups first, without their records.
    pub async fn failure_groups(&self, cc_id: Option<&str>, since: i64) -> Result<Vec<FailureGroup>> {
        let only = if cc_id.is_some() { " AND CC_ID = ?" } else { "" };
        let groups = format!(
            "SELECT CC_ID, STATE, KIND, COUNT(*), MIN(PARKED_AT), MAX(PARKED_AT) FROM RG_PARKED \
            WHERE STATE IN ('failed', 'waiting') AND KIND IS NOT NULL AND PARKED_AT >= ?{only} GROUP BY CC_ID, STATE, KIND"
        );
        let rows = self.database.reader().await?.fetch(cc_id.into_iter().fold(sql!(groups, since), Sql::bind)).await?;
        let group = |(cc_id, state, kind, count, first_at, last_at): (_, _, i64, _, _, _)| FailureGroup {
            cc_id,
            route: None,
            reason_id: format!("{kind:08x}"),
            state,
            count,
            first_at,
            last_at,
            records: vec![],
        };
        let mut groups: Vec<_> = rows.into_iter().map(group).collect();
        groups.sort_by_key(|group| (-group.count, group.first_at));
        Ok(groups)
    }

    pub async fn fill_group(&self, group: &mut FailureGroup, limit: usize) -> Result<()> {
        let kind = i64::from_str_radix(&group.reason_id, 16).unwrap_or_default();
        let first =
            format!("{FAILURES} WHERE CC_ID = ? AND STATE = ? AND KIND = ? AND PARKED_AT >= ? ORDER BY PARKED_AT");
        group.records = self.failures(sql!(first, group.cc_id, group.state, kind, group.first_at).limit(limit)).await?;
        Ok(())
    }

    pub(super) async fn first_failures(&self, cc_id: &str, limit: usize) -> Result<Vec<FailureReport>> {
        let first = format!("{FAILURES} WHERE CC_ID = ? AND STATE IN ('failed', 'waiting') ORDER BY CC_EXE_ID, SEQ");
        self.failures(sql!(first, cc_id).limit(limit)).await
    }

    async fn failures(&self, query: Sql<'_>) -> Result<Vec<FailureReport>> {
        let failure = |(exe_id, seq, state, key, reason, at, held): (String, i64, _, _, _, _, _)| FailureReport {
            id: format!("{exe_id}/{seq}"),
            state,
            key,
            reason,
            at,
            held,
        };
        Ok(self.database.reader().await?.fetch(query).await?.into_iter().map(failure).collect())
    }

    /// A page of a route's failed and waiting records, in order.
    pub async fn resolvable(&self, cc_id: &str, after: Option<&RecordId>, limit: usize) -> Result<Vec<Resolvable>> {
        const PAGE: &str = "SELECT CC_EXE_ID, SEQ, STATE, TRIES, REASON, KIND, PARKED_AT FROM RG_PARKED WHERE CC_ID = ? AND CC_EXE_ID >= ? \
            AND (CC_EXE_ID > ? OR SEQ > ?) AND STATE IN ('failed', 'waiting') ORDER BY CC_EXE_ID, SEQ";
        let (exe_id, seq) = after.map_or(("0", -1), |id| (&id.execution.exe_id, id.seq));
        let rows = self.database.reader().await?.fetch(sql!(PAGE, cc_id, exe_id, exe_id, seq).limit(limit)).await?;
        let record = |(exe_id, seq, state, tries, reason, kind, parked_at): (
            String,
            _,
            String,
            i64,
            Option<String>,
            Option<i64>,
            Option<i64>,
        )| {
            Resolvable {
                id: RecordId { execution: Arc::new(Execution::new(cc_id, &exe_id)), seq },
                has_failed: state == "failed",
                was_sent: tries > 0,
                reason: reason.unwrap_or_default(),
                reason_id: format!("{:08x}", kind.unwrap_or_default()),
                parked_at: parked_at.unwrap_or_default(),
            }
        };
        Ok(rows.into_iter().map(record).collect())
    }
}

const FAILURES: &str = "SELECT CC_EXE_ID, SEQ, STATE, RECORD_KEY, REASON, PARKED_AT, \
    (SELECT COUNT(*) FROM RG_PARKED h WHERE h.LANE = p.LANE AND h.STATE = 'held') FROM RG_PARKED p";
