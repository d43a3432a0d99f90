//! How nodes come to and go from an execution, and share out its chunks and its concurrency.

use rowgate_adapters::Value;

use super::chunks::CHUNK_KEY;
use super::claims::IS_LIVE;
use super::executions::{BY_TOTALS, end};
use super::{Chunk, Claim, EXECUTION, Lease, Part, Phase, Store};
use crate::Result;
use crate::record::{Execution, Fingerprint, Status};
use crate::sql::{Session, sql};

/// A claim on an execution.
#[derive(Debug, Clone)]
pub struct Share {
    id: i64,
    pub node_id: String,
    pub is_live: bool,
    /// How many calls it may have in flight. Together, at most CONCURRENT_NUM.
    pub slots: i64,
    pub outage: Option<String>,
}

impl Store {
    pub async fn shares(&self, execution: &Execution) -> Result<Vec<Share>> {
        shares(&mut self.database.reader().await?, execution).await
    }

    /// The running nodes that PO_NODE_JOB gives the center-cut to, with their weights.
    pub async fn roster(&self, cc_id: &str) -> Result<Vec<(String, i64)>> {
        const ROSTER: &str = "SELECT j.NODE_ID, MAX(COALESCE(j.NODE_WEIGHT, 0)) FROM PO_NODE_JOB j JOIN RG_LEASE l ON l.NODE_ID = j.NODE_ID \
            WHERE j.JOB_ID = ? AND l.EXPIRES_AT > {now} GROUP BY j.NODE_ID ORDER BY j.NODE_ID";
        self.database.reader().await?.fetch(sql!(ROSTER, cc_id)).await
    }

    pub async fn is_running(&self, node_id: &str) -> Result<bool> {
        let live = sql!("SELECT TOKEN FROM RG_LEASE WHERE NODE_ID = ? AND EXPIRES_AT > {now}", node_id);
        Ok(self.database.reader().await?.fetch_first::<(i64,)>(live).await?.is_some())
    }
}

async fn shares(session: &mut Session, execution: &Execution) -> Result<Vec<Share>> {
    let all = format!(
        "SELECT CLAIM_ID, NODE_ID, CASE WHEN {IS_LIVE} THEN 1 ELSE 0 END, SLOTS, SERVICE_OUTAGE FROM RG_CLAIM c WHERE {EXECUTION} ORDER BY NODE_ID"
    );
    let share = |(id, node_id, live, slots, outage): (_, _, i64, _, _)| Share {
        id,
        node_id,
        is_live: live == 1,
        slots,
        outage,
    };
    Ok(session.fetch(sql!(all, execution)).await?.into_iter().map(share).collect())
}

impl Lease {
    /// Claims the execution, or a share of it, if it is in this phase and not suspended.
    /// A share takes over the chunks and waiting records of every node that has died.
    pub async fn join(&self, part: Part, phase: Phase) -> Result<Option<Claim>> {
        let (execution, node_id) = (&*part.execution, self.node_id.as_str());
        let id = Fingerprint::of(&[
            &execution.cc_id,
            &execution.exe_id,
            &execution.date,
            if part.shared { node_id } else { "" },
        ])
        .short();
        let (mut transaction, state) = self.store.lock_execution(execution).await?;
        let others = shares(&mut transaction, execution).await?;
        if state == Some((phase, None)) && others.iter().all(|share| share.id != id) {
            let add =
                "INSERT INTO RG_CLAIM (CLAIM_ID, CC_ID, CC_EXE_ID, CC_DATE, TOKEN, SLOTS) VALUES (?, ?, ?, ?, 0, 0)";
            transaction.execute(sql!(add, id, execution)).await?;
        }
        if state != Some((phase, None)) || !self.take(&mut transaction, id).await? {
            transaction.rollback().await;
            return Ok(None);
        }
        transaction.execute(sql!("UPDATE RG_CLAIM SET NODE_ID = ?, SLOTS = 0 WHERE CLAIM_ID = ?", node_id, id)).await?;
        for dead in others.iter().filter(|share| share.id != id && !share.is_live) {
            if self.take(&mut transaction, dead.id).await? {
                self.inherit(&mut transaction, execution, dead, id).await?;
            }
        }
        if phase == Phase::Work {
            self.open_node_totals(&mut transaction, execution).await?;
            let first = format!("UPDATE PO_CC_SUMR SET NODE_ID = ? WHERE {EXECUTION} AND NODE_ID IS NULL");
            transaction.execute(sql!(first, node_id, execution)).await?;
        }
        transaction.commit("claim").await?;
        Ok(Some(Claim { id, lease: self.clone(), cc_id: execution.cc_id.clone(), part: Some(part) }))
    }

