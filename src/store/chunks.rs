//! PO_CC_SVCM: a row for each chunk that has records left. Pending work is found through it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bigdecimal::BigDecimal;
use rowgate_adapters::{Row, Value};

use super::{Claim, EXECUTION, Ledger, Store, stamp_at};
use crate::Result;
use crate::record::{Execution, RecordId, Status, Totals};
use crate::sql::{Change, Sql, Writes, sql};

pub(super) const CHUNK_KEY: &str = "CC_ID, CC_EXE_ID, CC_DATE, TASK_SER";
const SELECT: &str = "SELECT CC_ID, CC_EXE_ID, CC_DATE, TASK_SER, STT_SER, END_SER, CC_TASK_STATUS FROM PO_CC_SVCM";

/// A range of SEQ in one execution.
#[derive(Debug, Clone)]
pub struct Chunk {
    pub execution: Arc<Execution>,
    pub task: i64,
    pub first: i64,
    pub last: i64,
    /// Some of its records may have been parked already.
    pub begun: bool,
}

/// How far a chunk has come.
#[derive(Debug, Clone)]
pub struct ChunkProgress {
    pub chunk: Chunk,
    pub totals: Totals,
    /// The highest SEQ that has left the chunk.
    pub reached: Option<i64>,
    /// Every record is done or parked.
    pub ended: bool,
}

/// A row of PO_CC_SVCM_UNIT.
#[derive(Debug)]
pub struct CallLog {
    pub id: RecordId,
    /// `None` for a record that had left its chunk.
    pub task: Option<i64>,
    /// In milliseconds since 1970.
    pub times: (i64, i64),
    pub failure: Option<String>,
}

impl Chunk {
    fn from_row(
        (cc_id, exe_id, date, task, first, last, status): (String, String, String, i64, i64, i64, Status),
    ) -> Self {
        Self {
            execution: Arc::new(Execution { cc_id, exe_id, date }),
            task,
            first,
            last,
            begun: status != Status::Ready,
        }
    }

    pub(super) fn key(&self) -> Row {
        self.execution.row([self.task.into()])
    }
}

impl Store {
    /// The next chunks that no node has taken.
    pub async fn ready_chunks(&self, execution: &Execution, after: i64, limit: usize) -> Result<Vec<Chunk>> {
        let next = format!("{SELECT} WHERE {EXECUTION} AND TASK_SER > ? AND CC_TASK_STATUS = 0 ORDER BY TASK_SER");
        self.chunks(sql!(next, execution, after).limit(limit)).await
    }

    async fn chunks(&self, query: Sql<'_>) -> Result<Vec<Chunk>> {
        let rows = self.database.reader().await?.fetch(query).await?;
        let mut chunks = Vec::from_iter(rows.into_iter().map(Chunk::from_row));
        for i in 1..chunks.len() {
            if chunks[i].execution == chunks[i - 1].execution {
                chunks[i].execution = chunks[i - 1].execution.clone();
            }
        }
        Ok(chunks)
    }

    /// Each is its number and its range.
    pub(super) fn new_chunks(
        &self,
        execution: &Execution,
        chunks: &[(i64, RangeInclusive<i64>)],
    ) -> Result<Change<'_>> {
        let row = |(task, range): &(i64, RangeInclusive<i64>)| {
            execution.row([*task, *range.start(), *range.end(), Status::Ready as i64].map(Value::Int))
        };
        let columns = format!("{CHUNK_KEY}, STT_SER, END_SER, CC_TASK_STATUS");
        self.tables.svcm.inserting(&columns, chunks.iter().map(row).collect())
    }
}

impl Claim {
    /// The next chunks that are this claim's, in order.
    pub async fn chunks_after(&self, previous: Option<&Chunk>, limit: usize) -> Result<Vec<Chunk>> {
        let (exe_id, task) = previous.map_or(("0", -1), |chunk| (&chunk.execution.exe_id, chunk.task));
        let next = match &self.part {
            None => {
                let later =
                    "CC_ID = ? AND CC_EXE_ID >= ? AND (CC_EXE_ID > ? OR TASK_SER > ?) AND CC_TASK_STATUS IN (0, 14)";
                sql!(format!("{SELECT} WHERE {later} ORDER BY CC_EXE_ID, TASK_SER"), self.cc_id, exe_id, exe_id, task)
            }
            Some(part) if part.shared => {
                let ours = format!(
                    "{SELECT} WHERE {EXECUTION} AND TASK_SER > ? AND CC_TASK_STATUS = 14 AND NODE_ID = ? ORDER BY TASK_SER"
                );
                sql!(ours, *part.execution, task, self.lease.node_id)
            }
            Some(part) => sql!(
                format!("{SELECT} WHERE {EXECUTION} AND TASK_SER > ? AND CC_TASK_STATUS IN (0, 14) ORDER BY TASK_SER"),
                *part.execution,
                task
            ),
        };
        self.store().chunks(next.limit(limit)).await
    }
}

