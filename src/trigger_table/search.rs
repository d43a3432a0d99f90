//! What operators ask of a trigger table.

use rowgate_adapters::Value;
use rowgate_adapters::database::{Column, Statement, TableName};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Family, TriggerStatus, TriggerTable, converted};
use crate::error::Result;
use crate::sql::{Session, Sql};

const MOST_ROOTS: usize = 100;

#[derive(Debug, Serialize, JsonSchema)]
pub struct TriggerRowReport {
    pub rowkey: String,
    pub table: String,
    pub key: String,
    /// None for a value that is no status.
    pub status: Option<TriggerStatus>,
    /// Its direction is I, so the ERP is the one to take it.
    pub is_inbound: bool,
}

impl Family {
    pub fn report(&self) -> impl Iterator<Item = TriggerRowReport> {
        let text = |value: &Value| value.text().unwrap_or_default().into();
        self.0.iter().map(move |row| TriggerRowReport {
            rowkey: text(&row.rowkey),
            table: row.table.trim().into(),
            key: text(&row.key),
            status: row.mark.map(|mark| mark.status),
            is_inbound: false,
        })
    }
}

impl TriggerTable {
    /// The families whose root has this Tablekey, the latest first. Those that are `unsent` are found by an index.
    pub async fn families_by_key(
        &self,
        session: &mut Session,
        root: &TableName,
        key: &str,
        unsent: bool,
    ) -> Result<Vec<Family>> {
        let Self { name, rowkey, table_key, status, .. } = self;
        let Ok(key) = table_key.ty.parse(key) else { return Ok(vec![]) };
        let dialect = session.database().driver().dialect();
        let literals = [TriggerStatus::Writing, TriggerStatus::New]
            .map(|status| self.statuses.literals(status, dialect).join(", "));
        let only = if unsent { format!(" AND t.{} IN ({})", status.name, literals.join(", ")) } else { String::new() };
        let query = format!(
            "SELECT t.{0} FROM {name} t{{peek}} WHERE t.{1} = ?{only} ORDER BY t.{0} DESC",
            rowkey.name, table_key.name
        );
        let found: Vec<(Value,)> = session.fetch(Sql::new(query).bind_as(table_key.ty, key).limit(MOST_ROOTS)).await?;
        let rowkeys = Vec::from_iter(found.into_iter().map(|(found,)| converted(found, rowkey.ty)));
        Ok(self
            .families(session, &rowkeys)
            .await?
            .into_iter()
            .flatten()
            .filter(|family| root.matches(&family.root().table))
            .collect())
    }

    /// Deletes those of these families whose every row is 1, and returns how many rows that were.
    pub async fn delete_read(&self, transaction: &mut Session, ids: &[&str]) -> Result<u64> {
        let is_read = |family: &Family| family.rows_at(&[TriggerStatus::Read]).count() == family.0.len();
        let rowkeys = |family: &Family| Vec::from_iter(family.0.iter().rev().map(|row| row.rowkey.clone()));
        let all: Vec<_> = self
            .find_families(transaction, ids)
            .await?
            .into_iter()
            .flatten()
            .filter(is_read)
            .flat_map(|family| rowkeys(&family))
            .collect();
        let locked: std::collections::HashSet<_> =
            self.lock(transaction, &all).await?.into_iter().map(|i| &all[i]).collect();
        // Read again under the lock: the ERP may have re-armed a row in between.
        let families = self
            .find_families(transaction, ids)
            .await?
            .into_iter()
            .flatten()
            .filter(is_read)
            .map(|family| rowkeys(&family));
        let keys: Vec<_> = families
            .filter(|rowkeys| rowkeys.iter().all(|rowkey| locked.contains(rowkey)))
            .flatten()
            .map(|rowkey| vec![rowkey])
            .collect();
        transaction.write(Statement::Delete { table: &self.name, key: &[&self.rowkey] }, &keys).await
    }

    /// The highest Rowkey that is 1 or 3, or 0. Where Rowkeys are no whole numbers, they tell nothing of age.
    pub async fn highest_taken(&self, session: &mut Session) -> Result<i64> {
        if !matches!(self.rowkey.ty, rowgate_adapters::Type::Int | rowgate_adapters::Type::Decimal(_)) {
            return Ok(i64::MAX);
        }
        let dialect = session.database().driver().dialect();
        let taken = [TriggerStatus::Read, TriggerStatus::Error]
            .map(|status| self.statuses.literals(status, dialect).join(", "))
            .join(", ");
        let highest = format!(
            "SELECT MAX(t.{}) FROM {} t{{peek}} WHERE t.{} IN ({taken})",
            self.rowkey.name, self.name, self.status.name
        );
        Ok(match session.fetch_first::<(Value,)>(Sql::new(highest)).await? {
            None | Some((Value::Null,)) => 0,
            Some((highest,)) => highest.int().unwrap_or(i64::MAX),
        })
    }

    pub fn status_column(&self) -> &Column {
        &self.status
    }

    /// The columns of each index that capture needs.
    pub fn indexes(&self) -> [Vec<&Column>; 2] {
        [vec![&self.status, &self.rowkey], vec![&self.parent]]
    }
}
