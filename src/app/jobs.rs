//! The `job` operations.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use rowgate_adapters::database::Access;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::serve::host_name;
use super::{Again, App};
use crate::engine::{Attends, Mode, Node, Service};
use crate::error::{Error, Result, suggestion};
use crate::jobs::{self, Host, JobSettings, Setup};
use crate::mapping::MappingSettings;
use crate::record::{Execution, Status, random_token};
use crate::setting::{Located, Scalar};
use crate::sql::{Database, Transaction};
use crate::store::{Halt, JobExecution, Lease, NewJob, Skipped, Store, TaskRow, TaskType, Values};

const WATCH_EVERY: Duration = Duration::from_millis(100);
const SKIPPED_SHOWN: usize = 100;
const EXECUTIONS_SHOWN: usize = 10;

/// What to run. Unless `id` or `fresh` says otherwise, the job's last execution with these
/// parameters goes on if it is unfinished, so that nothing is written twice.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct JobRequest {
    pub job: String,
    #[serde(default)]
    pub parameters: std::collections::BTreeMap<String, Scalar>,
    /// The id of a new execution. Default a UUID.
    pub id: Option<String>,
    /// Starts a new execution even if the last one is unfinished, or has read the same file.
    #[serde(default)]
    pub fresh: bool,
    /// The job must belong to it, unless it names none.
    pub application: Option<String>,
    /// Likewise.
    pub group: Option<String>,
}

/// An execution of a job. Its first four fields are those of ProObject's reply.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct JobReport {
    pub job_id: String,
    pub job_ex_id: String,
    #[serde(rename = "jobStatusCode")]
    pub code: u8,
    pub err_msg: Option<String>,
    pub execution: JobExecution,
    /// Items that were written, by all tasks.
    pub done: i64,
    pub errors: i64,
    pub tasks: Vec<TaskRow>,
    /// The first hundred.
    pub skipped: Vec<Skipped>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct JobSummary {
    pub name: String,
    /// The latest, newest first.
    pub executions: Vec<JobExecution>,
}

impl JobRequest {
    pub fn new(job: &str) -> Self {
        Self { job: job.into(), ..Self::default() }
    }

    pub fn parameter(mut self, name: &str, value: impl ToString) -> Self {
        self.parameters.insert(name.into(), Scalar::Text(value.to_string()));
        self
    }
}

