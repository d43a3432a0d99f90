//! One PostgreSQL session.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Either, Executor, PgConnection, Row as _};
use tokio::sync::mpsc;

use super::copy;
use super::errors::convert;
use super::exactness::NarrowingColumns;
use super::locale::Locale;
use super::planner::{Author, Planner};
use super::relay::Relay;
use super::request::{HAS_RULES, Request};
use super::values::Decoder;
use super::{calls, catalog, reservation, user_sql, values};
use crate::database::batches::stream_rows;
use crate::database::catalog::ask;
use crate::database::user_sql::no_row_changed;
use crate::database::{
    Access, Called, Column, Connection, Grouping, Lookup, NO_WAIT, Options, Passing, Procedure, Reply, Reservation,
    ResultSet, Statement, Table, TableName, TakeRow, UserSql, Write, one_by_one,
};
use crate::{Error, ErrorKind, Result, Row, Type, Value};

pub(super) struct Session {
    inner: PgConnection,
    /// What `inner` is connected through, if it is not connected directly.
    _relay: Option<Relay>,
    decoder: Decoder,
    /// Makes the rest of a transaction fail where row-level security would filter. Empty if that is allowed.
    row_security: &'static str,
    narrowing_columns: HashMap<TableName, NarrowingColumns>,
    /// In milliseconds.
    timeout: u128,
    /// After a failed statement COMMIT rolls back, and reports success.
    doomed: bool,
    /// Which tables take COPY.
    is_plain: HashMap<TableName, bool>,
    has_rules: Option<bool>,
    planner: Planner,
    /// The shortest that a script has taken.
    round_trip: Duration,
}

impl Session {
    pub async fn open(inner: PgConnection, relay: Option<Relay>, locale: &Locale, options: &Options) -> Result<Self> {
        let (timeout, idle) = (options.timeout.as_millis(), options.idle_limit.as_millis());
        let (decoder, is_plain) = Default::default();
        let mut session = Self {
            inner,
            _relay: relay,
            decoder,
            row_security: if options.allows_filtered_rows { "" } else { "SET LOCAL row_security = off; " },
            narrowing_columns: HashMap::new(),
            timeout,
            doomed: false,
            is_plain,
            has_rules: None,
            planner: Planner::new(),
            round_trip: Duration::MAX,
        };
        let planner = session.planner.turn_to(Author::Rowgate);
        let locale = locale.to_script();
        let settings = format!(
            "{planner}{locale}; SET jit = off; SET statement_timeout = {timeout}; SET idle_in_transaction_session_timeout = {idle}; \
             SET lock_timeout = 0; SET intervalstyle = iso_8601; \
             SET default_transaction_isolation = 'read committed'; \
             SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
        );
        session.script(&settings).await?;
        Ok(session)
    }

    /// Returns the position of each failure that it has passed, and last how far it has come.
    async fn each(
        &mut self,
        sql: &UserSql,
        parameters: &[&Column],
        after_each: Option<&str>,
        passing: Passing<'_>,
        rows: &[&[Value]],
    ) -> Result<Vec<i64>> {
        let mut planner = self.planner.turn_to(Author::User);
        if sql.reads_tables && self.planner.is_in_transaction() {
            planner += self.row_security;
        }
        // Outside a transaction, a script that fails undoes its own settings.
        if rows.len() == 1 || !self.planner.is_in_transaction() {
            self.send_script(&std::mem::take(&mut planner)).await.map_err(convert)?;
        }
        let [row] = rows else {
            return self.run_loop(&planner, sql, parameters, after_each, passing, rows).await.map_err(convert);
        };
        let (text, arguments) = user_sql::single(sql, parameters, row).map_err(convert)?;
        let result = self.inner.execute(sqlx::query_with(AssertSqlSafe(text), arguments)).await.map_err(convert)?;
        if sql.must_change_rows() && result.rows_affected() == 0 {
            return Err(no_row_changed());
        }
        self.send_script(after_each.unwrap_or_default()).await.map_err(convert)?;
        Ok(vec![1])
    }

