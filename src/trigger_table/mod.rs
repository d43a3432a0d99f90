//! The trigger table's protocol: its columns, statuses, keys and families.

mod ancestry;
mod ddl;
mod families;
mod inbound;
mod key;
mod search;
mod settings;
mod statuses;
mod survey;

use rowgate_adapters::database::{Column, Locking, Lookup, Statement, Table, TableName};
use rowgate_adapters::{Type, Value};

use crate::setting::Located;
use crate::sql::Session;
use crate::{Error, Result};
pub use ancestry::{Ancestry, Head, Page, Pages};
pub use ddl::{Lineage, TRIGGER_TABLE, trigger_table_sql, triggers_sql};
pub use families::{Family, TriggerRow};
pub use key::{join_key, split_key};
pub use search::TriggerRowReport;
pub use settings::{ColumnNames, StatusValues};
use statuses::Statuses;
pub use statuses::{Mark, TriggerStatus};
pub use survey::{Strays, Survey};

/// A trigger table, as the catalog describes it.
#[derive(Debug)]
pub struct TriggerTable {
    pub name: TableName,
    rowkey: Column,
    parent: Column,
    table_key: Column,
    table_name: Column,
    key_name: Column,
    direction: Column,
    status: Column,
    /// Only reports use it, so a table may lack it.
    created: Option<Column>,
    created_by: Option<Column>,
    statuses: Statuses,
    /// The most levels that a family may have.
    most_levels: usize,
}

impl TriggerTable {
    pub fn new(
        table: &Table,
        setting: &Located,
        names: &ColumnNames,
        values: &StatusValues,
        most_levels: usize,
    ) -> Result<Self> {
        let column = |given: &Option<Located>, usual: &str| match (
            table.position(given.as_ref().map_or(usual, |name| name.get_ref())),
            given,
        ) {
            (Some(i), _) => Ok(table.columns[i].clone()),
            (None, Some(name)) => Err(Error::unknown(
                name,
                &format!("column of `{setting}`"),
                table.columns.iter().map(|column| column.name.as_str()),
            )),
            (None, None) => Err(Error::setting(
                setting,
                format!(
                    "`{setting}` has no column {usual}; if it has another name, add columns = {{ {usual} = \"NAME\" }}"
                ),
            )),
        };
        let status = column(&names.status, "status")?;
        Ok(Self {
            name: table.name.clone(),
            rowkey: column(&names.rowkey, "rowkey")?,
            parent: column(&names.parentrowkey, "parentrowkey")?,
            table_key: column(&names.tablekey, "tablekey")?,
            table_name: column(&names.tablename, "tablename")?,
            key_name: column(&names.tablekeyname, "tablekeyname")?,
            direction: column(&names.direction, "direction")?,
            created: column(&names.created, "created")
                .map(Some)
                .or_else(|error| names.created.as_ref().map_or(Ok(None), |_| Err(error)))?,
            created_by: column(&None, "createdby").ok(),
            statuses: Statuses::new(&status, values).map_err(|why| Error::setting(setting, why))?,
            status,
            most_levels,
        })
    }

    /// The Rowkey that `text` spells. What spells none is a key that finds nothing.
    pub fn rowkey(&self, text: &str) -> Value {
        self.rowkey.ty.parse(text).unwrap_or_else(Value::Unreadable)
    }

    /// Locks the rows that nobody else has locked, and returns their positions.
    pub async fn lock(&self, transaction: &mut Session, rowkeys: &[Value]) -> Result<Vec<usize>> {
        // Reading what no index on Rowkey has makes it a lock on the row, and not just on the index.
        let unindexed = [&self.direction, &self.key_name];
        let columns = if transaction.database().dialect().locks_unread_rows() { &[] } else { &unindexed[..] };
        let mut locked = Vec::with_capacity(rowkeys.len());
        self.find(transaction, &self.rowkey, rowkeys.to_vec(), columns, Locking::Take, |i, []| locked.push(i)).await?;
        Ok(locked)
    }

    /// The status of each row that exists, by the position of its key.
    pub async fn statuses(&self, session: &mut Session, rowkeys: &[Value]) -> Result<Vec<(usize, Option<Mark>)>> {
        let mut found = Vec::new();
        let keep = |position, [status]: [Value; 1]| found.push((position, self.statuses.read(&status)));
        self.find(session, &self.rowkey, rowkeys.to_vec(), &[&self.status], Locking::Read, keep).await?;
        Ok(found)
    }

    /// Sets the status of rows that we have locked, each spelt the way its old one is.
    pub async fn mark(&self, transaction: &mut Session, rows: Vec<(Mark, Value)>) -> Result<()> {
        let rows: Vec<_> = rows.into_iter().map(|(mark, rowkey)| [self.statuses.spell(mark), rowkey]).collect();
        let update = Statement::Update { table: &self.name, set: &[&self.status], key: &[&self.rowkey], guard: None };
        if transaction.write(update, &rows).await? != rows.len() as u64 {
            // Rows that stayed at 0 would be sent on every sweep.
            return Err(Error::other(format!(
                "an update of {} by {} did not change exactly the rows it named",
                self.name, self.rowkey.name
            )));
        }
        Ok(())
    }

    /// Passes on each row that is found, after the position of its key.
    async fn find<const N: usize>(
        &self,
        session: &mut Session,
        by: &Column,
        keys: Vec<Value>,
        columns: &[&Column],
        locking: Locking,
        take: impl FnMut(usize, [Value; N]) + Send,
    ) -> Result<()> {
        let keys = Vec::from_iter(keys.into_iter().map(|key| converted(key, by.ty)));
        session.lookup_each(Lookup { locking, ..Lookup::new(&self.name, &[by], columns) }, &keys, take).await
    }

    /// A Parentrowkey as a Rowkey; `None` for a root.
    fn parent_of(&self, parent: Value) -> Option<Value> {
        let is_root = match &parent {
            Value::Null | Value::Int(0) => true,
            Value::Int(_) => false,
            other => other.text().is_some_and(|text| text.chars().all(|character| "0-. ".contains(character))),
        };
        (!is_root).then(|| converted(parent, self.rowkey.ty))
    }
}

/// Rowkey and Parentrowkey need not have the same type, or the same padding.
fn converted(key: Value, ty: Type) -> Value {
    match (&key, ty) {
        (Value::Int(_), Type::Int | Type::Decimal(_) | Type::Other) | (Value::Unreadable(_), _) => key,
        _ => ty.parse(&key.text().unwrap_or_default()).unwrap_or_else(Value::Unreadable),
    }
}

/// Whether a Direction is this letter.
fn points(direction: &Value, letter: &str) -> bool {
    direction.text().is_some_and(|text| text.trim().eq_ignore_ascii_case(letter))
}
