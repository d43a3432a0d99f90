//! A node: one process that holds a lease, and takes the work that it can claim.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span};

use super::backoff::Backoff;
use super::shift::Audience;
use super::tenure::{Tenure, Term, heartbeat};
use super::{Registry, Route, Work, execution, route};
use crate::record::Execution;
use crate::store::{CenterCut, Halt, Lease, Ownership, Running, Store};
use crate::{Error, Result};

/// How often the store is asked for new executions and for an operator's changes.
const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Until it is stopped.
    Serve,
    /// Until what is due has been done.
    Once,
}

pub struct Node {
    pub lease: Lease,
    pub(super) mode: Mode,
    pub stop: CancellationToken,
    pub(super) outlook: watch::Sender<Arc<Outlook>>,
    /// Has the node look again now.
    pub(super) nudge: Notify,
    terms: watch::Sender<Term>,
    /// The executions that a node which does not serve has been told to attend.
    asked_for: Mutex<HashSet<Execution>>,
    /// Of each route that it serves now, by CC_ID.
    audiences: Mutex<HashMap<String, Audience>>,
    /// Routes that it has been given and has yet to start.
    new_routes: Mutex<Vec<Route>>,
}

/// Which executions a node works on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Attends {
    All,
    AskedFor,
}

/// What the store said at the last look. One look serves all routes and executions.
#[derive(Default)]
pub(super) struct Outlook {
    pub center_cuts: HashMap<String, CenterCut>,
    pub running: Vec<Running>,
    pub ownerships: Vec<Ownership>,
}

impl Node {
    pub async fn start(
        store: &Store,
        id: &str,
        lease: Duration,
        mode: Mode,
        stop: CancellationToken,
    ) -> Result<Arc<Self>> {
        let asked = Instant::now();
        let lease = store.lease(id, lease).await?;
        let (terms, (outlook, nudge, asked_for, audiences)) =
            (watch::Sender::new(Term::first(&lease, asked)), Default::default());
        Ok(Arc::new(Self {
            lease,
            mode,
            stop,
            outlook,
            nudge,
            terms,
            asked_for,
            audiences,
            new_routes: Mutex::default(),
        }))
    }

    /// Has the node serve `route`, from now on or once it runs.
    pub fn add_route(&self, route: Route) {
        self.lock_new_routes().push(route);
        self.nudge.notify_one();
    }

    fn lock_new_routes(&self) -> MutexGuard<'_, Vec<Route>> {
        self.new_routes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn ask_for(&self, execution: &Execution) {
        self.asked_for.lock().unwrap_or_else(PoisonError::into_inner).insert(execution.clone());
        self.nudge.notify_one();
    }

    /// Empty if the route is served elsewhere. Ask before appending: a later shift may begin past those records.
    pub fn audience(&self, cc_id: &str) -> Audience {
        self.audiences().get(cc_id).cloned().unwrap_or_default()
    }

    pub(super) fn audiences(&self) -> MutexGuard<'_, HashMap<String, Audience>> {
        self.audiences.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_asked_for(&self, execution: &Execution) -> bool {
        self.asked_for.lock().unwrap_or_else(PoisonError::into_inner).contains(execution)
    }

    /// Serves the routes, and the executions that it `attends`.
    /// Returns whether it had to leave work that was due.
    pub async fn run(self: Arc<Self>, registry: Arc<dyn Registry>, attends: Attends) -> Result<bool> {
        let left = self.beating(self.supervise(registry, attends)).await;
        self.lease.end().await.unwrap_or_else(|error| tracing::warn!(%error, "the lease is left to expire"));
        left
    }

