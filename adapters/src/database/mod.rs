//! The database seam: a set-shaped [`Connection`] and a [`Dialect`].
//!
//! A database is one folder here, plus its migrations.

mod assignments;
mod batches;
mod catalog;
#[cfg(any(feature = "sqlite", feature = "sqlserver"))]
mod json_rows;
#[cfg(feature = "oracle")]
mod oracle;
#[cfg(feature = "postgres")]
mod postgres;
mod procedure;
#[cfg(all(test, feature = "sqlserver", feature = "oracle"))]
mod samples;
mod sql_words;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "sqlserver")]
mod sqlserver;
mod statement;
mod user_sql;

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::mpsc;

use crate::{Error, ErrorKind, Result, Value};
pub use assignments::{Assignments, Target};
pub use catalog::{Column, ForeignKey, Name, Origin, Table, TableName};
pub use procedure::{Called, Parameter, Procedure, ResultSet};
pub use sql_words::{Word, split_words};
pub use statement::{Locking, Lookup, Passing, Plain, Reply, Statement, TakeRow, Write};
pub use user_sql::{Grouping, UserSql};

#[cfg(feature = "postgres")]
/// How long a capture may wait for a lock that cannot be skipped, such as one on a whole table.
/// Far below the time after which servers look for a deadlock victim.
const NO_WAIT: Duration = Duration::from_millis(100);

/// Ends the error message about a table that row-level security would filter.
pub const ROW_FILTER_REMEDY: &str =
    "exempt rowgate's role from the policy, or set `allow_filtered_rows = true` on the database";

/// The databases that rowgate speaks to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Sqlite,
    Postgres,
    SqlServer,
    Oracle,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Sqlite, Self::Postgres, Self::SqlServer, Self::Oracle];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sqlite => "sqlite",
            Self::Postgres => "postgres",
            Self::SqlServer => "sqlserver",
            Self::Oracle => "oracle",
        }
    }

    /// Whether a session has a time zone that [`Options::time_zone`] can set.
    pub fn has_session_time_zone(self) -> bool {
        matches!(self, Self::Postgres | Self::Oracle)
    }

    pub fn is_a_file(self) -> bool {
        self == Self::Sqlite
    }

    /// `None` if its feature is off.
    pub fn dialect(self) -> Option<&'static dyn Dialect> {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite => Some(&sqlite::SqliteSql),
            #[cfg(feature = "postgres")]
            Self::Postgres => Some(&postgres::PostgresSql),
            #[cfg(feature = "sqlserver")]
            Self::SqlServer => Some(&sqlserver::TransactSql),
            #[cfg(feature = "oracle")]
            Self::Oracle => Some(&oracle::OracleSql),
            #[allow(unreachable_patterns, reason = "reached when a feature is off")]
            _ => None,
        }
    }

    fn of(url: &str) -> Option<Self> {
        let url = url.to_ascii_lowercase();
        let names_a_server =
            |pair: &str| pair.split_once('=').is_some_and(|(key, _)| matches!(key.trim(), "server" | "data source"));
        match url.trim_start_matches("jdbc:").split_once(':').map(|(scheme, _)| scheme) {
            Some("sqlite") => Some(Self::Sqlite),
            Some("postgres" | "postgresql") => Some(Self::Postgres),
            Some("sqlserver" | "mssql") => Some(Self::SqlServer),
            Some("oracle") => Some(Self::Oracle),
            _ if url.split(';').any(names_a_server) => Some(Self::SqlServer),
            // user/password@…
            _ => url
                .split_once('/')
                .filter(|(user, rest)| !user.contains(':') && rest.contains('@'))
                .map(|_| Self::Oracle),
        }
    }
}

/// What a driver needs besides the URL.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Where relative paths in the URL start.
    pub directory: PathBuf,
    /// Whether a database that is a file may be created.
    pub create: bool,
    /// The longest that one statement may take.
    pub timeout: Duration,
    /// How long a writing transaction may sit idle, where the server can end it.
    /// This is what frees the locks of a frozen node.
    pub idle_limit: Duration,
    /// The time zone of each session. With `None`, the one that the vendor's own client would get.
    pub time_zone: Option<String>,
    /// Whether row-level security may filter what is read. If not, such a read fails where the server can enforce that.
    pub allows_filtered_rows: bool,
}

/// An owner's claim on a resource in a database. Both numbers are non-negative hashes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Reservation {
    pub resource: i32,
    pub owner: i32,
}

