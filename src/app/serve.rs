//! `serve`: runs the routes, and any center-cut that is started, as one node.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::App;
use super::node_id::{ProcessMarker, wait_for_node_id};
use super::routes::{self, Leg};
use crate::engine::{Attends, Backoff, Mode, Node, Route, Service};
use crate::sources::SourceSettings;
use crate::store::{Receipts, Store};
use crate::{Error, Result};

/// How long a route that a database keeps waiting may delay the start of the others.
const START_TIMEOUT: Duration = Duration::from_secs(10);

/// A route that has been set up as far as its databases allow.
struct PreparedRoute {
    /// `None` if it cannot run at all. One whose trigger table is at fault still delivers what it has captured.
    route: Option<Route>,
    /// A fault that a change in a database can mend.
    failure: Option<Error>,
}

impl PreparedRoute {
    fn from_failure(failure: Error) -> Self {
        Self { route: None, failure: Some(failure) }
    }
}

pub(super) fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into()
}

impl App {
    /// Returns whether work that was due is left. The node id defaults to the host's name.
    pub async fn serve(self: &Arc<Self>, node_id: Option<&str>, mode: Mode, stop: CancellationToken) -> Result<bool> {
        let (store, legs) = self.located(self.prepare_store()).await?;
        let (host, node_id) = (host_name(), node_id.map_or_else(host_name, String::from));
        wait_for_node_id(&store, &node_id, self.config.store.lease.0, mode == Mode::Serve).await?;
        let legs_by_route = Vec::from_iter(legs.chunk_by(|a, b| a.route == b.route));
        let prepared = self.located(self.prepare_routes(&store, &legs_by_route, mode)).await?;
        let schedules = self.schedules().map_err(|error| self.file.locate(error))?;
        let alert_service = self.located(self.alert_service()).await?;
        let node = self.start_node(&store, &node_id, mode, stop).await?;
        let _marker = ProcessMarker::create(node.lease.token());
        store.list_node(&node_id, &host, true).await?;
        let mut recoveries = Vec::new();
        for (legs, PreparedRoute { route, failure }) in legs_by_route.iter().zip(prepared) {
            match (route, failure) {
                (Some(route), _) => self.start_route(&node, legs, route),
                (None, failure) => {
                    recoveries.extend(failure.map(|failure| self.recover_route(&node, legs, failure, mode)))
                }
            }
        }
        tracing::info!(node = node_id, routes = legs_by_route.len(), "started");
        let has_broken_routes = !recoveries.is_empty();
        let beside = async {
            if mode == Mode::Serve {
                self.lease.get_or_init(|| node.lease.clone());
                tokio::join!(self.serve_jobs(&node, &schedules), self.monitor(&node, alert_service));
            }
            Ok(())
        };
        let recovering = async { Ok(join_all(recoveries).await) };
        let (left, ..) = tokio::try_join!(node.clone().run(self.clone(), Attends::All), beside, recovering)?;
        store.list_node(&node_id, &host, false).await.ok();
        Ok(left || has_broken_routes)
    }

    pub(super) async fn start_node(
        &self,
        store: &Store,
        id: &str,
        mode: Mode,
        stop: CancellationToken,
    ) -> Result<Arc<Node>> {
        if !(1..=128).contains(&id.len()) {
            return Err(Error::other("a node id takes 1 to 128 bytes"));
        }
        Node::start(store, id, self.config.store.lease.0, mode, stop).await
    }

    /// Checks what holds for all routes, and opens the store.
    async fn prepare_store(&self) -> Result<(Store, Vec<Leg<'_>>)> {
        let legs = self.legs()?;
        self.check_rivals().await?;
        self.check_former_store().await?;
        self.store_database().warm_up().await?;
        let store = self.store().await?;
        check_routes_have_no_hooks(&store, &legs).await?;
        Ok((store, legs))
    }

