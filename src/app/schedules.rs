//! What a serving node does about time: fires schedules, and takes the jobs that have no node.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use tokio::task::JoinSet;

use super::{Again, App};
use crate::engine::Node;
use crate::error::{Error, Result};
use crate::record::Status;
use crate::schedule::{Decision, Schedule};
use crate::store::{Store, Timer};

const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Debug, Serialize, JsonSchema)]
pub struct ScheduleReport {
    pub name: String,
    /// Its job or center-cut.
    pub starts: String,
    pub when: String,
    /// In milliseconds since 1970. None until a node has served it.
    pub next: Option<i64>,
}

/// Each with the id of its timer.
pub(super) type Schedules = Vec<(String, Schedule)>;

impl App {
    pub(super) fn schedules(&self) -> Result<Schedules> {
        let schedule = |(name, settings): (_, &crate::schedule::ScheduleSettings)| {
            settings
                .job
                .iter()
                .try_for_each(|job| self.job_settings(job.get_ref()).map(drop).map_err(|error| error.at(job)))?;
            Schedule::new(name, settings).map(|schedule| (format!("schedule {name}"), schedule))
        };
        self.config.schedules.iter().map(schedule).collect()
    }

    pub async fn schedule_reports(&self) -> Result<Vec<ScheduleReport>> {
        let (schedules, timers) =
            (self.schedules().map_err(|error| self.file.locate(error))?, self.store().await?.timers().await?);
        let report = |(name, (id, schedule)): (&crate::setting::Located, (String, Schedule))| ScheduleReport {
            name: name.to_string(),
            starts: schedule
                .settings
                .job
                .iter()
                .chain(&schedule.settings.center_cut)
                .map(ToString::to_string)
                .collect(),
            when: schedule.spelt(),
            next: timers.get(&id).filter(|timer| timer.spec == schedule.spec()).map(|timer| timer.due_at),
        };
        Ok(self.config.schedules.keys().zip(schedules).map(report).collect())
    }

    /// Until the node stops, and its jobs have left off.
    pub(super) async fn serve_jobs(self: &Arc<Self>, node: &Arc<Node>, schedules: &Schedules) {
        let (store, mut running, mut ours) = (node.lease.store(), JoinSet::new(), HashSet::new());
        while !(self.config.jobs.is_empty() && schedules.is_empty() || node.stop.is_cancelled()) {
            while let Some(Ok(id)) = running.try_join_next() {
                ours.remove(&id);
            }
            let looking = async { self.fire_due(store, schedules).await.and(store.open_jobs().await) };
            let open = node
                .stop
                .run_until_cancelled(looking)
                .await
                .and_then(|open| open.inspect_err(|error| tracing::debug!(%error, "cannot look for jobs")).ok());
            for job in open.unwrap_or_default() {
                let is_free = job.node.is_none_or(|owner| owner == node.lease.node_id);
                if is_free && self.config.jobs.contains_key(job.job.as_str()) && ours.insert(job.id.clone()) {
                    let (app, node) = (self.clone(), node.clone());
                    running.spawn(async move {
                        app.attend_job(&job.job, &job.id, &node)
                            .await
                            .unwrap_or_else(|error| tracing::warn!(%error, "cannot run a job"));
                        job.id
                    });
                }
            }
            node.stop.run_until_cancelled(tokio::time::sleep(LOOK_EVERY)).await;
        }
        while running.join_next().await.is_some() {}
    }

    async fn fire_due(&self, store: &Store, schedules: &Schedules) -> Result<()> {
        if schedules.is_empty() {
            return Ok(());
        }
        let (timers, now) = (store.timers().await?, store.now().await?);
        for (id, schedule) in schedules {
            let is_current =
                |timer: Timer| timer.spec == schedule.spec() && !schedule.is_due_too_late(timer.due_at, now);
            let fired = match timers.get(id).copied() {
                Some(timer) if is_current(timer) && now < timer.due_at => continue,
                Some(timer) if is_current(timer) => self.fire(store, id, schedule, timer, now).await,
                other => match store
                    .move_timer(id, other, Timer { spec: schedule.spec(), due_at: schedule.first(now) })
                    .await?
                {
                    Some(transaction) => transaction.commit("schedule").await,
                    None => continue,
                },
            };
            fired.unwrap_or_else(|error| tracing::warn!(%error, id, "cannot fire"));
        }
        Ok(())
    }

    /// A job's execution is made in the transaction that moves the timer, so each firing has exactly one.
    async fn fire(&self, store: &Store, id: &str, schedule: &Schedule, timer: Timer, now: i64) -> Result<()> {
        let (next, fires) = match schedule.decide(timer.due_at, now, self.idle_since(store, schedule, now).await?) {
            Decision::Wait => return Ok(()),
            Decision::Pass { next } => (next, false),
            Decision::Fire { next } => (next, true),
        };
        if let Some(cc_id) = schedule.settings.center_cut.as_ref().filter(|_| fires) {
            self.start_ready(store, cc_id.get_ref()).await?;
        }
        let mut job = None;
        if let Some(name) = schedule.settings.job.as_ref().filter(|_| fires) {
            let parameters = schedule.parameters(timer.due_at).map_err(Error::other)?;
            let new = self.new_job(name.get_ref(), None, parameters, schedule.get_date(timer.due_at))?;
            job = Some((store.last_job(&new.name, &new.parameters).await?, new));
        }
        let Some(mut transaction) = store.move_timer(id, Some(timer), Timer { due_at: next, ..timer }).await? else {
            return Ok(());
        };
        match job {
            Some((_, new))
                if !schedule.allows_overlap()
                    && self.checks_duplicates(&new.name)?
                    && store.has_twin(&mut transaction, &new).await? => {}
            Some((Some(last), _)) if last.status == Status::Terminated => {
                tracing::warn!(id, execution = last.id, "skipping the firing until the stopped execution is restarted");
            }
            // Starting over would write again what it has committed.
            Some((Some(last), _)) if last.has_ended() && last.status != Status::Done => {
                _ = store.reopen_job(&mut transaction, &last, None).await?
            }
            Some((_, new)) => store.add_job(&mut transaction, &new, None).await?,
            None => {}
        }
        tracing::debug!(id, fires, "due");
        transaction.commit("firing").await
    }

    async fn idle_since(&self, store: &Store, schedule: &Schedule, now: i64) -> Result<Option<i64>> {
        if let Some(cc_id) = &schedule.settings.center_cut {
            return Ok(store
                .running()
                .await?
                .iter()
                .all(|running| running.execution.cc_id != *cc_id.get_ref())
                .then_some(now));
        }
        let name = schedule.settings.job.as_ref().map_or("", |job| job.get_ref());
        let is_idle = store.open_jobs().await?.iter().all(|job| job.job != name);
        Ok(store.jobs(name, 1).await?.pop().and_then(|last| last.ended_at).or(Some(0)).filter(|_| is_idle))
    }

    /// Only one node's start of an execution gets through.
    async fn start_ready(&self, store: &Store, cc_id: &str) -> Result<()> {
        for ready in
            store.executions(Some(cc_id)).await?.into_iter().rev().filter(|report| report.status == Status::Ready)
        {
            let execution = ready.execution();
            match self.begin(store, &execution, Status::Ready, Again::default(), None).await {
                Err(error @ Error::Database { .. }) => return Err(error),
                Err(error) => tracing::warn!(%error, %execution, "not started"),
                Ok(_) => tracing::info!(%execution, "started on schedule"),
            }
        }
        Ok(())
    }
}
