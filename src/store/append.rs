//! Appending to a route. Records are unconfirmed until they are cut into chunks.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bigdecimal::BigDecimal;
use jiff::Timestamp;
use rowgate_adapters::Value;

use super::new_rows::NewRows;
use super::{Chunk, Claim, EXECUTION, Ledger, RECORD_KEY, Store, Stored};
use crate::record::{Execution, NewRecord, RecordId, Totals, random_token};
use crate::sql::{Session, Writes, sql};
use crate::{Error, Result};

/// The end of a route's ledger.
pub struct Tail {
    /// `None` before the first record.
    execution: Option<Arc<Execution>>,
    next_seq: i64,
    confirmed_to: i64,
    next_task: i64,
    chunk_size: i64,
    now: i64,
    /// The id of today's execution: the date in UTC, by the database's clock.
    pub(super) today: String,
}

/// What an append has added, as the ledger would give it back.
#[derive(Default)]
pub struct Appended {
    pub records: Vec<Stored>,
    /// None until they are confirmed.
    pub chunks: Vec<Chunk>,
}

/// By CC_ID, the last record that this process has committed. A ledger that ends before it was restored from a backup.
#[derive(Default)]
pub(super) struct AppendMarks(Mutex<HashMap<String, RecordId>>);

impl Tail {
    async fn read(session: &mut Session, cc_id: &str) -> Result<Self> {
        const READ: &str = "SELECT r.CC_EXE_ID, r.NEXT_SEQ, r.CONFIRMED_TO, r.NEXT_TASK_SER, m.CHUNK_SIZE, {now} \
            FROM RG_ROUTE r JOIN PO_CC_MAIN m ON m.CC_ID = r.CC_ID WHERE r.CC_ID = ?";
        let row = session.fetch_first::<(Option<String>, i64, i64, i64, i64, i64)>(sql!(READ, cc_id)).await?;
        let (exe_id, next_seq, confirmed_to, next_task, chunk_size, now) =
            row.ok_or_else(|| Error::other(format!("PO_CC_MAIN has lost its row for `{cc_id}`; restart rowgate")))?;
        let today = Timestamp::from_millisecond(now).map_err(Error::other)?.strftime("%Y%m%d").to_string();
        let execution = exe_id.map(|exe_id| Arc::new(Execution::new(cc_id, &exe_id)));
        Ok(Self { execution, next_seq, confirmed_to, next_task, chunk_size, now, today })
    }

    fn unconfirmed(&self) -> Option<&Arc<Execution>> {
        self.execution.as_ref().filter(|_| self.confirmed_to < self.next_seq)
    }

    /// Executions before this id take no more records.
    pub(super) fn open_from(&self) -> &str {
        self.unconfirmed().map_or(&self.today, |execution| &execution.exe_id)
    }
}

impl Store {
    /// `value` as an amount that AMT holds exactly, or why it is none. NULL counts as nothing.
    pub fn amount(&self, value: &Value) -> Result<BigDecimal, String> {
        Ok(self.tables.amount.convert(value.clone())?.decimal().unwrap_or_default())
    }
}

