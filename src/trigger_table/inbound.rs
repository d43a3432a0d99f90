//! Trigger rows in the direction I: announcing rows that we have written, and watching what the ERP makes of them.

use rowgate_adapters::database::{Column, Origin, Statement};
use rowgate_adapters::{ErrorKind, Row, Type, Value};

use super::survey::{OLDEST_SHOWN, Stray};
use super::{Strays, TriggerRowReport, TriggerStatus, TriggerTable, converted, join_key};
use crate::engine::Failure;
use crate::sql::{Session, Sql, sql};
use crate::{Error, Result};

const MAX_TRACED_ROWS: usize = 100;

/// A data row's key, and the Rowkey of its parent's trigger row.
pub type Announcement = (Row, Option<Value>);

impl TriggerTable {
    /// Inserts a trigger row at -1 for each, and returns their Rowkeys.
    pub async fn announce(
        &self,
        transaction: &mut Session,
        table: &str,
        key: &[&Column],
        rows: Vec<Announcement>,
    ) -> Result<Vec<Value>> {
        let key_name = join_key(key.iter().map(|column| column.name.as_str().into()));
        let mut constants: Vec<(&Column, Value)> = vec![
            (&self.table_name, table.into()),
            (&self.key_name, key_name.into()),
            (&self.direction, "I".into()),
            (&self.status, self.statuses.usual(TriggerStatus::Writing)),
        ];
        constants.extend(
            self.created.iter().filter(|column| column.origin == Origin::Given).map(|column| (column, now(column.ty))),
        );
        constants.extend(self.created_by.iter().map(|column| (column, "rowgate".into())));
        let mut columns: Vec<_> =
            [&self.parent, &self.table_key].into_iter().chain(constants.iter().map(|(column, _)| *column)).collect();
        let no_parent = if self.parent.nullable { Value::Null } else { converted(0.into(), self.parent.ty) };
        let row = |(key, parent): Announcement| {
            let parent = parent.map_or(no_parent.clone(), |parent| converted(parent, self.parent.ty));
            let key = self.table_key.ty.parse(&join_key(key.iter().map(|value| value.text().unwrap_or_default())));
            let key = key.map_err(|why| {
                Error::other(format!("{}, column {}: {why}", self.name.name.as_str(), self.table_key.name.as_str()))
            })?;
            Ok([parent, key].into_iter().chain(constants.iter().map(|(_, value)| value.clone())).collect())
        };
        let mut rows: Vec<Row> = rows.into_iter().map(row).collect::<Result<_>>()?;
        let numbers_them = self.rowkey.origin == Origin::Given;
        if numbers_them {
            columns.push(&self.rowkey);
            let mut rowkeys = self.free_rowkeys(transaction).await?;
            rows.iter_mut().for_each(|row| row.push(rowkeys()));
        }
        match transaction
            .run(&Statement::Insert { table: &self.name, columns: &columns, returning: &[&self.rowkey] }, &rows)
            .await
        {
            // Another writer has taken the same numbers.
            Err(error) if numbers_them && error.kind() == Some(ErrorKind::Duplicate) => {
                Err(Error::Failure(Failure::Outage(error.to_string())))
            }
            reply => Ok(reply?.rows.concat()),
        }
    }

    /// For a Rowkey that the table does not fill.
    async fn free_rowkeys(&self, transaction: &mut Session) -> Result<impl FnMut() -> Value + use<>> {
        let mut last = None;
        if matches!(self.rowkey.ty, Type::Int | Type::Decimal(_)) {
            let highest = transaction
                .fetch_first::<(Value,)>(sql!(format!("SELECT MAX({}) FROM {}", self.rowkey.name, self.name)))
                .await?;
            last = Some(highest.and_then(|(highest,)| highest.decimal()).unwrap_or_default());
        }
        let ty = self.rowkey.ty;
        Ok(move || {
            let next = last.as_mut().map(|last| {
                *last += 1;
                Value::from(&*last)
            });
            converted(next.unwrap_or_else(|| uuid::Uuid::new_v4().simple().to_string().into()), ty)
        })
    }

