//! Finding tables by the names that users give them.

use rowgate_adapters::database::{Column, ROW_FILTER_REMEDY, Table, TableName};

use super::Session;
use crate::mapping::Catalog;
use crate::setting::Located;
use crate::setting::{Names, Spanned};
use crate::{Error, Result};

impl Session {
    /// The tables and views that need no schema in their name, or those of `schema`.
    pub async fn tables(&mut self, schema: Option<&str>) -> Result<Vec<TableName>> {
        self.call(|connection| connection.tables(schema)).await
    }

    pub async fn describe(&mut self, name: &TableName) -> Result<Table> {
        self.call(|connection| connection.describe(name)).await
    }

    pub async fn describe_all(&mut self, names: &[&TableName]) -> Result<Vec<Table>> {
        self.call(|connection| connection.describe_all(names)).await
    }

    /// Whether an index of the table begins with one of these columns, or is partial on it.
    pub async fn has_index(&mut self, table: &Table, columns: &[&Column]) -> Result<bool> {
        let query =
            super::sql!(self.database().dialect().indexes(), table.name.schema.as_str(), table.name.name.as_str());
        let indexes: Vec<(Option<String>, Option<String>)> = self.fetch(query).await?;
        let serves = |column: &&Column| {
            let (name, is_it) = (column.name.as_str().to_lowercase(), |first: &Option<String>| {
                first.as_ref().is_some_and(|first| column.name.matches(first))
            });
            table.key.first() == Some(&column.name)
                || indexes.iter().any(|(first, condition)| {
                    is_it(first) || condition.as_ref().is_some_and(|condition| condition.to_lowercase().contains(&name))
                })
        };
        Ok(columns.iter().any(serves))
    }

    /// Fails if row-level security would hide rows of one of `tables`, unless the database's settings allow that.
    pub async fn check_unfiltered(&mut self, tables: &[&TableName]) -> Result<()> {
        if self.database().allows_filtered_rows() {
            return Ok(());
        }
        for &table in tables {
            if self.call(|connection| connection.has_row_filter(table)).await? {
                let name = table.name.as_str();
                return Err(Error::Conflict(format!("row-level security hides rows of `{name}`; {ROW_FILTER_REMEDY}")));
            }
        }
        Ok(())
    }

    pub async fn find_partitioned_table(&mut self, partition: &TableName) -> Result<Option<TableName>> {
        self.call(|connection| connection.find_partitioned_table(partition)).await
    }

    pub async fn holds_any_text(&mut self, column: &Column) -> Result<bool> {
        self.call(|connection| connection.holds_any_text(column)).await
    }

    /// Describes the tables that `names` mean, in any letter case, with or without a schema.
    pub async fn catalog(&mut self, names: &[&Located]) -> Result<Catalog> {
        let unqualified = self.tables(None).await?;
        let mut tables = Vec::new();
        for name in names {
            let text = name.get_ref();
            let (known, bare) = match text.split_once('.') {
                Some((schema, bare)) if find(&unqualified, text).is_none() => (&self.tables(Some(schema)).await?, bare),
                _ => (&unqualified, text.as_str()),
            };
            let what = format!("table of database `{}`", self.database().name());
            let found = find(known, bare)
                .ok_or_else(|| Error::unknown(name, &what, known.iter().map(|table| table.name.as_str())))?;
            tables.push(found.clone());
        }
        let tables = self.describe_all(&Vec::from_iter(&tables)).await?;
        Ok(names.iter().map(|name| name.get_ref().clone()).zip(tables).collect())
    }
}

/// An exact spelling wins over another case.
fn find<'a>(tables: &'a [TableName], name: &str) -> Option<&'a TableName> {
    let exact = tables.iter().find(|table| table.name.as_str() == name);
    exact.or_else(|| tables.iter().find(|table| table.name.matches(name)))
}

pub fn columns_of<'a>(table: &'a Table, names: &Spanned<Names>) -> Result<Vec<&'a Column>> {
    let (what, known) = (format!("column of `{}`", table.name.name.as_str()), || {
        table.columns.iter().map(|column| column.name.as_str())
    });
    let find = |name: Located| {
        table.position(name.get_ref()).map(|i| &table.columns[i]).ok_or_else(|| Error::unknown(&name, &what, known()))
    };
    Names::located(names).map(find).collect()
}
