//! One Oracle session.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use oracle::sql_type::OracleType;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::errors::{convert, panicked};
use super::sets::Job;
use super::{calls, catalog, dialect};
use crate::database::catalog::ask;
use crate::database::statement::{beyond_ascii, check_kept};
use crate::database::{
    Access, Called, Column, Connection, Dialect, Grouping, Locking, Lookup, Options, Procedure, Reply, Reservation,
    ResultSet, Statement, Table, TableName, UserSql,
};
use crate::{Error, ErrorKind, Result, Value};

/// NLS_LANG may ask for a decimal comma, or for an order that differs from how keys compare.
pub(in crate::database) const SETTINGS: [&str; 4] = [
    "ALTER SESSION SET NLS_NUMERIC_CHARACTERS = '.,'",
    "ALTER SESSION SET NLS_SORT = BINARY",
    "ALTER SESSION SET NLS_COMP = BINARY",
    "ALTER SESSION SET NLS_CALENDAR = GREGORIAN",
];
pub(in crate::database) const LANGUAGE: &str = "SELECT SYS_CONTEXT('USERENV', 'LANGUAGE') FROM dual";
pub(in crate::database) const DEFERRED: &str =
    "SELECT 1 FROM all_constraints c WHERE c.deferred = 'DEFERRED' AND ROWNUM = 1";
pub(in crate::database) const ROUND_TRIP: &str = "SELECT TO_NCHAR(TO_CHAR(:b1)) FROM dual";

pub(super) struct Session {
    inner: Arc<oracle::Connection>,
    timeout: Duration,
    in_transaction: bool,
    waits: bool,
    procedures_may_commit: bool,
    /// An array that failed may have been applied in part.
    doomed: bool,
    is_unicode: bool,
}

impl Session {
    pub async fn open(inner: oracle::Connection, options: &Options) -> Result<Self> {
        let mut session = Self {
            inner: Arc::new(inner),
            timeout: options.timeout,
            in_transaction: false,
            waits: true,
            procedures_may_commit: true,
            doomed: false,
            is_unicode: false,
        };
        let set_up = |connection: &oracle::Connection| {
            connection.set_stmt_cache_size(100)?;
            SETTINGS.iter().try_for_each(|setting| connection.execute(setting, &[]).map(drop))
        };
        session.blocking(move |connection| set_up(connection).map_err(convert)).await?;
        if let Some(time_zone) = &options.time_zone {
            let time_zone = dialect::OracleSql.literal(time_zone);
            session.execute(false, format!("ALTER SESSION SET TIME_ZONE = {time_zone}")).await?;
        }
        let language = ask(&mut session, LANGUAGE, &[]).await?.concat();
        session.is_unicode = language.first().and_then(Value::text).is_none_or(|language| language.ends_with("UTF8"));
        Ok(session)
    }

