//! One SQLite session.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Either, Executor, SqlSafeStr, SqliteConnection};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};

use super::errors::convert;
use super::file_guard::FileGuard;
use super::{catalog, dialect, reservation, values};
use crate::database::batches::stream_rows;
use crate::database::catalog::ask;
use crate::database::user_sql::no_row_changed;
use crate::database::{
    Access, Called, Column, Connection, Grouping, Lookup, Procedure, Reply, Reservation, ResultSet, Statement, Table,
    TableName, UserSql,
};
use crate::{Error, ErrorKind, Result, Value};

pub(super) struct Session {
    inner: SqliteConnection,
    writer: Arc<Mutex<()>>,
    /// Held from the start of a writing transaction to its end.
    turn: Option<OwnedMutexGuard<()>>,
    /// Dropped with the session, which interrupts a statement that nobody waits for any more.
    _alive: Arc<()>,
    database_file: FileGuard,
    /// The write-ahead log, from the first write on, if the database has one.
    log_file: Option<FileGuard>,
    /// The locked files of its reservations.
    reservations: Vec<std::fs::File>,
}

impl Session {
    pub async fn open(mut inner: SqliteConnection, writer: Arc<Mutex<()>>, database_file: FileGuard) -> Result<Self> {
        const STEPS_BETWEEN_LOOKS: i32 = 100_000;
        let alive = Arc::new(());
        let session = Arc::downgrade(&alive);
        inner
            .lock_handle()
            .await
            .map_err(convert)?
            .set_progress_handler(STEPS_BETWEEN_LOOKS, move || session.strong_count() > 0);
        Ok(Self { inner, writer, turn: None, _alive: alive, database_file, log_file: None, reservations: vec![] })
    }

    /// Fails if a commit would go to a file that no longer has its name.
    fn check_files(&mut self) -> Result<()> {
        self.database_file.check()?;
        if self.log_file.is_none() {
            let mut path = self.database_file.path.clone().into_os_string();
            path.push("-wal");
            self.log_file = FileGuard::new(path.as_ref());
        }
        self.log_file.as_ref().map_or(Ok(()), FileGuard::check)
    }

    /// Unlike a statement's own count, this includes the changes of an INSTEAD OF trigger.
    async fn count_total_changes(&mut self) -> Result<Vec<crate::Row>> {
        ask(self, "SELECT total_changes()", &[]).await
    }

    async fn fetch(
        &mut self,
        sql: String,
        statement: &Statement<'_>,
        rows: &[&[Value]],
        declared: &[&Column],
        reply: &mut Reply,
    ) -> Result<()> {
        let arguments = values::arguments(statement, rows).map_err(convert)?;
        let mut results = self.inner.fetch_many(sqlx::query_with(AssertSqlSafe(sql), arguments));
        while let Some(result) = results.try_next().await.map_err(convert)? {
            match result {
                Either::Left(done) => reply.affected += done.rows_affected(),
                Either::Right(row) => reply.push(values::decode(&row, declared).map_err(convert)?, statement)?,
            }
        }
        Ok(())
    }

    /// After a failure, goes back and runs the rows before it again.
    async fn each(&mut self, sql: &str, statement: &Statement<'_>, rows: &[&[Value]]) -> Result<Reply> {
        let must_change_rows = matches!(statement, Statement::Each { sql, .. } if sql.must_change_rows());
        if rows.len() == 1 {
            let changes_before = if must_change_rows { Some(self.count_total_changes().await?) } else { None };
            let arguments = values::arguments(statement, rows).map_err(convert)?;
            self.inner.execute(sqlx::query_with(AssertSqlSafe(sql), arguments)).await.map_err(convert)?;
            if must_change_rows && changes_before == Some(self.count_total_changes().await?) {
                return Err(no_row_changed());
            }
            return Ok(Reply { affected: 1, ..Reply::default() });
        }
        self.script("SAVEPOINT rowgate").await?;
        let (mut next, mut end) = (0, rows.len());
        while next < end {
            let (now, before) = (Repeated::first_of(sql, &rows[next..end]), next);
            let arguments = values::arguments(statement, now.rows).map_err(convert)?;
            let results = self.inner.execute_many(sqlx::query_with(AssertSqlSafe(now.sql), arguments));
            let count = |result: sqlx::sqlite::SqliteQueryResult| {
                if must_change_rows && result.rows_affected() == 0 {
                    return std::future::ready(Err(no_row_changed()));
                }
                next += usize::from(now.rows.len() > 1);
                std::future::ready(Ok(()))
            };
            match results.map_err(convert).try_for_each(count).await {
                Ok(()) => next = before + now.rows.len(),
                Err(error) if self.script("ROLLBACK TO rowgate").await.is_err() => return Err(error),
                Err(_) => (next, end) = (0, next),
            }
        }
        Ok(Reply { affected: end as u64, ..Reply::default() })
    }
}

/// A statement for one row, several times over. A call to the driver's thread costs more than most statements.
struct Repeated<'a> {
    sql: String,
    rows: &'a [&'a [Value]],
}

impl<'a> Repeated<'a> {
    /// Only a few counts, since the driver keeps each text prepared. What may be several statements goes once.
    fn first_of(sql: &str, rows: &'a [&'a [Value]]) -> Self {
        let times = [64, 8].into_iter().find(|times| *times <= rows.len() && !sql.contains(';')).unwrap_or(1);
        Self { sql: vec![sql; times].join("\n;"), rows: &rows[..times] }
    }
}

