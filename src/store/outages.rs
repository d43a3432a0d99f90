//! Outages as `status` shows them: the reason on the claim, and in RG_OUTAGE the time at which each began.

use rowgate_adapters::database::Access;
use schemars::JsonSchema;
use serde::Serialize;

use super::claims::route_claim_id;
use super::{Claim, Store};
use crate::Result;
use crate::record::{Execution, Fingerprint};
use crate::sql::{Session, sql};

/// Where an outage lies.
#[derive(Debug, Clone, Copy)]
pub enum Side {
    Source,
    Service,
    /// A center-cut's service cannot be set up, or its hook cannot be run.
    Setup,
    /// A route's sweep or its ledger does not answer. It is shown without the claim, which may be what is locked.
    Stall,
    /// A job waits for a database or a service.
    Job,
}

impl Side {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Service => "service",
            Self::Setup => "setup",
            Self::Stall => "stall",
            Self::Job => "job",
        }
    }
}

/// Why a running execution does not move.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ExecutionOutage {
    /// A center-cut's CC_ID and CC_EXE_ID, or `job` and a job's name.
    pub execution: String,
    pub reason: String,
    /// In milliseconds since 1970.
    pub since: Option<i64>,
}

pub(super) struct OutageRow {
    pub started_at: i64,
    pub reason: Option<String>,
}

impl Claim {
    /// Shows an outage of the source or the service, or ends it.
    pub async fn show_outage(&self, side: Side, reason: Option<&str>) -> Result<()> {
        let update = match side {
            Side::Source => "UPDATE RG_CLAIM SET SOURCE_OUTAGE = ? WHERE CLAIM_ID = ?",
            _ => "UPDATE RG_CLAIM SET SERVICE_OUTAGE = ? WHERE CLAIM_ID = ?",
        };
        let reason = reason.map(|reason| self.store().tables.reason(reason));
        let mut ledger = self.begin().await?;
        ledger.transaction.execute(sql!(update, reason, self.id)).await?;
        // The nodes of an execution would compete for one row.
        if self.part.is_none() {
            save_outage(&mut ledger.transaction, &self.cc_id, side, reason.as_deref()).await?;
        }
        ledger.commit("outage").await
    }
}

impl Store {
    /// Shows why this node cannot set up a route, or ends that, unless another node serves it.
    pub async fn show_route_failure(&self, cc_id: &str, reason: Option<&str>) -> Result<()> {
        const UPDATE: &str = "UPDATE RG_CLAIM SET SOURCE_OUTAGE = ? WHERE CLAIM_ID = ? \
            AND TOKEN NOT IN (SELECT l.TOKEN FROM RG_LEASE l WHERE l.EXPIRES_AT > {now})";
        let reason = reason.map(|reason| self.tables.reason(reason));
        let mut transaction = self.database.begin(Access::Write).await?;
        if transaction.execute(sql!(UPDATE, reason, route_claim_id(cc_id))).await? == 1 {
            save_outage(&mut transaction, cc_id, Side::Source, reason.as_deref()).await?;
        }
        transaction.commit("outage").await
    }

    /// The outages of the executions that are running and not suspended.
    pub async fn list_execution_outages(&self) -> Result<Vec<ExecutionOutage>> {
        let mut outages = Vec::new();
        for running in self.running().await?.into_iter().filter(|running| running.halt.is_none()) {
            outages.extend(self.find_execution_outage(&running.execution).await?);
        }
        let mut session = self.database.reader().await?;
        let waiting_jobs = "SELECT JOB_EXECUTION_ID, JOB_ID, NOTE FROM RG_JOB WHERE STATUS = 14 AND NOTE IS NOT NULL";
        for (id, job, reason) in session.fetch::<(String, String, String)>(sql!(waiting_jobs)).await? {
            let since = find_outage(&mut session, &get_job_subject(&id), Side::Job).await?.map(|row| row.started_at);
            outages.push(ExecutionOutage { execution: format!("job {job}"), reason, since });
        }
        Ok(outages)
    }

    pub(super) async fn find_execution_outage(&self, execution: &Execution) -> Result<Option<ExecutionOutage>> {
        let shares = self.shares(execution).await?;
        let service_reason = shares.into_iter().filter(|share| share.is_live).find_map(|share| share.outage);
        let side = if service_reason.is_some() { Side::Service } else { Side::Setup };
        let row = find_outage(&mut self.database.reader().await?, &execution.cc_id, side).await?;
        let since = row.as_ref().map(|row| row.started_at);
        let reason = service_reason.or(row.and_then(|row| row.reason));
        Ok(reason.map(|reason| ExecutionOutage { execution: execution.to_string(), reason, since }))
    }

    /// Shows an outage that is on no claim, or ends it. It waits for no writer's connection.
    pub async fn show_unclaimed_outage(&self, cc_id: &str, side: Side, reason: Option<&str>) -> Result<()> {
        let reason = reason.map(|reason| self.tables.reason(reason));
        let mut transaction = self.database.for_nested_use().begin(Access::Write).await?;
        save_outage(&mut transaction, cc_id, side, reason.as_deref()).await?;
        transaction.commit("outage").await
    }
}

pub(super) async fn find_outage(session: &mut Session, cc_id: &str, side: Side) -> Result<Option<OutageRow>> {
    let query = sql!("SELECT STARTED_AT, REASON FROM RG_OUTAGE WHERE CC_ID = ? AND SIDE = ?", cc_id, side.as_str());
    Ok(session.fetch_first(query).await?.map(|(started_at, reason)| OutageRow { started_at, reason }))
}

/// What stands for a job's execution in RG_OUTAGE.CC_ID.
pub(super) fn get_job_subject(execution_id: &str) -> String {
    format!("{:.20}", Fingerprint::of(&[execution_id]).to_string())
}

/// An outage keeps its start when its reason changes.
pub(super) async fn save_outage(
    transaction: &mut Session,
    cc_id: &str,
    side: Side,
    reason: Option<&str>,
) -> Result<()> {
    const DELETE: &str = "DELETE FROM RG_OUTAGE WHERE CC_ID = ? AND SIDE = ?";
    const UPDATE: &str = "UPDATE RG_OUTAGE SET REASON = ? WHERE CC_ID = ? AND SIDE = ?";
    const INSERT: &str = "INSERT INTO RG_OUTAGE (REASON, CC_ID, SIDE, STARTED_AT) VALUES (?, ?, ?, {now})";
    let Some(reason) = reason else { return transaction.execute(sql!(DELETE, cc_id, side.as_str())).await.map(drop) };
    if transaction.execute(sql!(UPDATE, reason, cc_id, side.as_str())).await? == 0 {
        transaction.execute(sql!(INSERT, reason, cc_id, side.as_str())).await?;
    }
    Ok(())
}