pub enum Wanted<'a> {
    Job(&'a JobRequest),
    Restart(&'a str),
}

/// A job's execution with the node that is to run it.
pub struct LocalJob {
    pub id: String,
    node: Arc<Node>,
}

fn get_today() -> Date {
    TimeZone::system().to_datetime(jiff::Timestamp::now()).date()
}

impl App {
    pub(super) fn job_settings(&self, name: &str) -> Result<&JobSettings> {
        let hint = || suggestion(name, self.config.jobs.keys().map(|name| name.get_ref().as_str()));
        self.config.jobs.get(name).ok_or_else(|| Error::Missing(format!("there is no job `{name}`{}", hint())))
    }

    pub(super) fn setup<'a>(&'a self, settings: &JobSettings, store: &'a Store) -> Result<Setup<'a>> {
        let sequencers = self.sequencers_for(&settings.sequencer, &settings.group, &settings.application)?;
        Ok(Setup {
            host: self,
            store,
            code: &self.code.jobs,
            sequencers,
            base: self.file.directory(),
            limits: self.config.limits,
        })
    }

    pub(super) fn new_job(&self, name: &str, id: Option<String>, given: Values, date: Date) -> Result<NewJob> {
        let (JobSettings { application, group, parameters, .. }, id) =
            (self.job_settings(name)?.clone(), id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()));
        if !(1..=40).contains(&id.len()) || id.contains(char::is_control) || id.trim() != id {
            return Err(Error::Request("a job's execution id takes 1 to 40 bytes, on one line".into()));
        }
        let fill_date = |value: Scalar| value.to_string().replace("{date}", &date.to_string());
        let parameters = parameters.into_iter().map(|(name, value)| (name, fill_date(value))).chain(given).collect();
        Ok(NewJob { id, name: name.into(), application, group, parameters, date, is_fresh: false })
    }

    /// Makes an execution ready, for the node with `lease` or for any, and returns its id.
    pub async fn submit_job(&self, request: &JobRequest, lease: Option<&Lease>, who: &str) -> Result<String> {
        let (settings, store) = (self.job_settings(&request.job)?, self.store().await?);
        let differs = |own: &Option<String>, asked: &Option<String>| own.is_some() && asked.is_some() && own != asked;
        if differs(&settings.application, &request.application) || differs(&settings.group, &request.group) {
            return Err(Error::Missing(format!("that application and group have no job `{}`", request.job)));
        }
        // Later tasks may need what the first makes.
        self.located(async { jobs::check(settings, &self.setup(settings, &store)?, 1).await }).await?;
        let given = request.parameters.iter().map(|(name, value)| (name.clone(), value.to_string())).collect();
        let new =
            NewJob { is_fresh: request.fresh, ..self.new_job(&request.job, request.id.clone(), given, get_today())? };
        let parameters: String = new.parameters.iter().map(|(name, value)| format!(" {name}={value}")).collect();
        self.record_action(who, &format!("run job {}{parameters}", new.name)).await?;
        if let Some(last) =
            store.last_job(&new.name, &new.parameters).await?.filter(|_| request.id.is_none() && !request.fresh)
            && self.is_unfinished(&store, &last).await?
        {
            tracing::info!(id = last.id, "going on with the last execution, which is unfinished");
            return self.reopen_job(&last.id, lease).await;
        }
        let mut transaction = self.begin_unless_twin(&store, &new).await?;
        match store.add_job(&mut transaction, &new, lease).await {
            Ok(()) => transaction.commit("job").await.map(|()| new.id),
            Err(error) => transaction.abandon(error).await,
        }
    }

    /// A node that was killed a moment ago still has its lease, but no pulse.
    async fn is_unfinished(&self, store: &Store, job: &JobExecution) -> Result<bool> {
        loop {
            match store.job(&job.id).await? {
                now if now.has_ended() => return Ok(now.status != Status::Done),
                now if now.pulse.is_none() || now.pulse != job.pulse => return Ok(now.pulse.is_none()),
                _ => sleep(WATCH_EVERY).await,
            }
        }
    }

    pub(super) fn checks_duplicates(&self, name: &str) -> Result<bool> {
        Ok(self.job_settings(name)?.duplicate_check.unwrap_or(self.config.batch.duplicate_check))
    }

    async fn begin_unless_twin(&self, store: &Store, new: &NewJob) -> Result<Transaction> {
        if !self.checks_duplicates(&new.name)? {
            return store.database().begin(Access::Write).await;
        }
        let mut transaction = store.begin_alone(&format!("job {}", new.name)).await?;
        if store.has_twin(&mut transaction, new).await? {
            return transaction
                .abandon(Error::Conflict(format!(
                    "job `{}` is running with these parameters, or is to be taken over; wait for it, or use `job stop`",
                    new.name
                )))
                .await;
        }
        Ok(transaction)
    }

    /// Makes an unfinished execution ready to go on from its last commit.
    pub async fn restart_job(&self, which: &str, lease: Option<&Lease>, who: &str) -> Result<String> {
        let job = self.find_job(which).await?;
        self.record_action(who, &format!("restart job {} {}", job.job, job.id)).await?;
        self.reopen_job(&job.id, lease).await
    }

    async fn reopen_job(&self, which: &str, lease: Option<&Lease>) -> Result<String> {
        let (store, job) = (self.store().await?, self.find_job(which).await?);
        if !self.is_unfinished(&store, &job).await? {
            return Err(Error::Conflict(format!("execution `{}` is done or running", job.id)));
        }
        let job = store.job(&job.id).await?;
        if job.has_ended() {
            let mut transaction = self
                .begin_unless_twin(&store, &self.new_job(&job.job, None, job.parameters.clone(), get_today())?)
                .await?;
            store.reopen_job(&mut transaction, &job, lease).await?;
            transaction.commit("job").await?;
        }
        Ok(job.id)
    }

    /// Makes an execution ready, with a node of its own.
    pub async fn local_job(&self, wanted: Wanted<'_>, who: &str) -> Result<LocalJob> {
        let node_id = format!("{:.100}-{:08x}", host_name(), random_token() >> 31);
        let node = self.start_node(&self.store().await?, &node_id, Mode::Serve, CancellationToken::new()).await?;
        let submitting = async {
            match wanted {
                Wanted::Job(request) => self.submit_job(request, Some(&node.lease), who).await,
                Wanted::Restart(which) => self.restart_job(which, Some(&node.lease), who).await,
            }
        };
        let id = match node.beating(submitting).await {
            Ok(id) => id,
            Err(error) => return node.lease.end().await.and(Err(error)),
        };
        Ok(LocalJob { id, node })
    }

    /// Runs it until it ends, here or on a node that takes it over. `stop` stops it as an operator would.
    pub async fn run_job(
        self: &Arc<Self>,
        LocalJob { id, node }: LocalJob,
        stop: CancellationToken,
        mut progress: impl FnMut(&JobReport),
    ) -> Result<JobReport> {
        let (store, name) = (node.lease.store(), node.lease.store().job(&id).await?.job);
        let running = async {
            let _ending = node.stop.drop_guard_ref();
            loop {
                self.attend_job(&name, &id, &node).await?;
                if store.job(&id).await.is_ok_and(|job| job.has_ended()) {
                    return Ok(());
                }
                sleep(WATCH_EVERY).await;
            }
        };
        let watching = async {
            let mut pause = WATCH_EVERY;
            while node.stop.run_until_cancelled(sleep(pause)).await.is_some() {
                let asked = Instant::now();
                let Ok(report) = self.job_report(&id).await else { continue };
                // A report of thousands of partitions must not crowd out their work.
                pause = WATCH_EVERY.max(10 * asked.elapsed());
                progress(&report);
                if stop.is_cancelled() {
                    store.stop_job(&report.execution).await.ok();
                }
            }
            Ok(())
        };
        tokio::try_join!(node.clone().run(self.clone(), Attends::AskedFor), running, watching)?;
        self.job_report(&id).await
    }

    pub(super) async fn attend_job(&self, name: &str, id: &str, node: &Node) -> Result<()> {
        let settings = self.job_settings(name)?;
        let setup = self.setup(settings, node.lease.store())?;
        jobs::run(id, settings, &setup, node).instrument(tracing::info_span!("job", name, id)).await;
        Ok(())
    }

    /// `which` is an execution's id, or a job's name for its latest.
    pub async fn find_job(&self, which: &str) -> Result<JobExecution> {
        let store = self.store().await?;
        match store.job(which).await {
            Err(Error::Missing(_)) if self.config.jobs.contains_key(which) => {
                store.jobs(which, 1).await?.pop().ok_or_else(|| Error::Missing(format!("job `{which}` has never run")))
            }
            found => found,
        }
    }

    pub async fn job_report(&self, which: &str) -> Result<JobReport> {
        let (execution, store) = (self.find_job(which).await?, self.store().await?);
        let (tasks, skipped) = (store.tasks(&execution.id).await?, store.skipped(&execution.id, SKIPPED_SHOWN).await?);
        let steps = || tasks.iter().filter(|task| task.kind == TaskType::Step);
        Ok(JobReport {
            job_id: execution.job.clone(),
            job_ex_id: execution.id.clone(),
            code: execution.status as u8,
            err_msg: execution.note.clone(),
            done: steps().map(|step| step.done).sum(),
            errors: steps().map(|step| step.errors).sum(),
            execution,
            tasks,
            skipped,
        })
    }

    /// The report when it has ended, or when `patience` has.
    pub async fn await_job(&self, id: &str, patience: Duration) -> Result<JobReport> {
        let ending = async {
            while !self.find_job(id).await.is_ok_and(|job| job.has_ended()) {
                sleep(WATCH_EVERY / 2).await;
            }
        };
        tokio::time::timeout(patience, ending).await.ok();
        self.job_report(id).await
    }

    pub async fn stop_job(&self, which: &str, who: &str) -> Result<JobReport> {
        let (job, store) = (self.find_job(which).await?, self.store().await?);
        if job.has_ended() {
            return Err(Error::Conflict(format!("execution `{}` is not running", job.id)));
        }
        self.record_action(who, &format!("stop job {} {}", job.job, job.id)).await?;
        // Its node may turn out to be dead, which shows within a lease.
        for patience in [self.config.store.lease.0, WATCH_EVERY] {
            store.stop_job(&job).await?;
            self.await_job(&job.id, patience).await?;
        }
        if let Ok(settings) = self.job_settings(&job.job) {
            jobs::suspend_online(&job, settings, &self.setup(settings, &store)?).await?;
        }
        self.job_report(&job.id).await
    }

    pub async fn jobs(&self) -> Result<Vec<JobSummary>> {
        let (store, mut jobs) = (self.store().await?, Vec::new());
        for name in self.config.jobs.keys() {
            jobs.push(JobSummary {
                name: name.to_string(),
                executions: store.jobs(name.get_ref(), EXECUTIONS_SHOWN).await?,
            });
        }
        Ok(jobs)
    }
}

