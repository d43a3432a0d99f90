//! The state of a center-cut's execution once it has started: PO_CC_SUMR.CC_STATUS, and RG_EXECUTION.
//!
//! The RG_EXECUTION row is the lock for every change of state, and is taken before any other.

use std::sync::Arc;

use rowgate_adapters::database::Access;
use schemars::JsonSchema;

use super::{EXECUTION, Store, stamp};
use crate::record::{Execution, Status};
use crate::sql::{Session, Transaction, sql};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The hook before the execution has yet to run.
    Before,
    Work,
    /// The hook after it has yet to run.
    After,
    Ended,
}

/// What has suspended an execution.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    Operator,
    /// CONCURRENT_NUM is 0. Raising it resumes the execution.
    Concurrency,
    Errors,
}

words!(Phase: Before = "before", Work = "work", After = "after", Ended = "ended");
words!(Halt: Operator = "operator", Concurrency = "concurrency", Errors = "errors");

/// An execution that has started and not ended.
#[derive(Debug, Clone, PartialEq)]
pub struct Running {
    pub execution: Arc<Execution>,
    pub phase: Phase,
    pub halt: Option<Halt>,
    pub tag: u32,
    /// The node that `cc run` made.
    pub asked_node: Option<String>,
}

pub(super) const BOTH: &str =
    "RG_EXECUTION e JOIN PO_CC_SUMR s ON s.CC_ID = e.CC_ID AND s.CC_EXE_ID = e.CC_EXE_ID AND s.CC_DATE = e.CC_DATE";

impl Store {
    pub async fn running(&self) -> Result<Vec<Running>> {
        let all = format!(
            "SELECT e.CC_ID, e.CC_EXE_ID, e.CC_DATE, e.PHASE, e.HALT, e.TAG, e.ASKED_NODE \
             FROM {BOTH} WHERE e.PHASE IN ('before', 'work', 'after') AND s.CC_STATUS IN (14, 20)"
        );
        let running = |(cc_id, exe_id, date, phase, halt, tag, asked_node): (_, _, _, _, _, i64, _)| Running {
            execution: Arc::new(Execution { cc_id, exe_id, date }),
            phase,
            halt,
            tag: tag as u32,
            asked_node,
        };
        Ok(self.database.reader().await?.fetch(sql!(all)).await?.into_iter().map(running).collect())
    }

    /// Begins a transaction that holds the execution's lock. One that never started has no phase.
    pub(super) async fn lock_execution(
        &self,
        execution: &Execution,
    ) -> Result<(Transaction, Option<(Phase, Option<Halt>)>)> {
        let mut transaction = self.database.begin(Access::Write).await?;
        transaction.execute(sql!(format!("UPDATE RG_EXECUTION SET TAG = TAG WHERE {EXECUTION}"), execution)).await?;
        let state = transaction
            .fetch_first(sql!(format!("SELECT PHASE, HALT FROM RG_EXECUTION WHERE {EXECUTION}"), execution))
            .await?;
        Ok((transaction, state))
    }

    /// Suspends an execution, or resumes it with `None`. Only an operator overrides another cause.
    /// Returns false if it has not started, or has ended.
    pub async fn halt(&self, execution: &Execution, cause: Halt, halted: bool) -> Result<bool> {
        let (mut transaction, state) = self.lock_execution(execution).await?;
        let before = match state {
            Some((phase, before)) if phase != Phase::Ended => before,
            _ => {
                transaction.rollback().await;
                return Ok(false);
            }
        };
        if cause == Halt::Operator || before.is_none_or(|before| before == cause) {
            // After a resume, the errors so far no longer count towards the threshold.
            let errors = format!("(SELECT ERR_CNT FROM PO_CC_SUMR WHERE {EXECUTION})");
            let update = match halted {
                true => sql!(format!("UPDATE RG_EXECUTION SET HALT = ? WHERE {EXECUTION}"), cause, execution),
                false => sql!(
                    format!("UPDATE RG_EXECUTION SET HALT = NULL, ERRORS_BEFORE = {errors} WHERE {EXECUTION}"),
                    execution,
                    execution
                ),
            };
            transaction.execute(update).await?;
            let status = if halted { Status::Suspended } else { Status::Running };
            transaction
                .execute(sql!(format!("UPDATE PO_CC_SUMR SET CC_STATUS = ? WHERE {EXECUTION}"), status, execution))
                .await?;
        }
        transaction.commit("halt").await.map(|()| true)
    }