    /// Runs `sql` for several rows in one loop on the server, after the script `planner`.
    async fn run_loop(
        &mut self,
        planner: &str,
        sql: &UserSql,
        parameters: &[&Column],
        after_each: Option<&str>,
        passing: Passing<'_>,
        rows: &[&[Value]],
    ) -> sqlx::Result<Vec<i64>> {
        let (hand_over, arguments) = user_sql::hand_over(parameters, passing, rows)?;
        self.inner.execute(sqlx::query_with(AssertSqlSafe(hand_over), arguments)).await?;
        let work = user_sql::in_a_loop(sql, parameters, after_each, passing.most_failures, rows.len());
        let script = format!("{planner}{work}; SELECT current_setting('rowgate.stops')::int8[]");
        let replies = self.inner.fetch_all(sqlx::raw_sql(AssertSqlSafe(script))).await?;
        replies.last().ok_or(sqlx::Error::RowNotFound)?.try_get(0)
    }

    async fn send_script(&mut self, sql: &str) -> sqlx::Result<()> {
        if !sql.is_empty() {
            let sent = Instant::now();
            self.inner.execute(sqlx::raw_sql(AssertSqlSafe(sql))).await?;
            self.round_trip = self.round_trip.min(sent.elapsed());
        }
        Ok(())
    }

    async fn is_plain(&mut self, table: &TableName) -> Result<bool> {
        if !self.is_plain.contains_key(table) {
            let is_plain = ask(self, copy::IS_PLAIN, &[&table.to_string()]).await? == [[Value::Bool(true)]];
            self.is_plain.insert(table.clone(), is_plain);
        }
        Ok(self.is_plain[table])
    }

    /// Fails if an insert or update has a value that its column would round or truncate.
    async fn check_exact(&mut self, statement: &Statement<'_>, rows: &[&[Value]]) -> Result<()> {
        let (Statement::Insert { table, columns, .. } | Statement::Update { table, set: columns, .. }) = *statement
        else {
            return Ok(());
        };
        for (index, column) in columns.iter().enumerate().filter(|(_, column)| column.ty == Type::Other) {
            if !self.narrowing_columns.contains_key(table) {
                let described = NarrowingColumns::describe(self, table).await?;
                self.narrowing_columns.insert(table.clone(), described);
            }
            let values = values::array(rows.iter().map(|row| &row[index]));
            self.narrowing_columns[table].clone().check(self, column, &values).await?;
        }
        Ok(())
    }

    async fn has_rules(&mut self) -> Result<bool> {
        if self.has_rules.is_none() {
            self.has_rules = Some(ask(self, HAS_RULES, &[]).await? == [[Value::Bool(true)]]);
        }
        Ok(self.has_rules == Some(true))
    }

    /// Passes on the rows that it returns, and counts those that it changes.
    async fn fetch(&mut self, statement: &Statement<'_>, rows: &[&[Value]], take: &mut TakeRow<'_>) -> Result<Reply> {
        self.check_exact(statement, rows).await?;
        let (mut reply, mut values) = (Reply::default(), Row::new());
        reply.affected = match *statement {
            Statement::Each { sql, parameters, after_each, passing } => {
                let mut stops = self.each(sql, parameters, after_each, passing, rows).await?;
                let reached = stops.pop().unwrap_or(0);
                stops.into_iter().for_each(|position| take(&mut vec![Value::Int(position)]));
                reached.unsigned_abs()
            }
            Statement::Insert { table, columns, .. }
                if copy::suits(statement, rows, self.round_trip) && self.is_plain(table).await? =>
            {
                copy::insert(&mut self.inner, table, columns, rows).await.map_err(convert)?
            }
            Statement::Lookup(Lookup { columns: [], computed: None, .. }) => {
                for position in self.numbers(Request::positions(statement, rows)).await? {
                    values.splice(.., [Value::Int(position)]);
                    take(&mut values);
                }
                0
            }
            _ => {
                let pass_on = |decoder: &mut Decoder, row: PgRow| {
                    decoder.refill(&mut values, &row).map_err(convert)?;
                    reply.count(&values, statement).map(|()| take(&mut values))
                };
                self.send(Request::of(statement, rows), pass_on).await?
            }
        };
        Ok(reply)
    }

