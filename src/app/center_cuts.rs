//! The `cc` operations, but for `load`.

use std::sync::Arc;
use std::time::Duration;

use crate::setting::Spanned;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::App;
use super::serve::host_name;
use crate::engine::Attends;
use crate::engine::{Mode, Registry};
use crate::record::{Execution, Fingerprint, Status};
use crate::store::{CenterCut, ExecutionDetails, ExecutionReport, Halt, Phase, Start, Store, Tuning};
use crate::{Error, Result};

const WATCH_EVERY: Duration = Duration::from_millis(50);

/// An execution as a user names it.
#[derive(Debug, Clone, clap::Args, Deserialize, JsonSchema)]
pub struct ExecutionName {
    pub cc_id: String,
    pub exe_id: String,
    /// CC_DATE, where the ids are used on several dates
    #[arg(long, value_name = "YYYYMMDD")]
    pub date: Option<String>,
}

/// What to run of an execution that has ended.
#[derive(Debug, Clone, Copy, Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Again {
    /// Run the failed and held records of an execution that has ended
    #[arg(long)]
    pub retry: bool,
    /// Also run all that a terminate has left
    #[arg(long, requires = "retry")]
    pub remaining: bool,
    /// Under at_most_once, also send the records whose outcome is unknown
    #[arg(long, requires = "retry")]
    pub resend_unknown: bool,
}

/// An execution, or all of a route or center-cut.
#[derive(Debug, Clone, clap::Args, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Steering {
    pub cc_id: String,
    /// Left out, CONCURRENT_NUM is changed
    pub exe_id: Option<String>,
    /// CC_DATE, where the ids are used on several dates
    #[arg(long, value_name = "YYYYMMDD", requires = "exe_id")]
    pub date: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Order {
    Suspend,
    Resume,
    Terminate,
}

impl App {
    /// Starts an execution for serving nodes to take.
    pub async fn start(&self, name: &ExecutionName, again: Again, who: &str) -> Result<ExecutionDetails> {
        let store = self.store().await?;
        let (execution, status) = find(&store, name).await?;
        self.record_action(who, &format!("{} {execution}", if again.retry { "retry" } else { "start" })).await?;
        self.begin(&store, &execution, status, again, None).await?;
        store.execution_details(&execution).await
    }

    /// Starts or continues an execution as a node of its own, and tells `progress` of it until it ends.
    /// It sits out an operator's suspend, since it may be the only node to go on afterwards.
    pub async fn run(
        self: &Arc<Self>,
        name: &ExecutionName,
        again: Again,
        node_id: Option<&str>,
        who: &str,
        stop: CancellationToken,
        mut progress: impl FnMut(&ExecutionReport),
    ) -> Result<ExecutionDetails> {
        let store = self.store().await?;
        let (execution, status) = find(&store, name).await?;
        self.record_action(who, &format!("{} {execution}", if again.retry { "retry" } else { "run" })).await?;
        // The same on every run, so that one after a crash goes on at once.
        let own_id = format!("{:.100}-{:.8}", host_name(), Fingerprint::of(&[&execution.to_string()]).to_string());
        let node_id = node_id.unwrap_or(&own_id);
        let main = if matches!(status, Status::Running | Status::Suspended) {
            let (main, tuning) = self.center_cut(&store, &execution.cc_id).await?;
            self.work(&main).await?;
            // An operator may have throttled it.
            store.register(&execution.cc_id, &Tuning { concurrency: None, ..tuning }, false).await?;
            store.ask_node(&execution, node_id).await?;
            store.halt(&execution, Halt::Operator, false).await?;
            main
        } else {
            self.begin(&store, &execution, status, again, Some(node_id)).await?
        };
        let (node, gives_up) =
            (self.start_node(&store, node_id, Mode::Serve, stop.clone()).await?, main.concurrency == 0);
        let watching = async {
            loop {
                if let Ok(report) = store.execution(&execution).await {
                    progress(&report);
                    match (report.status, report.suspended_by) {
                        (Status::Running, _) => {}
                        (Status::Suspended, Some(cause)) if cause != Halt::Errors && !gives_up => {}
                        _ => stop.cancel(),
                    }
                }
                sleep(WATCH_EVERY).await;
            }
        };
        node.ask_for(&execution);
        tokio::select! {
            ran = node.run(self.clone(), Attends::AskedFor) => ran?,
            never = watching => never,
        };
        store.execution_details(&execution).await
    }

    pub(super) async fn begin(
        &self,
        store: &Store,
        execution: &Execution,
        status: Status,
        again: Again,
        asked_node: Option<&str>,
    ) -> Result<CenterCut> {
        let (main, tuning) = self.center_cut(store, &execution.cc_id).await?;
        let why = match (status, again) {
            _ if main.concurrency < 0 => "cannot start while CONCURRENT_NUM is below 0",
            (Status::Ready, _)
            | (Status::Failed, Again { retry: true, .. })
            | (Status::Terminated, Again { remaining: true, .. }) => "",
            (Status::Running | Status::Suspended, _) => "has been started already; `rowgate cc run` continues it",
            (Status::Done, _) => "is done; an execution id can be used only once",
            (Status::Failed, _) => "has ended; --retry runs the records that are not done",
            (Status::Terminated, _) => "was terminated; --retry --remaining runs all the records that are not done",
        };
        if !why.is_empty() {
            return Err(Error::other(format!("{execution} {why}")));
        }
        let phase = if self.work(&main).await?.hooks.before.is_some() { Phase::Before } else { Phase::Work };
        if again.resend_unknown {
            store.cancel_calls(execution).await?;
        }
        store
            .start(
                execution,
                Start {
                    tuning: &tuning,
                    chunk_size: main.chunk_size,
                    retry: status != Status::Ready,
                    phase,
                    asked_node,
                },
            )
            .await?;
        Ok(main)
    }

