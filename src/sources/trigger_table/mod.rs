//! The trigger-table source: each family that is due becomes one record.

mod by_key;
mod capture;
mod data_rows;
mod hierarchy;
mod operations;
mod probe;
mod reading;
mod scout;
mod sweep;
mod turns;
mod verdicts;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rowgate_adapters::database::Reservation;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::broadcast;

use crate::engine::{Inlet, Source, Swept};
use crate::mapping::{Mapping, MappingSettings};
use crate::record::Fingerprint;
use crate::setting::{Limits, Located, Period};
use crate::sql::Database;
use crate::store::Verdict;
use crate::trigger_table::{ColumnNames, StatusValues, TriggerStatus, TriggerTable};
use crate::xsd::Schema;
use crate::{Error, Result};

pub use by_key::render_by_keys;
pub use operations::preview_by_links;
use scout::Scout;
pub use scout::Scouts;

/// How long the catalog is trusted, so that a new column reaches messages without a restart.
const REPLAN_AFTER: Duration = Duration::from_secs(10);

/// How often the connection that holds the reservation is checked.
const RESERVATION_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// `from = { type = "trigger_table", … }`
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TriggerSettings {
    /// The one that has the trigger table and the data.
    pub database: Located,
    /// The trigger table.
    pub table: Located,
    /// The route takes the roots that name this mapping's table.
    pub mapping: Located,
    /// The pause between two sweeps. Default 500ms.
    pub every: Option<Period>,
    /// The names of columns that are not called as usual.
    #[serde(default)]
    pub columns: ColumnNames,
    /// What Status holds in place of -1, 0, 1 and 3.
    #[serde(default)]
    pub statuses: StatusValues,
    /// Tables whose child trigger rows are marked as read, though the mapping leaves them out.
    #[serde(default)]
    pub ignore: Vec<String>,
}

pub struct TriggerSource {
    database: Database,
    settings: TriggerSettings,
    mapping: MappingSettings,
    amount: Option<Located>,
    limits: Limits,
    schema: Option<Schema>,
    scout: Option<Arc<Scout>>,
    /// `None` after an error, which a change of the schema may have caused.
    plan: Mutex<Option<Arc<Plan>>>,
    notifications: tokio::sync::Mutex<Option<broadcast::Receiver<Arc<str>>>>,
    /// Whether the next sweep follows a notification.
    is_notified: AtomicBool,
    /// When its reservation was last confirmed.
    reserved_at: Mutex<Option<Instant>>,
    /// When its last sweep ended.
    swept_at: Mutex<Option<Instant>>,
}

/// The settings, checked against the catalog.
pub struct Plan {
    pub table: TriggerTable,
    pub mapping: Mapping,
    /// The position of the amount among the root's values.
    amount: Option<usize>,
    made: Instant,
}

impl TriggerSource {
    pub fn new(
        database: Database,
        settings: TriggerSettings,
        mapping: MappingSettings,
        amount: Option<Located>,
        limits: Limits,
    ) -> Self {
        Self {
            database,
            settings,
            mapping,
            amount,
            limits,
            schema: None,
            scout: None,
            plan: Mutex::default(),
            notifications: Default::default(),
            is_notified: false.into(),
            reserved_at: Mutex::default(),
            swept_at: Mutex::default(),
        }
    }

    /// A message that violates `schema` fails its family.
    pub fn validating(self, schema: Option<Schema>) -> Self {
        Self { schema, ..self }
    }