#[async_trait]
impl Connection for Session {
    async fn begin(&mut self, access: Access) -> Result<()> {
        if access == Access::Snapshot {
            return self.script("BEGIN").await;
        }
        // Even `NoWait` queues for the file: holding no lock yet, it can deadlock with nobody.
        let turn = self.writer.clone().lock_owned().await;
        self.script("BEGIN IMMEDIATE").await?;
        self.turn = Some(turn);
        self.check_files()
    }

    async fn commit(&mut self) -> Result<()> {
        self.check_files()?;
        self.script("COMMIT").await?;
        self.turn = None;
        Ok(())
    }

    async fn rollback(&mut self) -> Result<()> {
        let result = self.script("ROLLBACK").await;
        self.turn = None;
        // Some errors roll back by themselves.
        result.or_else(|error| if error.message.contains("no transaction is active") { Ok(()) } else { Err(error) })
    }

    async fn run(&mut self, statement: &Statement<'_>, rows: &[&[Value]]) -> Result<Reply> {
        self.database_file.check()?;
        values::check_exact(statement, rows)?;
        let (writer, mut reply) = (self.writer.clone(), Reply::default());
        let writes = !matches!(statement, Statement::Query(_) | Statement::Lookup(_));
        let _turn = if writes && self.turn.is_none() { Some(writer.lock().await) } else { None };
        let sql = dialect::render(statement);
        match statement {
            Statement::Each { .. } => return self.each(&sql, statement, rows).await,
            // A row for each position would cost far more.
            Statement::Lookup(Lookup { columns: [], computed: None, .. }) => {
                let sql = format!("SELECT group_concat(found.key, ' ') FROM ({sql}) found");
                self.fetch(sql, statement, rows, &[], &mut reply).await?;
                let positions = reply.rows.concat().pop().and_then(Value::into_text).unwrap_or_default();
                reply.rows = positions.split_whitespace().map(|position| vec![Value::number(position)]).collect();
            }
            Statement::Lookup(lookup) => self.fetch(sql, statement, rows, lookup.columns, &mut reply).await?,
            // SQLite does not promise the order of what one statement returns.
            Statement::Insert { returning: returning @ [_, ..], .. } => {
                let mut rest = rows;
                while !rest.is_empty() {
                    let now = Repeated::first_of(&sql, rest);
                    rest = &rest[now.rows.len()..];
                    self.fetch(now.sql, statement, now.rows, returning, &mut reply).await?;
                }
            }
            _ => self.fetch(sql, statement, rows, &[], &mut reply).await?,
        }
        Ok(reply)
    }

    async fn parameters(&mut self, sql: &UserSql) -> Result<Vec<Column>> {
        self.inner.prepare(AssertSqlSafe(sql.render(|_| "?".into())).into_sql_str()).await.map_err(convert)?;
        // SQLite would read "1,50" as 1, and "abc" as 0.
        let typed =
            |(i, column)| if sql.is_numeric(i) { Column { ty: crate::Type::Decimal(None), ..column } } else { column };
        Ok(sql.untyped().into_iter().enumerate().map(typed).collect())
    }

    async fn try_reserve(&mut self, reservation: Reservation) -> Result<bool> {
        let path = &self.database_file.path;
        let file = reservation::try_reserve(path, reservation).map_err(|error| {
            Error::new(ErrorKind::Unavailable, format!("cannot lock a file beside {}: {error}", path.display()))
        })?;
        let is_reserved = file.is_some();
        self.reservations.extend(file);
        Ok(is_reserved)
    }

    async fn grouping(&mut self) -> Result<Grouping> {
        let deferred = ask(self, "SELECT 1 FROM sqlite_schema WHERE sql LIKE '%INITIALLY%DEFERRED%'", &[]).await?;
        Ok(if deferred.is_empty() { Grouping::Free } else { Grouping::Never })
    }

    async fn stream(
        &mut self,
        sql: &UserSql,
        _: &[Column],
        values: &[Value],
        _: bool,
        batches: mpsc::Sender<ResultSet>,
    ) -> Result<()> {
        let statement = Statement::Each { sql, parameters: &[], after_each: None, passing: Default::default() };
        let arguments = values::arguments(&statement, &[values]).map_err(convert)?;
        let rows = sqlx::query_with(AssertSqlSafe(dialect::render(&statement)), arguments).fetch(&mut self.inner);
        stream_rows(rows, |row| values::decode(row, &[]), batches).await.map_err(convert)
    }

    async fn script(&mut self, sql: &str) -> Result<()> {
        self.inner.execute(sqlx::raw_sql(AssertSqlSafe(sql))).await.map(drop).map_err(convert)
    }

    async fn tables(&mut self, schema: Option<&str>) -> Result<Vec<TableName>> {
        catalog::tables(self, schema).await
    }

    async fn describe(&mut self, name: &TableName) -> Result<Table> {
        catalog::describe(self, name).await
    }

    async fn procedure(&mut self, _: &str) -> Result<Procedure> {
        Err(no_procedures())
    }

    async fn call(&mut self, _: &Procedure, _: &[Option<Value>], _: usize) -> Result<Called> {
        Err(no_procedures())
    }
}

fn no_procedures() -> Error {
    Error::new(ErrorKind::Invalid, "SQLite has no stored procedures")
}