    /// Keeps the lease alive during `work`.
    pub async fn beating<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            result = work => result,
            replaced = heartbeat(&self.lease, &self.terms) => Err(replaced),
        }
    }

    async fn supervise(self: &Arc<Self>, registry: Arc<dyn Registry>, attends: Attends) -> Result<bool> {
        let mut ours: HashSet<_> = self.lock_new_routes().iter().map(|route| route.cc_id().clone()).collect();
        let (mut tasks, mut attended, mut left) = (JoinSet::new(), HashSet::new(), false);
        match self.look(&ours).await {
            // It looks again in a moment.
            Err(error) if self.mode == Mode::Serve => tracing::warn!(%error, "cannot read the store"),
            looked => looked?,
        }
        loop {
            for route in std::mem::take(&mut *self.lock_new_routes()) {
                ours.insert(route.cc_id().clone());
                let (node, span) = (self.clone(), info_span!("route", id = route.cc_id()));
                tasks.spawn(async move { (route::serve(&node, &route).await, None) }.instrument(span));
            }
            let outlook = self.outlook.borrow().clone();
            for Running { execution, .. } in &outlook.running {
                if (attends == Attends::All || self.is_asked_for(execution))
                    && !self.stop.is_cancelled()
                    && attended.insert(execution.clone())
                {
                    let (node, registry, execution, span) =
                        (self.clone(), registry.clone(), execution.clone(), info_span!("execution", id = %execution));
                    tasks.spawn(
                        async move { (execution::attend(&node, &*registry, &execution).await, Some(execution)) }
                            .instrument(span),
                    );
                }
            }
            if tasks.is_empty() && (self.mode == Mode::Once || self.stop.is_cancelled()) {
                return Ok(left);
            }
            tokio::select! {
                Some(ended) = tasks.join_next() => {
                    let (has_left, execution) = ended.map_err(Error::other)?;
                    left |= has_left;
                    // A retry may start it again.
                    execution.filter(|_| self.mode == Mode::Serve).map(|execution| attended.remove(&execution));
                    // A route's last record may have started an execution.
                    if self.mode == Mode::Serve || self.stop.is_cancelled() {
                        continue;
                    }
                }
                () = self.stop.cancelled(), if tasks.is_empty() => continue,
                () = self.nudge.notified() => {}
                () = sleep(LOOK_EVERY) => {}
            }
            if let Some(Err(error)) = self.stop.run_until_cancelled(self.look(&ours)).await {
                tracing::debug!(%error, "cannot look for work");
            }
        }
    }

    async fn look(&self, routes: &HashSet<String>) -> Result<()> {
        let store = self.lease.store();
        let (center_cuts, mut running) = (store.center_cuts().await?, store.running().await?);
        let mut changed = false;
        for Running { execution, halt, .. } in &running {
            changed |= match (center_cuts.get(&execution.cc_id).map(|center_cut| center_cut.concurrency), halt) {
                (Some(..0), _) => store.terminate(execution).await?,
                (Some(0), None) => store.halt(execution, Halt::Concurrency, true).await?,
                (Some(1..), Some(Halt::Concurrency)) => store.halt(execution, Halt::Concurrency, false).await?,
                _ => false,
            };
        }
        if changed {
            running = store.running().await?;
        }
        let ownerships = if routes.is_empty() { vec![] } else { store.ownerships().await? };
        if let Some(cc_id) =
            route::to_ask_for(&ownerships, routes, self.lease.token()).filter(|_| self.mode == Mode::Serve)
        {
            self.lease.ask_for_route(cc_id).await?;
        }
        self.outlook.send_replace(Arc::new(Outlook { center_cuts, running, ownerships }));
        Ok(())
    }

    pub(super) fn tenure(&self) -> Tenure {
        Tenure::begin(&self.terms)
    }

    pub(super) fn backoff(&self, work: &Work) -> Backoff {
        Backoff { most: work.rules.max_backoff, mode: self.mode }
    }

    /// Returns false if the node stops first, or if there is no `pause` because `--once` gives up.
    pub(super) async fn pause(&self, pause: Option<Duration>) -> bool {
        match pause {
            Some(pause) => self.stop.run_until_cancelled(sleep(pause)).await.is_some(),
            None => false,
        }
    }
}