    /// Its row in PO_CC_MAIN as the configuration would make it, and what that says. Nothing is written.
    pub(super) async fn center_cut(&self, store: &Store, cc_id: &str) -> Result<(CenterCut, Tuning)> {
        if !(1..=20).contains(&cc_id.chars().count()) {
            return Err(Error::other("a CC_ID takes 1 to 20 characters"));
        }
        let tuning = self.center_cut_settings(cc_id).map(|settings| settings.tuning()).transpose();
        let tuning = tuning.map_err(|error| self.file.locate(error))?.unwrap_or_default();
        match tuning.applied(cc_id, store.center_cuts().await?.remove(cc_id)) {
            Some(main) if main.is_route => Err(Error::other(format!("{cc_id} is a route, which `rowgate serve` runs"))),
            Some(main) => Ok((main, tuning)),
            None => Err(Error::other(format!(
                "PO_CC_MAIN has no row for {cc_id}; insert one, or name its `service` in [center_cuts.{cc_id}]"
            ))),
        }
    }

    pub async fn execution(&self, name: &ExecutionName) -> Result<ExecutionDetails> {
        let store = self.store().await?;
        store.execution_details(&find(&store, name).await?.0).await
    }

    pub async fn executions(&self, cc_id: Option<&str>) -> Result<Vec<ExecutionReport>> {
        self.store().await?.executions(cc_id).await
    }

    pub async fn latest_executions(&self, cc_id: Option<&str>, limit: usize) -> Result<Vec<ExecutionReport>> {
        self.store().await?.latest_executions(cc_id, limit).await
    }

    /// Reports on the execution, if one is named.
    pub async fn steer(
        &self,
        order: Order,
        Steering { cc_id, exe_id, date }: &Steering,
        who: &str,
    ) -> Result<Option<ExecutionDetails>> {
        let verb = format!("{order:?}").to_lowercase();
        self.record_action(who, format!("{verb} {cc_id} {}", exe_id.as_deref().unwrap_or_default()).trim_end()).await?;
        match exe_id.clone() {
            Some(exe_id) => {
                self.order(order, &ExecutionName { cc_id: cc_id.clone(), exe_id, date: date.clone() }).await.map(Some)
            }
            None => {
                let Ok(legs) = self.legs_named(cc_id) else {
                    let configured = self.center_cut_settings(cc_id).and_then(|settings| settings.concurrency.as_ref());
                    return self.order_all(order, cc_id, configured).await.map(|()| None);
                };
                for leg in legs {
                    self.order_all(order, &leg.cc_id, leg.settings.concurrency.as_ref()).await?;
                }
                Ok(None)
            }
        }
    }

    /// Suspends, resumes or terminates one execution, and waits a little for calls in flight to end.
    async fn order(&self, order: Order, name: &ExecutionName) -> Result<ExecutionDetails> {
        let store = self.store().await?;
        let (execution, _) = find(&store, name).await?;
        if order == Order::Resume
            && store.center_cuts().await?.get(&name.cc_id).is_some_and(|main| main.concurrency == 0)
        {
            return Err(Error::other(format!("CONCURRENT_NUM of {} is 0; raise it in PO_CC_MAIN", name.cc_id)));
        }
        let runs = match order {
            Order::Terminate => store.terminate(&execution).await?,
            _ => store.halt(&execution, Halt::Operator, order == Order::Suspend).await?,
        };
        if !runs {
            return Err(Error::other(format!("{execution} is not running")));
        }
        let deadline = Instant::now() + self.config.store.lease.0;
        while order != Order::Resume
            && Instant::now() < deadline
            && store.shares(&execution).await?.iter().any(|share| share.is_live && share.slots > 0)
        {
            sleep(WATCH_EVERY).await;
        }
        store.execution_details(&execution).await
    }

    /// Suspends or resumes a route, or every execution of a center-cut, through CONCURRENT_NUM.
    async fn order_all(&self, order: Order, cc_id: &str, configured: Option<&Spanned<i64>>) -> Result<()> {
        let store = self.store().await?;
        let main = store
            .center_cuts()
            .await?
            .remove(cc_id)
            .ok_or_else(|| Error::Missing(format!("PO_CC_MAIN has no row for {cc_id}")))?;
        match order {
            Order::Terminate => Err(Error::Request("name the execution to terminate".into())),
            Order::Suspend => store.suspend_all(cc_id).await,
            Order::Resume if main.concurrency > 0 => Ok(()),
            Order::Resume => match store.resume_all(cc_id, configured.map(|number| *number.get_ref())).await? {
                true => Ok(()),
                false => {
                    Err(Error::other(format!("CONCURRENT_NUM of {cc_id} was lowered by SQL; raise it in PO_CC_MAIN")))
                }
            },
        }
    }
}

async fn find(store: &Store, name: &ExecutionName) -> Result<(Execution, Status)> {
    store.find_execution(&name.cc_id, &name.exe_id, name.date.as_deref()).await
}
