//! A configured database, and the sessions and transactions that can be had on it.

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::TryFutureExt;
use rowgate_adapters::ErrorKind;
use rowgate_adapters::database::{self, Access, Dialect, Driver, Kind, Options};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::{broadcast, oneshot};
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use super::admission::Purpose;
use super::login::LoginGate;
use super::pool::{MIN_CAPTURE_CONNECTIONS, Pool, PoolSize};
use super::{Session, Transaction};
use crate::setting::{Located, Period, Secret, Spanned};
use crate::{Error, Result};

const DEFAULT_CONNECTIONS: usize = 10;
/// With fewer, none is spared for notifications.
const MIN_CONNECTIONS_TO_LISTEN: usize = 6;

/// A `[databases.NAME]` table.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DatabaseSettings {
    /// `sqlite:FILE`; `postgres://`, `sqlserver://` or `oracle://USER:PASSWORD@HOST:PORT/NAME`; or a native string.
    pub url: Spanned<Secret>,
    /// The longest that one statement may take. Default 60s.
    pub timeout: Option<Period>,
    /// The most connections that one process opens, for all purposes together. Default 10.
    /// A store, a trigger table or a sequencer needs at least 2.
    pub connections: Option<NonZeroU32>,
    /// The time zone of its sessions, on PostgreSQL and Oracle. Default the one that psql or SQL*Plus would get.
    pub time_zone: Option<Located>,
    /// Reads tables through their row-level security policies. By default such a read fails.
    #[serde(default)]
    pub allow_filtered_rows: bool,
}

impl DatabaseSettings {
    /// The default settings for an SQLite file.
    pub fn from_file_name(name: &str) -> Self {
        Self::from_url(&format!("sqlite:{name}"))
    }

    /// The default settings for a URL.
    pub fn from_url(url: &str) -> Self {
        let url = Spanned::new(0..0, url.to_owned().into());
        Self { url, timeout: None, connections: None, time_zone: None, allow_filtered_rows: false }
    }
}

/// What a configuration uses a database for, as far as that takes connections of its own.
#[derive(Debug, Clone, Copy, Default)]
pub struct Roles {
    pub is_store: bool,
    pub has_trigger_table: bool,
    pub has_sequencer: bool,
    /// A route reads from it, so a missing SQLite file is an error.
    pub is_source: bool,
}

/// One configured database. Clones share its connections.
#[derive(Clone)]
pub struct Database {
    name: Arc<str>,
    pool: Arc<Pool>,
    options: Arc<Options>,
    timeout: Duration,
    /// What its transactions borrow their connections as.
    write_purpose: Purpose,
    /// It starts when somebody first asks for notifications.
    listener: Arc<OnceLock<Listener>>,
}

struct Listener {
    sender: broadcast::Sender<Arc<str>>,
    _task: AbortOnDropHandle<()>,
}

/// A transaction that is begun, and kept alive, until it is wanted. Dropped, it rolls back and keeps its connection.
pub struct Beginning {
    want: oneshot::Sender<()>,
    task: JoinHandle<Result<Transaction>>,
}

impl Beginning {
    pub async fn finish(self) -> Result<Transaction> {
        self.want.send(()).ok();
        self.task.await.map_err(Error::other)?
    }
}

impl Database {
    /// Checks the URL; connects later.
    pub fn new(
        name: &str,
        settings: &DatabaseSettings,
        directory: &Path,
        lease: Duration,
        roles: Roles,
    ) -> Result<Self> {
        let timeout = settings.timeout.unwrap_or(Period::seconds(60)).0;
        let options = Options {
            directory: directory.into(),
            create: roles.is_store && !roles.is_source,
            timeout,
            idle_limit: lease,
            time_zone: settings.time_zone.as_ref().map(Located::to_string),
            allows_filtered_rows: settings.allow_filtered_rows,
        };
        let url = settings.url.get_ref();
        let driver =
            database::driver(url.expose(), options.clone()).map_err(|error| Error::setting(&settings.url, error))?;
        if let Some(time_zone) = &settings.time_zone {
            if !driver.kind().has_session_time_zone() {
                return Err(Error::setting(time_zone, "only PostgreSQL and Oracle sessions have a `time_zone`"));
            }
            // PostgreSQL would read an offset such as +01:00 as west of Greenwich.
            crate::cron::time_zone(Some(time_zone))?;
        }
        let size = divide_connections(settings, driver.kind(), roles)?;
        let pool = Pool::new(driver.into(), size, LoginGate::new(name, url.expose(), directory), timeout);
        Ok(Self {
            name: name.into(),
            pool: pool.into(),
            options: options.into(),
            timeout,
            write_purpose: Purpose::Write,
            listener: Arc::default(),
        })
    }

    /// The same database, where a statement may take `timeout`.
    pub fn with_timeout(&self, timeout: Option<Period>) -> Self {
        Self { timeout: timeout.map_or(self.timeout, |timeout| timeout.0), ..self.clone() }
    }

    /// The same database, for short transactions that begin while their caller holds another.
    pub fn for_nested_use(&self) -> Self {
        Self { write_purpose: Purpose::Read, ..self.clone() }
    }

