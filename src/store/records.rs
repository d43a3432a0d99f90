//! Reading records from PO_CC_DATA, and ending them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bigdecimal::BigDecimal;
use rowgate_adapters::Value;

use super::payload::may_overflow;
use super::tables::Tables;
use super::{Claim, EXECUTION, KEY_BYTES, Ledger, RECORD_KEY, Store};
use crate::record::{Execution, NewRecord, Record, RecordId, Status, Totals, abridge};
use crate::sql::{Transaction, Writes, sql};
use crate::{Error, Result};

const DATA: &str = "SEQ, DATA_STATUS, AMT, HEADER_DATA, ERR_MSG, DATA1, DATA2, DATA3, DATA4, DATA5";
type DataRow = (i64, Status, BigDecimal, Value, Value, Value, Value, Value, Value, Value);

const FACTS: &str = "SEQ, TAG, PAYLOAD_BYTES, RECORD_KEY, FAMILY, SUPERSEDED";
type FactsRow = (i64, Option<i64>, i64, Option<String>, Option<String>, Option<i64>);

/// A record as the ledger has it. Its payload is whole only after [`Store::fill_payloads`].
#[derive(Debug)]
pub struct Stored {
    pub record: Record,
    pub status: Status,
    /// Why it has failed, or why it cannot be sent.
    pub reason: Option<String>,
    /// It failed, and a newer record has taken its place.
    pub superseded: bool,
    pub payload_bytes: usize,
}

/// A record that is done, or has failed for this reason.
#[derive(Debug)]
pub struct Ending {
    pub id: RecordId,
    pub amount: BigDecimal,
    pub failure: Option<String>,
}

impl Stored {
    fn new(
        execution: &Arc<Execution>,
        tag: u32,
        (seq, status, amount, header, reason, a, b, c, d, e): DataRow,
    ) -> Self {
        let (mut payload, mut reason) = (Vec::new(), reason.into_text().filter(|_| status == Status::Failed));
        for piece in [a, b, c, d, e] {
            match piece {
                Value::Unreadable(why) => reason = Some(why),
                Value::Bytes(bytes) => payload.extend(bytes),
                text if payload.is_empty() => payload = text.into_text().unwrap_or_default().into(),
                text => payload.extend(text.text().unwrap_or_default().bytes()),
            }
        }
        let (id, payload_bytes) = (RecordId { execution: execution.clone(), seq }, payload.len());
        let record =
            Record { id, tag, amount, payload: payload.into(), header: header.into_text(), key: None, family: None };
        Self { record, status, reason, superseded: false, payload_bytes }
    }

    pub(super) fn appended(id: RecordId, tag: u32, new: NewRecord, tables: &Tables) -> Self {
        let (status, payload, reason) = match new.payload {
            Ok(payload) => (Status::Ready, payload, None),
            Err(reason) => (Status::Failed, new.remains, Some(tables.reason(&reason))),
        };
        let amount = match tables.amount_scale {
            Some(scale) => new.amount.with_scale(scale.into()),
            None => new.amount,
        };
        let (key, family) = (new.key.map(|key| abridge(&key, KEY_BYTES).into()), new.family.map(Arc::from));
        let (payload_bytes, record) =
            (payload.len(), Record { id, tag, amount, payload: payload.into(), header: None, key, family });
        Self { record, status, reason, superseded: false, payload_bytes }
    }

    fn learn(&mut self, (_, tag, payload_bytes, key, family, superseded): FactsRow) {
        self.record.tag = tag.map_or(self.record.tag, |tag| tag as u32);
        (self.record.key, self.record.family) = (key.map(Arc::from), family.map(Arc::from));
        (self.payload_bytes, self.superseded) = (payload_bytes as usize, superseded.is_some());
    }
}

impl Claim {
    fn tag(&self) -> u32 {
        self.part().map_or(0, |part| part.tag)
    }

    /// The first records of a range, in order.
    pub async fn records_in(
        &self,
        execution: &Arc<Execution>,
        range: RangeInclusive<i64>,
        limit: usize,
    ) -> Result<Vec<Stored>> {
        let mut session = self.reader().await?;
        // Two reads by range, because the plan of a join would hang on the statistics of a new day.
        let in_range = |columns, table, last: i64| {
            let text = format!("SELECT {columns} FROM {table} WHERE {EXECUTION} AND SEQ BETWEEN ? AND ? ORDER BY SEQ");
            sql!(text, **execution, *range.start(), last).limit(limit)
        };
        let mut records = Vec::new();
        let keep = |row| {
            records.push(Stored::new(execution, self.tag(), row));
            Ok(())
        };
        session.fetch_each(in_range(DATA, "PO_CC_DATA", *range.end()), keep).await?;
        let has_facts = |stored: &&Stored| self.part.is_none() || may_overflow(stored.payload_bytes);
        let Some(last) = records.iter().rfind(has_facts).map(|stored| stored.record.id.seq) else { return Ok(records) };
        for facts in session.fetch::<FactsRow>(in_range(FACTS, "RG_RECORD", last)).await? {
            if let Ok(i) = records.binary_search_by_key(&facts.0, |stored| stored.record.id.seq) {
                records[i].learn(facts);
            }
        }
        Ok(records)
    }

