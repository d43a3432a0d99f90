//! The `sql` writer: a statement for each item.

use async_trait::async_trait;
use rowgate_adapters::database::Column;
use rowgate_adapters::{Row, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Sink, Target};
use crate::error::Result;
use crate::jobs::item::{each_sound, place};
use crate::jobs::settings::TaskSettings;
use crate::jobs::{Context, Item, Setup};
use crate::sequencer::Sequencers;
use crate::setting::Located;
use crate::sql::{Database, Prepared};

/// A statement in which `:name` binds a field of the item, or else a parameter or a value that was set in a context.
/// For items from JSON or XML, that is written `:context.name`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlWriter {
    /// Left out, the store's.
    pub(super) database: Option<Located>,
    /// The statement.
    sql: Located,
    /// Accepts an item whose statement changes no row. By default such an item is rejected. A `run` is never checked.
    #[serde(default)]
    allow_no_rows: bool,
}

pub(super) struct BySql {
    database: Database,
    statement: Prepared,
}

impl SqlWriter {
    pub(super) async fn build(&self, database: Database, task: &TaskSettings, setup: &Setup<'_>) -> Result<BySql> {
        let mut statement =
            database.reader().await?.prepare(self.sql.get_ref()).await.map_err(|error| error.at(&self.sql))?;
        setup.sequencers.check_binds(&statement).map_err(|error| error.at(&self.sql))?;
        if task.run.is_none() && !self.allow_no_rows {
            statement.require_changed_rows();
        }
        Ok(BySql { database, statement })
    }
}

impl BySql {
    fn values(&self, item: &Item, context: &Context) -> Result<Row, String> {
        let value = |bind: &Column| match bind.name.as_str() {
            name if Sequencers::of_bind(name).is_some() => Ok(Value::Null),
            name if name.starts_with("context.") => context.bind(&self.database, bind),
            // The context never stands in for a field that JSON or XML leaves out.
            name if item.optional.is_none()
                && place(&item.names, name) == Err("no")
                && (item.names.is_empty() || context.given(name).is_some()) =>
            {
                context.bind(&self.database, bind)
            }
            name => {
                let value = item.field(name)?;
                item.check_exponent(name, value, bind.ty)?;
                bind.ty.convert(value.clone()).map_err(|reason| format!("field `{name}`: {reason}"))
            }
        };
        self.statement.parameters.iter().map(value).collect()
    }
}

#[async_trait]
impl Sink for BySql {
    fn database(&self) -> Option<&Database> {
        Some(&self.database)
    }

    fn usual_chunk(&self) -> usize {
        1000
    }

    async fn prepare(&self, items: &mut [Item], context: &Context) -> Result<()> {
        each_sound(items, |item| self.values(item, context).map(drop));
        Ok(())
    }

    async fn write(&self, target: Target<'_>, items: &mut [&mut Item], context: &Context) -> Result<()> {
        let (transaction, rows) = (target.transaction(), items.iter().map(|item| self.values(item, context)));
        let mut rows: Vec<_> = rows.collect::<Result<_, _>>().map_err(crate::Error::other)?;
        context.facts.sequencers.fill(transaction, &self.statement, &mut rows).await?;
        transaction.run_all(&self.statement, &rows).await
    }
}
