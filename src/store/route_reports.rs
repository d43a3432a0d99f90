//! What the ledger says about a route. Reads totals and side tables, never all the records.

use schemars::JsonSchema;
use serde::Serialize;

use super::FailureReport;
use super::claims::IS_LIVE;
use super::claims::route_claim_id;
use super::outages::find_outage;
use super::{ExecutionReport, Side, Store};
use crate::Result;
use crate::record::Totals;
use crate::sql::{Session, sql};

const EXECUTIONS_SHOWN: usize = 7;
const FAILURES_SHOWN: usize = 10;

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct RouteReport {
    /// The node that serves the route now.
    pub node: Option<String>,
    pub suspended: bool,
    pub source_outage: Option<String>,
    pub service_outage: Option<String>,
    /// When those outages began, in milliseconds since 1970.
    pub source_outage_since: Option<i64>,
    pub service_outage_since: Option<i64>,
    /// Over all executions.
    pub totals: Totals,
    /// Records that will be tried again, that have failed and not been superseded, and that are behind those.
    pub waiting: i64,
    /// Records that have yet to be delivered.
    pub pending: i64,
    pub failed: i64,
    pub held: i64,
    /// When the oldest pending record entered the ledger, in milliseconds since 1970.
    pub oldest_at: Option<i64>,
    /// The latest executions, newest first.
    pub executions: Vec<ExecutionReport>,
    /// The oldest of the waiting and failed records.
    pub failures: Vec<FailureReport>,
}

impl RouteReport {
    /// Whether every record is delivered, superseded or skipped.
    pub fn is_all_done(&self) -> bool {
        self.totals.pending() + self.waiting + self.failed + self.held == 0
    }
}

impl Store {
    /// The routes that are suspended on purpose, or have a node and no outage.
    pub async fn flowing_routes(&self) -> Result<Vec<String>> {
        let flowing = format!(
            "SELECT c.CC_ID FROM RG_CLAIM c JOIN PO_CC_MAIN m ON m.CC_ID = c.CC_ID WHERE c.CC_EXE_ID IS NULL \
            AND (m.CONCURRENT_NUM <= 0 OR (c.SOURCE_OUTAGE IS NULL AND c.SERVICE_OUTAGE IS NULL AND {IS_LIVE} \
            AND NOT EXISTS (SELECT 1 FROM RG_OUTAGE o WHERE o.CC_ID = c.CC_ID AND o.SIDE = 'stall')))"
        );
        Ok(self.database.reader().await?.fetch(sql!(flowing)).await?.into_iter().map(|(cc_id,)| cc_id).collect())
    }

    pub async fn report(&self, cc_id: &str) -> Result<RouteReport> {
        const OWNER: &str = "SELECT l.NODE_ID, m.CONCURRENT_NUM, c.SOURCE_OUTAGE, c.SERVICE_OUTAGE \
            FROM RG_CLAIM c JOIN PO_CC_MAIN m ON m.CC_ID = c.CC_ID \
            LEFT JOIN RG_LEASE l ON l.TOKEN = c.TOKEN AND l.EXPIRES_AT > {now} WHERE c.CLAIM_ID = ?";
        let executions = self.executions(Some(cc_id)).await?;
        let (mut session, mut report) = (self.database.reader().await?, RouteReport::default());
        if let Some((node, concurrency, source_outage, service_outage)) =
            session.fetch_first::<(_, i64, _, _)>(sql!(OWNER, route_claim_id(cc_id))).await?
        {
            report = RouteReport { node, suspended: concurrency <= 0, source_outage, service_outage, ..report };
        }
        for (side, outage, since) in [
            (Side::Source, &report.source_outage, &mut report.source_outage_since),
            (Side::Service, &report.service_outage, &mut report.service_outage_since),
        ] {
            if outage.is_some() {
                *since = find_outage(&mut session, cc_id, side).await?.map(|row| row.started_at);
            }
        }
        if report.node.is_some()
            && report.source_outage.is_none()
            && let Some(stall) = find_outage(&mut session, cc_id, Side::Stall).await?
        {
            (report.source_outage, report.source_outage_since) = (stall.reason, Some(stall.started_at));
        }
        report.executions = executions;
        report.executions.iter().for_each(|execution| report.totals += &execution.totals);
        report.executions.truncate(EXECUTIONS_SHOWN);
        let parked: Vec<(String, i64)> =
            session.fetch(sql!("SELECT STATE, COUNT(*) FROM RG_PARKED WHERE CC_ID = ? GROUP BY STATE", cc_id)).await?;
        let count = |wanted| parked.iter().find(|(state, _)| state == wanted).map_or(0, |(_, count)| *count);
        (report.waiting, report.failed, report.held) =
            (count("waiting") + count("retry"), count("failed"), count("held"));
        // A record that is to be retried stays at 16 until its node takes it up.
        report.pending = report.totals.pending() + count("retry");
        if report.pending > 0 {
            report.oldest_at = oldest_at(&mut session, cc_id, report.waiting + report.held > 0).await?;
        }
        drop(session);
        if !parked.is_empty() {
            report.failures = self.first_failures(cc_id, FAILURES_SHOWN).await?;
        }
        Ok(report)
    }
}

async fn oldest_at(session: &mut Session, cc_id: &str, any_parked: bool) -> Result<Option<i64>> {
    const IN_CHUNK: &str = "SELECT CC_EXE_ID, COALESCE(CPLT_SER, STT_SER) FROM PO_CC_SVCM WHERE CC_ID = ? AND CC_TASK_STATUS IN (0, 14) ORDER BY CC_EXE_ID, TASK_SER";
    const PARKED: &str = "SELECT CC_EXE_ID, SEQ FROM RG_PARKED WHERE CC_ID = ? AND STATE IN ('waiting', 'held', 'retry') ORDER BY CC_EXE_ID, SEQ";
    let mut firsts: Vec<(String, i64)> = session.fetch(sql!(IN_CHUNK, cc_id).limit(1)).await?;
    if any_parked {
        firsts.extend(session.fetch(sql!(PARKED, cc_id).limit(1)).await?);
    }
    let Some((exe_id, seq)) = firsts.into_iter().min() else { return Ok(None) };
    let made = sql!("SELECT MADE_AT FROM RG_RECORD WHERE CC_ID = ? AND CC_EXE_ID = ? AND SEQ = ?", cc_id, exe_id, seq);
    Ok(session.fetch_first(made).await?.and_then(|(at,)| at))
}
