//! Loading a new execution in one transaction.

use std::sync::Arc;

use rowgate_adapters::ErrorKind;
use rowgate_adapters::database::Access;

use super::center_cuts::tune;
use super::new_rows::NewRows;
use super::{EXECUTION, Phase, Store, Tuning, stamp};
use crate::record::Totals;
use crate::record::{Execution, NewRecord, RecordId, Tally};
use crate::sql::{Session, Transaction, Writes, sql};
use crate::{Error, Result};

/// Nothing of it stays unless it is committed.
pub struct Load {
    store: Store,
    pub transaction: Transaction,
    execution: Arc<Execution>,
    rows: NewRows,
}

impl Store {
    pub async fn begin_load(&self, execution: Execution) -> Result<Load> {
        let mut transaction = self.database.begin(Access::Write).await?;
        open(&mut transaction, &execution).await?;
        Ok(Load { store: self.clone(), transaction, execution: Arc::new(execution), rows: NewRows::default() })
    }

    /// Loads and starts an execution, in the caller's transaction.
    pub async fn add_started(
        &self,
        transaction: &mut Session,
        execution: Execution,
        records: Vec<NewRecord>,
        tuning: &Tuning,
    ) -> Result<()> {
        let (execution, mut rows, count) = (Arc::new(execution), NewRows::default(), records.len() as i64);
        open(transaction, &execution).await?;
        for (seq, record) in (0..).zip(records) {
            rows.add(&RecordId { execution: execution.clone(), seq }, &record, &self.tables);
        }
        transaction.write_all(rows.take(&self.tables)?).await?;
        declare(transaction, &execution, &rows.totals.all).await?;
        tune(transaction, &execution.cc_id, tuning).await?;
        let size = transaction
            .fetch_first::<(i64,)>(sql!("SELECT CHUNK_SIZE FROM PO_CC_MAIN WHERE CC_ID = ?", execution.cc_id))
            .await?;
        let size = size.ok_or_else(|| Error::other(format!("PO_CC_MAIN has no row for {}", execution.cc_id)))?.0.max(1);
        let ranges = (0..count).step_by(size as usize).map(|first| first..=(first + size).min(count) - 1);
        transaction.write_all(self.new_chunks(&execution, &Vec::from_iter((0..).zip(ranges)))?.into()).await?;
        self.reset_state(transaction, &execution, Phase::Before, &rows.totals.all).await?;
        let begin = format!("UPDATE PO_CC_SUMR SET CC_STATUS = 14, CC_STT_TIME = ? WHERE {EXECUTION}");
        transaction.execute(sql!(begin, stamp(), *execution)).await.map(drop)
    }
}

async fn open(transaction: &mut Session, execution: &Execution) -> Result<()> {
    const OPEN: &str = "INSERT INTO PO_CC_SUMR (CC_ID, CC_EXE_ID, CC_DATE, CC_STATUS, TOT_DSCNT, TOT_DSAMT, NML_CNT, NML_AMT, ERR_CNT, ERR_AMT) \
        VALUES (?, ?, ?, 0, 0, 0, 0, 0, 0, 0)";
    let records = sql!(format!("SELECT SEQ FROM PO_CC_DATA WHERE {EXECUTION} ORDER BY SEQ"), execution).limit(1);
    let has_records = transaction.fetch_first::<(i64,)>(records).await?.is_some();
    match transaction.execute(sql!(OPEN, execution)).await {
        Err(error) if error.kind() != Some(ErrorKind::Duplicate) => Err(error),
        Ok(_) if !has_records => Ok(()),
        _ => Err(Error::other(format!("{execution} exists already; an execution id can be used only once"))),
    }
}

async fn declare(transaction: &mut Session, execution: &Execution, Tally { count, amount }: &Tally) -> Result<()> {
    let declare = format!("UPDATE PO_CC_SUMR SET TOT_DSCNT = ?, TOT_DSAMT = ? WHERE {EXECUTION}");
    transaction.execute(sql!(declare, count, amount, execution)).await.map(drop)
}

impl Load {
    pub async fn add(&mut self, records: Vec<NewRecord>) -> Result<()> {
        for record in records {
            let id = RecordId { execution: self.execution.clone(), seq: self.rows.totals.all.count };
            self.rows.add(&id, &record, &self.store.tables);
        }
        self.transaction.write_all(self.rows.take(&self.store.tables)?).await
    }

    pub fn loaded(&self) -> &Tally {
        &self.rows.totals.all
    }

    pub async fn commit(mut self) -> Result<()> {
        declare(&mut self.transaction, &self.execution, &self.rows.totals.all).await?;
        self.transaction.commit("load").await
    }
}

/// An execution that a job fills in many transactions. Meanwhile it is suspended, with the job as its NODE_ID.
impl Store {
    pub async fn begin_filling(&self, execution: &Execution, filler: &str) -> Result<()> {
        let mut transaction = self.database.begin(Access::Write).await?;
        let ours = format!("SELECT CC_STATUS FROM PO_CC_SUMR WHERE {EXECUTION} AND NODE_ID = ?");
        if transaction.fetch_first::<(i64,)>(sql!(ours, execution, filler)).await?.is_none() {
            open(&mut transaction, execution).await?;
            transaction
                .execute(sql!(
                    format!("UPDATE PO_CC_SUMR SET CC_STATUS = 20, NODE_ID = ? WHERE {EXECUTION}"),
                    filler,
                    execution
                ))
                .await?;
        }
        transaction.commit("load").await
    }

    pub async fn fill(
        &self,
        transaction: &mut Session,
        execution: &Arc<Execution>,
        records: Vec<NewRecord>,
    ) -> Result<()> {
        // Partitions take turns from here, so that SEQ has no gaps.
        self.tables.add_totals(transaction, Writes::default(), &[(&**execution, &Totals::default())]).await?;
        let count = transaction
            .fetch_first(sql!(format!("SELECT TOT_DSCNT FROM PO_CC_SUMR WHERE {EXECUTION}"), **execution))
            .await?;
        let mut rows = NewRows::default();
        for (seq, record) in (count.map_or(0, |(count,)| count)..).zip(records) {
            rows.add(&RecordId { execution: execution.clone(), seq }, &record, &self.tables);
        }
        self.tables.add_totals(transaction, rows.take(&self.tables)?, &[(&**execution, &rows.totals)]).await
    }

    pub async fn end_filling(&self, execution: &Execution, filler: &str) -> Result<()> {
        let ready = format!("UPDATE PO_CC_SUMR SET CC_STATUS = 0, NODE_ID = NULL WHERE {EXECUTION} AND NODE_ID = ?");
        self.database.writer().await?.execute(sql!(ready, execution, filler)).await.map(drop)
    }
}