    /// Runs `work` on a thread, and breaks it off on the server if it takes too long.
    async fn blocking<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&oracle::Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.inner.clone();
        let result = match tokio::time::timeout(self.timeout, spawn_blocking(move || work(&connection))).await {
            Ok(joined) => joined.map_err(panicked).flatten(),
            Err(_) => {
                let connection = self.inner.clone();
                spawn_blocking(move || connection.break_execution());
                Err(Error::new(ErrorKind::Timeout, format!("cancelled after {:?}", self.timeout)))
            }
        };
        result.inspect_err(|_| self.doomed = self.in_transaction)
    }

    /// Oracle has no statement outside a transaction, so one that stands alone is ended here.
    async fn statement<T: Send + 'static>(
        &mut self,
        writes: bool,
        work: impl FnOnce(&oracle::Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let alone = writes && !self.in_transaction;
        self.blocking(move |connection| match work(connection) {
            Ok(done) if alone => connection.commit().map(|()| done).map_err(convert),
            Err(error) if alone => connection.rollback().map_err(convert).and(Err(error)),
            result => result,
        })
        .await
    }

    async fn execute(&mut self, writes: bool, sql: String) -> Result<()> {
        self.statement(writes, move |connection| connection.execute(&sql, &[]).map(drop).map_err(convert)).await
    }

    /// A COMMIT in a procedure would commit its work without the ledger's. This makes it ORA-00034.
    async fn guard_transaction(&mut self) -> Result<()> {
        self.let_procedures_commit(!self.in_transaction).await
    }

    async fn let_procedures_commit(&mut self, may: bool) -> Result<()> {
        if self.procedures_may_commit != may {
            let switch = if may { "ENABLE" } else { "DISABLE" };
            self.execute(false, format!("ALTER SESSION {switch} COMMIT IN PROCEDURE")).await?;
            self.procedures_may_commit = may;
        }
        Ok(())
    }

    /// A database in a legacy character set takes a character that it lacks, and keeps another.
    async fn check_characters(&mut self, columns: &[&Column], rows: &[&[Value]]) -> Result<()> {
        for (i, column) in columns.iter().enumerate().filter(|(_, column)| !column.native.starts_with('N')) {
            let characters: Vec<_> = beyond_ascii(rows.iter().map(|row| &row[i])).chars().collect();
            for sent in characters.chunks(500).map(String::from_iter) {
                let text = sent.clone();
                let trip = move |connection: &oracle::Connection| {
                    connection.query_row(ROUND_TRIP, &[&(&text, &OracleType::NVarchar2(2000))])?.get(0)
                };
                let back: String = self.blocking(move |connection| trip(connection).map_err(convert)).await?;
                check_kept(column, &sent, &back)?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Connection for Session {
    async fn begin(&mut self, access: Access) -> Result<()> {
        (self.in_transaction, self.waits, self.doomed) = (true, access == Access::Write, false);
        if access == Access::Snapshot {
            self.execute(false, "SET TRANSACTION READ ONLY".into()).await
        } else {
            self.guard_transaction().await
        }
    }

    async fn set_timeout(&mut self, timeout: Duration) -> Result<()> {
        self.timeout = timeout;
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        if self.doomed {
            return Err(Error::new(ErrorKind::Rejected, "an earlier statement failed the transaction"));
        }
        self.in_transaction = false;
        self.blocking(|connection| connection.commit().map_err(convert)).await
    }

    async fn rollback(&mut self) -> Result<()> {
        (self.in_transaction, self.doomed) = (false, false);
        self.blocking(|connection| connection.rollback().map_err(convert)).await
    }

    async fn holds_any_text(&mut self, column: &Column) -> Result<bool> {
        Ok(self.is_unicode || column.native.starts_with('N'))
    }

    async fn run(&mut self, statement: &Statement<'_>, rows: &[&[Value]]) -> Result<Reply> {
        if let (Statement::Insert { columns, .. } | Statement::Update { set: columns, .. }, false) =
            (statement, self.is_unicode)
        {
            self.check_characters(columns, rows).await?;
        }
        if rows.is_empty() {
            return Ok(Reply::default());
        }
        if matches!(statement, Statement::Each { .. }) {
            self.guard_transaction().await?;
        }
        // SKIP LOCKED passes locked rows, but would wait for a locked table.
        if let Statement::Lookup(Lookup { locking: Locking::Take, table, .. }) = statement
            && !self.waits
        {
            self.execute(true, dialect::lock_table(table)).await?;
        }
        let (job, writes) =
            (Job::new(statement, rows)?, !matches!(statement, Statement::Query(_) | Statement::Lookup(_)));
        self.statement(writes, move |connection| job.run(connection)).await
    }

    async fn parameters(&mut self, sql: &UserSql) -> Result<Vec<Column>> {
        Ok(sql.untyped())
    }

    async fn try_reserve(&mut self, reservation: Reservation) -> Result<bool> {
        match self.execute(false, dialect::render_reservation(reservation)).await {
            Err(error) if error.message.contains(dialect::RESERVED_BY_ANOTHER_OWNER) => Ok(false),
            result => result.map(|()| true),
        }
    }

    async fn has_row_filter(&mut self, table: &TableName) -> Result<bool> {
        Ok(!ask(self, catalog::ROW_FILTERS, &[table.schema.as_str(), table.name.as_str()]).await?.is_empty())
    }

    async fn grouping(&mut self) -> Result<Grouping> {
        Ok(if ask(self, DEFERRED, &[]).await?.is_empty() { Grouping::Free } else { Grouping::Never })
    }

    async fn stream(
        &mut self,
        sql: &UserSql,
        parameters: &[Column],
        values: &[Value],
        _: bool,
        batches: mpsc::Sender<ResultSet>,
    ) -> Result<()> {
        let job = Job::new(
            &Statement::Each {
                sql,
                parameters: &Vec::from_iter(parameters),
                after_each: None,
                passing: Default::default(),
            },
            &[values],
        )?;
        let connection = self.inner.clone();
        spawn_blocking(move || job.stream(&connection, &batches)).await.map_err(panicked)?.map_err(convert)
    }

    async fn script(&mut self, sql: &str) -> Result<()> {
        // The steps of a migration are PL/SQL that commits, as all DDL does.
        self.let_procedures_commit(true).await?;
        self.execute(true, sql.into()).await
    }

    async fn tables(&mut self, schema: Option<&str>) -> Result<Vec<TableName>> {
        catalog::tables(self, schema).await
    }

    async fn describe(&mut self, name: &TableName) -> Result<Table> {
        catalog::describe(self, name).await
    }

    async fn procedure(&mut self, name: &str) -> Result<Procedure> {
        calls::describe(self, name).await
    }

    async fn call(&mut self, procedure: &Procedure, arguments: &[Option<Value>], max_bytes: usize) -> Result<Called> {
        self.guard_transaction().await?;
        let (procedure, arguments) = (procedure.clone(), arguments.to_vec());
        self.statement(true, move |connection| calls::call(connection, &procedure, &arguments, max_bytes)).await
    }
}

impl Drop for Session {
    /// Closing talks to the server, so it must not happen on an async thread.
    fn drop(&mut self) {
        let (in_mid_call, connection) = (Arc::strong_count(&self.inner) > 1, self.inner.clone());
        // The last owner closes it, which rolls back. Closing it under a running call is not safe.
        std::thread::spawn(move || if in_mid_call { connection.break_execution() } else { connection.rollback() });
    }
}
