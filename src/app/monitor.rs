//! What one of the serving nodes does now and then: takes samples, raises alerts, and purges.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::{App, InboundStatus};
use crate::config::AlertSettings;
use crate::engine::{Node, Service};
use crate::error::{Error, Result};
use crate::record::{Execution, Record, RecordId, Status, random_token};
use crate::setting::Period;
use crate::sql::Transaction;
use crate::store::{ExecutionOutage, Store, Timer};

const SAMPLE_EVERY: Duration = Duration::from_secs(5);
const PURGE_EVERY: Duration = Duration::from_secs(3600);
/// The least time between two alerts about new failures of one route.
const QUIET: i64 = 60_000;

const DEFAULT_OUTAGE_DELAY: Period = Period(Duration::from_secs(60));
/// How often alerts look at the inbound rows in the ERP.
const INBOUND_SURVEY_INTERVAL: Duration = Duration::from_secs(10);
/// Created may be in any time zone.
const MAX_ZONE_OFFSET: Duration = Duration::from_hours(14);

/// The latest survey of inbound rows, and when it was made.
type InboundCache = tokio::sync::Mutex<Option<(Instant, Vec<InboundStatus>)>>;

/// Something that an operator should know of.
struct Trouble {
    message: String,
    /// How long it must last to be told.
    delay: Duration,
    /// Rises when there is news of it. Never 0.
    news: i64,
}

/// Begins a transaction that moves the timer, if it is this node's turn. Returns the time too.
async fn turn(store: &Store, id: &str, every: Duration) -> Result<Option<(Transaction, i64)>> {
    let (timer, now, every) = (store.timers().await?.remove(id), store.now().await?, every.as_millis() as i64);
    // The clock may have been set back.
    if timer.is_some_and(|timer| (now + 1..=now + every).contains(&timer.due_at)) {
        return Ok(None);
    }
    Ok(store.move_timer(id, timer, Timer { spec: 0, due_at: now + every }).await?.map(|transaction| (transaction, now)))
}

async fn repeat(node: &Node, every: Duration, what: &str, work: impl AsyncFn() -> Result<()>) {
    while let Some(done) = node.stop.run_until_cancelled(work()).await {
        done.unwrap_or_else(|error| tracing::warn!(%error, "cannot {what}"));
        node.stop.run_until_cancelled(tokio::time::sleep(every)).await;
    }
}

impl App {
    pub(super) async fn alert_service(&self) -> Result<Option<Service>> {
        match &self.config.alerts {
            Some(alerts) => self.service_without_receipts(&alerts.service).await.map(Some),
            None => Ok(None),
        }
    }

    /// Until the node stops.
    pub(super) async fn monitor(&self, node: &Node, alert_service: Option<Service>) {
        let store = node.lease.store();
        let sampling = repeat(node, SAMPLE_EVERY, "take a sample", async || {
            let Some((mut transaction, now)) = turn(store, "sample", SAMPLE_EVERY * 9 / 10).await? else {
                return Ok(());
            };
            store.add_samples(&mut transaction, now).await?;
            transaction.commit("sample").await
        });
        let inbound_cache = InboundCache::default();
        let alerting = repeat(node, SAMPLE_EVERY / 2, "raise an alert", async || {
            let Some((settings, service)) = self.config.alerts.as_ref().zip(alert_service.as_ref()) else {
                return Ok(());
            };
            let Some((transaction, now)) = turn(store, "alerts", SAMPLE_EVERY * 2 / 5).await? else { return Ok(()) };
            transaction.commit("alerts").await?;
            let inbound = self.refresh_inbound(&inbound_cache).await;
            self.alert(store, settings, service, &inbound, now).await
        });
        let purging = repeat(node, Duration::from_secs(60), "purge", async || {
            let Some(retention) = &self.config.retention else { return Ok(()) };
            let Some((transaction, _)) = turn(store, "retention", PURGE_EVERY).await? else { return Ok(()) };
            transaction.commit("retention").await?;
            self.retain(retention).await.map(|purged| tracing::debug!(purged.records, "purged"))
        });
        let watching_store = async {
            if let Some((settings, service)) = self.config.alerts.as_ref().zip(alert_service.as_ref()) {
                node.stop.run_until_cancelled(watch_store(node, settings, service)).await;
            }
        };
        tokio::join!(sampling, alerting, purging, watching_store);
    }

