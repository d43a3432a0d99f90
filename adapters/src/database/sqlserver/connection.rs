//! One SQL Server session.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use tiberius::{Query, QueryItem};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::compat::Compat;

use super::errors::convert;
use super::sets::Set;
use super::{calls, catalog, dialect, values};
use crate::database::batches::Batcher;
use crate::database::catalog::ask;
use crate::database::statement::{beyond_ascii, check_kept};
use crate::database::{
    Access, Called, Column, Connection, Grouping, Procedure, Reply, Reservation, ResultSet, Statement, Table,
    TableName, UserSql, Write, one_by_one,
};
use crate::{Error, ErrorKind, Result, Row, Value};

pub(super) type Client = tiberius::Client<Compat<TcpStream>>;

/// At the lowest priority, we are the victim of any deadlock with the ERP. The rest are what
/// filtered indexes and indexed views demand.
pub(in crate::database) const SETTINGS: &str = "SET NOCOUNT ON; SET XACT_ABORT OFF; SET IMPLICIT_TRANSACTIONS OFF; \
    SET DEADLOCK_PRIORITY -10; SET TEXTSIZE 2147483647; SET QUOTED_IDENTIFIER ON; SET ANSI_NULLS ON; SET ANSI_PADDING ON; \
    SET ANSI_WARNINGS ON; SET ARITHABORT ON; SET CONCAT_NULL_YIELDS_NULL ON";
pub(in crate::database) const HAS_SNAPSHOTS: &str =
    "SELECT snapshot_isolation_state FROM sys.databases WHERE name = DB_NAME()";
pub(in crate::database) const HAS_JSON: &str = "SELECT COUNT(*) FROM OPENJSON(N'[]')";
pub(in crate::database) const RESET: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCK_TIMEOUT -1";

pub(super) struct Session {
    client: Client,
    timeout: Duration,
    has_snapshots: bool,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    InTransaction,
    /// Some errors roll back by themselves, and what followed would then commit one by one.
    Doomed,
    /// The driver gave up in the middle of a reply.
    Broken,
}

impl Session {
    pub async fn open(client: Client, timeout: Duration) -> Result<Self> {
        let mut session = Self { client, timeout, has_snapshots: false, state: State::Idle };
        session.script(&format!("{SETTINGS}; {RESET}")).await?;
        session.script(HAS_JSON).await.map_err(|error| match error.kind {
            ErrorKind::Invalid => {
                Error::new(ErrorKind::Unavailable, "the database needs COMPATIBILITY_LEVEL 130 or higher, for OPENJSON")
            }
            _ => error,
        })?;
        session.has_snapshots = ask(&mut session, HAS_SNAPSHOTS, &[]).await? == [[Value::Int(1)]];
        Ok(session)
    }

    /// Without parameters the SQL goes as a batch, whose SETs and transactions outlast it.
    pub(super) async fn send(&mut self, sql: String, parameters: &[Value], max_bytes: usize) -> Result<Called> {
        match self.state {
            State::Doomed => {
                return Err(Error::new(ErrorKind::Rejected, "an earlier statement failed the transaction"));
            }
            State::Broken => return Err(Error::new(ErrorKind::Unavailable, "the connection was lost")),
            State::Idle | State::InTransaction => {}
        }
        let mut whole_reply_read = false;
        let result =
            match timeout(self.timeout, exchange(&mut self.client, sql, parameters, max_bytes, &mut whole_reply_read))
                .await
            {
                Ok(result) => result,
                Err(_) => {
                    timeout(Duration::from_secs(1), self.client.cancel_query()).await.ok();
                    Err(Error::new(ErrorKind::Timeout, format!("cancelled after {:?}", self.timeout)))
                }
            };
        match (&result, self.state) {
            (Err(_), _) if !whole_reply_read => self.state = State::Broken,
            (Err(_), State::InTransaction) => self.state = State::Doomed,
            _ => {}
        }
        result
    }

    /// Ours is the last result set: a trigger may send some of its own before it.
    async fn last_rows(&mut self, sql: String, parameters: &[Value], max_bytes: usize) -> Result<Vec<Row>> {
        Ok(self.send(sql, parameters, max_bytes).await?.result_sets.pop().unwrap_or_default().rows)
    }