    /// The same database, for the transactions of one service or task, which must leave connections to others.
    pub fn for_calls_of<T>(&self, caller: &T) -> Self {
        Self { write_purpose: Purpose::Call(std::ptr::from_ref(caller).addr()), ..self.clone() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn driver(&self) -> &dyn Driver {
        &*self.pool.driver
    }

    pub fn dialect(&self) -> &dyn Dialect {
        self.driver().dialect()
    }

    /// How many transactions a service can have open at once.
    pub fn get_max_parallel_calls(&self) -> usize {
        self.pool.admission.get_max_parallel_calls()
    }

    pub fn has_default_size(&self) -> bool {
        let PoolSize { shared_count, has_heartbeat, has_listener, .. } = self.pool.size;
        shared_count + usize::from(has_heartbeat) + usize::from(has_listener) == DEFAULT_CONNECTIONS
    }

    /// Whether a query can stay open beside a transaction that needs a reader.
    pub fn can_stream_while_writing(&self) -> bool {
        self.pool.admission.get_limit() > MIN_CAPTURE_CONNECTIONS
    }

    /// Makes the next login try the server, even if the last was refused a moment ago.
    pub fn request_login_attempt(&self) {
        self.pool.login_gate.request_attempt();
    }

    /// Whether one transaction can span both.
    pub fn is(&self, other: &Self) -> bool {
        self.driver().address() == other.driver().address()
    }

    /// What the database notifies of: the name of a table, or nothing in particular. Some may be missed.
    pub fn notifications(&self) -> broadcast::Receiver<Arc<str>> {
        let start_listener = || {
            let sender = broadcast::Sender::new(256);
            let task = tokio::spawn(self.pool.clone().forward_notifications(sender.clone()));
            Listener { sender, _task: AbortOnDropHandle::new(task) }
        };
        self.listener.get_or_init(start_listener).sender.subscribe()
    }

    /// Opens the connections that a node is about to need, beside what it does first. Logging in takes longer than most statements.
    pub async fn warm_up(&self) -> Result<()> {
        drop(self.reader().await?);
        if !self.driver().kind().is_a_file() {
            let own = self.clone();
            tokio::spawn(async move {
                let _ = own.heartbeat().await;
                // Each lets go at once, since the pool may have room for only one.
                let _ = tokio::join!(own.writer().map_ok(drop), own.writer().map_ok(drop));
            });
        }
        Ok(())
    }

    /// A session for reading outside a transaction.
    pub async fn reader(&self) -> Result<Session> {
        self.borrow_session(Purpose::Read).await
    }

    /// A session in which each statement commits by itself.
    pub async fn writer(&self) -> Result<Session> {
        self.borrow_session(self.write_purpose).await
    }

    /// The session that is kept for heartbeats and reservations.
    pub async fn heartbeat(&self) -> Result<Session> {
        self.borrow_session(Purpose::Heartbeat).await
    }

    pub async fn begin(&self, access: Access) -> Result<Transaction> {
        self.begin_for(if access == Access::Snapshot { Purpose::Read } else { self.write_purpose }, access).await
    }

    pub(super) async fn begin_for(&self, purpose: Purpose, access: Access) -> Result<Transaction> {
        Transaction::begin(self.borrow_session(purpose).await?, access).await
    }

    /// Begins it beside whatever the caller does next.
    pub fn begin_early(&self, access: Access) -> Beginning {
        let (own, (want, wanted)) = (self.clone(), oneshot::channel());
        let task = tokio::spawn(async move {
            let mut transaction = own.begin(access).await?;
            match transaction.alongside(wanted.map_err(Error::other)).await {
                Ok(()) => Ok(transaction),
                Err(error) => transaction.abandon(error).await,
            }
        });
        Beginning { want, task }
    }

    async fn borrow_session(&self, purpose: Purpose) -> Result<Session> {
        let loan = self.pool.borrow(purpose).await;
        let mut session = Session::new(self.clone(), loan.map_err(|cause| self.error(cause))?);
        session.apply_timeout().await?;
        Ok(session)
    }

    pub(super) fn allows_filtered_rows(&self) -> bool {
        self.options.allows_filtered_rows
    }

    pub(super) fn idle_limit(&self) -> Duration {
        self.options.idle_limit
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(super) fn error(&self, cause: rowgate_adapters::Error) -> Error {
        if cause.kind == ErrorKind::Unavailable {
            self.pool.discard_connections();
        }
        Error::Database { name: self.name().into(), cause }
    }
}

fn divide_connections(settings: &DatabaseSettings, kind: Kind, roles: Roles) -> Result<PoolSize> {
    let total_count = settings.connections.map_or(DEFAULT_CONNECTIONS, |count| count.get() as usize);
    let has_ledger = roles.is_store || roles.has_trigger_table;
    if (has_ledger || roles.has_sequencer) && total_count < MIN_CAPTURE_CONNECTIONS {
        let message = format!(
            "a store, a trigger table or a sequencer needs `connections` of at least {MIN_CAPTURE_CONNECTIONS}"
        );
        return Err(Error::setting(&settings.url, message));
    }
    let has_heartbeat = has_ledger && total_count > MIN_CAPTURE_CONNECTIONS;
    let has_listener = roles.has_trigger_table && kind == Kind::Postgres && total_count >= MIN_CONNECTIONS_TO_LISTEN;
    let shared_count = total_count - usize::from(has_heartbeat) - usize::from(has_listener);
    Ok(PoolSize { shared_count, has_heartbeat, has_listener, has_ledger })
}
