//! The `sql` service: a statement or a procedure, run for each record.

use async_trait::async_trait;
use rowgate_adapters::database::{Column, Passing};
use rowgate_adapters::{Row, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::engine::{Failure, Transactional};
use crate::fields::Fields;
use crate::record::Record;
use crate::sequencer::Sequencers;
use crate::setting::{Limits, Located, yes};
use crate::sql::{Database, Prepared, Progress, Session};
use crate::{Error, Result};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlSettings {
    /// Where it runs.
    pub database: Located,
    /// A statement in which `:name` binds a field of the record.
    sql: Option<Located>,
    /// A procedure whose parameters are bound to the fields with their names.
    procedure: Option<Located>,
    /// False gives every record a transaction of its own.
    #[serde(default = "yes")]
    grouped: bool,
    /// False does without RG_RECEIPT in a database other than the store, and gives at least once.
    #[serde(default = "yes")]
    pub receipt: bool,
    /// The SQL commits by itself, so it runs outside a transaction, and at least once.
    #[serde(default)]
    pub commits_itself: bool,
    /// Accepts a record whose statement changes no row. By default such a record is rejected.
    #[serde(default)]
    allow_no_rows: bool,
}

pub struct SqlService {
    database: Database,
    statement: Prepared,
    /// One for each of its parameters.
    binds: Vec<Bind>,
    sequencers: Sequencers,
    grouped: bool,
    limits: Limits,
}

/// Where a parameter gets its value.
enum Bind {
    Field,
    Sequencer,
    Id,
    Header,
    Seq,
    Amount,
    Payload,
}

impl Bind {
    fn named(name: &str) -> Self {
        match name.to_ascii_lowercase().strip_prefix("rowgate_") {
            _ if Sequencers::of_bind(name).is_some() => Self::Sequencer,
            Some("id") => Self::Id,
            Some("header") => Self::Header,
            Some("seq") => Self::Seq,
            Some("amount") => Self::Amount,
            Some("payload") => Self::Payload,
            _ => Self::Field,
        }
    }
}

impl SqlSettings {
    pub async fn build(&self, database: &Database, sequencers: Sequencers, limits: Limits) -> Result<SqlService> {
        let mut session = database.reader().await?;
        let mut statement = match (&self.sql, &self.procedure) {
            (Some(sql), None) => session.prepare(sql.get_ref()).await.map_err(|error| error.at(sql))?,
            (None, Some(name)) => session.prepare_call(name.get_ref()).await.map_err(|error| error.at(name))?,
            _ => return Err(Error::setting(&self.database, "the service needs either `sql` or `procedure`")),
        };
        match (&self.procedure, self.allow_no_rows) {
            (Some(name), true) => return Err(Error::setting(name, "`allow_no_rows` has no effect on a `procedure`")),
            (None, true) => {}
            (_, false) => statement.require_changed_rows(),
        }
        sequencers.check_binds(&statement).map_err(|error| error.at(self.sql.as_ref().unwrap_or(&self.database)))?;
        Ok(SqlService {
            database: database.clone(),
            binds: statement.parameters.iter().map(|parameter| Bind::named(parameter.name.as_str())).collect(),
            statement,
            sequencers,
            grouped: self.grouped,
            limits,
        })
    }
}

impl SqlService {
    fn values(&self, record: &Record) -> Result<Row, String> {
        // A statement that binds only what rowgate knows takes any payload.
        let fields = std::cell::LazyCell::new(|| Fields::parse(&record.payload, self.limits));
        let value = |(Column { name, ty, .. }, bind): (&Column, &Bind)| {
            ty.convert(match bind {
                Bind::Field => return fields.as_ref().map_err(String::clone)?.get_as(name.as_str(), *ty),
                Bind::Sequencer => Value::Null,
                Bind::Id => record.delivery_id().into(),
                Bind::Header => record.header.clone().into(),
                Bind::Seq => record.id.seq.into(),
                Bind::Amount => (&record.amount).into(),
                Bind::Payload => str::from_utf8(&record.payload).map_err(|_| "the record is not UTF-8")?.into(),
            })
        };
        let mut row = Row::with_capacity(self.binds.len());
        for parameter in self.statement.parameters.iter().zip(&self.binds) {
            row.push(value(parameter)?);
        }
        Ok(row)
    }
}

#[async_trait]
impl Transactional for SqlService {
    fn database(&self) -> &Database {
        &self.database
    }

    fn groups(&self) -> bool {
        self.grouped
    }

    async fn apply(&self, transaction: &mut Session, records: &[&Record], after_each: Option<&str>) -> Result<usize> {
        Ok(self.apply_passing(transaction, records, after_each, Passing::default()).await?.reached)
    }

    async fn apply_passing(
        &self,
        transaction: &mut Session,
        records: &[&Record],
        after_each: Option<&str>,
        passing: Passing<'_>,
    ) -> Result<Progress> {
        let mut rows: Vec<_> = match records {
            [only] => vec![self.values(only).map_err(|why| Error::Failure(Failure::Rejected(why)))?],
            _ => records.iter().map_while(|record| self.values(record).ok()).collect(),
        };
        self.sequencers.fill(transaction, &self.statement, &mut rows).await?;
        if rows.is_empty() {
            return Ok(Progress::default());
        }
        transaction.run_passing(&self.statement, &rows, after_each, passing).await
    }
}