    /// An ERP that is out of reach resolves no alert.
    async fn refresh_inbound(&self, cache: &InboundCache) -> Vec<InboundStatus> {
        let mut cache = cache.lock().await;
        let (surveyed_at, earlier) = cache.take().unzip();
        let mut statuses = earlier.unwrap_or_default();
        let surveyed_at = match surveyed_at.filter(|time| time.elapsed() < INBOUND_SURVEY_INTERVAL) {
            Some(time) => time,
            None => {
                let latest = self.survey_inbound(&mut Vec::new()).await;
                statuses.retain(|old| !latest.iter().any(|new| new.database == old.database && new.table == old.table));
                statuses.extend(latest);
                Instant::now()
            }
        };
        cache.insert((surveyed_at, statuses)).1.clone()
    }

    /// By the id of their timer, which names their kind and subject.
    async fn troubles(
        &self,
        store: &Store,
        settings: &AlertSettings,
        inbound: &[InboundStatus],
        now: i64,
    ) -> Result<HashMap<String, Trouble>> {
        let (mut all, at_once) = (HashMap::<String, Trouble>::new(), Duration::ZERO);
        let (outage, backlog) =
            (settings.outage.unwrap_or(DEFAULT_OUTAGE_DELAY), settings.backlog.unwrap_or(Period::seconds(900)));
        for route in self.route_statuses().await? {
            let (name, ledger) = (&route.name, &route.ledger);
            if let Some(reason) = ledger.source_outage.as_ref().or(ledger.service_outage.as_ref()) {
                let since = ledger.source_outage_since.or(ledger.service_outage_since);
                all.insert(format!("alert outage {name}"), describe_outage(reason, since, outage.0));
            }
            if ledger.oldest_at.is_some_and(|oldest| now - oldest > backlog.0.as_millis() as i64) {
                let message = format!("{} records are pending, the oldest for more than {backlog}", ledger.pending);
                all.insert(format!("alert backlog {name}"), Trouble { message, delay: at_once, news: 1 });
            }
        }
        for ExecutionOutage { execution, reason, since } in store.list_execution_outages().await? {
            all.insert(format!("alert outage {execution}"), describe_outage(&reason, since, outage.0));
        }
        all.extend(inbound.iter().flat_map(|status| list_inbound_troubles(status, backlog)));
        let failed =
            Vec::from_iter(store.failure_groups(None, 0).await?.into_iter().filter(|group| group.state == "failed"));
        for cc_id in std::collections::BTreeSet::from_iter(failed.iter().map(|group| &group.cc_id)) {
            let own = || failed.iter().filter(|group| group.cc_id == *cc_id);
            let message = format!(
                "failed records: {}; see `rowgate failures {cc_id}`",
                own().map(|group| group.count).sum::<i64>()
            );
            all.insert(
                format!("alert failures {cc_id}"),
                Trouble { message, delay: at_once, news: own().map(|group| group.last_at).max().unwrap_or(1) },
            );
        }
        for job in self
            .jobs()
            .await?
            .into_iter()
            .filter_map(|job| job.executions.into_iter().find(|execution| execution.has_ended()))
        {
            if job.status == Status::Failed {
                all.insert(
                    format!("alert job {}", job.job),
                    Trouble { message: job.note.unwrap_or_default(), delay: at_once, news: 1 },
                );
            }
        }
        Ok(all)
    }