    /// The one array that `request` returns.
    async fn numbers(&mut self, request: sqlx::Result<Request>) -> Result<Vec<i64>> {
        let mut numbers = Vec::new();
        self.send(request, |_, row| row.try_get(0).map(|all| numbers = all).map_err(convert)).await?;
        Ok(numbers)
    }

    /// Returns how many rows it has changed.
    async fn send(
        &mut self,
        request: sqlx::Result<Request>,
        mut take: impl FnMut(&mut Decoder, PgRow) -> Result<()>,
    ) -> Result<u64> {
        let Request { sql, arguments, joined_keys } = request.map_err(convert)?;
        let planner = self.planner.prepare_for(joined_keys);
        self.script(&planner).await?;
        let (_running, mut affected) = (self.planner.run(), 0);
        let mut results = self.inner.fetch_many(sqlx::query_with(AssertSqlSafe(sql), arguments));
        while let Some(result) = results.try_next().await.map_err(convert)? {
            match result {
                Either::Left(done) => affected += done.rows_affected(),
                Either::Right(row) => take(&mut self.decoder, row)?,
            }
        }
        Ok(affected)
    }
}

#[async_trait]
impl Connection for Session {
    async fn begin(&mut self, access: Access) -> Result<()> {
        self.doomed = false;
        self.planner.begin();
        let no_wait = format!("SET LOCAL lock_timeout = {}", NO_WAIT.as_millis());
        let sql = match access {
            Access::Write => "BEGIN".into(),
            Access::NoWait => format!("BEGIN; {no_wait}"),
            // It locks no row, so it may idle for as long as a large family takes to render.
            Access::Snapshot => format!(
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {no_wait}; {}SET LOCAL idle_in_transaction_session_timeout = {}",
                self.row_security, self.timeout
            ),
        };
        self.script(&sql).await
    }

    async fn set_timeout(&mut self, timeout: Duration) -> Result<()> {
        self.timeout = timeout.as_millis();
        self.script(&format!("SET statement_timeout = {}", self.timeout)).await
    }

    async fn wait_for_locks(&mut self) -> Result<()> {
        // The ledger's statements follow.
        let planner = self.planner.turn_to(Author::Rowgate);
        self.script(&format!("{planner}SET LOCAL lock_timeout = 0")).await
    }

    async fn keep_alive(&mut self) -> Result<()> {
        if self.doomed { Ok(()) } else { self.script("SELECT").await }
    }

    async fn commit(&mut self) -> Result<()> {
        if self.doomed {
            return Err(Error::new(ErrorKind::Rejected, "an earlier statement failed the transaction"));
        }
        self.planner.end();
        self.script("COMMIT").await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.planner.end();
        self.script("ROLLBACK").await
    }

    async fn try_reserve(&mut self, reservation: Reservation) -> Result<bool> {
        reservation::try_reserve(self, reservation).await
    }

    async fn list_open_transactions(&mut self) -> Result<Option<Vec<String>>> {
        // A standby does not see the primary's sessions.
        if ask(self, "SELECT pg_is_in_recovery()", &[]).await? == [[Value::Bool(true)]] {
            return Ok(None);
        }
        let ids = ask(self, catalog::OPEN_TRANSACTIONS, &[]).await?.concat();
        Ok(Some(ids.into_iter().filter_map(Value::into_text).collect()))
    }

    async fn has_row_filter(&mut self, table: &TableName) -> Result<bool> {
        Ok(!ask(self, catalog::ROW_FILTERS, &[&table.to_string()]).await?.is_empty())
    }

    async fn find_partitioned_table(&mut self, partition: &TableName) -> Result<Option<TableName>> {
        let rows = ask(self, catalog::PARTITIONED_TABLE, &[&partition.to_string()]).await?;
        Ok(rows.first().map(|row| TableName::from_row(row)))
    }