    /// A varchar column takes a character that its code page lacks, and keeps a `?`.
    async fn check_characters(&mut self, statement: &Statement<'_>, rows: &[&[Value]]) -> Result<()> {
        let (Statement::Insert { columns, .. }
        | Statement::Update { set: columns, .. }
        | Statement::Each { parameters: columns, .. }) = statement
        else {
            return Ok(());
        };
        for (i, column) in columns.iter().enumerate().filter(|(_, column)| dialect::is_narrow(column)) {
            let sent = beyond_ascii(rows.iter().map(|row| &row[i]));
            if !sent.is_empty() {
                let back = self.last_rows(dialect::round_trip(column), &[sent.as_str().into()], usize::MAX).await?;
                check_kept(column, &sent, &back.concat().first().and_then(Value::text).unwrap_or_default())?;
            }
        }
        Ok(())
    }

    async fn run_set(&mut self, statement: &Statement<'_>, rows: &[&[Value]], max_bytes: usize) -> Result<Vec<Row>> {
        let (inputs, mut found) = (statement.inputs(), Vec::new());
        let mut set = Set::new(&inputs, rows);
        for (first, rows) in (0..).step_by(set.batch_size()).zip(rows.chunks(set.batch_size())) {
            let parameters = set.parameters(&inputs, rows, first);
            found.extend(self.last_rows(dialect::render(statement, &[], &set), &parameters, max_bytes).await?);
            if matches!(statement, Statement::Each { .. }) && found.last() != Some(&vec![Value::Int(rows.len() as i64)])
            {
                break;
            }
        }
        Ok(found)
    }

    /// Each write must be compact.
    async fn run_batch(&mut self, writes: &[Write<'_>]) -> Result<Vec<u64>> {
        let (mut statements, mut parameters) = (Vec::new(), Vec::new());
        for (statement, rows) in writes {
            self.check_characters(statement, rows).await?;
            let inputs = statement.inputs();
            let mut set = Set::new(&inputs, rows);
            let own = if inputs.is_empty() { rows.concat() } else { set.parameters(&inputs, rows, 0) };
            set.bound = parameters.len();
            statements.push(dialect::render(statement, &own, &set));
            parameters.extend(own);
        }
        let counts = self.last_rows(dialect::together(&statements), &parameters, usize::MAX).await?.concat();
        Ok(counts.iter().map(|count| count.int().unwrap_or(0).unsigned_abs()).collect())
    }

    async fn end(&mut self, sql: &str) -> Result<()> {
        self.script(&format!("{sql}; {RESET}")).await?;
        self.state = State::Idle;
        Ok(())
    }
}

async fn exchange(
    client: &mut Client,
    sql: String,
    parameters: &[Value],
    max_bytes: usize,
    whole_reply_read: &mut bool,
) -> Result<Called> {
    // The driver reports the server's error only at the end of the reply.
    let mut failed = |error| {
        *whole_reply_read = matches!(error, tiberius::error::Error::Server(_));
        convert(error)
    };
    let reply = if parameters.is_empty() {
        client.simple_query(sql).await
    } else {
        let mut query = Query::new(sql);
        parameters.iter().for_each(|value| values::bind(&mut query, value));
        query.query(client).await
    };
    let (mut reply, mut called) = (reply.map_err(&mut failed)?, Called::default());
    while let Some(item) = reply.try_next().await.map_err(&mut failed)? {
        match item {
            QueryItem::Metadata(set) => {
                let columns = set.columns().iter().map(|column| column.name().into()).collect();
                called.result_sets.push(ResultSet { columns, rows: vec![] });
            }
            QueryItem::Row(row) => called.push(values::decode(row), max_bytes)?,
        }
    }
    Ok(called)
}

#[async_trait]
impl Connection for Session {
    async fn begin(&mut self, access: Access) -> Result<()> {
        let settings = match access {
            Access::Write => "",
            Access::Snapshot if self.has_snapshots => "SET TRANSACTION ISOLATION LEVEL SNAPSHOT; SET LOCK_TIMEOUT 0; ",
            Access::NoWait | Access::Snapshot => "SET LOCK_TIMEOUT 0; ",
        };
        self.script(&format!("{settings}BEGIN TRANSACTION")).await?;
        self.state = State::InTransaction;
        Ok(())
    }

    async fn wait_for_locks(&mut self) -> Result<()> {
        self.script("SET LOCK_TIMEOUT -1").await
    }

    async fn set_timeout(&mut self, timeout: Duration) -> Result<()> {
        self.timeout = timeout;
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.end("COMMIT TRANSACTION").await
    }

    async fn rollback(&mut self) -> Result<()> {
        if self.state == State::Doomed {
            self.state = State::InTransaction;
        }
        self.end("IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION").await
    }

    fn has_snapshots(&self) -> bool {
        self.has_snapshots
    }

