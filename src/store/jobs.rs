//! Executions of jobs: PO_JOB_STATUS for users, and RG_JOB for who may run each.

use std::collections::BTreeMap;

use rowgate_adapters::ErrorKind;
use rowgate_adapters::database::Access;
use schemars::JsonSchema;
use serde::Serialize;

use super::outages::{Side, get_job_subject, save_outage};
use super::{Lease, Store, TEXT_BYTES, stamp};
use crate::error::{Error, Result};
use crate::record::{Fingerprint, Status, random_token};
use crate::sql::{Session, Sql, Transaction, sql};

/// A job's parameters, a partition's values, or what a context holds.
pub type Values = BTreeMap<String, String>;

const SELECT: &str = "SELECT j.JOB_EXECUTION_ID, j.JOB_ID, j.ARGUMENTS, j.STATUS, j.MADE_AT, j.ENDED_AT, j.NOTE, j.TAG, j.EPOCH, \
    l.NODE_ID, l.EXPIRES_AT, s.JOB_DATE, s.IS_FRESH FROM RG_JOB j LEFT JOIN RG_LEASE l ON l.TOKEN = j.TOKEN AND l.EXPIRES_AT > {now} \
    LEFT JOIN RG_JOB_START s ON s.JOB_EXECUTION_ID = j.JOB_EXECUTION_ID";

pub struct NewJob {
    pub id: String,
    pub name: String,
    pub application: Option<String>,
    pub group: Option<String>,
    pub parameters: Values,
    /// Its `{date}`.
    pub date: jiff::civil::Date,
    pub is_fresh: bool,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct JobExecution {
    pub id: String,
    pub job: String,
    pub parameters: Values,
    pub status: Status,
    /// The node that runs it now. One that is running and has none was interrupted, and waits for a node.
    pub node: Option<String>,
    /// In milliseconds since 1970.
    pub made_at: i64,
    pub ended_at: Option<i64>,
    /// Why it failed, or what it waits for.
    pub note: Option<String>,
    /// Random, so that a store that was recreated meets no checkpoint or draft of the old one.
    #[serde(skip)]
    pub(crate) tag: i64,
    #[serde(skip)]
    pub(crate) epoch: i64,
    /// Changes with every heartbeat of its node.
    #[serde(skip)]
    pub(crate) pulse: Option<i64>,
    /// Its `{date}`, in ISO 8601.
    #[serde(skip)]
    pub(crate) date: String,
    /// Whether it may read a file that another execution has read.
    #[serde(skip)]
    pub(crate) is_fresh: bool,
}

/// The right to run an execution, until another node raises its epoch.
#[derive(Clone)]
pub struct JobClaim {
    pub store: Store,
    pub job: JobExecution,
}

pub(crate) fn to_text(what: &str, state: &impl Serialize) -> Result<String> {
    let text = serde_json::to_string(state).map_err(Error::other)?;
    if text.len() > TEXT_BYTES {
        Err(Error::other(format!("{what} may take at most {TEXT_BYTES} bytes as JSON")))
    } else {
        Ok(text)
    }
}

fn instance_id(parameters: &Values) -> String {
    Fingerprint::of(&Vec::from_iter(parameters.iter().flat_map(|(name, value)| [name.as_str(), value]))).to_string()
}

impl JobExecution {
    pub fn has_ended(&self) -> bool {
        !matches!(self.status, Status::Ready | Status::Running)
    }
}

async fn fetch(session: &mut Session, query: Sql<'_>) -> Result<Vec<JobExecution>> {
    let mut executions = Vec::new();
    let add = |(id, job, parameters, status, made_at, ended_at, note, tag, epoch, node, pulse, date, is_fresh)| {
        let parameters = serde_json::from_str(String::as_str(&parameters)).map_err(Error::other)?;
        // An execution of store format 1 has no stored date.
        let made = jiff::Timestamp::from_millisecond(made_at).unwrap_or_default();
        let date = Option::unwrap_or_else(date, || jiff::tz::TimeZone::system().to_datetime(made).date().to_string());
        let is_fresh = Some(1_i64) == is_fresh;
        executions.push(JobExecution {
            id,
            job,
            parameters,
            status,
            node,
            made_at,
            ended_at,
            note,
            tag,
            epoch,
            pulse,
            date,
            is_fresh,
        });
        Ok(())
    };
    session.fetch_each(query, add).await?;
    Ok(executions)
}

impl Store {
    pub async fn job(&self, id: &str) -> Result<JobExecution> {
        let found =
            fetch(&mut self.database.reader().await?, sql!(format!("{SELECT} WHERE j.JOB_EXECUTION_ID = ?"), id))
                .await?
                .pop();
        found.ok_or_else(|| Error::Missing(format!("no job has an execution `{id}`")))
    }