    /// The last of the five steps: sets the rows to 0.
    pub async fn hand_over(&self, transaction: &mut Session, rowkeys: Vec<Value>) -> Result<()> {
        let rows: Vec<_> =
            rowkeys.into_iter().map(|rowkey| vec![self.statuses.usual(TriggerStatus::New), rowkey]).collect();
        let update = Statement::Update { table: &self.name, set: &[&self.status], key: &[&self.rowkey], guard: None };
        transaction.write(update, &rows).await.map(drop)
    }

    /// The inbound rows that have `status`, with the first few by Rowkey.
    pub async fn count_inbound(&self, session: &mut Session, status: TriggerStatus) -> Result<Strays> {
        let rows = self.format_inbound_rows(session, &[status]);
        let count = session.fetch_first::<(i64,)>(Sql::new(format!("SELECT COUNT(*) {rows}"))).await?;
        let mut strays = Strays { rows: count.map_or(0, |(count,)| count.unsigned_abs()), oldest: vec![] };
        if strays.rows > 0 {
            let columns = [&self.rowkey, &self.table_name].into_iter().chain(&self.created);
            let query = format!("SELECT {} {rows} ORDER BY t.{}", format_columns(session, columns), self.rowkey.name);
            for [rowkey, table, created] in session.fetch::<[Value; 3]>(Sql::new(query).limit(OLDEST_SHOWN)).await? {
                strays.oldest.push(Stray {
                    rowkey: to_text(rowkey),
                    table: to_text(table),
                    created: created.into_text(),
                });
            }
        }
        Ok(strays)
    }

    /// The inbound rows at 0 or 3 whose Tablekey is `key`, which may follow a table's name.
    pub async fn find_inbound(&self, session: &mut Session, key: &str) -> Result<Vec<TriggerRowReport>> {
        let columns = format_columns(session, [&self.rowkey, &self.table_name, &self.table_key, &self.status]);
        let rows = self.format_inbound_rows(session, &[TriggerStatus::New, TriggerStatus::Error]);
        let query =
            format!("SELECT {columns} {rows} AND t.{} = ? ORDER BY t.{}", self.table_key.name, self.rowkey.name);
        let mut reports = Vec::new();
        for key in [key].into_iter().chain(key.split_once(' ').map(|(_, key)| key)) {
            let Ok(key) = self.table_key.ty.parse(key) else { continue };
            let query = Sql::new(query.clone()).bind_as(self.table_key.ty, key).limit(MAX_TRACED_ROWS);
            for [rowkey, table, key, status] in session.fetch::<[Value; 4]>(query).await? {
                let status = self.statuses.read(&status).map(|mark| mark.status);
                let [rowkey, table, key] = [rowkey, table, key].map(to_text);
                reports.push(TriggerRowReport { rowkey, table, key, status, is_inbound: true });
            }
        }
        Ok(reports)
    }

    /// FROM and WHERE.
    fn format_inbound_rows(&self, session: &Session, statuses: &[TriggerStatus]) -> String {
        let dialect = session.database().dialect();
        let literals = Vec::from_iter(statuses.iter().flat_map(|status| self.statuses.literals(*status, dialect)));
        let Self { name, status, direction, .. } = self;
        format!(
            "FROM {name} t{{peek}} WHERE t.{} IN ({}) AND t.{} = 'I'",
            status.name,
            literals.join(", "),
            direction.name
        )
    }
}

fn format_columns<'a>(session: &Session, columns: impl IntoIterator<Item = &'a Column>) -> String {
    Vec::from_iter(columns.into_iter().map(|column| session.database().dialect().read(column))).join(", ")
}

fn to_text(value: Value) -> String {
    value.text().unwrap_or_default().trim().into()
}

/// Local time, where the column keeps no offset.
fn now(ty: Type) -> Value {
    let form = match ty {
        Type::Instant(_) => "%FT%T%:z",
        Type::Date => "%F",
        _ => "%FT%T",
    };
    jiff::ZonedDateTime::now().strftime(form).to_string().into()
}
