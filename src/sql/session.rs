//! A borrowed connection, and a transaction on it.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use futures_util::future::BoxFuture;
use rowgate_adapters::database::{Access, Connection, Lookup, Reply, Reservation, Statement};
use rowgate_adapters::{ErrorKind, Row, Value};

use tokio_util::sync::CancellationToken;

use super::binding::FromRow;
use super::pool::Loan;
use super::{Database, Sql};
use crate::{Error, Result, fail_point};

/// The server's own time limit gets this long to speak first; after it, the server counts as gone.
const GRACE: Duration = Duration::from_secs(2);

/// The most data to send in one statement.
pub(super) const STATEMENT_BYTES: usize = 4 << 20;

/// A row in whatever form its maker has it, so that it needs no allocation of its own.
pub trait AsRow: AsRef<[Value]> + Sync {}

impl<T: AsRef<[Value]> + Sync> AsRow for T {}

pub(super) fn borrowed(rows: &[impl AsRow]) -> Vec<&[Value]> {
    rows.iter().map(AsRef::as_ref).collect()
}

/// Runs statements. It cannot commit: that takes the [`Transaction`] itself.
pub struct Session {
    database: Database,
    loan: Loan,
}

impl Session {
    pub(super) fn new(database: Database, loan: Loan) -> Self {
        Self { database, loan }
    }

    /// The connection's last borrower may have had another timeout.
    pub(super) async fn apply_timeout(&mut self) -> Result<()> {
        let timeout = self.database.timeout();
        if self.loan.slot.timeout != timeout {
            self.call(|connection| connection.set_timeout(timeout)).await?;
            self.loan.slot.timeout = timeout;
        }
        Ok(())
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    /// Every call goes through here, so that a connection left in mid-call is never reused.
    pub(super) async fn call<'a, T>(
        &'a mut self,
        call: impl FnOnce(&'a mut dyn Connection) -> BoxFuture<'a, rowgate_adapters::Result<T>>,
    ) -> Result<T> {
        self.call_within(self.database.timeout(), call).await
    }

    pub async fn run(&mut self, statement: &Statement<'_>, rows: &[impl AsRow]) -> Result<Reply> {
        let rows = &borrowed(rows);
        self.trace(statement, rows);
        self.call(|connection| connection.run(statement, rows)).await
    }

    pub(super) fn trace(&self, statement: &Statement<'_>, rows: &[&[Value]]) {
        tracing::trace!(sql = self.database.dialect().render(statement), rows = rows.len());
        if !matches!(statement, Statement::Each { .. }) {
            fail_point::record(statement);
        }
    }

    /// Passes on each row as it comes, until `take` fails.
    async fn read(
        &mut self,
        statement: &Statement<'_>,
        rows: &[impl AsRow],
        mut take: impl FnMut(&mut Row) -> Result<()> + Send,
    ) -> Result<()> {
        let rows = &borrowed(rows);
        self.trace(statement, rows);
        let mut failure = None;
        let mut pass_on = |row: &mut Row| {
            if failure.is_none() {
                failure = take(row).err();
            }
        };
        self.call(|connection| connection.read(statement, rows, &mut pass_on)).await?;
        failure.map_or(Ok(()), Err)
    }

    pub(super) async fn call_within<'a, T>(
        &'a mut self,
        timeout: Duration,
        call: impl FnOnce(&'a mut dyn Connection) -> BoxFuture<'a, rowgate_adapters::Result<T>>,
    ) -> Result<T> {
        let slot = &mut *self.loan.slot;
        let failure = |kind, why: String| Err(rowgate_adapters::Error::new(kind, why));
        let result = match &mut slot.connection {
            Some(connection) if !slot.spoilt => {
                slot.spoilt = true;
                let answer = tokio::time::timeout(timeout.saturating_add(GRACE), call(&mut **connection)).await;
                answer.unwrap_or_else(|_| failure(ErrorKind::Timeout, format!("no answer within {timeout:?}")))
            }
            _ => failure(ErrorKind::Unavailable, "the connection was lost".into()),
        };
        slot.spoilt = result.as_ref().is_err_and(|error| error.ends_connection());
        result.map_err(|cause| self.database.error(cause))
    }

    pub async fn script(&mut self, sql: &str) -> Result<()> {
        self.call(|connection| connection.script(sql)).await
    }

    pub async fn fetch<T: FromRow>(&mut self, sql: Sql<'_>) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.fetch_each(sql, |row| {
            all.push(row);
            Ok(())
        })
        .await?;
        Ok(all)
    }

    pub async fn fetch_each<T: FromRow>(
        &mut self,
        sql: Sql<'_>,
        mut take: impl FnMut(T) -> Result<()> + Send,
    ) -> Result<()> {
        self.read(&Statement::Query(sql.plain()), sql.row(), |row| take(T::from_row(row)?)).await
    }

    pub async fn fetch_first<T: FromRow>(&mut self, sql: Sql<'_>) -> Result<Option<T>> {
        Ok(self.fetch(sql).await?.into_iter().next())
    }

    /// Returns how many rows it changed.
    pub async fn execute(&mut self, sql: Sql<'_>) -> Result<u64> {
        Ok(self.run(&Statement::Execute(sql.plain()), sql.row()).await?.affected)
    }

    /// The rows that `keys` find, each with the position of its key.
    pub async fn lookup<T: FromRow>(&mut self, lookup: Lookup<'_>, keys: &[Row]) -> Result<Vec<(usize, T)>> {
        let mut found = Vec::new();
        self.lookup_each(lookup, keys, |position, row| found.push((position, row))).await?;
        Ok(found)
    }

    pub async fn lookup_each<T: FromRow>(
        &mut self,
        lookup: Lookup<'_>,
        keys: &[impl AsRow],
        mut take: impl FnMut(usize, T) + Send,
    ) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let split = |row: &mut Row| {
            let position = row.pop().and_then(|position| usize::try_from(position.int()?).ok());
            take(position.ok_or_else(|| Error::other("a lookup lost the position of a key"))?, T::from_row(row)?);
            Ok(())
        };
        self.read(&Statement::Lookup(lookup), keys, split).await
    }

    /// Inserts, updates or deletes many rows, and returns how many changed.
    pub async fn write(&mut self, statement: Statement<'_>, mut rows: &[impl AsRow]) -> Result<u64> {
        let mut affected = 0;
        while !rows.is_empty() {
            let mut bytes = 0;
            let overflows = |row: &[Value]| {
                bytes += row.iter().map(Value::size).sum::<usize>();
                bytes > STATEMENT_BYTES
            };
            let (now, later) =
                rows.split_at(rows.iter().map(AsRef::as_ref).position(overflows).map_or(rows.len(), |at| at + 1));
            affected += self.run(&statement, now).await?.affected;
            rows = later;
        }
        Ok(affected)
    }

    /// Awaits `work` on other connections, and meanwhile shows the server that this one is alive.
    /// A frozen node stops doing so, and loses its locks within a lease.
    pub async fn alongside<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (done, every) = (CancellationToken::new(), self.database.idle_limit() / 4);
        let working = async {
            let _done = done.drop_guard_ref();
            work.await
        };
        let showing = async {
            while tokio::time::timeout(every, done.cancelled()).await.is_err() {
                self.call(|connection| connection.keep_alive()).await?;
            }
            Ok(())
        };
        let (result, alive) = tokio::join!(working, showing);
        alive.and(result)
    }

    /// As [`Connection::try_reserve`]. If the session has the reservation, this only checks that it is still connected.
    pub async fn try_reserve(&mut self, reservation: Reservation) -> Result<bool> {
        if self.loan.slot.reservations.contains(&reservation) {
            self.call(|connection| connection.keep_alive()).await?;
            return Ok(true);
        }
        let is_reserved = self.call(|connection| connection.try_reserve(reservation)).await?;
        self.loan.slot.reservations.extend(is_reserved.then_some(reservation));
        Ok(is_reserved)
    }

    /// As [`Connection::list_open_transactions`].
    pub async fn list_open_transactions(&mut self) -> Result<Option<Vec<String>>> {
        self.call(|connection| connection.list_open_transactions()).await
    }

    /// Whether a snapshot transaction here sees one moment.
    pub fn has_snapshots(&self) -> bool {
        self.loan.slot.connection.as_ref().is_some_and(|connection| connection.has_snapshots())
    }
}

