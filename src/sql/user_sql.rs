//! SQL that users write: checked when rowgate starts, and run with values from records.

use std::time::Duration;

use std::io::{BufReader, BufWriter, Seek};

use rowgate_adapters::database::{
    Access, Called, Column, Grouping, Kind, Passing, Procedure, ResultSet, Statement, Target, UserSql,
};
use rowgate_adapters::{ErrorKind, Row, Type, Value};
use tokio::sync::mpsc;

use super::admission::Purpose;
use super::{Database, Session};
use crate::setting::Located;
use crate::{Error, Result};

/// A user's statement, with a parameter for each of its binds.
#[derive(Debug, Clone)]
pub struct Prepared {
    sql: UserSql,
    pub parameters: Vec<Column>,
}

/// How far a statement has been run for one row after another.
#[derive(Default)]
pub struct Progress {
    /// It has stopped before this row, unless that is the end.
    pub reached: usize,
    /// These rows before it would have failed. They are left out, with those that have to follow them.
    pub passed: Vec<usize>,
}

impl Prepared {
    /// Rejects a run that changes no row, where [`UserSql::require_changed_rows`] applies.
    pub fn require_changed_rows(&mut self) {
        self.sql.require_changed_rows();
    }

    /// One value for each bind, as its parameter's type.
    pub fn convert(&self, values: &[Value]) -> Result<Row, String> {
        if values.len() != self.parameters.len() {
            return Err(format!("the SQL has {} binds, and got {} values", self.parameters.len(), values.len()));
        }
        let convert = |(Column { name, ty, .. }, value): (&Column, &Value)| {
            ty.convert(value.clone()).map_err(|why| format!(":{}: {why}", name.as_str()))
        };
        self.parameters.iter().zip(values).map(convert).collect()
    }
}

impl Session {
    pub async fn prepare(&mut self, text: &str) -> Result<Prepared> {
        let sql = UserSql::parse(text, self.database().driver().kind())
            .map_err(|why| Error::other(format!("the SQL cannot be used: {why}")))?;
        let mut parameters = self.call(|connection| connection.parameters(&sql)).await?;
        self.narrow_parameters(&sql, &mut parameters).await?;
        Ok(Prepared { sql, parameters })
    }

    /// Gives each bind that is stored in a column that column's scale, so that a value with more digits is refused.
    async fn narrow_parameters(&mut self, sql: &UserSql, parameters: &mut [Column]) -> Result<()> {
        let kind = self.database().driver().kind();
        // SQLite has no scales.
        let Some(assignments) = sql.find_assignments(kind).filter(|_| kind != Kind::Sqlite) else { return Ok(()) };
        let table = match self.catalog(&[&Located::new(0..0, assignments.table.clone())]).await {
            Ok(mut catalog) => catalog.remove(&assignments.table).expect("the catalog has each name"),
            // It may be a synonym, or a temporary table.
            Err(error) if error.kind().is_none() => return Ok(()),
            Err(error) => return Err(error),
        };
        for (bind_index, target) in assignments.targets {
            let column = match target {
                Target::Name(name) => table.columns.iter().find(|column| column.name.matches(&name)),
                // SQL Server passes over its identity column, and tells the scales itself.
                Target::Index(index) => table.columns.get(index).filter(|_| kind != Kind::SqlServer),
            };
            let (Some(column), parameter) = (column, &mut parameters[bind_index]) else { continue };
            if let (Type::Decimal(_) | Type::Other, Type::Decimal(Some(_)))
            | (Type::Time(_), Type::Time(_))
            | (Type::Timestamp(_), Type::Timestamp(_))
            | (Type::Instant(_), Type::Instant(_)) = (parameter.ty, column.ty)
            {
                parameter.ty = column.ty;
            }
        }
        Ok(())
    }

    pub async fn procedure(&mut self, name: &str) -> Result<Procedure> {
        self.call(|connection| connection.procedure(name)).await
    }

    pub async fn call_procedure(
        &mut self,
        procedure: &Procedure,
        arguments: &[Option<Value>],
        max_bytes: usize,
    ) -> Result<Called> {
        self.call(|connection| connection.call(procedure, arguments, max_bytes)).await
    }

    /// A call of the procedure, with a bind for each input.
    pub async fn prepare_call(&mut self, name: &str) -> Result<Prepared> {
        let procedure = self.procedure(name).await?;
        Ok(Prepared {
            sql: self.database().dialect().invocation(&procedure),
            parameters: procedure.inputs().cloned().collect(),
        })
    }

