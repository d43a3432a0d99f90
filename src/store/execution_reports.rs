//! What the ledger says about an execution.

use schemars::JsonSchema;
use serde::Serialize;

use super::{EXECUTION, Halt, Store};
use crate::Result;
use crate::record::{Execution, Status, Tally, Totals};
use crate::sql::Session;
use crate::sql::{Sql, sql};

const REASONS_SHOWN: usize = 5;

#[derive(Debug, Serialize, JsonSchema)]
pub struct ExecutionReport {
    pub cc_id: String,
    pub id: String,
    pub date: Option<String>,
    pub status: Status,
    pub totals: Totals,
    /// YYYYMMddHHmmss.
    pub started: Option<String>,
    pub ended: Option<String>,
    pub suspended_by: Option<Halt>,
    /// Why a hook failed.
    pub note: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ExecutionDetails {
    #[serde(flatten)]
    pub summary: ExecutionReport,
    pub nodes: Vec<NodeReport>,
    pub outage: Option<String>,
    /// The commonest first.
    pub reasons: Vec<Reason>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct NodeReport {
    pub node: String,
    pub done: i64,
    pub failed: i64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Reason {
    pub count: i64,
    /// One of the reasons that differ only in their numbers.
    pub example: String,
}

const REPORT: &str = "SELECT s.CC_ID, s.CC_EXE_ID, s.CC_DATE, s.CC_STATUS, s.CC_STT_TIME, s.CC_END_TIME, e.HALT, e.NOTE, \
    s.TOT_DSCNT, s.TOT_DSAMT, s.NML_CNT, s.NML_AMT, s.ERR_CNT, s.ERR_AMT \
    FROM PO_CC_SUMR s LEFT JOIN RG_EXECUTION e ON e.CC_ID = s.CC_ID AND e.CC_EXE_ID = s.CC_EXE_ID AND e.CC_DATE = s.CC_DATE";

impl ExecutionReport {
    pub fn execution(&self) -> Execution {
        Execution {
            date: self.date.clone().unwrap_or(Execution::NO_DATE.into()),
            ..Execution::new(&self.cc_id, &self.id)
        }
    }
}

impl Store {
    /// All executions, or those of one center-cut; the last id first.
    pub async fn executions(&self, cc_id: Option<&str>) -> Result<Vec<ExecutionReport>> {
        const ORDER: &str = "ORDER BY s.CC_ID, s.CC_EXE_ID DESC, s.CC_DATE DESC";
        reports(
            &mut self.database.reader().await?,
            cc_id.map_or(sql!(format!("{REPORT} {ORDER}")), |cc_id| {
                sql!(format!("{REPORT} WHERE s.CC_ID = ? {ORDER}"), cc_id)
            }),
        )
        .await
    }

    pub async fn execution(&self, execution: &Execution) -> Result<ExecutionReport> {
        one(&mut self.database.reader().await?, execution).await
    }

    /// Those of center-cuts: first what has yet to end, then the latest.
    pub async fn latest_executions(&self, cc_id: Option<&str>, limit: usize) -> Result<Vec<ExecutionReport>> {
        let only = if cc_id.is_some() { "s.CC_ID = ?" } else { "s.CC_ID NOT IN (SELECT CC_ID FROM RG_ROUTE)" };
        let latest = format!(
            "{REPORT} WHERE {only} ORDER BY CASE WHEN s.CC_STATUS IN (15, 16, 21) THEN 1 ELSE 0 END, s.CC_STT_TIME DESC"
        );
        reports(
            &mut self.database.reader().await?,
            cc_id.into_iter().fold(sql!(latest), Sql::bind).limit(limit.clamp(1, 10_000)),
        )
        .await
    }

    pub async fn execution_details(&self, execution: &Execution) -> Result<ExecutionDetails> {
        let summary = self.execution(execution).await?;
        let outage = self.find_execution_outage(execution).await?.filter(|_| summary.status == Status::Running);
        let mut session = self.database.reader().await?;
        let nodes = "SELECT NODE_ID, NML_CNT, ERR_CNT FROM PO_NODE_JOB_SUMR WHERE JOB_ID = ? AND JOB_EXE_ID = ? ORDER BY NODE_ID";
        let nodes = session.fetch(sql!(nodes, execution.cc_id, execution.exe_id)).await?;
        let kinds = format!(
            "SELECT COUNT(*), MIN(REASON) FROM RG_PARKED WHERE {EXECUTION} AND STATE = 'failed' GROUP BY KIND ORDER BY COUNT(*) DESC"
        );
        let reasons = session.fetch(sql!(kinds, execution).limit(REASONS_SHOWN)).await?;
        Ok(ExecutionDetails {
            summary,
            nodes: nodes.into_iter().map(|(node, done, failed)| NodeReport { node, done, failed }).collect(),
            outage: outage.map(|outage| outage.reason),
            reasons: reasons
                .into_iter()
                .map(|(count, example): (_, Option<_>)| Reason { count, example: example.unwrap_or_default() })
                .collect(),
        })
    }
}

pub(super) async fn one(session: &mut Session, execution: &Execution) -> Result<ExecutionReport> {
    let one =
        sql!(format!("{REPORT} WHERE s.CC_ID = ? AND s.CC_EXE_ID = ? AND COALESCE(s.CC_DATE, '0') = ?"), execution);
    reports(session, one).await?.pop().ok_or_else(|| crate::Error::Missing(format!("{execution} has been deleted")))
}

async fn reports(session: &mut Session, query: Sql<'_>) -> Result<Vec<ExecutionReport>> {
    let tally = |count: Option<i64>, amount| Tally { count: count.unwrap_or(0), amount };
    let given = |text: Option<String>, nothing| text.filter(|text| text != nothing);
    let report = |(
        cc_id,
        id,
        date,
        status,
        started,
        ended,
        suspended_by,
        note,
        all,
        sum,
        done,
        done_sum,
        failed,
        failed_sum,
    )| {
        let totals = Totals { all: tally(all, sum), done: tally(done, done_sum), failed: tally(failed, failed_sum) };
        let (date, started, ended) = (given(date, Execution::NO_DATE), given(started, ""), given(ended, ""));
        ExecutionReport { cc_id, id, date, status, totals, started, ended, suspended_by, note }
    };
    Ok(session.fetch(query).await?.into_iter().map(report).collect())
}