    /// The newest first.
    pub async fn jobs(&self, name: &str, limit: usize) -> Result<Vec<JobExecution>> {
        let latest = sql!(format!("{SELECT} WHERE j.JOB_ID = ? ORDER BY j.MADE_AT DESC"), name).limit(limit);
        fetch(&mut self.database.reader().await?, latest).await
    }

    /// Those that are ready or running, the oldest first.
    pub async fn open_jobs(&self) -> Result<Vec<JobExecution>> {
        fetch(
            &mut self.database.reader().await?,
            sql!(format!("{SELECT} WHERE j.STATUS IN (0, 14) ORDER BY j.MADE_AT")),
        )
        .await
    }

    /// The latest execution of a job with these parameters.
    pub async fn last_job(&self, name: &str, parameters: &Values) -> Result<Option<JobExecution>> {
        let last = format!("{SELECT} WHERE j.JOB_ID = ? AND j.INSTANCE_ID = ? ORDER BY j.MADE_AT DESC");
        Ok(fetch(&mut self.database.reader().await?, sql!(last, name, instance_id(parameters)).limit(1)).await?.pop())
    }

    /// Whether an execution with the same parameters has yet to end.
    pub async fn has_twin(&self, transaction: &mut Session, new: &NewJob) -> Result<bool> {
        let open = "SELECT TAG FROM RG_JOB WHERE STATUS IN (0, 14) AND JOB_ID = ? AND INSTANCE_ID = ?";
        Ok(transaction.fetch_first::<(i64,)>(sql!(open, new.name, instance_id(&new.parameters))).await?.is_some())
    }

    /// Adds an execution that is ready: for the node with this lease, or for any.
    pub async fn add_job(&self, transaction: &mut Session, new: &NewJob, lease: Option<&Lease>) -> Result<()> {
        const OURS: &str = "INSERT INTO RG_JOB (JOB_EXECUTION_ID, JOB_ID, INSTANCE_ID, ARGUMENTS, TAG, TOKEN, STATUS, EPOCH, STOPPING, MADE_AT) \
            VALUES (?, ?, ?, ?, ?, ?, 0, 0, 0, {now})";
        const THEIRS: &str = "INSERT INTO PO_JOB_STATUS (JOB_EXECUTION_ID, JOB_ID, INSTANCE_ID, APP_NAME, SVC_GRP_NAME, STATUS) VALUES (?, ?, ?, ?, ?, '0')";
        let (NewJob { id, name, .. }, instance) = (new, instance_id(&new.parameters));
        let (parameters, token) = (to_text("a job's parameters", &new.parameters)?, lease.map_or(0, Lease::token));
        let used = || Error::Conflict(format!("the execution id `{id}` has been used"));
        // ProObject's own executions have no row in RG_JOB.
        if transaction
            .fetch_first::<(String,)>(sql!("SELECT JOB_ID FROM PO_JOB_STATUS WHERE JOB_EXECUTION_ID = ?", id))
            .await?
            .is_some()
        {
            return Err(used());
        }
        match transaction.execute(sql!(OURS, id, name, instance, parameters, random_token(), token)).await {
            Err(error) if error.kind() == Some(ErrorKind::Duplicate) => return Err(used()),
            added => added?,
        };
        let start = "INSERT INTO RG_JOB_START (JOB_EXECUTION_ID, JOB_DATE, IS_FRESH) VALUES (?, ?, ?)";
        transaction.execute(sql!(start, id, new.date.to_string(), i64::from(new.is_fresh))).await?;
        // They are part of the key, and Oracle has no empty text.
        let [application, group] = [&new.application, &new.group].map(|name| name.as_deref().unwrap_or("-"));
        transaction.execute(sql!(THEIRS, id, name, instance, application, group)).await.map(drop)
    }

    /// Makes an execution that has failed or was stopped ready again. Returns false if it has changed meanwhile.
    pub async fn reopen_job(
        &self,
        transaction: &mut Session,
        job: &JobExecution,
        lease: Option<&Lease>,
    ) -> Result<bool> {
        const REOPEN: &str = "UPDATE RG_JOB SET STATUS = 0, STOPPING = 0, ENDED_AT = NULL, NOTE = NULL, TOKEN = ? \
            WHERE JOB_EXECUTION_ID = ? AND STATUS IN (16, 21)";
        let reopened = transaction.execute(sql!(REOPEN, lease.map_or(0, Lease::token), job.id)).await? == 1;
        if reopened {
            transaction
                .execute(sql!(
                    "UPDATE PO_JOB_STATUS SET STATUS = '0', END_TIME = NULL WHERE JOB_EXECUTION_ID = ?",
                    job.id
                ))
                .await?;
        }
        Ok(reopened)
    }