    pub async fn grouping(&mut self) -> Result<Grouping> {
        self.call(|connection| connection.grouping()).await
    }

    /// As [`Statement::Each`].
    pub async fn run_each(&mut self, prepared: &Prepared, rows: &[Row], after_each: Option<&str>) -> Result<usize> {
        Ok(self.run_passing(prepared, rows, after_each, Passing::default()).await?.reached)
    }

    pub async fn run_passing(
        &mut self,
        prepared: &Prepared,
        rows: &[Row],
        after_each: Option<&str>,
        passing: Passing<'_>,
    ) -> Result<Progress> {
        let parameters = &Vec::from_iter(&prepared.parameters);
        let reply = self.run(&Statement::Each { sql: &prepared.sql, parameters, after_each, passing }, rows).await?;
        let passed = reply.rows.iter().filter_map(|row| Some(row.first()?.int()? as usize)).collect();
        Ok(Progress { reached: reply.affected as usize, passed })
    }

    /// Runs it for every row, or fails with the error of the first that it cannot.
    pub async fn run_all(&mut self, prepared: &Prepared, mut rows: &[Row]) -> Result<()> {
        while !rows.is_empty() {
            rows = match self.run_each(prepared, rows, None).await? {
                0 => &rows[self.run_each(prepared, &rows[..1], None).await?.max(1)..],
                done => &rows[done..],
            };
        }
        Ok(())
    }

    /// All the rows of a query, in a transaction, unless they take more than `max_bytes`.
    pub async fn query(&mut self, query: &Prepared, values: &[Value], max_bytes: usize) -> Result<ResultSet> {
        let (sender, mut batches) = mpsc::channel::<ResultSet>(2);
        let gathering = async move {
            let (mut all, mut bytes) = (ResultSet::default(), 0);
            while let Some(batch) = batches.recv().await {
                bytes += batch.rows.iter().flatten().map(Value::size).sum::<usize>();
                if bytes > max_bytes {
                    return Err(Error::other(format!(
                        "the query returned more than {max_bytes} bytes; give it a limit"
                    )));
                }
                all.columns = batch.columns;
                all.rows.extend(batch.rows);
            }
            Ok(all)
        };
        let streaming = self.call(|connection| connection.stream(&query.sql, &query.parameters, values, false, sender));
        tokio::try_join!(gathering, streaming).map(|(all, ())| all)
    }

    /// Sends a query's rows on in batches. It must be all that this transaction does.
    async fn stream(&mut self, query: &Prepared, values: &[Value], batches: mpsc::Sender<ResultSet>) -> Result<()> {
        self.call_within(Duration::MAX, |connection| {
            connection.stream(&query.sql, &query.parameters, values, true, batches)
        })
        .await
    }
}

impl Database {
    /// Runs a query of any size, and sends its rows on in batches until nobody listens.
    pub async fn stream(&self, query: &Prepared, values: &[Value], batches: mpsc::Sender<ResultSet>) -> Result<()> {
        let mut snapshot = self.begin_for(Purpose::Stream, Access::Snapshot).await?;
        snapshot.stream(query, values, batches).await?;
        snapshot.rollback().await;
        Ok(())
    }

    /// The same, into a temporary file. Reading that holds no lock that a writer could need.
    pub async fn spool(
        &self,
        query: &Prepared,
        values: &[Value],
    ) -> Result<impl Iterator<Item = Result<ResultSet>> + use<>> {
        let no_room = |error: std::io::Error| Error::other(format!("cannot use a temporary file: {error}"));
        let (mut file, (sender, mut batches)) =
            (BufWriter::new(tempfile::tempfile().map_err(no_room)?), mpsc::channel(2));
        let writing = async {
            while let Some(batch) = batches.recv().await {
                serde_json::to_writer(&mut file, &batch).map_err(|error| no_room(error.into()))?;
            }
            file.rewind().map_err(no_room)
        };
        tokio::try_join!(self.stream(query, values, sender), writing)?;
        let batches = serde_json::Deserializer::from_reader(BufReader::new(file.into_parts().0)).into_iter();
        Ok(batches.map(move |batch| batch.map_err(|error| no_room(error.into()))))
    }
}

impl Error {
    /// Points at `setting`, unless the database is merely out of reach.
    pub(crate) fn at(self, setting: &Located) -> Self {
        match self.kind() {
            None | Some(ErrorKind::Invalid | ErrorKind::Rejected) => Self::setting(setting, self),
            _ => self,
        }
    }
}