    async fn holds_any_text(&mut self, _: &Column) -> Result<bool> {
        let unicode = "SELECT current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII')";
        Ok(ask(self, unicode, &[]).await? == [[Value::Bool(true)]])
    }

    async fn run(&mut self, statement: &Statement<'_>, rows: &[&[Value]]) -> Result<Reply> {
        let mut found = Vec::new();
        let reply = self.fetch(statement, rows, &mut |row| found.push(std::mem::take(row))).await;
        reply.map(|reply| Reply { rows: found, ..reply }).inspect_err(|_| self.doomed = true)
    }

    async fn read(&mut self, statement: &Statement<'_>, rows: &[&[Value]], take: &mut TakeRow<'_>) -> Result<()> {
        self.fetch(statement, rows, take).await.map(drop).inspect_err(|_| self.doomed = true)
    }

    async fn run_together(&mut self, writes: &[Write<'_>]) -> Result<Vec<u64>> {
        let (mut counts, round_trip) = (Vec::new(), self.round_trip);
        let goes_alone = |(statement, rows): &Write<'_>| copy::suits(statement, rows, round_trip);
        for some in Vec::from_iter(writes.chunk_by(|a, b| !goes_alone(a) && !goes_alone(b))) {
            if some.len() == 1 || self.has_rules().await? {
                counts.extend(one_by_one(self, some).await?);
            } else {
                let changed = self.numbers(Request::together(some)).await.inspect_err(|_| self.doomed = true)?;
                counts.extend(changed.into_iter().map(i64::unsigned_abs));
            }
        }
        Ok(counts)
    }

    async fn parameters(&mut self, sql: &UserSql) -> Result<Vec<Column>> {
        let oids = user_sql::type_oids(&mut self.inner, sql).await?;
        user_sql::parameters(self, sql, &oids).await
    }

    async fn grouping(&mut self) -> Result<Grouping> {
        user_sql::grouping(self).await
    }

    async fn stream(
        &mut self,
        sql: &UserSql,
        parameters: &[Column],
        values: &[Value],
        unhurried: bool,
        batches: mpsc::Sender<ResultSet>,
    ) -> Result<()> {
        let no_limits = "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0";
        let planner = self.planner.turn_to(Author::User);
        self.script(&(planner + self.row_security + if unhurried { no_limits } else { "" })).await?;
        let (parameters, Self { inner, decoder, .. }) = (Vec::from_iter(parameters), &mut *self);
        let streaming = async {
            if let Some(query) = user_sql::without_parameters(sql, &parameters, values).filter(|_| unhurried) {
                return copy::select(inner, &query, batches).await;
            }
            let (sql, arguments) = user_sql::single(sql, &parameters, values)?;
            let rows = sqlx::query_with(AssertSqlSafe(sql), arguments).persistent(false).fetch(inner);
            stream_rows(rows, |row| decoder.row(row), batches).await
        };
        streaming.await.map_err(convert).inspect_err(|_| self.doomed = true)
    }

    async fn script(&mut self, sql: &str) -> Result<()> {
        self.send_script(sql).await.map_err(convert).inspect_err(|_| self.doomed = true)
    }

    async fn tables(&mut self, schema: Option<&str>) -> Result<Vec<TableName>> {
        catalog::tables(self, schema).await
    }

    async fn describe(&mut self, name: &TableName) -> Result<Table> {
        catalog::describe(self, &[name]).await.map(|mut tables| tables.remove(0))
    }

    async fn describe_all(&mut self, names: &[&TableName]) -> Result<Vec<Table>> {
        catalog::describe(self, names).await
    }

    async fn procedure(&mut self, name: &str) -> Result<Procedure> {
        calls::describe(self, name).await
    }

    async fn call(&mut self, procedure: &Procedure, arguments: &[Option<Value>], max_bytes: usize) -> Result<Called> {
        let planner = self.planner.turn_to(Author::User);
        self.script(&(planner + self.row_security)).await?;
        calls::call(&mut self.inner, procedure, arguments, max_bytes).await.inspect_err(|_| self.doomed = true)
    }
}
