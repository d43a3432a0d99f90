//! The wiring, and each operation once. Operations return reports; faces print them.

mod center_cuts;
mod check;
mod databases;
mod demo;
mod failures;
mod inbound;
mod init;
mod jobs;
mod load;
mod monitor;
mod node_id;
mod posted;
mod proobject;
mod purge;
mod reconcile;
mod resolve;
mod routes;
mod schedules;
mod sequencers;
mod serve;
mod services;
mod status;
mod stranded;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use crate::budget::MemoryBudget;
use crate::config::{Config, ConfigFile};
use crate::error::{Error, Result};
use crate::jobs::JobCode;
use crate::sequencer::Sequencers;
use crate::services::Registered;
use crate::setting::Located;
use crate::sources::{Scouts, SourceSettings};
use crate::sql::Database;
use crate::store::Lease;
use crate::store::{self, Migrated, Schema, Store};
pub use center_cuts::{Again, ExecutionName, Order, Steering};
pub use check::{Findings, Level, Preview, PreviewQuery};
use databases::Databases;
pub use demo::{Demo, LiveDemo, demo};
pub use failures::{FailureQuery, Failures, RecordName, Trace, TraceQuery};
pub use inbound::InboundStatus;
pub use init::{Initialised, init};
pub use jobs::{JobReport, JobRequest, JobSummary, Wanted};
pub use load::LoadOptions;
pub use posted::Outcome;
pub use proobject::{Imported, import_proobject};
pub use purge::{Purge, PurgeReport};
pub use reconcile::Reconciliation;
pub use resolve::{Edit, Replay, Resolved, Retry, Skip};
pub use schedules::ScheduleReport;
pub use status::{RouteStatus, StatusReport, TriggerTableStatus};

/// A configuration, read and checked as far as can be without connecting.
pub struct App {
    file: ConfigFile,
    config: Config,
    databases: Databases,
    sequencers: Sequencers,
    scouts: Scouts,
    code: Code,
    store: tokio::sync::OnceCell<Store>,
    /// The routes from trigger tables, for operations. They keep what they have read of the catalog.
    wired: OnceLock<Vec<routes::Wired>>,
    /// That of `serve`.
    lease: OnceLock<Lease>,
    doors: posted::Doors,
    memory_budget: MemoryBudget,
}

/// What a program has registered.
#[derive(Clone, Default)]
pub struct Code {
    pub services: Registered,
    pub jobs: JobCode,
    /// Filled when the configuration has been read.
    pub loaded: Arc<OnceLock<Weak<App>>>,
}

impl App {
    pub fn load(path: &Path, code: Code) -> Result<Arc<Self>> {
        let file = ConfigFile::read(path)?;
        let load = || {
            let config = file.parse()?;
            config.check_effects()?;
            let databases = Databases::new(&config, file.directory())?;
            let placed = config
                .sequencers
                .iter()
                .map(|(id, settings)| Ok((id, settings, databases.or_store(settings.database.as_ref())?)));
            Ok((Sequencers::new(placed.collect::<Result<_>>()?, file.directory())?, databases, config))
        };
        let (sequencers, databases, config) = load().map_err(|error| file.locate(error))?;
        let from_trigger_tables = config.routes.values().filter_map(|route| match &route.from {
            SourceSettings::TriggerTable(from) => Some(&**from),
            _ => None,
        });
        let app = Arc::new(Self {
            scouts: Scouts::new(&Vec::from_iter(from_trigger_tables)),
            doors: config.routes.keys().map(|name| (name.to_string(), OnceLock::new())).collect(),
            memory_budget: MemoryBudget::new(config.limits.ingest.0),
            file,
            config,
            databases,
            sequencers,
            code,
            store: Default::default(),
            wired: OnceLock::new(),
            lease: OnceLock::new(),
        });
        app.code.loaded.get_or_init(|| Arc::downgrade(&app));
        Ok(app)
    }

    /// Each database that needs tables of ours, with which.
    fn schemas(&self) -> Result<Vec<(&Database, Schema)>> {
        let Config { services, jobs, sequencers, .. } = &self.config;
        let of_jobs =
            jobs.values().flat_map(|job| job.services()).filter_map(|name| services.get(name)?.kind.database());
        let with_receipts =
            services.values().filter_map(|service| service.kind.database()).filter(|(_, receipts)| *receipts);
        let written =
            with_receipts.chain(of_jobs).map(|(name, _)| name).chain(jobs.values().flat_map(|job| job.databases()));
        let counting = sequencers
            .values()
            .filter(|sequencer| sequencer.file.is_none())
            .map(|sequencer| sequencer.database.as_ref());
        let mut all = vec![(self.store_database(), Schema::Store)];
        for (name, schema) in
            written.map(|name| (Some(name), Schema::Receipts)).chain(counting.map(|name| (name, Schema::Sequencers)))
        {
            let database = self.databases.or_store(name)?;
            let covers = |(other, has): &(&Database, Schema)| {
                other.is(database) && (*has == schema || (*has, schema) == (Schema::Store, Schema::Receipts))
            };
            if !all.iter().any(covers) {
                all.push((database, schema));
            }
        }
        Ok(all)
    }

    pub async fn migrate(&self) -> Result<Vec<Migrated>> {
        let mut migrated = Vec::new();
        for (database, schema) in self.schemas().map_err(|error| self.file.locate(error))? {
            migrated.push(store::migrate(database, schema).await?);
        }
        Ok(migrated)
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn get_memory_budget(&self) -> &MemoryBudget {
        &self.memory_budget
    }

    pub fn path(&self, setting: &Located) -> PathBuf {
        self.file.directory().join(setting.get_ref())
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.lease.get()
    }

    fn store_database(&self) -> &Database {
        &self.databases.store
    }

    async fn store(&self) -> Result<Store> {
        let opening = async || {
            let store = Store::open(self.store_database().clone()).await?;
            // Later, a sequencer in a file may be asked within a transaction that keeps a migration out.
            for (database, schema) in self.schemas()? {
                if schema == Schema::Sequencers && database.driver().kind().is_a_file() {
                    store::ensure_current(database, schema).await?;
                }
            }
            Ok(store)
        };
        self.located(self.store.get_or_try_init(opening)).await.cloned()
    }

    /// Gives any error in a setting its file and line.
    pub async fn located<T>(&self, operation: impl Future<Output = Result<T>>) -> Result<T> {
        operation.await.map_err(|error| self.file.locate(error))
    }
}

/// Writes all of these files or none, for their owner alone, and replaces nothing.
fn write_new(files: &[(PathBuf, String)]) -> Result<Vec<PathBuf>> {
    if let Some((path, _)) = files.iter().find(|(path, _)| path.exists()) {
        return Err(Error::other(format!("{} exists already; move it, or name another with --config", path.display())));
    }
    let mut options = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let write = |(path, text): &(PathBuf, String)| {
        let written =
            options.write(true).create_new(true).open(path).and_then(|mut file| file.write_all(text.as_bytes()));
        written
            .map(|()| path.clone())
            .map_err(|error| Error::other(format!("cannot write {}: {error}", path.display())))
    };
    files.iter().map(write).collect()
}
