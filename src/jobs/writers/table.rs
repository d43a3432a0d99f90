//! The `table` writer: an insert of the whole chunk.

use std::sync::Arc;

use async_trait::async_trait;
use rowgate_adapters::database::{Column, Origin, Statement, Table};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Sink, Target};
use crate::error::{Error, Result, suggestion};
use crate::jobs::item::each_sound;
use crate::jobs::{Context, Item};
use crate::setting::{Located, Names, Spanned};
use crate::sql::{Database, columns_of};

/// Each field goes to the column with its name.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TableWriter {
    /// Left out, the store's.
    pub(super) database: Option<Located>,
    /// The table to insert into.
    table: Located,
    /// Left out, every field, and one that has no column is an error.
    columns: Option<Spanned<Names>>,
}

pub(super) struct IntoTable {
    database: Database,
    table: Table,
    chosen: Option<Arc<[String]>>,
}

impl TableWriter {
    pub(super) async fn build(&self, database: Database) -> Result<IntoTable> {
        let table = database.reader().await?.catalog(&[&self.table]).await?[self.table.get_ref()].clone();
        let chosen = self.columns.as_ref().map(|names| columns_of(&table, names)).transpose()?;
        let chosen = chosen.map(|columns| columns.iter().map(|column| column.name.as_str().into()).collect());
        Ok(IntoTable { database, table, chosen })
    }
}

impl IntoTable {
    fn columns(&self, names: &[String]) -> Result<Vec<&Column>, String> {
        let Table { name: table, columns, .. } = &self.table;
        let column = |name: &String| match self.table.position(name).map(|i| &columns[i]) {
            Some(column) if matches!(column.origin, Origin::Given | Origin::Default) => Ok(column),
            Some(_) => Err(format!("field `{name}`: the database fills that column; list the others in `columns`")),
            None => {
                let hint = suggestion(name, columns.iter().map(|column| column.name.as_str()));
                Err(format!("field `{name}` is not a column of `{}`{hint}", table.name.as_str()))
            }
        };
        if names.is_empty() { Err("it has no fields".into()) } else { names.iter().map(column).collect() }
    }
}

#[async_trait]
impl Sink for IntoTable {
    fn database(&self) -> Option<&Database> {
        Some(&self.database)
    }

    async fn prepare(&self, items: &mut [Item], _: &Context) -> Result<()> {
        self.chosen.iter().for_each(|chosen| each_sound(items, |item| item.select(chosen)));
        for run in items.chunk_by_mut(|a, b| a.names == b.names) {
            let columns = self.columns(&run[0].names);
            each_sound(run, |item| {
                let columns = columns.as_ref().map_err(String::clone)?;
                for (column, value) in columns.iter().zip(&item.values) {
                    item.check_exponent(column.name.as_str(), value, column.ty)?;
                }
                let adapt = |(column, value): (&&Column, _)| {
                    column.ty.adapt(value).map_err(|why| format!("field `{}`: {why}", column.name.as_str()))
                };
                columns.iter().zip(&mut item.values).try_for_each(adapt)
            });
        }
        Ok(())
    }

    async fn write(&self, target: Target<'_>, items: &mut [&mut Item], _: &Context) -> Result<()> {
        let transaction = target.transaction();
        for run in items.chunk_by_mut(|a, b| a.names == b.names) {
            let columns = self.columns(&run[0].names).map_err(Error::other)?;
            let rows: Vec<_> = run.iter_mut().map(|item| std::mem::take(&mut item.values)).collect();
            let written = transaction
                .write(Statement::Insert { table: &self.table.name, columns: &columns, returning: &[] }, &rows)
                .await;
            // They may be tried again.
            run.iter_mut().zip(rows).for_each(|(item, row)| item.values = row);
            written?;
        }
        Ok(())
    }
}
