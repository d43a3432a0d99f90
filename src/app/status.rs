//! `status`: the ledger of each route, and what is left in each trigger table.

use schemars::JsonSchema;
use serde::Serialize;

use super::routes::{self, Leg, PlannedRoutes, Shared};
use super::{App, InboundStatus, stranded};
use crate::Result;
use crate::store::{ExecutionOutage, ExecutionReport, RouteReport, Sample};
use crate::trigger_table::Survey;

#[derive(Debug, Serialize, JsonSchema)]
pub struct StatusReport {
    pub routes: Vec<RouteStatus>,
    /// Executions of center-cuts that are running or suspended.
    pub executions: Vec<ExecutionReport>,
    /// Why any of them do not move.
    pub execution_outages: Vec<ExecutionOutage>,
    pub trigger_tables: Vec<TriggerTableStatus>,
    /// Trigger rows in the direction I.
    pub inbound: Vec<InboundStatus>,
    /// Sources that could not be looked at, and why.
    pub unreachable: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct RouteStatus {
    pub name: String,
    pub cc_id: String,
    /// Records done in a second, over the last minute.
    pub rate: f64,
    /// The age of the oldest pending record.
    pub oldest_seconds: Option<i64>,
    /// It is not suspended, and has no node, or an outage.
    pub is_stalled: bool,
    #[serde(flatten)]
    pub ledger: RouteReport,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct TriggerTableStatus {
    pub database: String,
    pub table: String,
    #[serde(flatten)]
    pub survey: Survey,
}

impl StatusReport {
    /// Whether every record is delivered, or has been superseded.
    pub fn is_all_done(&self) -> bool {
        self.executions.is_empty() && self.routes.iter().all(|route| route.ledger.is_all_done())
    }
}

impl App {
    pub async fn status(&self) -> Result<StatusReport> {
        self.located(self.try_status()).await
    }

    pub async fn samples(&self) -> Result<Vec<Sample>> {
        self.store().await?.samples().await
    }

    pub async fn stalled_routes(&self) -> Result<Vec<String>> {
        let (legs, store) = (self.legs()?, self.store().await?);
        let flowing = store.flowing_routes().await?;
        Ok(legs.into_iter().filter(|leg| !flowing.contains(&leg.cc_id)).map(|leg| leg.name).collect())
    }

    pub async fn list_stalled_executions(&self) -> Result<Vec<String>> {
        let outages = self.store().await?.list_execution_outages().await?;
        Ok(outages.into_iter().map(|outage| outage.execution).collect())
    }

    pub(super) async fn route_statuses(&self) -> Result<Vec<RouteStatus>> {
        let (legs, store) = (self.legs()?, &self.store().await?);
        let (rates, flowing, now) = (store.rates().await?, store.flowing_routes().await?, store.now().await?);
        let (mut ledgers, mut routes) = (Vec::new(), Vec::new());
        for Leg { name, cc_id, .. } in legs {
            ledgers.push((name, store.report(&cc_id).await?, cc_id));
        }
        for (cc_id, ledger) in self.stranded().await? {
            ledgers.push((
                cc_id.clone(),
                RouteReport { service_outage: Some(stranded::REMEDY.into()), ..ledger },
                cc_id,
            ));
        }
        for (name, ledger, cc_id) in ledgers {
            let rate = rates.get(&cc_id).copied().unwrap_or(0.0);
            let oldest_seconds = ledger.oldest_at.map(|oldest| (now - oldest).max(0) / 1000);
            routes.push(RouteStatus {
                name,
                rate,
                oldest_seconds,
                is_stalled: !flowing.contains(&cc_id),
                cc_id,
                ledger,
            });
        }
        Ok(routes)
    }

    async fn try_status(&self) -> Result<StatusReport> {
        let (routes, wired, store) = (self.route_statuses().await?, self.wire()?, self.store().await?);
        let mut executions = Vec::new();
        for running in store.running().await? {
            executions.push(store.execution(&running.execution).await?);
        }
        let execution_outages = store.list_execution_outages().await?;
        // The ledger matters most just when an ERP is down or has changed, so that must not fail the report.
        let (mut unreachable, mut trigger_tables) = (Vec::new(), Vec::new());
        let (inbound, planned) = tokio::join!(self.survey_inbound(&mut unreachable), routes::plan_routes(wired));
        let PlannedRoutes { tables, mut failures } = planned?;
        for shared in tables {
            let database = shared.routes[0].0.source.database();
            match routes::within_report_timeout(database.name(), survey(shared)).await {
                Ok(status) => trigger_tables.push(status),
                Err(error) => failures.push(error),
            }
        }
        unreachable.extend(failures.into_iter().map(|error| self.file.locate(error).to_string()));
        unreachable.sort();
        unreachable.dedup();
        Ok(StatusReport { routes, executions, execution_outages, trigger_tables, inbound, unreachable })
    }
}

async fn survey(Shared { routes }: Shared<'_>) -> Result<TriggerTableStatus> {
    let mapped: Vec<_> = routes.iter().map(|(_, plan)| plan.mapping.root.table.name.clone()).collect();
    let (database, table) = (routes[0].0.source.database(), &routes[0].1.table);
    let survey = table.survey(&mut database.reader().await?, &mapped).await?;
    Ok(TriggerTableStatus { database: database.name().into(), table: table.name.name.as_str().into(), survey })
}
