//! Starting an execution: its totals are checked and its records cut into chunks, all or nothing.

use std::ops::RangeInclusive;

use bigdecimal::{BigDecimal, RoundingMode};
use rowgate_adapters::Value;
use rowgate_adapters::database::Access;

use super::center_cuts::tune;
use super::{EXECUTION, Phase, Store, Tuning, hook_state, stamp};
use crate::record::{Execution, Fingerprint, Status, Tally, Totals, spell_amount};
use crate::sql::{FromValue, Session, sql};
use crate::{Error, Result};

const FIRST_PAGE: usize = 100;
const PAGE: usize = 20_000;

#[derive(Debug, Clone, Copy)]
pub struct Start<'a> {
    /// Written to PO_CC_MAIN.
    pub tuning: &'a Tuning,
    pub chunk_size: i64,
    /// Runs the failed records of an execution that has ended again.
    pub retry: bool,
    pub phase: Phase,
    pub asked_node: Option<&'a str>,
}

/// The records' totals, and chunks for those that are not done.
#[derive(Default)]
struct Survey {
    totals: Totals,
    chunks: Vec<(i64, RangeInclusive<i64>)>,
    /// How many more records the last chunk takes.
    room: i64,
    next_task: i64,
}

impl Store {
    /// The execution that these ids mean. `date` is needed only where several have the same ids.
    pub async fn find_execution(&self, cc_id: &str, exe_id: &str, date: Option<&str>) -> Result<(Execution, Status)> {
        let all = sql!("SELECT CC_DATE, CC_STATUS FROM PO_CC_SUMR WHERE CC_ID = ? AND CC_EXE_ID = ?", cc_id, exe_id);
        let mut found: Vec<(Option<String>, Status)> = self.database.reader().await?.fetch(all).await?;
        found.retain(|(own, _)| date.is_none() || own.as_deref() == date);
        match (found.pop(), found.is_empty()) {
            (Some((date, status)), true) => Ok((
                Execution { date: date.unwrap_or(Execution::NO_DATE.into()), ..Execution::new(cc_id, exe_id) },
                status,
            )),
            (Some(_), false) => {
                Err(Error::other(format!("{cc_id} {exe_id} exists for several dates; choose one with --date")))
            }
            (None, _) => Err(Error::Missing(format!(
                "PO_CC_SUMR has no row for {cc_id} {exe_id}; insert one, or use `rowgate cc load`"
            ))),
        }
    }

    pub async fn start(&self, execution: &Execution, start: Start<'_>) -> Result<()> {
        self.fill_in_dates(execution).await?;
        let survey = self.survey(execution, start).await?;
        let (mut transaction, state) = self.lock_execution(execution).await?;
        let session = &mut *transaction;
        let mut phase = start.phase;
        if start.retry {
            if hook_state::close_previous_run(session, execution).await? {
                phase = Phase::Work;
            }
            reopen(session, execution, &survey, start.chunk_size).await?;
        }
        for table in ["RG_CLAIM", "RG_PARKED", "PO_CC_SVCM"] {
            session.execute(sql!(format!("DELETE FROM {table} WHERE {EXECUTION}"), execution)).await?;
        }
        tune(session, &execution.cc_id, start.tuning).await?;
        if start.retry {
            let by_node = "UPDATE PO_NODE_JOB_SUMR SET ERR_CNT = 0 WHERE JOB_ID = ? AND JOB_EXE_ID = ?";
            session.execute(sql!(by_node, execution.cc_id, execution.exe_id)).await?;
        }
        self.begin_totals(session, execution, start, &survey.totals).await?;
        if state.is_none() || !start.retry {
            self.reset_state(session, execution, phase, &survey.totals.all).await?;
        }
        let begin = format!(
            "UPDATE RG_EXECUTION SET PHASE = ?, ASKED_NODE = ?, ERRORS_BEFORE = ?, HALT = NULL, NOTE = NULL WHERE {EXECUTION}"
        );
        session
            .execute(sql!(begin, phase, start.asked_node.map(String::from), survey.totals.failed.count, execution))
            .await?;
        for chunks in survey.chunks.chunks(PAGE) {
            session.write_all(self.new_chunks(execution, chunks)?.into()).await?;
        }
        transaction.commit("start").await
    }