impl<'a> Ledger<'a> {
    pub(super) fn save_progress(&self, writes: &mut Writes<'a>, chunks: &[ChunkProgress]) -> Result<()> {
        let (keep, mut kept, mut gone) =
            (self.claim.part().is_some_and(|part| part.keep_chunks), Vec::new(), Vec::new());
        for ChunkProgress { chunk, totals: Totals { done, failed, .. }, reached, ended } in chunks {
            let status = match (ended, failed.count) {
                (false, _) => Status::Running,
                (true, _) if !keep => {
                    gone.push(chunk.key());
                    continue;
                }
                (true, 0) => Status::Done,
                (true, _) => Status::Failed,
            };
            let state = [status.into(), self.claim.lease.node_id.as_str().into(), (*reached).into()];
            let totals = [done.count.into(), (&done.amount).into(), failed.count.into(), (&failed.amount).into()];
            kept.push(state.into_iter().chain(totals).chain(chunk.key()).collect());
        }
        let set = "CC_TASK_STATUS, NODE_ID, CPLT_SER, NML_CNT, NML_AMT, ERR_CNT, ERR_AMT";
        writes.add(self.tables.svcm.updating(set, CHUNK_KEY, None, kept)?);
        writes.add(self.tables.svcm.deleting(CHUNK_KEY, gone)?);
        Ok(())
    }

    /// Brings the kept rows of ended chunks up to date with records that ended while they were parked.
    pub(super) async fn recount_chunks(
        &mut self,
        writes: &mut Writes<'a>,
        saved: &[ChunkProgress],
        stragglers: &[RecordId],
    ) -> Result<()> {
        let Some(part) = self.claim.part().filter(|part| part.keep_chunks) else { return Ok(()) };
        let with_parked = saved.iter().filter(|saved| saved.ended && saved.totals.pending() > 0);
        let mut seqs: BTreeSet<_> =
            with_parked.map(|saved| saved.chunk.first).chain(stragglers.iter().map(|id| id.seq)).collect();
        while let Some(seq) = seqs.pop_first() {
            // It counts what they leave.
            self.transaction.write_all(std::mem::take(writes)).await?;
            let around =
                format!("{SELECT} WHERE {EXECUTION} AND STT_SER <= ? AND END_SER >= ? AND CC_TASK_STATUS IN (15, 16)");
            let found = self.transaction.fetch_first(sql!(around, *part.execution, seq, seq)).await?;
            let Some(chunk) = found.map(Chunk::from_row) else { continue };
            let records = format!("SELECT DATA_STATUS, AMT FROM PO_CC_DATA WHERE {EXECUTION} AND SEQ BETWEEN ? AND ?");
            let records: Vec<(Status, BigDecimal)> =
                self.transaction.fetch(sql!(records, *part.execution, chunk.first, chunk.last)).await?;
            let mut totals = Totals::default();
            records.iter().for_each(|(status, amount)| totals.shift(None, Some(*status), amount));
            seqs.retain(|seq| *seq > chunk.last);
            self.save_progress(writes, &[ChunkProgress { reached: Some(chunk.last), chunk, totals, ended: true }])?;
        }
        Ok(())
    }

    pub(super) fn logged(&self, calls: &[CallLog]) -> Result<Change<'a>> {
        let row = |CallLog { id, task, times, failure }: &CallLog| {
            let (status, node_id) =
                (if failure.is_some() { Status::Failed } else { Status::Done }, self.claim.lease.node_id.as_str());
            let reason = failure.as_ref().map(|why| self.tables.reason(why));
            id.row([
                (*task).into(),
                status.into(),
                stamp_at(times.0).into(),
                stamp_at(times.1).into(),
                node_id.into(),
                reason.into(),
            ])
        };
        let columns = "CC_ID, CC_EXE_ID, CC_DATE, CPLT_SER, TASK_SER, CC_TASK_STATUS, CC_SVC_STT_TIME, CC_SVC_END_TIME, NODE_ID, ERR_MSG";
        self.tables.unit.inserting(columns, calls.iter().map(row).collect())
    }
}