    pub async fn records(&self, ids: &[RecordId]) -> Result<Vec<Option<Stored>>> {
        self.store().records(ids, self.tag()).await
    }

    /// Marks `records` as done in the transaction in which they took effect. The claim is locked
    /// only afterwards, so that several such transactions can do most of their work at once.
    pub async fn enter_with_done(&self, mut transaction: Transaction, records: &[&Record]) -> Result<Ledger<'_>> {
        transaction.wait_for_locks().await?;
        let mut writes = Writes::default();
        let totals =
            self.store().end_records(&mut writes, records.iter().map(|record| (&record.id, &record.amount, None)))?;
        self.fence(&mut writes);
        let mut ledger = Ledger { transaction, claim: self, tables: &self.store().tables };
        ledger.add_all_totals(writes, &totals).await.map(|()| ledger)
    }
}

impl Store {
    /// The records with these ids, in the same order; `None` where one has been deleted.
    pub async fn records(&self, ids: &[RecordId], tag: u32) -> Result<Vec<Option<Stored>>> {
        let (tables, mut session, keys) =
            (&self.tables, self.database.reader().await?, ids.iter().map(RecordId::key).collect::<Vec<_>>());
        let mut records: Vec<_> = ids.iter().map(|_| None).collect();
        for (i, row) in tables.data.lookup(&mut session, DATA, RECORD_KEY, &keys).await? {
            records[i] = Some(Stored::new(&ids[i].execution, tag, row));
        }
        for (i, facts) in tables.record.lookup::<FactsRow>(&mut session, FACTS, RECORD_KEY, &keys).await? {
            records[i].iter_mut().for_each(|stored| stored.learn(facts.clone()));
        }
        Ok(records)
    }

    /// Those of a route's records that exist, with their whole payloads.
    pub async fn whole_records(&self, ids: &[RecordId]) -> Result<Vec<Stored>> {
        let mut records: Vec<_> = self.records(ids, 0).await?.into_iter().flatten().collect();
        self.fill_payloads(records.iter_mut().collect()).await.map(|()| records)
    }

    /// Adds to each payload what did not fit in DATA1..DATA5.
    pub async fn fill_payloads(&self, mut long: Vec<&mut Stored>) -> Result<()> {
        long.retain(|stored| stored.record.payload.len() < stored.payload_bytes);
        if long.is_empty() {
            return Ok(());
        }
        let keys: Vec<_> = long.iter().map(|stored| stored.record.id.key()).collect();
        let mut session = self.database.reader().await?;
        let mut pieces: Vec<(usize, (i64, String))> =
            self.tables.overflow.lookup(&mut session, "PIECE, DATA", RECORD_KEY, &keys).await?;
        pieces.sort_unstable_by_key(|(i, (n, _))| (*i, *n));
        let mut pieces = pieces.into_iter().peekable();
        for (i, stored) in long.iter_mut().enumerate() {
            let mut payload = Vec::with_capacity(stored.payload_bytes);
            payload.extend_from_slice(&stored.record.payload);
            while let Some((_, (_, piece))) = pieces.next_if(|(owner, _)| *owner == i) {
                payload.extend_from_slice(piece.as_bytes());
            }
            if payload.len() != stored.payload_bytes {
                stored.reason = Some("RG_OVERFLOW has lost a part of the payload".into());
            }
            stored.record.payload = payload.into();
        }
        Ok(())
    }

    /// Sets the records to 15, or with a reason to 16, and returns what that adds to each execution's totals.
    pub(super) fn end_records<'a, 'r>(
        &'a self,
        writes: &mut Writes<'a>,
        endings: impl ExactSizeIterator<Item = (&'r RecordId, &'r BigDecimal, Option<&'r str>)>,
    ) -> Result<BTreeMap<Arc<Execution>, Totals>> {
        let (mut rows, mut totals) = (Vec::with_capacity(endings.len()), BTreeMap::<_, Totals>::new());
        let mut endings = endings.peekable();
        while let Some(execution) = endings.peek().map(|(id, ..)| &id.execution) {
            let totals = totals.entry(execution.clone()).or_default();
            while let Some((id, amount, failure)) = endings.next_if(|(id, ..)| id.execution == *execution) {
                let status = if failure.is_some() { Status::Failed } else { Status::Done };
                rows.push(id.after([status.into(), failure.map(|why| self.tables.reason(why)).into()]));
                totals.shift(Some(Status::Ready), Some(status), amount);
            }
        }
        let still_ready = Some("COALESCE(t.DATA_STATUS, 0) NOT IN (15, 16)");
        writes.add_or_fail(
            self.tables.data.updating("DATA_STATUS, ERR_MSG", RECORD_KEY, still_ready, rows)?,
            Error::other("somebody else changed records in PO_CC_DATA while they were in flight"),
        );
        Ok(totals)
    }
}

impl Ledger<'_> {
    pub(super) async fn mark_superseded(&mut self, ids: &[RecordId]) -> Result<()> {
        let rows: Vec<_> = ids.iter().map(|id| id.after([1.into()])).collect();
        self.tables.record.update(&mut self.transaction, "SUPERSEDED", RECORD_KEY, None, &rows).await.map(drop)
    }
}