    /// Asks its node to stop it, or ends it here if it has none.
    pub async fn stop_job(&self, job: &JobExecution) -> Result<()> {
        let mut transaction = self.database.begin(Access::Write).await?;
        transaction
            .execute(sql!("UPDATE RG_JOB SET STOPPING = 1 WHERE JOB_EXECUTION_ID = ? AND STATUS IN (0, 14)", job.id))
            .await?;
        if transaction
            .execute(sql!(format!("UPDATE RG_JOB SET EPOCH = EPOCH + 1 WHERE {IS_FREE}"), job.id, 0_i64))
            .await?
            == 1
        {
            end(&mut transaction, &job.id, Status::Terminated, None).await?;
        }
        transaction.commit("stop").await
    }
}

/// Binds an execution's id, and a token that may own it already.
const IS_FREE: &str = "JOB_EXECUTION_ID = ? AND STATUS IN (0, 14) \
    AND (TOKEN = ? OR NOT EXISTS (SELECT 1 FROM RG_LEASE l WHERE l.TOKEN = RG_JOB.TOKEN AND l.EXPIRES_AT > {now}))";

impl Lease {
    /// Takes an execution that is this node's or nobody's.
    pub async fn claim_job(&self, job: &JobExecution) -> Result<Option<JobClaim>> {
        const SHOW: &str = "UPDATE PO_JOB_STATUS SET STATUS = '14', NODE_ID = ?, START_TIME = COALESCE(START_TIME, ?) WHERE JOB_EXECUTION_ID = ?";
        let take = format!("UPDATE RG_JOB SET TOKEN = ?, STATUS = 14, EPOCH = EPOCH + 1 WHERE EPOCH = ? AND {IS_FREE}");
        let mut transaction = self.store.database.begin(Access::Write).await?;
        let taken = transaction.execute(sql!(take, self.token, job.epoch, job.id, self.token)).await? == 1;
        if taken {
            transaction.execute(sql!(SHOW, self.node_id, stamp(), job.id)).await?;
        }
        transaction.commit("job").await?;
        Ok(taken
            .then(|| JobClaim { store: self.store.clone(), job: JobExecution { epoch: job.epoch + 1, ..job.clone() } }))
    }
}

impl JobClaim {
    /// A transaction on the store that cannot commit once the execution has changed hands.
    pub(super) async fn begin(&self) -> Result<Transaction> {
        let mut transaction = self.store.database.begin(Access::Write).await?;
        let fence = sql!(
            "UPDATE RG_JOB SET EPOCH = EPOCH WHERE JOB_EXECUTION_ID = ? AND EPOCH = ?",
            self.job.id,
            self.job.epoch
        );
        if transaction.execute(fence).await? == 1 {
            Ok(transaction)
        } else {
            transaction.abandon(Error::ClaimLost).await
        }
    }

    /// Whether an operator has asked for a stop. Fails if the execution has changed hands.
    pub async fn is_stopping(&self) -> Result<bool> {
        let asked =
            sql!("SELECT STOPPING FROM RG_JOB WHERE JOB_EXECUTION_ID = ? AND EPOCH = ?", self.job.id, self.job.epoch);
        let found = self.store.database.reader().await?.fetch_first::<(i64,)>(asked).await?;
        found.map(|(stopping,)| stopping == 1).ok_or(Error::ClaimLost)
    }

    pub async fn show_outage(&self, outage: Option<&str>) -> Result<()> {
        let (mut transaction, note) = (self.begin().await?, outage.map(|why| self.store.tables.reason(why)));
        transaction.execute(sql!("UPDATE RG_JOB SET NOTE = ? WHERE JOB_EXECUTION_ID = ?", note, self.job.id)).await?;
        save_outage(&mut transaction, &get_job_subject(&self.job.id), Side::Job, note.as_deref()).await?;
        transaction.commit("outage").await
    }

    pub async fn end(&self, status: Status, reason: Option<&str>) -> Result<()> {
        let mut transaction = self.begin().await?;
        save_outage(&mut transaction, &get_job_subject(&self.job.id), Side::Job, None).await?;
        end(&mut transaction, &self.job.id, status, reason.map(|why| self.store.tables.reason(why))).await?;
        transaction.commit("job-end").await
    }
}

/// Whatever part of it is still running ends with it.
async fn end(transaction: &mut Session, id: &str, status: Status, note: Option<String>) -> Result<()> {
    const OURS: &str = "UPDATE RG_JOB SET STATUS = ?, NOTE = ?, TOKEN = 0, ENDED_AT = {now} WHERE JOB_EXECUTION_ID = ?";
    const TASKS: &str = "UPDATE PO_TASK_STATUS SET STATUS = ?, END_TIME = ?, MODIFICATION_TIME = ?, ERROR_MESSAGE = ? \
        WHERE JOB_EXECUTION_ID = ? AND STATUS = '14'";
    let (code, now) = ((status as i64).to_string(), stamp());
    transaction.execute(sql!(OURS, status, note, id)).await?;
    transaction
        .execute(sql!("UPDATE PO_JOB_STATUS SET STATUS = ?, END_TIME = ? WHERE JOB_EXECUTION_ID = ?", code, now, id))
        .await?;
    transaction.execute(sql!(TASKS, code, now, now, note, id)).await.map(drop)
}