/// The driver for `url`. Checks the URL, and does not connect yet.
pub fn driver(url: &str, options: Options) -> Result<Box<dyn Driver>> {
    match Kind::of(url) {
        #[cfg(feature = "sqlite")]
        Some(Kind::Sqlite) => Ok(Box::new(sqlite::Sqlite::new(url, options)?)),
        #[cfg(feature = "postgres")]
        Some(Kind::Postgres) => Ok(Box::new(postgres::Postgres::new(url, options)?)),
        #[cfg(feature = "sqlserver")]
        Some(Kind::SqlServer) => Ok(Box::new(sqlserver::SqlServer::new(url, options)?)),
        #[cfg(feature = "oracle")]
        Some(Kind::Oracle) => Ok(Box::new(oracle::Oracle::new(url, options)?)),
        #[allow(unreachable_patterns, reason = "reached when a feature is off")]
        Some(kind) => Err(bad_url(format!("this build lacks the feature `{}`", kind.name()))),
        None => Err(bad_url(
            "it must start with sqlite:, postgres://, sqlserver:// or oracle://, or be an ADO.NET or EZConnect string",
        )),
    }
}

#[cfg(any(feature = "postgres", feature = "sqlserver", feature = "oracle"))]
use crate::is_loopback;

#[cfg(any(feature = "postgres", feature = "sqlserver", feature = "oracle"))]
fn parse_url(url: &str) -> Result<url::Url> {
    url::Url::parse(url).map_err(|error| bad_url(format!("{error}; percent-encode any / ? # in a password")))
}

#[cfg(any(feature = "sqlserver", feature = "oracle"))]
fn decoded(part: &str) -> Result<String> {
    percent_encoding::percent_decode_str(part).decode_utf8().map(String::from).map_err(bad_url)
}

fn bad_url(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("the URL cannot be used: {why}"))
}

/// Opens connections to one database.
#[async_trait]
pub trait Driver: Send + Sync {
    fn kind(&self) -> Kind;

    fn dialect(&self) -> &'static dyn Dialect;

    /// Equal for two drivers of one database, as far as their URLs show. May hold a secret.
    fn address(&self) -> &str;

    /// For a database that is a file: a number that differs between the file and a copy of it.
    fn get_file_number(&self) -> Option<u64> {
        None
    }

    async fn connect(&self) -> Result<Box<dyn Connection>>;

    /// Passes on the text of each notification for rowgate, and an empty one when some may have been missed.
    /// Returns at once if the database has none.
    async fn listen(&self, _hear: &(dyn for<'a> Fn(&'a str) + Sync)) -> Result<()> {
        Ok(())
    }
}

/// Spells statements for one kind of database. Pure, so it can be checked without a server.
pub trait Dialect: Send + Sync {
    /// The SQL that a connection sends for `statement`.
    fn render(&self, statement: &Statement<'_>) -> String;

    /// The statement that calls `procedure` with a bind for each input, named after it.
    fn invocation(&self, procedure: &Procedure) -> UserSql;

    /// A query, given a schema and a table, for the first column of each index and the condition of a partial one.
    fn indexes(&self) -> &'static str;

    /// A query that has a row only if the open transaction has written or locked one, where any user may ask that.
    fn has_written(&self) -> Option<&'static str> {
        None
    }

    /// Whether it adds decimals as decimals, and not as floats.
    fn adds_exactly(&self) -> bool {
        true
    }

    /// Whether the moment that [`Access::Snapshot`] sees is that of its first read, and not of its `begin`.
    fn snapshot_begins_at_first_read(&self) -> bool {
        false
    }

    /// Whether [`Access::NoWait`] holds for writes too, and not only for [`Locking::Take`].
    fn writes_without_waiting(&self) -> bool {
        true
    }

    /// Whether [`Locking::Take`] locks a row even if it reads none of its columns.
    fn locks_unread_rows(&self) -> bool {
        false
    }

    /// A `bind` that holds one of the values of `column`, so that it compares as ORDER BY sorts that column.
    fn sorted_like(&self, _column: &str, bind: String) -> String {
        bind
    }

    /// The expression that reads a column of the table `t` exactly.
    fn read(&self, column: &Column) -> String {
        format!("t.{}", column.name)
    }

    /// `text` as a string literal, for conditions that a partial index must recognise.
    fn literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }
}

/// What a transaction is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Reads what is committed, writes, and waits for locks.
    Write,
    /// Like `Write`, but fails as [`ErrorKind::Busy`] instead of waiting for a row or table.
    NoWait,
    /// Reads only, waits for nothing, and sees one moment if [`Connection::has_snapshots`].
    Snapshot,
}

/// One session. Outside a transaction each statement commits by itself.
///
/// A call whose future is dropped, or whose error [ends the connection](Error::ends_connection),
/// leaves the session unusable. Dropping the connection rolls back.
#[async_trait]
pub trait Connection: Send + Sync {
    async fn begin(&mut self, access: Access) -> Result<()>;

    /// Replaces [`Options::timeout`], outside a transaction. SQLite leaves timeouts to the caller.
    async fn set_timeout(&mut self, _timeout: Duration) -> Result<()> {
        Ok(())
    }