#[async_trait]
impl Host for App {
    fn database(&self, name: Option<&Located>) -> Result<&Database> {
        self.databases.or_store(name)
    }

    fn mapping(&self, name: &Located) -> Result<(&MappingSettings, Option<crate::xsd::Schema>)> {
        let settings = crate::config::find(&self.config.mappings, name, "mapping")?;
        Ok((settings, self.xsd(&settings.schema)?))
    }

    async fn service(&self, name: &Located) -> Result<Service> {
        self.service_without_receipts(name).await
    }

    async fn check_center_cut(&self, cc_id: &Located) -> Result<()> {
        self.center_cut(&self.store().await?, cc_id.get_ref()).await.map(drop).map_err(|error| error.at(cc_id))
    }

    async fn set_going(&self, execution: &Execution, node: &Node, again: bool) -> Result<()> {
        let store = node.lease.store();
        node.ask_for(execution);
        match store.execution(execution).await?.status {
            status if status == Status::Done || (status != Status::Ready && !again) => Ok(()),
            Status::Running | Status::Suspended => store.halt(execution, Halt::Operator, false).await.map(drop),
            status => self
                .begin(store, execution, status, Again { retry: true, remaining: true, resend_unknown: false }, None)
                .await
                .map(drop),
        }
    }

    fn locate(&self, error: Error) -> Error {
        self.file.locate(error)
    }
}