    /// A timer's `spec` is the news that has been told, or 0. It moves only after the service has taken the alert.
    async fn alert(
        &self,
        store: &Store,
        settings: &AlertSettings,
        service: &Service,
        inbound: &[InboundStatus],
        now: i64,
    ) -> Result<()> {
        let (troubles, mut timers) = (self.troubles(store, settings, inbound, now).await?, store.timers().await?);
        let again = settings.repeat.unwrap_or(Period::seconds(4 * 3600)).0.as_millis() as i64;
        for (id, trouble) in &troubles {
            let (timer, delay) = (timers.remove(id), trouble.delay.as_millis() as i64);
            let due_at = match timer {
                // The clock has been set back.
                Some(timer) if timer.due_at > now + if timer.spec > 0 { again } else { delay } => now,
                Some(told) if told.spec > 0 && trouble.news > told.spec => told.due_at.min(told.due_at - again + QUIET),
                Some(timer) => timer.due_at,
                None => now + delay,
            };
            let next = match timer {
                _ if due_at <= now => tell(service, id, "firing", &trouble.message)
                    .await
                    .map(|()| Timer { spec: trouble.news, due_at: now + again })?,
                None => Timer { spec: 0, due_at },
                Some(_) => continue,
            };
            if let Some(transaction) = store.move_timer(id, timer, next).await? {
                transaction.commit("alert").await?;
            }
        }
        for (id, timer) in timers.iter().filter(|(id, _)| id.starts_with("alert ")) {
            if timer.spec > 0 {
                tell(service, id, "resolved", "it is over").await?;
            }
            store.remove_timer(id).await?;
        }
        Ok(())
    }
}

/// The timers of other alerts are in the store, so each node tells for itself that the store is out.
async fn watch_store(node: &Node, settings: &AlertSettings, service: &Service) {
    let id = format!("alert store {}", node.lease.node_id);
    let delay = settings.outage.unwrap_or(DEFAULT_OUTAGE_DELAY).0;
    let (mut outage_start, mut is_firing) = (None, false);
    loop {
        tokio::time::sleep(SAMPLE_EVERY).await;
        let Err(error) = node.lease.store().now().await else {
            outage_start = None;
            is_firing = is_firing && tell(service, &id, "resolved", "it is over").await.is_err();
            continue;
        };
        let (started_at, since) = *outage_start.get_or_insert((Instant::now(), jiff::Timestamp::now()));
        if !is_firing && started_at.elapsed() >= delay {
            is_firing = tell(service, &id, "firing", &format!("{error} (since {since:.0})")).await.is_ok();
        }
    }
}

fn describe_outage(reason: &str, since: Option<i64>, delay: Duration) -> Trouble {
    let since = since.and_then(|since| jiff::Timestamp::from_millisecond(since).ok());
    let suffix = since.map(|since| format!(" (since {since:.0})")).unwrap_or_default();
    Trouble { message: format!("{reason}{suffix}"), delay, news: 1 }
}

fn list_inbound_troubles(status: &InboundStatus, backlog: Period) -> Vec<(String, Trouble)> {
    let InboundStatus { database, table, waiting, failed } = status;
    let mut troubles = Vec::new();
    if failed.rows > 0 {
        let message = format!("the ERP has turned {} inbound trigger rows to 3; see `rowgate status`", failed.rows);
        let trouble = Trouble { message, delay: Duration::ZERO, news: failed.rows as i64 };
        troubles.push((format!("alert inbound_failures {database}.{table}"), trouble));
    }
    // Each row that is the oldest has its own timer, so a table that the ERP keeps up with raises nothing.
    if let Some(oldest) = waiting.oldest.first() {
        let is_overdue = oldest.get_age().is_some_and(|age| age > backlog.0 + MAX_ZONE_OFFSET);
        let message = format!("{} inbound trigger rows are at 0, the oldest for more than {backlog}", waiting.rows);
        let trouble = Trouble { message, delay: if is_overdue { Duration::ZERO } else { backlog.0 }, news: 1 };
        troubles.push((format!("alert inbound_backlog {database}.{table} row {:.40}", oldest.rowkey), trouble));
    }
    troubles
}

async fn tell(service: &Service, timer_id: &str, state: &str, message: &str) -> Result<()> {
    let (kind, subject) = timer_id.trim_start_matches("alert ").split_once(' ').unwrap_or_default();
    let (now, text) = (jiff::Timestamp::now(), format!("rowgate: {kind} of {subject}: {message}"));
    let payload = json!({ "alert": kind, "subject": subject, "state": state, "message": message, "text": text, "at": now.to_string() });
    let id = RecordId { execution: Arc::new(Execution::new("alert", kind)), seq: now.as_millisecond() };
    let record = Record {
        id,
        tag: random_token() as u32,
        amount: 0.into(),
        payload: payload.to_string().into(),
        header: None,
        key: None,
        family: None,
    };
    service.call_alone(&record).await.map_err(Error::Failure)
}
