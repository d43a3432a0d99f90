//! What an operator does to a route's parked records.
//!
//! An operator only marks them, under the claim's lock. The route's owner changes their status when it
//! next wakes them, so that nothing it has in memory is ever wrong.

use bigdecimal::BigDecimal;
use rowgate_adapters::Value;

use super::claims::Ledger;
use super::payload::{INLINE_PIECES, pieces};
use super::tables::Select;
use super::trace::key_hash;
use super::{RECORD_KEY, Stored};
use crate::error::Result;
use crate::record::{RecordId, Status, Totals, random_token};
use crate::sql::Writes;
use crate::sql::sql;

impl Ledger<'_> {
    async fn in_state<'a>(&mut self, ids: &'a [RecordId], filter: &str) -> Result<Vec<&'a RecordId>> {
        let (keys, select) =
            (Vec::from_iter(ids.iter().map(RecordId::key)), Select { filter: Some(filter), ..Select::default() });
        let found = self.tables.parked.lookup::<Vec<Value>>(&mut self.transaction, select, RECORD_KEY, &keys).await?;
        Ok(found.into_iter().map(|(i, _)| &ids[i]).collect())
    }

    /// Whether any record of this key is neither done nor superseded.
    pub async fn has_unresolved(&mut self, key: Option<&str>) -> Result<bool> {
        const ANY: &str = "SELECT r.SEQ FROM RG_RECORD r JOIN PO_CC_DATA d ON d.CC_ID = r.CC_ID AND d.CC_EXE_ID = r.CC_EXE_ID AND d.SEQ = r.SEQ \
            WHERE r.KEY_HASH = ? AND r.RECORD_KEY = ? AND r.CC_ID = ? AND r.SUPERSEDED IS NULL AND d.DATA_STATUS <> 15 ORDER BY r.KEY_HASH";
        let Some(key) = key else { return Ok(false) };
        Ok(self
            .transaction
            .fetch_first::<(i64,)>(sql!(ANY, key_hash(key), key, self.claim.cc_id).limit(1))
            .await?
            .is_some())
    }

    /// Those that an operator has skipped.
    pub async fn skipped_among<'a>(&mut self, ids: &'a [RecordId]) -> Result<Vec<&'a RecordId>> {
        self.in_state(ids, "t.STATE = 'skipped'").await
    }

    /// Has those that have failed tried again, and returns how many that are.
    pub async fn mark_for_retry(&mut self, ids: &[RecordId], note: Option<&str>) -> Result<usize> {
        let failed = self.in_state(ids, "t.STATE = 'failed'").await?;
        let rows: Vec<_> = failed
            .iter()
            .map(|id| id.after(["retry".into(), 0.into(), 1.into(), 0.into(), 0.into(), Value::Null]))
            .collect();
        self.tables
            .parked
            .update(
                &mut self.transaction,
                "STATE, DUE_AT, ATTEMPTS, TRIES, SIGHTINGS, DOUBTED_AT",
                RECORD_KEY,
                None,
                &rows,
            )
            .await?;
        let rows: Vec<_> = failed.iter().map(|id| id.after([Value::Null])).collect();
        self.tables.record.update(&mut self.transaction, "SUPERSEDED", RECORD_KEY, None, &rows).await?;
        self.add_events(failed.iter().map(|id| (*id, "retry", note))).await.map(|()| failed.len())
    }

    /// Gives up on those that have failed or wait, and returns how many that are.
    pub async fn mark_skipped(&mut self, ids: &[RecordId], note: &str) -> Result<usize> {
        let heads = Vec::from_iter(self.in_state(ids, "t.STATE IN ('failed', 'waiting')").await?.into_iter().cloned());
        let rows: Vec<_> = heads.iter().map(|id| id.after(["skipped".into(), 0.into()])).collect();
        self.tables.parked.update(&mut self.transaction, "STATE, DUE_AT", RECORD_KEY, None, &rows).await?;
        self.mark_superseded(&heads).await?;
        self.add_events(heads.iter().map(|id| (id, "skip", Some(note)))).await.map(|()| heads.len())
    }

    pub async fn get_delivery_id(&mut self, id: &RecordId) -> Result<String> {
        let found =
            self.tables.record.lookup::<(Option<i64>,)>(&mut self.transaction, "TAG", RECORD_KEY, &[id.key()]).await?;
        Ok(id.delivery_id(found.first().and_then(|(_, (tag,))| *tag).unwrap_or(0) as u32))
    }

    /// Whether the record's latest edit is of an operator other than this visitor.
    pub async fn is_last_edited_by_another(&mut self, id: &RecordId) -> Result<bool> {
        let select = Select { columns: "MADE_AT, WHO", filter: Some("t.KIND = 'edit'"), computed: None };
        let edits = self
            .tables
            .event
            .lookup::<(i64, Option<String>)>(&mut self.transaction, select, RECORD_KEY, &[id.key()])
            .await?;
        let author = edits.into_iter().map(|(_, edit)| edit).max().and_then(|(_, author)| author);
        Ok(author.is_some_and(|author| author != crate::record::abridge(&self.claim.lease.node_id, 128)))
    }

    /// Replaces the payload of a failed record, and keeps the first one. Returns false if it has not failed.
    /// It gets a new delivery id, or a target that remembers its refusal would give that again.
    pub async fn edit(
        &mut self,
        stored: &Stored,
        payload: &str,
        amount: &BigDecimal,
        note: Option<&str>,
    ) -> Result<bool> {
        let (id, tables) = (&stored.record.id, self.tables);
        if self.in_state(std::slice::from_ref(id), "t.STATE = 'failed'").await?.is_empty() {
            return Ok(false);
        }
        let (session, key, columns) = (&mut *self.transaction, [id.key()], format!("{RECORD_KEY}, PIECE, DATA"));
        let numbered =
            |pieces: Vec<Value>| Vec::from_iter((0_i64..).zip(pieces).map(|(n, piece)| id.row([n.into(), piece])));
        if tables.original.lookup::<Vec<Value>>(session, "", RECORD_KEY, &key).await?.is_empty() {
            let original = String::from_utf8_lossy(&stored.record.payload);
            tables
                .original
                .insert(session, &columns, &numbered(pieces(&original).map(Value::from).chain([Value::Null]).collect()))
                .await?;
        }
        // Read under the lock, since another edit may have come between.
        let Some((_, (before,))) = tables.data.lookup::<(BigDecimal,)>(session, "AMT", RECORD_KEY, &key).await?.pop()
        else {
            return Ok(false);
        };
        let mut pieces = pieces(payload);
        let inline: [Value; INLINE_PIECES] = std::array::from_fn(|_| pieces.next().into());
        let row = id.after([amount.into()].into_iter().chain(inline));
        tables.data.update(session, "AMT, DATA1, DATA2, DATA3, DATA4, DATA5", RECORD_KEY, None, &[row]).await?;
        tables.overflow.delete(session, RECORD_KEY, &key).await?;
        tables.overflow.insert(session, &columns, &numbered(pieces.map(Value::from).collect())).await?;
        let facts = id.after([(random_token() & i64::from(u32::MAX)).into(), (payload.len() as i64).into()]);
        tables.record.update(session, "TAG, PAYLOAD_BYTES", RECORD_KEY, None, &[facts]).await?;
        let mut totals = Totals::default();
        totals.shift(Some(Status::Failed), None, &before);
        totals.shift(None, Some(Status::Failed), amount);
        self.tables.add_totals(&mut self.transaction, Writes::default(), &[(&id.execution, &totals)]).await?;
        self.add_events([(id, "edit", note)]).await.map(|()| true)
    }

    /// Sets records that are marked for a retry back to 0.
    pub async fn reopen(&mut self, records: Vec<&mut Stored>) -> Result<()> {
        let (mut data, mut parked, mut totals) =
            (Vec::new(), Vec::new(), std::collections::BTreeMap::<_, Totals>::new());
        for Stored { record, status, reason, .. } in records {
            totals.entry(record.id.execution.clone()).or_default().shift(
                Some(*status),
                Some(Status::Ready),
                &record.amount,
            );
            (*status, *reason) = (Status::Ready, None);
            data.push(record.id.after([Status::Ready.into(), Value::Null]));
            parked.push(record.id.after(["waiting".into()]));
        }
        self.tables.data.update(&mut self.transaction, "DATA_STATUS, ERR_MSG", RECORD_KEY, None, &data).await?;
        self.tables.parked.update(&mut self.transaction, "STATE", RECORD_KEY, None, &parked).await?;
        self.add_all_totals(Writes::default(), &totals).await
    }
}