impl Claim {
    /// A transaction in which the route has no unconfirmed records, which a visitor's append must not follow.
    pub async fn begin_between_appends(&self, patience: Duration) -> Result<Ledger<'_>> {
        let began = Instant::now();
        loop {
            let mut ledger = self.begin().await?;
            if ledger.tail().await?.unconfirmed().is_none() {
                return Ok(ledger);
            }
            ledger.transaction.rollback().await;
            if began.elapsed() > patience {
                return Err(Error::Conflict("the route has an unconfirmed append; let a node serve it first".into()));
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Remembers an append that has committed, for [`Ledger::check_not_restored`].
    pub fn note_append(&self, appended: &Appended) {
        if let Some(last) = appended.records.last() {
            let mut marks = self.store().append_marks.0.lock().unwrap_or_else(PoisonError::into_inner);
            marks.insert(self.cc_id.clone(), last.record.id.clone());
        }
    }

    /// The witness of each unconfirmed record, in order.
    pub async fn unconfirmed(&self) -> Result<Vec<String>> {
        let mut session = self.reader().await?;
        let tail = Tail::read(&mut session, &self.cc_id).await?;
        let Some(execution) = tail.unconfirmed() else { return Ok(vec![]) };
        let witnesses = format!("SELECT WITNESS FROM RG_RECORD WHERE {EXECUTION} AND SEQ >= ? ORDER BY SEQ");
        let rows: Vec<(Option<String>,)> = session.fetch(sql!(witnesses, **execution, tail.confirmed_to)).await?;
        Ok(rows.into_iter().map(|(witness,)| witness.unwrap_or_default()).collect())
    }
}

impl<'a> Ledger<'a> {
    pub(super) async fn tail(&mut self) -> Result<Tail> {
        Tail::read(&mut self.transaction, &self.claim.cc_id).await
    }

    fn check_not_restored(&self, tail: &Tail) -> Result<()> {
        let marks = self.claim.store().append_marks.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(mark) = marks.get(&self.claim.cc_id) else { return Ok(()) };
        if tail.execution.clone().is_some_and(|execution| RecordId { execution, seq: tail.next_seq } > *mark) {
            return Ok(());
        }
        Err(Error::Conflict(format!(
            "the store has lost record {}/{}, so it was replaced while in use; restart rowgate, and run `rowgate reconcile`",
            mark.execution.exe_id, mark.seq
        )))
    }

    /// Appends to today's execution. Unless `confirmed`, the engine will not see the records yet.
    pub async fn append(&mut self, records: Vec<NewRecord>, confirmed: bool) -> Result<Appended> {
        if records.is_empty() {
            return Ok(Appended::default());
        }
        let mut tail = self.tail().await?;
        self.check_not_restored(&tail)?;
        if tail.unconfirmed().is_some() {
            return Err(Error::other("an earlier append is still unconfirmed"));
        }
        let execution = match tail.execution.clone() {
            // If the clock is set back, we stay in the later day, so that order holds.
            Some(current) if current.exe_id >= tail.today => current,
            _ => {
                (tail.next_seq, tail.confirmed_to, tail.next_task) = (0, 0, 0);
                let today = tail.execution.insert(Arc::new(Execution::new(&self.claim.cc_id, &tail.today))).clone();
                self.open_execution(&today).await?;
                today
            }
        };
        let (mut rows, tag, mut stored) =
            (NewRows::default(), random_token() as u32, Vec::with_capacity(records.len()));
        (rows.tag, rows.made_at) = (Some(tag.into()), Some(tail.now));
        for mut record in records {
            record.witness.take_if(|_| confirmed);
            let id = RecordId { execution: execution.clone(), seq: tail.next_seq };
            rows.add(&id, &record, self.tables);
            stored.push(Stored::appended(id, tag, record, self.tables));
            tail.next_seq += 1;
        }
        let mut writes = rows.take(self.tables)?;
        let chunks = self.save(&mut writes, tail, confirmed)?;
        self.tables.add_totals(&mut self.transaction, writes, &[(&execution, &rows.totals)]).await?;
        Ok(Appended { records: stored, chunks })
    }

    /// Hands the unconfirmed records to the engine, except those at the positions `discarded`, which leave the ledger.
    pub async fn confirm(&mut self, discarded: &[usize]) -> Result<Vec<Chunk>> {
        let tail = self.tail().await?;
        let Some(execution) = tail.unconfirmed().cloned() else { return Ok(vec![]) };
        let keys = Vec::from_iter(
            discarded
                .iter()
                .map(|&i| RecordId { execution: execution.clone(), seq: tail.confirmed_to + i as i64 }.key()),
        );
        let mut writes = Writes::default();
        let chunks = self.save(&mut writes, tail, true)?;
        if discarded.is_empty() {
            return self.transaction.write_all(writes).await.map(|()| chunks);
        }

        let (tables, session, mut totals) = (self.tables, &mut *self.transaction, Totals::default());
        for (_, (status, amount)) in tables.data.lookup(session, "DATA_STATUS, AMT", RECORD_KEY, &keys).await? {
            totals.shift(Some(status), None, &amount);
        }
        for table in [&tables.data, &tables.record, &tables.overflow] {
            table.delete(session, RECORD_KEY, &keys).await?;
        }
        self.tables.add_totals(session, writes, &[(&execution, &totals)]).await.map(|()| chunks)
    }

    fn save(&self, writes: &mut Writes<'a>, mut tail: Tail, confirm: bool) -> Result<Vec<Chunk>> {
        let mut chunks = Vec::new();
        if let Some(execution) = tail.execution.as_ref().filter(|_| confirm) {
            let size = tail.chunk_size.max(1);
            let starts = (tail.confirmed_to..tail.next_seq).step_by(size as usize);
            let ranges: Vec<_> =
                (tail.next_task..).zip(starts.map(|first| first..=(first + size).min(tail.next_seq) - 1)).collect();
            writes.add(self.claim.store().new_chunks(execution, &ranges)?);
            chunks.extend(ranges.iter().map(|(task, range)| Chunk {
                execution: execution.clone(),
                task: *task,
                first: *range.start(),
                last: *range.end(),
                begun: false,
            }));
            (tail.confirmed_to, tail.next_task) = (tail.next_seq, tail.next_task + ranges.len() as i64);
        }
        let update =
            "UPDATE RG_ROUTE SET CC_EXE_ID = ?, NEXT_SEQ = ?, CONFIRMED_TO = ?, NEXT_TASK_SER = ? WHERE CC_ID = ?";
        let exe_id = tail.execution.map(|execution| execution.exe_id.clone());
        writes.add(sql!(update, exe_id, tail.next_seq, tail.confirmed_to, tail.next_task, self.claim.cc_id));
        Ok(chunks)
    }
}