    /// An adopted table may have had a CC_DATE of its own, with no default.
    async fn fill_in_dates(&self, execution: &Execution) -> Result<()> {
        let mut transaction = self.database.begin(Access::Write).await?;
        let fill = |table| {
            sql!(
                format!("UPDATE {table} SET CC_DATE = '0' WHERE CC_ID = ? AND CC_EXE_ID = ? AND CC_DATE IS NULL"),
                execution.cc_id,
                execution.exe_id
            )
        };
        if transaction.execute(fill("PO_CC_SUMR")).await? > 0 {
            transaction.execute(fill("PO_CC_DATA")).await?;
        }
        transaction.commit("dates").await
    }

    async fn survey(&self, execution: &Execution, start: Start<'_>) -> Result<Survey> {
        let (mut survey, mut after) = (Survey::default(), i64::MIN);
        let page = format!("SELECT SEQ, DATA_STATUS, AMT FROM PO_CC_DATA WHERE {EXECUTION} AND SEQ > ? ORDER BY SEQ");
        let (chunk_size, mut size) = (start.chunk_size.max(1), FIRST_PAGE);
        loop {
            let (next, before) = (sql!(page.as_str(), execution, after).limit(size), survey.totals.all.count);
            let add = |(seq, status, amount): (i64, Status, Value)| {
                let amount = self.amount(&amount).map_err(|why| Error::other(format!("AMT of record {seq}: {why}")))?;
                let status = if start.retry && status == Status::Failed { Status::Ready } else { status };
                survey.totals.shift(None, Some(status), &amount);
                survey.place(seq, status, chunk_size);
                after = seq;
                Ok(())
            };
            self.database.reader().await?.fetch_each(next, add).await?;
            if survey.totals.all.count - before < size as i64 {
                return Ok(survey);
            }
            // Only after the first page, so that an irregular execution is not read twice.
            while size == FIRST_PAGE
                && let Some(ready) = self.next_ready(execution, after).await?
            {
                (after + 1..=after + ready.count).for_each(|seq| survey.place(seq, Status::Ready, chunk_size));
                after += ready.count;
                survey.totals.all += &ready;
            }
            size = PAGE;
        }
    }

    /// Up to two pages, which are summed side by side.
    async fn next_ready(&self, execution: &Execution, after: i64) -> Result<Option<Tally>> {
        let page = |n: i64| self.ready_without_a_gap(execution, after.saturating_add(n * PAGE as i64));
        let (mut first, second) = tokio::try_join!(page(0), page(1))?;
        if let Some((first, second)) = first.as_mut().filter(|first| first.count == PAGE as i64).zip(second) {
            *first += &second;
        }
        Ok(first)
    }

    /// The database's own sum of the next records, if their SEQ goes on from `after` and all are ready.
    async fn ready_without_a_gap(&self, execution: &Execution, after: i64) -> Result<Option<Tally>> {
        if !self.tables.adds_exactly {
            return Ok(None);
        }
        let sum = format!(
            "SELECT COUNT(*), MAX(SEQ), SUM(AMT) FROM PO_CC_DATA WHERE {EXECUTION} AND SEQ > ? AND SEQ <= ? AND DATA_STATUS = 0"
        );
        let sum = sql!(sum, execution, after, after.saturating_add(PAGE as i64));
        let (count, last, amount): (i64, Option<i64>, Value) =
            self.database.reader().await?.fetch_first(sum).await?.unwrap_or_default();
        let amount = BigDecimal::from_value(amount).ok().filter(|_| last.is_some_and(|last| last - after == count));
        Ok(amount.map(|amount| Tally { count, amount }))
    }