/// An open transaction. Dropped, it rolls back by closing its connection.
pub struct Transaction(Session);

impl Transaction {
    pub(super) async fn begin(mut session: Session, access: Access) -> Result<Self> {
        session.loan.slot.in_transaction = true;
        session.call(|connection| connection.begin(access)).await?;
        Ok(Self(session))
    }

    /// From here on, waits for locks even if it began as [`Access::NoWait`].
    pub async fn wait_for_locks(&mut self) -> Result<()> {
        self.0.call(|connection| connection.wait_for_locks()).await
    }

    /// `what` names the commit for logs, and for the tests that kill the process around it.
    pub async fn commit(mut self, what: &str) -> Result<()> {
        fail_point::reach(&format!("before-{what}"));
        let result = self.0.call(|connection| connection.commit()).await;
        fail_point::reach(&format!("after-{what}"));
        self.0.loan.slot.in_transaction = result.is_err();
        result.map_err(|error| match error {
            Error::Database { name, cause } => Error::Database { name, cause: cause.at_commit() },
            other => other,
        })
    }

    /// Rolls back, and gives `error` back.
    pub async fn abandon<T>(self, error: Error) -> Result<T> {
        self.rollback().await;
        Err(error)
    }

    /// Frees the locks now, and keeps the connection if it can.
    pub async fn rollback(mut self) {
        if !self.0.loan.slot.spoilt {
            self.0.loan.slot.in_transaction = self.0.call(|connection| connection.rollback()).await.is_err();
        }
    }
}

impl Deref for Transaction {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.0
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut Session {
        &mut self.0
    }
}
