//! Replaces the records of an execution that have not taken effect with those of a corrected input.

use std::sync::Arc;

use bigdecimal::BigDecimal;
use rowgate_adapters::{Row, Value};

use super::new_rows::NewRows;
use super::{EXECUTION, RECORD_KEY, Store, UNKNOWN_OUTCOME};
use crate::Result;
use crate::record::{Execution, NewRecord, RecordId, Status};
use crate::sql::{Transaction, sql};

const PAGE_SIZE: i64 = 1000;

/// The records of the new input are matched with the stored ones by their position. Dropped, it changes nothing.
pub struct Reload {
    store: Store,
    pub transaction: Transaction,
    execution: Arc<Execution>,
    stored_count: i64,
    next_seq: i64,
    /// Also holds the change to the totals.
    rows: NewRows,
}

/// The new input changes or lacks a record that has taken effect, or may have.
pub struct ReloadConflict {
    pub seq: i64,
}

struct StoredRecord {
    id: RecordId,
    status: Status,
    amount: BigDecimal,
    may_have_effect: bool,
    payload: String,
}

impl Store {
    /// Returns `None` unless the execution has yet to start, or has ended with errors.
    pub async fn begin_reload(&self, execution: Execution) -> Result<Option<Reload>> {
        let (mut transaction, _) = self.lock_execution(&execution).await?;
        let query = sql!(format!("SELECT CC_STATUS, TOT_DSCNT FROM PO_CC_SUMR WHERE {EXECUTION}"), execution);
        let Some((Status::Ready | Status::Failed, stored_count)) = transaction.fetch_first(query).await? else {
            transaction.rollback().await;
            return Ok(None);
        };
        let execution = Arc::new(execution);
        Ok(Some(Reload {
            store: self.clone(),
            transaction,
            execution,
            stored_count,
            next_seq: 0,
            rows: NewRows::default(),
        }))
    }
}

impl Reload {
    /// Takes the next records of the new input.
    pub async fn add(&mut self, records: Vec<NewRecord>) -> Result<Option<ReloadConflict>> {
        let first_seq = self.next_seq;
        self.next_seq += records.len() as i64;
        let mut new_records: Vec<_> = records.into_iter().map(Some).collect();
        let mut replaced = Vec::new();
        for stored in self.read_records(first_seq..self.next_seq).await? {
            let new = &mut new_records[(stored.id.seq - first_seq) as usize];
            if new.take_if(|new| new.payload.as_ref() == Ok(&stored.payload)).is_some() {
                continue;
            }
            if stored.may_have_effect {
                return Ok(Some(ReloadConflict { seq: stored.id.seq }));
            }
            replaced.push(stored);
        }
        self.delete_records(&replaced).await?;
        for (seq, record) in (first_seq..).zip(&new_records) {
            if let Some(record) = record {
                self.rows.add(&RecordId { execution: self.execution.clone(), seq }, record, &self.store.tables);
            }
        }
        self.transaction.write_all(self.rows.take(&self.store.tables)?).await.map(|()| None)
    }

    /// Removes the records beyond the end of the new input, and commits.
    pub async fn commit(mut self) -> Result<Option<ReloadConflict>> {
        while self.next_seq < self.stored_count {
            let surplus = self.read_records(self.next_seq..self.next_seq + PAGE_SIZE).await?;
            if let Some(stored) = surplus.iter().find(|stored| stored.may_have_effect) {
                return Ok(Some(ReloadConflict { seq: stored.id.seq }));
            }
            self.delete_records(&surplus).await?;
            self.next_seq += PAGE_SIZE;
        }
        let totals = [(&*self.execution, &self.rows.totals)];
        self.store.tables.add_totals(&mut self.transaction, Default::default(), &totals).await?;
        self.transaction.commit("reload").await.map(|()| None)
    }

    async fn read_records(&mut self, range: std::ops::Range<i64>) -> Result<Vec<StoredRecord>> {
        const COLUMNS: &str = "DATA_STATUS, AMT, ERR_MSG, DATA1, DATA2, DATA3, DATA4, DATA5";
        type DataRow = (Status, BigDecimal, Option<String>, Value, Value, Value, Value, Value);
        let ids: Vec<_> = range.map(|seq| RecordId { execution: self.execution.clone(), seq }).collect();
        let keys: Vec<Row> = ids.iter().map(RecordId::key).collect();
        let tables = &self.store.tables;
        let mut records: Vec<Option<StoredRecord>> = ids.iter().map(|_| None).collect();
        for (index, row) in tables.data.lookup::<DataRow>(&mut self.transaction, COLUMNS, RECORD_KEY, &keys).await? {
            let (status, amount, reason, data1, data2, data3, data4, data5) = row;
            let may_have_effect =
                status == Status::Done || reason.is_some_and(|reason| reason.ends_with(UNKNOWN_OUTCOME));
            let payload = [data1, data2, data3, data4, data5].into_iter().filter_map(Value::into_text).collect();
            records[index] = Some(StoredRecord { id: ids[index].clone(), status, amount, may_have_effect, payload });
        }
        let mut overflow: Vec<(usize, (i64, String))> =
            tables.overflow.lookup(&mut self.transaction, "PIECE, DATA", RECORD_KEY, &keys).await?;
        overflow.sort();
        for (index, (_, piece)) in overflow {
            if let Some(record) = &mut records[index] {
                record.payload += &piece;
            }
        }
        Ok(records.into_iter().flatten().collect())
    }

    async fn delete_records(&mut self, records: &[StoredRecord]) -> Result<()> {
        for record in records {
            self.rows.totals.shift(Some(record.status), None, &record.amount);
        }
        let keys: Vec<Row> = records.iter().map(|record| record.id.key()).collect();
        let tables = &self.store.tables;
        for table in [&tables.data, &tables.record, &tables.overflow, &tables.parked] {
            table.delete(&mut self.transaction, RECORD_KEY, &keys).await?;
        }
        Ok(())
    }
}
