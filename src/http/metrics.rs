//! `/metrics`. The figures are the store's, so every node gives the same.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::app::{App, RouteStatus};
use crate::error::{Error, Result};

type Reading = fn(&RouteStatus) -> i64;
type Labels = Vec<(&'static str, String)>;

fn add(registry: &mut Registry, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, i64)>) {
    let family = Family::<Labels, Gauge<i64, AtomicI64>>::default();
    for (labels, value) in values {
        // The library writes a label as it is.
        let escaped =
            |(name, text): (_, String)| (name, text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
        family.get_or_create(&labels.into_iter().map(escaped).collect()).set(value);
    }
    registry.register(name, help, family);
}

pub(super) async fn metrics(State(app): State<Arc<App>>) -> Result<impl IntoResponse> {
    let (status, jobs, mut registry) = (app.status().await?, app.jobs().await?, Registry::with_prefix("rowgate"));
    let of_routes: [(_, _, Reading); 8] = [
        ("records_done", "Delivered records in the ledger; a purge lowers it", |route| route.ledger.totals.done.count),
        ("records_pending", "Records that have yet to be delivered", |route| route.ledger.pending),
        ("records_failed", "Failed records that nobody has resolved", |route| route.ledger.failed),
        ("records_held", "Records behind a failed or waiting one", |route| route.ledger.held),
        ("oldest_pending_seconds", "The age of the oldest pending record", |route| route.oldest_seconds.unwrap_or(0)),
        ("source_outage", "1 while the source is out", |route| route.ledger.source_outage.is_some().into()),
        ("service_outage", "1 while the service is out", |route| route.ledger.service_outage.is_some().into()),
        ("route_stalled", "1 while the route counts against /health", |route| route.is_stalled.into()),
    ];
    for (name, help, value) in of_routes {
        add(
            &mut registry,
            name,
            help,
            status.routes.iter().map(|route| (vec![("route", route.name.clone())], value(route))),
        );
    }
    let executions = status.executions.iter().flat_map(|execution| {
        let counts = [
            ("done", execution.totals.done.count),
            ("failed", execution.totals.failed.count),
            ("pending", execution.totals.pending()),
        ];
        counts.map(|(state, count)| {
            (vec![("cc_id", execution.cc_id.clone()), ("exe_id", execution.id.clone()), ("state", state.into())], count)
        })
    });
    add(&mut registry, "execution_records", "Records of the executions that are running", executions);
    let strays = status.trigger_tables.iter().flat_map(|table| {
        let labels = |kind: &str| {
            vec![("database", table.database.clone()), ("table", table.table.clone()), ("kind", kind.into())]
        };
        table.survey.kinds().map(|(kind, strays)| (labels(kind), strays.rows as i64))
    });
    add(&mut registry, "trigger_rows", "Trigger rows that have not been taken", strays);
    let inbound_rows = status.inbound.iter().flat_map(|table| {
        [("waiting", &table.waiting), ("failed", &table.failed)].map(|(state, strays)| {
            let labels =
                vec![("database", table.database.clone()), ("table", table.table.clone()), ("state", state.into())];
            (labels, strays.rows as i64)
        })
    });
    add(&mut registry, "inbound_rows", "Inbound trigger rows that the ERP has not taken, or has refused", inbound_rows);
    let outages = status.execution_outages.iter().map(|outage| (vec![("execution", outage.execution.clone())], 1));
    add(&mut registry, "execution_outage", "1 while a running execution has an outage", outages);
    let latest =
        jobs.iter().filter_map(|job| Some((vec![("name", job.name.clone())], job.executions.first()?.status as i64)));
    add(&mut registry, "job_status", "The status code of each job's latest execution", latest);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map_err(Error::other)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