    pub fn scouted_by(self, scouts: &Scouts) -> Self {
        Self { scout: scouts.of(&self.settings), ..self }
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    /// The plan, made anew if it is older than `most_age`.
    pub async fn plan(&self, most_age: Duration) -> Result<Arc<Plan>> {
        if let Some(plan) = self.cached_plan().clone().filter(|plan| plan.made.elapsed() <= most_age) {
            return Ok(plan);
        }
        let TriggerSettings { table, columns, statuses, .. } = &self.settings;
        let catalog = self.database.reader().await?.catalog(&[vec![table], self.mapping.tables()].concat()).await?;
        let table = TriggerTable::new(&catalog[table.get_ref()], table, columns, statuses, self.limits.depth)?;
        let mut mapping = Mapping::plan(&self.mapping, &catalog, self.limits.depth)?;
        let amount = self.amount.as_ref().map(|column| mapping.root.read_column(column)).transpose()?;
        Ok(self.cached_plan().insert(Arc::new(Plan { table, mapping, amount, made: Instant::now() })).clone())
    }

    /// Fails if row-level security would hide trigger rows or data rows.
    pub async fn check_unfiltered(&self) -> Result<()> {
        let plan = self.plan(Duration::MAX).await?;
        let tables = [vec![&plan.table.name], plan.mapping.root.list_tables()].concat();
        self.database.reader().await?.check_unfiltered(&tables).await
    }

    /// Reserves the route's families for one ledger, for as long as this process is connected.
    /// Two ledgers would each get some of an order's changes, and deliver them in any order.
    pub async fn reserve(&self, ledger_id: &str) -> Result<()> {
        let plan = self.plan(Duration::MAX).await?;
        let root_table = plan.mapping.root.table.name.name.as_str();
        let hash = |parts: &[&str]| (Fingerprint::of(parts).short() >> 32) as i32;
        let reservation = Reservation {
            resource: hash(&[&plan.table.name.to_string(), &root_table.to_lowercase()]),
            owner: hash(&[ledger_id]),
        };
        if self.database.heartbeat().await?.try_reserve(reservation).await? {
            return Ok(());
        }
        Err(Error::Conflict(format!(
            "a rowgate with another store, or another route id, is taking the rows of `{root_table}` from `{}`; \
             stop it, or give all nodes the same [store]",
            self.settings.table
        )))
    }

    async fn run_sweep(&self, inlet: &Inlet) -> Result<Swept> {
        let reserved_at = *self.lock_reserved_at();
        if reserved_at.is_none() {
            self.check_unfiltered().await?;
            if inlet.store().floor(inlet.cc_id()).await?.is_none() {
                inlet.store().raise_floor(inlet.cc_id(), self.highest_taken().await?).await?;
            }
        }
        if reserved_at.is_none_or(|time| time.elapsed() > RESERVATION_CHECK_INTERVAL) {
            self.reserve(&inlet.store().get_ledger_id(inlet.cc_id())).await?;
            *self.lock_reserved_at() = Some(Instant::now());
        }
        let swept = sweep::sweep(self, inlet).await;
        *self.lock_swept_at() = Some(Instant::now());
        swept
    }

    fn lock_swept_at(&self) -> std::sync::MutexGuard<'_, Option<Instant>> {
        self.swept_at.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    fn lock_reserved_at(&self) -> std::sync::MutexGuard<'_, Option<Instant>> {
        self.reserved_at.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    fn cached_plan(&self) -> std::sync::MutexGuard<'_, Option<Arc<Plan>>> {
        self.plan.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

#[async_trait]
impl Source for TriggerSource {
    fn every(&self) -> Duration {
        self.settings.every.map_or(Duration::from_millis(500), |every| every.0)
    }

    fn has_quick_sweeps(&self) -> bool {
        true
    }

    async fn changed(&self) {
        let mut notifications = self.notifications.lock().await;
        let notifications = notifications.get_or_insert_with(|| self.database.notifications());
        let is_anothers = |table: &str| {
            !table.is_empty()
                && self.cached_plan().as_ref().is_some_and(|plan| !plan.mapping.root.table.name.matches(table))
        };
        while notifications.recv().await.is_ok_and(|table| is_anothers(&table)) {}
        // The sweep that follows answers all that have come so far.
        *notifications = notifications.resubscribe();
        self.is_notified.store(true, Ordering::Relaxed);
    }

    async fn sweep(&self, inlet: &Inlet) -> Result<Swept> {
        self.run_sweep(inlet).await.inspect_err(|_| {
            *self.cached_plan() = None;
            *self.lock_reserved_at() = None;
        })
    }

    /// A witness is a row that was 0 before the capture. If it still is, the family will be
    /// captured again, whether because the commit failed or because the ERP has re-armed it.
    async fn committed(&self, witnesses: &[&str]) -> Result<Vec<bool>> {
        let table = &self.plan(Duration::MAX).await?.table;
        let rowkeys: Vec<_> = witnesses.iter().map(|witness| table.rowkey(witness)).collect();
        let mut transaction = self.database.begin(rowgate_adapters::database::Access::NoWait).await?;
        let locked = table.lock(&mut transaction, &rowkeys).await?;
        let found = table.statuses(&mut transaction, &rowkeys).await?;
        transaction.rollback().await;
        let mut committed = vec![true; witnesses.len()];
        for (i, _) in found.iter().filter(|(_, mark)| mark.is_some_and(|mark| mark.status == TriggerStatus::New)) {
            // A frozen node may hold the lock, and may yet commit.
            if !locked.contains(i) {
                return Err(Error::other(format!("rows of an interrupted capture are still locked in {}", table.name)));
            }
            committed[*i] = false;
        }
        Ok(committed)
    }

    async fn reflect<'a>(&self, verdicts: &'a [Verdict]) -> Result<Vec<&'a Verdict>> {
        let status = |verdict: &Verdict| if verdict.failed { TriggerStatus::Error } else { TriggerStatus::Read };
        let wanted = Vec::from_iter(verdicts.iter().map(|verdict| (verdict.family.as_str(), status(verdict))));
        let turned = verdicts::turn_all(&self.database, &self.plan(Duration::MAX).await?.table, &wanted).await?;
        Ok(turned.into_iter().map(|i| &verdicts[i]).collect())
    }
}
