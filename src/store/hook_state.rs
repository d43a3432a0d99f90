//! RG_HOOK: what the hooks around an execution have seen, so that a retry repeats none of it.
//!
//! An execution has a row once its `before_execution` hook has run.

use bigdecimal::BigDecimal;

use super::executions::BOTH;
use super::{EXECUTION, Store};
use crate::Result;
use crate::record::{Execution, Status, Tally};
use crate::sql::{Session, sql};

impl Store {
    /// The done records that `after_execution` has been given in earlier runs.
    pub async fn get_reported_totals(&self, execution: &Execution) -> Result<Tally> {
        Ok(read_state(&mut self.database.reader().await?, execution).await?.unwrap_or_default())
    }
}

async fn read_state(session: &mut Session, execution: &Execution) -> Result<Option<Tally>> {
    let query = sql!(format!("SELECT DONE_CNT, DONE_AMT FROM RG_HOOK WHERE {EXECUTION}"), execution);
    Ok(session.fetch_first(query).await?.map(|(count, amount)| Tally { count, amount }))
}

pub(super) async fn save_state(session: &mut Session, execution: &Execution, reported: &Tally) -> Result<()> {
    session.execute(sql!(format!("DELETE FROM RG_HOOK WHERE {EXECUTION}"), execution)).await?;
    let insert = "INSERT INTO RG_HOOK (CC_ID, CC_EXE_ID, CC_DATE, DONE_CNT, DONE_AMT) VALUES (?, ?, ?, ?, ?)";
    session.execute(sql!(insert, execution, reported.count, reported.amount.to_plain_string())).await.map(drop)
}

/// Closes the previous run, before a retry changes its totals. Returns whether `before_execution` has run.
pub(super) async fn close_previous_run(session: &mut Session, execution: &Execution) -> Result<bool> {
    let query = format!(
        "SELECT s.CC_STATUS, e.NOTE, s.NML_CNT, s.NML_AMT, s.ERR_CNT FROM {BOTH} WHERE e.CC_ID = ? AND e.CC_EXE_ID = ? AND e.CC_DATE = ?"
    );
    let previous: Option<(Status, Option<String>, i64, BigDecimal, i64)> =
        session.fetch_first(sql!(query, execution)).await?;
    let Some((status, hook_failure, count, amount, failed_count)) = previous else { return Ok(false) };
    // A run that was terminated, or whose hook failed, has reported nothing.
    if status == Status::Failed && hook_failure.is_none() {
        save_state(session, execution, &Tally { count, amount }).await?;
        return Ok(true);
    }
    Ok(count + failed_count > 0 || read_state(session, execution).await?.is_some())
}