    /// Turns an open [`Access::NoWait`] transaction into an [`Access::Write`] one.
    async fn wait_for_locks(&mut self) -> Result<()> {
        Ok(())
    }

    /// Restarts the count towards [`Options::idle_limit`].
    async fn keep_alive(&mut self) -> Result<()> {
        Ok(())
    }

    /// Returns `Ok` only if the transaction is durable.
    async fn commit(&mut self) -> Result<()>;

    async fn rollback(&mut self) -> Result<()>;

    /// Whether [`Access::Snapshot`] sees one moment. If not, read until two reads agree.
    fn has_snapshots(&self) -> bool {
        true
    }

    /// Reserves a resource until this session ends. Any number of sessions of one owner can hold it.
    /// Returns false, and holds nothing, if a session of another owner does. Must be outside a transaction.
    async fn try_reserve(&mut self, reservation: Reservation) -> Result<bool>;

    /// The ids of the transactions that other sessions have open in this database, or `None` if it cannot tell.
    async fn list_open_transactions(&mut self) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    /// Whether a row-level security policy applies when this session reads the table.
    async fn has_row_filter(&mut self, _table: &TableName) -> Result<bool> {
        Ok(false)
    }

    /// The table that this one is a partition of. Reading that table returns this one's rows too.
    async fn find_partitioned_table(&mut self, _partition: &TableName) -> Result<Option<TableName>> {
        Ok(None)
    }

    /// Whether the column's character set has all of Unicode. If not, text that it lacks is refused.
    async fn holds_any_text(&mut self, _column: &Column) -> Result<bool> {
        Ok(true)
    }

    /// Runs `statement` for all of `rows`, in as few round trips as the database allows.
    async fn run(&mut self, statement: &Statement<'_>, rows: &[&[Value]]) -> Result<Reply>;

    /// Runs a query or a lookup, and passes on each row, to be kept or emptied. Where rows come one
    /// by one, they can be put to use while the server finds the next, and need no memory of their own.
    async fn read(&mut self, statement: &Statement<'_>, rows: &[&[Value]], take: &mut TakeRow<'_>) -> Result<()> {
        self.run(statement, rows).await.map(|reply| reply.rows.into_iter().for_each(|mut row| take(&mut row)))
    }

    /// Runs a few writes in order, in a transaction, and returns how many rows each has changed.
    /// None may touch a row that another changes, so they can share a round trip and a snapshot.
    async fn run_together(&mut self, writes: &[Write<'_>]) -> Result<Vec<u64>> {
        one_by_one(self, writes).await
    }

    /// A parameter for each bind, of the type that the statement wants where the database can tell.
    /// Fails if the database can see that the statement will not run.
    async fn parameters(&mut self, sql: &UserSql) -> Result<Vec<Column>>;

    async fn grouping(&mut self) -> Result<Grouping>;

    /// Runs a user's query and sends its rows on in batches, until they end or nobody listens.
    /// Must be in a transaction, for the rest of which `unhurried` lifts the limits on time.
    /// After an error in an unhurried one, the session is unusable.
    async fn stream(
        &mut self,
        sql: &UserSql,
        parameters: &[Column],
        values: &[Value],
        unhurried: bool,
        batches: mpsc::Sender<ResultSet>,
    ) -> Result<()>;

    /// Runs one statement in the database's own SQL, such as a step of a migration.
    async fn script(&mut self, sql: &str) -> Result<()>;

    /// The tables and views that can be named without a schema, or those of `schema`.
    async fn tables(&mut self, schema: Option<&str>) -> Result<Vec<TableName>>;

    /// The columns and keys of one of [`Self::tables`].
    async fn describe(&mut self, name: &TableName) -> Result<Table>;

    /// The same for several, in as few round trips as the database allows.
    async fn describe_all(&mut self, names: &[&TableName]) -> Result<Vec<Table>> {
        let mut tables = Vec::with_capacity(names.len());
        for name in names {
            tables.push(self.describe(name).await?);
        }
        Ok(tables)
    }

    /// Describes the procedure or function that `name` means, in any letter case.
    async fn procedure(&mut self, name: &str) -> Result<Procedure>;

    /// Calls it, with an argument for each parameter; `None` leaves it to its default.
    /// Must be in a transaction. If the call fails at any point, nothing of it is returned.
    async fn call(&mut self, procedure: &Procedure, arguments: &[Option<Value>], max_bytes: usize) -> Result<Called>;
}

async fn one_by_one(connection: &mut (impl Connection + ?Sized), writes: &[Write<'_>]) -> Result<Vec<u64>> {
    let mut counts = Vec::with_capacity(writes.len());
    for (statement, rows) in writes {
        counts.push(connection.run(statement, rows).await?.affected);
    }
    Ok(counts)
}
