//! PO_CC_SUMR. It changes in the same transaction as the records that it sums, and last.

use std::collections::BTreeMap;
use std::sync::Arc;

use bigdecimal::{BigDecimal, Zero};

use super::tables::Tables;
use super::{EXECUTION, Ledger, stamp};
use crate::record::{Execution, Totals};
use crate::sql::{Session, Writes, sql};
use crate::{Error, Result};

impl Ledger<'_> {
    pub(super) async fn open_execution(&mut self, execution: &Execution) -> Result<()> {
        const OPEN: &str = "INSERT INTO PO_CC_SUMR (CC_ID, CC_EXE_ID, CC_DATE, CC_STT_TIME, NODE_ID, CC_STATUS, \
            TOT_DSCNT, TOT_DSAMT, NML_CNT, NML_AMT, ERR_CNT, ERR_AMT) VALUES (?, ?, ?, ?, ?, 14, 0, 0, 0, 0, 0, 0)";
        self.transaction.execute(sql!(OPEN, execution, stamp(), self.claim.lease.node_id)).await.map(drop)
    }

    /// Runs `writes`, and adds these changes last.
    pub(super) async fn add_all_totals(
        &mut self,
        mut writes: Writes<'_>,
        changes: &BTreeMap<Arc<Execution>, Totals>,
    ) -> Result<()> {
        const BY_NODE: &str = "UPDATE PO_NODE_JOB_SUMR SET NML_CNT = NML_CNT + ?, ERR_CNT = ERR_CNT + ?, UPDATE_TIME = CURRENT_TIMESTAMP \
            WHERE JOB_ID = ? AND JOB_EXE_ID = ? AND NODE_ID = ?";
        for (execution, Totals { done, failed, .. }) in changes.iter().filter(|_| self.claim.part.is_some()) {
            writes.add(sql!(
                BY_NODE,
                done.count,
                failed.count,
                execution.cc_id,
                execution.exe_id,
                self.claim.lease.node_id
            ));
        }
        let changes = Vec::from_iter(changes.iter().map(|(execution, change)| (&**execution, change)));
        self.tables.add_totals(&mut self.transaction, writes, &changes).await
    }

    /// Ends the route's executions of earlier days that have nothing left but failed and held records.
    pub async fn end_past_executions(&mut self) -> Result<()> {
        const END: &str = "UPDATE PO_CC_SUMR SET CC_STATUS = CASE WHEN NML_CNT = TOT_DSCNT THEN 15 ELSE 16 END, CC_END_TIME = ? \
            WHERE CC_ID = ? AND CC_EXE_ID < ? AND (CC_STATUS = 14 OR (CC_STATUS = 16 AND NML_CNT = TOT_DSCNT)) \
            AND NOT EXISTS (SELECT 1 FROM PO_CC_SVCM c \
                WHERE c.CC_ID = PO_CC_SUMR.CC_ID AND c.CC_EXE_ID = PO_CC_SUMR.CC_EXE_ID AND c.CC_TASK_STATUS IN (0, 14)) \
            AND NOT EXISTS (SELECT 1 FROM RG_PARKED p \
                WHERE p.CC_ID = PO_CC_SUMR.CC_ID AND p.CC_EXE_ID = PO_CC_SUMR.CC_EXE_ID AND p.STATE = 'waiting')";
        let tail = self.tail().await?;
        self.transaction.execute(sql!(END, stamp(), self.claim.cc_id, tail.open_from())).await.map(drop)
    }
}

impl Tables {
    /// Runs `writes`, and adds these changes last.
    pub(super) async fn add_totals(
        &self,
        transaction: &mut Session,
        mut writes: Writes<'_>,
        changes: &[(&Execution, &Totals)],
    ) -> Result<()> {
        const COUNTS: &str =
            "UPDATE PO_CC_SUMR SET TOT_DSCNT = TOT_DSCNT + ?, NML_CNT = NML_CNT + ?, ERR_CNT = ERR_CNT + ?";
        const AMOUNTS: &str = "TOT_DSAMT = COALESCE(TOT_DSAMT, 0) + ?, NML_AMT = COALESCE(NML_AMT, 0) + ?, ERR_AMT = COALESCE(ERR_AMT, 0) + ?";
        for &(execution, Totals { all, done, failed }) in changes {
            let add = match self.adds_exactly {
                true => sql!(
                    format!("{COUNTS}, {AMOUNTS} WHERE {EXECUTION}"),
                    all.count,
                    done.count,
                    failed.count,
                    all.amount,
                    done.amount,
                    failed.amount,
                    execution
                ),
                false => sql!(format!("{COUNTS} WHERE {EXECUTION}"), all.count, done.count, failed.count, execution),
            };
            writes.add_or_fail(add, Error::other(format!("PO_CC_SUMR has lost its row for {execution}")));
        }
        transaction.write_all(writes).await?;
        if !self.adds_exactly {
            for (execution, change) in changes {
                add_amounts(transaction, execution, change).await?;
            }
        }
        Ok(())
    }
}

/// Where the database would add them as floats. The row must be locked.
async fn add_amounts(transaction: &mut Session, execution: &Execution, change: &Totals) -> Result<()> {
    let Totals { all, done, failed } = change;
    if [all, done, failed].iter().all(|tally| tally.amount.is_zero()) {
        return Ok(());
    }
    let read = sql!(format!("SELECT TOT_DSAMT, NML_AMT, ERR_AMT FROM PO_CC_SUMR WHERE {EXECUTION}"), execution);
    let old: (BigDecimal, BigDecimal, BigDecimal) = transaction.fetch_first(read).await?.unwrap_or_default();
    let write = format!("UPDATE PO_CC_SUMR SET TOT_DSAMT = ?, NML_AMT = ?, ERR_AMT = ? WHERE {EXECUTION}");
    let write = sql!(write, old.0 + &all.amount, old.1 + &done.amount, old.2 + &failed.amount, execution);
    transaction.execute(write).await.map(drop)
}