    async fn inherit(&self, transaction: &mut Session, execution: &Execution, dead: &Share, heir: i64) -> Result<()> {
        let chunks =
            format!("UPDATE PO_CC_SVCM SET NODE_ID = ? WHERE {EXECUTION} AND CC_TASK_STATUS = 14 AND NODE_ID = ?");
        transaction.execute(sql!(chunks, self.node_id, execution, dead.node_id)).await?;
        transaction.execute(sql!("UPDATE RG_PARKED SET CLAIM_ID = ? WHERE CLAIM_ID = ?", heir, dead.id)).await?;
        transaction.execute(sql!("DELETE FROM RG_CLAIM WHERE CLAIM_ID = ?", dead.id)).await.map(drop)
    }

    async fn open_node_totals(&self, transaction: &mut Session, execution: &Execution) -> Result<()> {
        let (job, run, node) = (&execution.cc_id, &execution.exe_id, &self.node_id);
        let known = sql!(
            "SELECT NML_CNT FROM PO_NODE_JOB_SUMR WHERE JOB_ID = ? AND JOB_EXE_ID = ? AND NODE_ID = ?",
            job,
            run,
            node
        );
        if transaction.fetch_first::<(Value,)>(known).await?.is_none() {
            let add =
                "INSERT INTO PO_NODE_JOB_SUMR (JOB_ID, JOB_EXE_ID, NODE_ID, NML_CNT, ERR_CNT) VALUES (?, ?, ?, 0, 0)";
            transaction.execute(sql!(add, job, run, node)).await?;
        }
        Ok(())
    }
}

impl Claim {
    pub fn is(&self, share: &Share) -> bool {
        self.id == share.id
    }

    /// Holds as many of `wanted` slots as the others leave of `all`, and never fewer than are `in_use`.
    /// Returns how many calls may be in flight.
    pub async fn hold_slots(&self, execution: &Execution, wanted: i64, all: i64, in_use: i64) -> Result<i64> {
        let (mut transaction, _) = self.store().lock_execution(execution).await?;
        let others =
            shares(&mut transaction, execution).await?.into_iter().filter(|share| share.is_live && !self.is(share));
        let granted = wanted.min(all - others.map(|share| share.slots).sum::<i64>()).max(0);
        let mut ledger = self.enter(transaction).await?;
        ledger
            .transaction
            .execute(sql!("UPDATE RG_CLAIM SET SLOTS = ? WHERE CLAIM_ID = ?", granted.max(in_use), self.id))
            .await?;
        ledger.commit("slots").await.map(|()| granted)
    }

    /// Makes those of `chunks` ours that no other node has taken meanwhile, and returns them.
    pub async fn take_chunks(&self, chunks: Vec<Chunk>) -> Result<Vec<Chunk>> {
        let (svcm, node_id) = (&self.store().tables.svcm, self.lease.node_id.as_str());
        let keys: Vec<_> = chunks.iter().map(Chunk::key).collect();
        let rows: Vec<_> = keys
            .iter()
            .map(|key| [Status::Running.into(), node_id.into()].into_iter().chain(key.clone()).collect())
            .collect();
        let mut ledger = self.begin().await?;
        let taken = svcm
            .update(&mut ledger.transaction, "CC_TASK_STATUS, NODE_ID", CHUNK_KEY, Some("t.CC_TASK_STATUS = 0"), &rows)
            .await?;
        let mut ours = vec![taken == chunks.len() as u64; chunks.len()];
        if !ours.contains(&true) {
            for (i, (owner,)) in
                svcm.lookup::<(Option<String>,)>(&mut ledger.transaction, "NODE_ID", CHUNK_KEY, &keys).await?
            {
                ours[i] = owner.as_deref() == Some(node_id);
            }
        }
        ledger.commit("chunks").await?;
        Ok(chunks.into_iter().zip(ours).filter_map(|(chunk, ours)| ours.then_some(chunk)).collect())
    }

    /// Gives the claim up, having nothing left. The last to leave takes the execution to `next`,
    /// which is decided under its lock.
    pub async fn leave(&self, execution: &Execution, next: Phase) -> Result<()> {
        let (transaction, state) = self.store().lock_execution(execution).await?;
        let mut ledger = self.enter(transaction).await?;
        let session = &mut *ledger.transaction;
        session.execute(sql!("DELETE FROM RG_CLAIM WHERE CLAIM_ID = ?", self.id)).await?;
        let mut finished = state.is_some_and(|(phase, _)| phase == Phase::Work);
        for rows in ["PO_CC_SVCM WHERE CC_TASK_STATUS IN (0, 14)", "RG_PARKED WHERE STATE = 'waiting'"] {
            let any = sql!(format!("SELECT CC_ID FROM {rows} AND {EXECUTION} ORDER BY CC_ID"), execution).limit(1);
            finished = finished && session.fetch_first::<(Value,)>(any).await?.is_none();
        }
        if finished {
            session.execute(sql!(format!("DELETE FROM RG_CLAIM WHERE {EXECUTION}"), execution)).await?;
            session
                .execute(sql!(format!("UPDATE RG_EXECUTION SET PHASE = ? WHERE {EXECUTION}"), next, execution))
                .await?;
        }
        if finished && next == Phase::Ended {
            end(session, execution, BY_TOTALS, None).await?;
        }
        ledger.commit("leave").await
    }
}