    async fn holds_any_text(&mut self, column: &Column) -> Result<bool> {
        Ok(!dialect::is_narrow(column) || column.native.ends_with("_UTF8"))
    }

    async fn run(&mut self, statement: &Statement<'_>, rows: &[&[Value]]) -> Result<Reply> {
        self.check_characters(statement, rows).await?;
        let found = match statement {
            Statement::Query(_) | Statement::Execute(_) => {
                let values = rows.first().copied().unwrap_or_default();
                self.last_rows(dialect::render(statement, values, &Set::new(&[], &[])), values, usize::MAX).await?
            }
            Statement::Lookup(lookup) => self.run_set(statement, rows, lookup.max_bytes).await?,
            _ => self.run_set(statement, rows, usize::MAX).await?,
        };
        Ok(match statement {
            Statement::Query(_) | Statement::Lookup(_) => Reply { rows: found, ..Reply::default() },
            Statement::Insert { returning: [_, ..], .. } => {
                Reply { affected: found.len() as u64, rows: found, ..Reply::default() }
            }
            _ => Reply {
                affected: found.iter().filter_map(|count| count.first()?.int()).sum::<i64>() as u64,
                ..Reply::default()
            },
        })
    }

    async fn run_together(&mut self, writes: &[Write<'_>]) -> Result<Vec<u64>> {
        let is_compact = |(statement, rows): &Write<'_>| Set::new(&statement.inputs(), rows).is_compact(rows);
        let mut counts = Vec::new();
        for some in Vec::from_iter(writes.chunk_by(|a, b| is_compact(a) && is_compact(b))) {
            counts.extend(if some.len() == 1 { one_by_one(self, some).await? } else { self.run_batch(some).await? });
        }
        Ok(counts)
    }

    /// The server cannot describe every statement, and then converts text as it needs.
    async fn parameters(&mut self, sql: &UserSql) -> Result<Vec<Column>> {
        let statement = [sql.render(|i| format!("@p{i}")).into()];
        match self.last_rows("EXEC sp_describe_undeclared_parameters @P1".into(), &statement, usize::MAX).await {
            Ok(rows) => Ok(catalog::suggested_types(&rows, sql.untyped())),
            Err(error) if error.ends_connection() => Err(error),
            Err(_) => Ok(sql.untyped()),
        }
    }

    async fn try_reserve(&mut self, reservation: Reservation) -> Result<bool> {
        Ok(self.last_rows(dialect::render_reservation(reservation), &[], usize::MAX).await? == [[Value::Int(1)]])
    }

    async fn has_row_filter(&mut self, table: &TableName) -> Result<bool> {
        Ok(!ask(self, catalog::ROW_FILTERS, &[&table.to_string()]).await?.is_empty())
    }

    async fn grouping(&mut self) -> Result<Grouping> {
        Ok(Grouping::Free)
    }

    async fn stream(
        &mut self,
        sql: &UserSql,
        parameters: &[Column],
        values: &[Value],
        unhurried: bool,
        batches: mpsc::Sender<ResultSet>,
    ) -> Result<()> {
        let sql = sql.render(|i| dialect::parameter(i + 1, parameters[i].ty, values.get(i)));
        let (mut query, mut batcher) =
            (Query::new(format!("{}{sql}", if unhurried { "SET LOCK_TIMEOUT -1; " } else { "" })), Batcher::default());
        values.iter().for_each(|value| values::bind(&mut query, value));
        // Until the whole reply has been read.
        let before = std::mem::replace(&mut self.state, State::Broken);
        let mut reply = query.query(&mut self.client).await.map_err(convert)?;
        while let Some(item) = reply.try_next().await.map_err(convert)? {
            match item {
                QueryItem::Metadata(_) if !batcher.set.columns.is_empty() => {
                    return Err(Error::new(ErrorKind::Invalid, "the query returns more than one result set"));
                }
                QueryItem::Metadata(set) => {
                    batcher.set.columns = set.columns().iter().map(|column| column.name().into()).collect()
                }
                QueryItem::Row(row) => {
                    if let Some(batch) = batcher.push(values::decode(row))
                        && batches.send(batch).await.is_err()
                    {
                        return Ok(());
                    }
                }
            }
        }
        self.state = before;
        batches.send(batcher.take()).await.ok();
        Ok(())
    }

    async fn script(&mut self, sql: &str) -> Result<()> {
        self.send(sql.into(), &[], usize::MAX).await.map(drop)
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
        let (sql, parameters) = calls::render(procedure, arguments);
        Ok(calls::take_outputs(procedure, self.send(sql, &parameters, max_bytes).await?))
    }
}
