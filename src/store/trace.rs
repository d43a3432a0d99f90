//! Finding records by their key, and all that is known of each.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::events::Event;
use super::{Claim, RECORD_KEY, Store, Stored};
use crate::error::Result;
use crate::record::{Execution, Fingerprint, Record, RecordId, Status, spell_amount};
use crate::sql::sql;

const MOST_FOUND: usize = 1000;

/// An id, its key, and what stands for the key where there is none.
type Found = (String, String, String, i64, Option<String>, Option<String>);

#[derive(Debug, Serialize, JsonSchema)]
pub struct RecordReport {
    pub cc_id: String,
    /// As commands name it. A center-cut has none.
    pub route: Option<String>,
    /// `EXECUTION/SEQ`.
    pub id: String,
    /// What the target sees. Only a route's records have it here.
    pub delivery_id: Option<String>,
    pub key: Option<String>,
    /// What its source calls the rows or the file that it came from.
    pub family: Option<String>,
    #[serde(skip)]
    pub(crate) family_id: Option<String>,
    /// `pending`, `waiting`, `held`, `done`, `failed`, `skipped` or `superseded`.
    pub state: String,
    pub amount: String,
    pub reason: Option<String>,
    /// When it entered the ledger, in milliseconds since 1970.
    pub made_at: Option<i64>,
    pub events: Vec<Event>,
    pub payload: String,
    /// False if `payload` is only its beginning.
    pub is_whole: bool,
    /// The payload before the first edit.
    pub original: Option<String>,
}

/// A key is found by its last word, so that `10248` finds `orders 10248`.
pub(super) fn key_hash(key: &str) -> i64 {
    Fingerprint::of(&[&key.split_whitespace().next_back().unwrap_or_default().to_lowercase()]).short()
}

impl Store {
    /// The latest records with this key, or from a file of this name, in order.
    pub async fn find_records(&self, key: &str, limit: usize) -> Result<Vec<RecordId>> {
        const COLUMNS: &str = "SELECT CC_ID, CC_EXE_ID, CC_DATE, SEQ, RECORD_KEY";
        const LATEST: &str = "ORDER BY CC_EXE_ID DESC, SEQ DESC";
        let (mut session, wanted) = (self.database.reader().await?, format!(" {}", key.trim().to_lowercase()));
        let appended =
            sql!(format!("{COLUMNS}, FAMILY FROM RG_RECORD WHERE KEY_HASH = ? ORDER BY MADE_AT DESC"), key_hash(key));
        let mut found: Vec<Found> = session.fetch(appended.limit(MOST_FOUND)).await?;
        if found.is_empty() {
            // With a limit, Oracle refuses two columns of one name (ORA-00918).
            let parked = format!("{COLUMNS}, RECORD_KEY AS FAMILY FROM RG_PARKED WHERE RECORD_KEY = ? {LATEST}");
            found = session.fetch(sql!(parked, key.trim()).limit(limit)).await?;
        }
        found.retain(|(.., own, family)| {
            format!(" {}", own.as_ref().or(family.as_ref()).map_or("", |own| own)).to_lowercase().ends_with(&wanted)
        });
        let id =
            |(cc_id, exe_id, date, seq, _, _)| RecordId { execution: Arc::new(Execution { cc_id, exe_id, date }), seq };
        let mut ids: Vec<_> = found.into_iter().take(limit).map(id).collect();
        ids.sort();
        Ok(ids)
    }

    /// Those that exist. Without `whole`, a payload is only what DATA1 to DATA5 hold.
    pub async fn record_reports(&self, ids: &[RecordId], whole: bool) -> Result<Vec<RecordReport>> {
        let mut records: Vec<Stored> = self.records(ids, 0).await?.into_iter().flatten().collect();
        self.fill_payloads(records.iter_mut().filter(|_| whole).collect()).await?;
        let ids = Vec::from_iter(records.iter().map(|stored| stored.record.id.clone()));
        let mut reports: Vec<_> = records.into_iter().zip(self.events(&ids).await?).map(report).collect();
        let (mut session, keys) = (self.database.reader().await?, Vec::from_iter(ids.iter().map(RecordId::key)));
        for (i, (made_at,)) in self.tables.record.lookup(&mut session, "MADE_AT", RECORD_KEY, &keys).await? {
            reports[i].made_at = made_at;
        }
        let parked = self.tables.parked.lookup::<(String, Option<String>, Option<String>)>(
            &mut session,
            "STATE, RECORD_KEY, REASON",
            RECORD_KEY,
            &keys,
        );
        for (i, (state, key, reason)) in parked.await? {
            let report = &mut reports[i];
            (report.key, report.reason) = (report.key.take().or(key), report.reason.take().or(reason));
            report.state = if state == "retry" { "waiting".into() } else { state };
        }
        if whole {
            let mut pieces = self
                .tables
                .original
                .lookup::<(i64, Option<String>)>(&mut session, "PIECE, DATA", RECORD_KEY, &keys)
                .await?;
            pieces.sort();
            pieces.into_iter().for_each(|(i, (_, piece))| reports[i].original.get_or_insert_default().extend(piece));
        }
        Ok(reports)
    }
}

fn report(
    (Stored { record, status, reason, superseded, payload_bytes }, events): (Stored, Vec<Event>),
) -> RecordReport {
    let state = match status {
        Status::Done => "done",
        Status::Failed if superseded && events.iter().any(|event| event.kind == "skip") => "skipped",
        Status::Failed if superseded => "superseded",
        Status::Failed => "failed",
        _ => "pending",
    };
    RecordReport {
        cc_id: record.id.execution.cc_id.clone(),
        route: None,
        id: format!("{}/{}", record.id.execution.exe_id, record.id.seq),
        delivery_id: (record.tag != 0).then(|| record.delivery_id()),
        key: record.key.as_deref().map(Into::into),
        family: record.family.as_deref().map(|id| crate::family_id::FamilyId::parse(id).rowkey.into()),
        family_id: record.family.as_deref().map(Into::into),
        state: state.into(),
        amount: spell_amount(&record.amount),
        reason,
        made_at: None,
        events,
        is_whole: record.payload.len() == payload_bytes,
        payload: String::from_utf8_lossy(&record.payload).into(),
        original: None,
    }
}

impl Claim {
    /// The route's latest record with the key of `record`, unless that has none.
    pub async fn newest_of_key(&self, record: &Record) -> Result<Option<Record>> {
        const NEWEST: &str = "SELECT CC_EXE_ID, SEQ FROM RG_RECORD WHERE KEY_HASH = ? AND RECORD_KEY = ? AND CC_ID = ? \
            AND SUPERSEDED IS NULL ORDER BY MADE_AT DESC, SEQ DESC";
        let Some(key) = record.key.as_deref() else { return Ok(None) };
        let found: Vec<(String, i64)> =
            self.reader().await?.fetch(sql!(NEWEST, key_hash(key), key, self.cc_id).limit(1)).await?;
        let id =
            |(exe_id, seq): (String, i64)| RecordId { execution: Arc::new(Execution::new(&self.cc_id, &exe_id)), seq };
        Ok(self
            .store()
            .whole_records(&Vec::from_iter(found.into_iter().map(id)))
            .await?
            .pop()
            .map(|stored| stored.record))
    }
}