    /// The guard on the status is what lets only one of two starts through.
    async fn begin_totals(
        &self,
        session: &mut Session,
        execution: &Execution,
        start: Start<'_>,
        totals: &Totals,
    ) -> Result<()> {
        let Totals { all, done, failed } = totals;
        let declared = sql!(format!("SELECT TOT_DSCNT, TOT_DSAMT FROM PO_CC_SUMR WHERE {EXECUTION}"), execution);
        let (count, amount) = session.fetch_first::<(Option<i64>, BigDecimal)>(declared).await?.unwrap_or_default();
        // A sum that SQLite has made is a float, a hair off in digits that no amount has.
        let declared = Tally { count: count.unwrap_or(0), amount: amount.with_scale_round(6, RoundingMode::HalfEven) };
        if declared != *all {
            let spell = |tally: &Tally| format!("{} records of {}", tally.count, spell_amount(&tally.amount));
            return Err(Error::other(format!(
                "PO_CC_SUMR declares {}, but PO_CC_DATA has {}",
                spell(&declared),
                spell(all)
            )));
        }
        let guard =
            if start.retry { "CC_STATUS IN (16, 21) AND NML_CNT = ?" } else { "COALESCE(CC_STATUS, 0) = 0 AND 0 <= ?" };
        let begin = format!(
            "UPDATE PO_CC_SUMR SET CC_STATUS = 14, CC_STT_TIME = ?, CC_END_TIME = NULL, NODE_ID = ?, TOT_DSCNT = ?, TOT_DSAMT = ?, \
             NML_CNT = ?, NML_AMT = ?, ERR_CNT = ?, ERR_AMT = ? WHERE {EXECUTION} AND {guard}"
        );
        let node = start.asked_node.map(String::from);
        let begin = sql!(
            begin,
            stamp(),
            node,
            all.count,
            all.amount,
            done.count,
            done.amount,
            failed.count,
            failed.amount,
            execution,
            done.count
        );
        match session.execute(begin).await? {
            1 => Ok(()),
            _ => Err(Error::other(format!("{execution} has just been changed by somebody else"))),
        }
    }

    /// Gives an execution that starts for the first time its row in RG_EXECUTION.
    ///
    /// The tag goes into each delivery id. It derives from the store, the ids and the records, so that a
    /// store restored from before the start makes the same ids again, and finds their receipts.
    pub(super) async fn reset_state(
        &self,
        session: &mut Session,
        execution: &Execution,
        phase: Phase,
        all: &Tally,
    ) -> Result<()> {
        // Someone who deletes an execution's PO_* rows and inserts them again means a new execution.
        let previous_tag = sql!(format!("SELECT TAG FROM RG_EXECUTION WHERE {EXECUTION}"), execution);
        let previous_tag = session.fetch_first::<(i64,)>(previous_tag).await?;
        let sample = sql!(format!("SELECT DATA1 FROM PO_CC_DATA WHERE {EXECUTION} ORDER BY SEQ"), execution);
        let sample: Vec<(Value,)> = session.fetch(sample.limit(FIRST_PAGE)).await?;
        let mut parts =
            vec![format!("{} {execution} {previous_tag:?} {} {}", self.id, all.count, spell_amount(&all.amount))];
        parts.extend(sample.into_iter().filter_map(|(payload,)| payload.into_text()));
        let tag = Fingerprint::of_bytes(&parts).short() & i64::from(u32::MAX);
        for table in ["RG_EXECUTION", "RG_HOOK", "RG_CALL"] {
            session.execute(sql!(format!("DELETE FROM {table} WHERE {EXECUTION}"), execution)).await?;
        }
        let insert =
            "INSERT INTO RG_EXECUTION (CC_ID, CC_EXE_ID, CC_DATE, TAG, PHASE, ERRORS_BEFORE) VALUES (?, ?, ?, ?, ?, 0)";
        session.execute(sql!(insert, execution, tag, phase)).await.map(drop)
    }
}

/// Sets the failed records back to 0, a page at a time so that no statement takes long.
async fn reopen(session: &mut Session, execution: &Execution, survey: &Survey, chunk_size: i64) -> Result<()> {
    const AGAIN: &str = "UPDATE PO_CC_DATA SET DATA_STATUS = 0, ERR_MSG = NULL WHERE DATA_STATUS = 16 AND";
    for page in survey.chunks.chunks(PAGE.div_ceil(chunk_size.max(1) as usize)) {
        let (first, last) = (*page[0].1.start(), *page[page.len() - 1].1.end());
        for change in ["DELETE FROM RG_PARKED WHERE", AGAIN] {
            session
                .execute(sql!(format!("{change} {EXECUTION} AND SEQ BETWEEN ? AND ?"), execution, first, last))
                .await?;
        }
    }
    Ok(())
}

impl Survey {
    fn place(&mut self, seq: i64, status: Status, chunk_size: i64) {
        match self.chunks.last_mut() {
            Some((_, range)) if self.room > 0 => (*range, self.room) = (*range.start()..=seq, self.room - 1),
            // Chunks with consecutive numbers have no record between them.
            Some((task, _)) if status == Status::Done => self.next_task = *task + 2,
            None if status == Status::Done => {}
            _ => {
                self.chunks.push((self.next_task, seq..=seq));
                (self.next_task, self.room) = (self.next_task + 1, chunk_size - 1);
            }
        }
    }
}