    /// Calls in flight are still recorded. Returns false if it has not started, or has ended.
    pub async fn terminate(&self, execution: &Execution) -> Result<bool> {
        let (mut transaction, state) = self.lock_execution(execution).await?;
        let runs = state.is_some_and(|(phase, _)| phase != Phase::Ended);
        if runs {
            end(&mut transaction, execution, "21", None).await?;
        }
        transaction.commit("termination").await.map(|()| runs)
    }

    /// Has the node that `cc run` made take the work, unless PO_NODE_JOB says otherwise.
    pub async fn ask_node(&self, execution: &Execution, node_id: &str) -> Result<()> {
        let (mut transaction, _) = self.lock_execution(execution).await?;
        transaction
            .execute(sql!(format!("UPDATE RG_EXECUTION SET ASKED_NODE = ? WHERE {EXECUTION}"), node_id, execution))
            .await?;
        transaction.commit("request").await
    }

    /// How many records have failed since the start, or since the last resume.
    pub async fn recent_errors(&self, execution: &Execution) -> Result<i64> {
        let errors = format!(
            "SELECT s.ERR_CNT - e.ERRORS_BEFORE FROM {BOTH} WHERE e.CC_ID = ? AND e.CC_EXE_ID = ? AND e.CC_DATE = ?"
        );
        let found = self.database.reader().await?.fetch_first(sql!(errors, execution)).await?;
        found.map(|(errors,)| errors).ok_or_else(|| Error::other(format!("{execution} has been deleted")))
    }

    /// Goes on from a hook's phase, in the transaction in which the hook ran if there is one.
    /// A hook that has failed ends the execution. Fails if the phase has changed meanwhile.
    pub async fn pass_hook(
        &self,
        mut transaction: Transaction,
        execution: &Execution,
        phase: Phase,
        failure: Option<String>,
    ) -> Result<()> {
        let pass =
            sql!(format!("UPDATE RG_EXECUTION SET PHASE = 'work' WHERE {EXECUTION} AND PHASE = ?"), execution, phase);
        if transaction.execute(pass).await? != 1 {
            return Err(Error::ClaimLost);
        }
        match (phase, failure) {
            (_, Some(why)) => end(&mut transaction, execution, "16", Some(self.tables.reason(&why))).await?,
            (Phase::After, None) => end(&mut transaction, execution, BY_TOTALS, None).await?,
            _ => super::hook_state::save_state(&mut transaction, execution, &Default::default()).await?,
        }
        transaction.execute(sql!(format!("DELETE FROM RG_CLAIM WHERE {EXECUTION}"), execution)).await?;
        transaction.commit("hook").await
    }
}

/// The status of an execution that has run to its end.
pub(super) const BY_TOTALS: &str = "CASE WHEN NML_CNT = TOT_DSCNT THEN 15 ELSE 16 END";

/// `status` is SQL.
pub(super) async fn end(
    transaction: &mut Session,
    execution: &Execution,
    status: &str,
    note: Option<String>,
) -> Result<()> {
    let phase = sql!(
        format!("UPDATE RG_EXECUTION SET PHASE = 'ended', HALT = NULL, NOTE = ? WHERE {EXECUTION}"),
        note,
        execution
    );
    transaction.execute(phase).await?;
    let status = sql!(
        format!("UPDATE PO_CC_SUMR SET CC_STATUS = {status}, CC_END_TIME = ? WHERE {EXECUTION}"),
        stamp(),
        execution
    );
    transaction.execute(status).await.map(drop)
}