    /// Fails if the configuration is at fault, or if `serve --once` has no route that can run.
    async fn prepare_routes(
        &self,
        store: &Store,
        legs_by_route: &[&[Leg<'_>]],
        mode: Mode,
    ) -> Result<Vec<PreparedRoute>> {
        let mut preparations = Vec::new();
        for legs in legs_by_route {
            preparations.push(self.prepare_route_in_time(store, legs));
        }
        let mut prepared = join_all(preparations).await.into_iter().collect::<Result<Vec<_>>>()?;
        if mode == Mode::Once
            && prepared.iter().all(|route| route.failure.is_some())
            && let Some(failure) = prepared.first_mut().and_then(|route| route.failure.take())
        {
            return Err(failure);
        }
        for (legs, PreparedRoute { route, .. }) in legs_by_route.iter().zip(&prepared) {
            register_legs(store, legs, route.as_ref()).await?;
        }
        Ok(prepared)
    }

    async fn prepare_route_in_time(&self, store: &Store, legs: &[Leg<'_>]) -> Result<PreparedRoute> {
        timeout(START_TIMEOUT, self.prepare_route(store, legs)).await.unwrap_or_else(|_| {
            let reason = format!("a database has not answered within {START_TIMEOUT:?}; a table may be locked");
            Ok(PreparedRoute::from_failure(Error::other(reason)))
        })
    }

    /// The outer error is one that waiting cannot mend.
    async fn prepare_route(&self, store: &Store, legs: &[Leg<'_>]) -> Result<PreparedRoute> {
        let first = &legs[0];
        let mut route = match (self.source(&first.cc_id, first.settings).await, &first.settings.from) {
            (Ok(source), _) => Route { source, legs: vec![] },
            (Err(failure), SourceSettings::Procedure(_) | SourceSettings::Query(_)) => {
                return Ok(PreparedRoute::from_failure(failure));
            }
            (Err(error), _) => return Err(error),
        };
        for Leg { cc_id, settings, service, .. } in legs {
            let database = self.config.services.get(service).and_then(|settings| settings.kind.database());
            let database = database.map(|(name, _)| self.databases.get(name)).transpose()?;
            let work = match self.work_of(service, settings.rules()).await {
                Ok(work) => work,
                Err(failure) if database.is_some() || failure.kind().is_some() => {
                    return Ok(PreparedRoute::from_failure(failure));
                }
                Err(error) => return Err(error),
            };
            if settings.has_cursor()
                && let Service::Transactional(target) = &work.service
                && !target.database().is(self.store_database())
                && let Err(error) = Receipts::check_all_are_known(target.database(), store, cc_id).await
            {
                return if error.kind().is_some() { Ok(PreparedRoute::from_failure(error)) } else { Err(error) };
            }
            route.legs.push((cc_id.clone(), work));
        }
        match self.check_capture(store, first).await {
            Err(conflict @ Error::Conflict(_)) => Err(conflict),
            checked => Ok(PreparedRoute { route: Some(route), failure: checked.err() }),
        }
    }

    fn start_route(&self, node: &Arc<Node>, legs: &[Leg<'_>], route: Route) {
        self.open_door(&legs[0], &route, node);
        node.add_route(route);
    }

    /// Shows why the route cannot run, and tries to set it up until it can or the node stops.
    async fn recover_route(&self, node: &Arc<Node>, legs: &[Leg<'_>], mut failure: Error, mode: Mode) {
        let store = node.lease.store();
        let backoff = Backoff { most: legs[0].settings.rules().max_backoff, mode };
        for failure_count in 1.. {
            let reason = self.file.locate(failure).to_string();
            tracing::warn!(route = legs[0].route.get_ref(), reason, "cannot start");
            for leg in legs {
                store.show_route_failure(&leg.cc_id, Some(&reason)).await.ok();
            }
            let Some(pause) = backoff.after(failure_count).filter(|_| mode == Mode::Serve) else { return };
            let attempt = async {
                sleep(pause).await;
                let PreparedRoute { route, failure } = self.prepare_route(store, legs).await?;
                let route = route.ok_or_else(|| failure.expect("a route that is absent has failed"))?;
                register_legs(store, legs, Some(&route)).await?;
                for leg in legs {
                    store.show_route_failure(&leg.cc_id, None).await?;
                }
                Ok(route)
            };
            match node.stop.run_until_cancelled(attempt).await {
                Some(Ok(route)) => return self.start_route(node, legs, route),
                Some(Err(error)) => failure = error,
                None => return,
            }
        }
    }

    /// Fails if a route from a trigger table would not see all its rows, or would share them with another store.
    pub(super) async fn check_capture(&self, store: &Store, first: &Leg<'_>) -> Result<()> {
        let Some(wired) = self.wire()?.iter().find(|wired| wired.name == *first.route) else { return Ok(()) };
        wired.source.check_unfiltered().await?;
        wired.source.reserve(&store.get_ledger_id(&first.cc_id)).await
    }
}

/// Gives each of a route's legs its ledger. `route` is `None` if it could not be set up.
async fn register_legs(store: &Store, legs: &[Leg<'_>], route: Option<&Route>) -> Result<()> {
    check_first_service(store, &legs[0]).await?;
    for (index, Leg { cc_id, settings, service, .. }) in legs.iter().enumerate() {
        let mut tuning = settings.tuning(service)?;
        if settings.is_polled_without_key() && route.is_some_and(|route| route.legs[index].1.key.is_none()) {
            // Nothing tells which rows are about the same thing, so all keep the order of the result.
            tuning.concurrency.get_or_insert(1);
        }
        store.register(cc_id, &tuning, true).await?;
    }
    Ok(())
}

pub(super) async fn check_routes_have_no_hooks(store: &Store, legs: &[Leg<'_>]) -> Result<()> {
    let center_cuts = store.center_cuts().await?;
    match legs.iter().find(|leg| center_cuts.get(&leg.cc_id).is_some_and(|main| main.hooks.is_some())) {
        Some(leg) => {
            let message = format!("a route runs no hooks; clear HANDLER_CLASS of {} in PO_CC_MAIN", leg.cc_id);
            Err(Error::setting(leg.route, message))
        }
        None => Ok(()),
    }
}

/// The first service has the route's own ledger. One that moves there would get another's records, and strand its own.
async fn check_first_service(store: &Store, first: &Leg<'_>) -> Result<()> {
    let (known, former) = (store.center_cuts().await?, routes::further_cc_id(&first.cc_id, &first.service));
    if known.contains_key(&former)
        && known.get(&first.cc_id).is_some_and(|main| main.service.as_ref() != Some(first.service.get_ref()))
    {
        for cc_id in [&first.cc_id, &former] {
            if !store.report(cc_id).await?.is_all_done() {
                return Err(Error::setting(
                    &first.service,
                    format!("`{}` cannot move to the front while {cc_id} has unresolved records", first.service),
                ));
            }
        }
    }
    Ok(())
}
