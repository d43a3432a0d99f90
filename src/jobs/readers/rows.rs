//! Readers of a table or a query. Rows are streamed from one snapshot, in the order of their key.

use std::fmt::Display;
use std::sync::Arc;

use async_trait::async_trait;
use rowgate_adapters::Value;
use rowgate_adapters::database::{Column, ResultSet};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{Input, Shape};
use crate::error::{Error, Result};
use crate::jobs::item::place;
use crate::jobs::{Context, Item, Items, Setup};
use crate::setting::{Located, Names, Spanned};
use crate::sql::{Database, Prepared};

const AFTER: &str = "rowgate_after_";

/// The rows of a table or view. With a range partitioner, each partition reads its part of the key.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TableReader {
    /// Left out, the store's.
    database: Option<Located>,
    /// The table or view.
    table: Located,
    /// Left out, all.
    columns: Option<Spanned<Names>>,
    /// A condition, in which `:name` binds a parameter or a partition's value.
    #[serde(rename = "where")]
    condition: Option<Located>,
    /// Columns that are unique together. Left out, the primary key.
    key: Option<Spanned<Names>>,
}

/// The rows of a query, in which `:name` binds a parameter or a partition's value.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueryReader {
    /// Left out, the store's.
    database: Option<Located>,
    /// The query.
    sql: Located,
    /// Columns that are unique together. The rows come in their order, and a restart goes on after the last.
    /// Without it, a restart needs the same rows in the same order.
    key: Option<Spanned<Names>>,
}

pub(super) struct Rows {
    database: Database,
    from_start: Prepared,
    after_key: Prepared,
    key: Vec<String>,
    /// Any further columns are there only for the key.
    names: Option<Arc<[String]>>,
    bounds: Option<String>,
}

/// A column of the key, and the bind of its value at the last commit, both as SQL.
struct KeyPart {
    column: String,
    last: String,
}

fn key_parts(database: &Database, names: impl Iterator<Item = impl Display>) -> Vec<KeyPart> {
    let part = |(i, column): (usize, String)| KeyPart {
        last: database.dialect().sorted_like(&column, format!(":{AFTER}{i}")),
        column,
    };
    names.map(|name| format!("t.{name}")).enumerate().map(part).collect()
}

/// The query with and without the condition that a row's key comes after that of the last commit.
fn in_order(select: &str, mut conditions: Vec<String>, key: &[KeyPart]) -> [String; 2] {
    let columns = Vec::from_iter(key.iter().map(|part| part.column.as_str()));
    let order = if key.is_empty() { String::new() } else { format!(" ORDER BY {}", columns.join(", ")) };
    let query = |conditions: &[String]| match conditions {
        [] => format!("{select}{order}"),
        _ => format!("{select} WHERE ({}\n){order}", conditions.join("\n) AND (")),
    };
    let from_start = query(&conditions);
    let after = key.iter().rfold(None, |rest, KeyPart { column, last }| match rest {
        None => Some(format!("{column} > {last}")),
        Some(rest) => Some(format!("{column} >= {last} AND ({column} > {last} OR {rest})")),
    });
    conditions.extend(after);
    [from_start, query(&conditions)]
}

impl TableReader {
    pub(super) async fn build(&self, in_ranges: bool, setup: &Setup<'_>) -> Result<Rows> {
        let database = setup.host.database(self.database.as_ref())?;
        let table = &database.reader().await?.catalog(&[&self.table]).await?[self.table.get_ref()];
        database.reader().await?.check_unfiltered(&[&table.name]).await?;
        let named = |names: &Option<Spanned<Names>>| {
            names.as_ref().map(|names| crate::sql::columns_of(table, names)).transpose()
        };
        let mut columns = named(&self.columns)?.unwrap_or(table.columns.iter().collect());
        let key = named(&self.key)?.unwrap_or(
            table.key.iter().filter_map(|name| table.position(name.as_str())).map(|i| &table.columns[i]).collect(),
        );
        let names = columns.iter().map(|column| column.name.as_str().into()).collect();
        columns.extend(Vec::from_iter(key.iter().filter(|own| !columns.contains(own))));

        let read = |column: &&Column| format!("{} AS {}", database.dialect().read(column), column.name);
        let select = format!("SELECT {} FROM {} t", Vec::from_iter(columns.iter().map(read)).join(", "), table.name);
        let spelt = key_parts(database, key.iter().map(|column| &column.name));
        let mut conditions = Vec::from_iter(self.condition.iter().map(Located::to_string));
        let first = spelt.first().map(|part| &part.column).filter(|_| {
            in_ranges
                && !conditions.iter().any(|own| {
                    own.split(|c: char| !c.is_alphanumeric() && !":_".contains(c)).any(|word| word == ":start")
                })
        });
        let bounds = first.map(|first| {
            in_order(&format!("SELECT MIN({first}), MAX({first}) FROM {} t", table.name), conditions.clone(), &[])[0]
                .clone()
        });
        // A key with decimals may lie between one range's end and the next one's start.
        let to_end = if key.first().is_some_and(|column| column.ty == rowgate_adapters::Type::Int) {
            "<= :end"
        } else {
            "< :end + 1"
        };
        conditions.extend(first.map(|first| format!("{first} >= :start AND {first} {to_end}")));
        if let Some(column) = first.and(key.first()).filter(|column| column.nullable || column.ty.parse("x").is_ok()) {
            return Err(Error::setting(
                &self.table,
                format!("ranges need a key of numbers that are never NULL, and {} is not", column.name),
            ));
        }

        let blamed = self.condition.as_ref().unwrap_or(&self.table);
        let mut rows = Rows::new(
            database,
            in_order(&select, conditions, &spelt),
            key.iter().map(|column| column.name.as_str().into()).collect(),
            blamed,
        )
        .await?;
        // Not every database tells a bind's type, and here it is known.
        for bind in &mut rows.after_key.parameters {
            if let Some(i) = key_part(bind) {
                *bind = Column { name: bind.name.clone(), ..key[i].clone() };
            }
        }
        Ok(Rows { names: Some(names), bounds, ..rows })
    }
}

impl QueryReader {
    pub(super) async fn build(&self, setup: &Setup<'_>) -> Result<Rows> {
        let key = Vec::from_iter(self.key.iter().flat_map(Names::located).map(Located::into_inner));
        let sql = self.sql.get_ref().trim().trim_end_matches(';');
        let select = if key.is_empty() { sql.into() } else { format!("SELECT * FROM ({sql}\n) t") };
        let database = setup.host.database(self.database.as_ref())?;
        let queries = in_order(&select, vec![], &key_parts(database, key.iter()));
        let names = key.iter().map(|column| column.trim_matches(['"', '[', ']']).into()).collect();
        Rows::new(database, queries, names, &self.sql).await
    }
}

fn key_part(bind: &Column) -> Option<usize> {
    bind.name.as_str().strip_prefix(AFTER)?.parse().ok()
}

impl Rows {
    async fn new(
        database: &Database,
        [from_start, after_key]: [String; 2],
        key: Vec<String>,
        setting: &Located,
    ) -> Result<Self> {
        let mut session = database.reader().await?;
        let from_start = session.prepare(&from_start).await.map_err(|error| error.at(setting))?;
        let after_key = session.prepare(&after_key).await.map_err(|error| error.at(setting))?;
        // Each partition holds a connection for as long as it reads, and must keep none from others.
        Ok(Self { database: database.clone(), from_start, after_key, key, names: None, bounds: None })
    }

    async fn add(&self, ResultSet { columns, rows }: ResultSet, items: &mut Items) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let find = |name: &String| {
            place(&columns, name).map_err(|how_many| Error::other(format!("the result has {how_many} column `{name}`")))
        };
        let key = self.key.iter().map(find).collect::<Result<Vec<_>>>()?;
        let names = self.names.clone().unwrap_or_else(|| columns.into());
        for mut row in rows {
            // A restart after such a row would lose its neighbours.
            let own = || key.iter().map(|&i| &row[i]);
            if !key.is_empty()
                && (own().eq(&items.position.key)
                    || own().any(|part| matches!(part, Value::Null | Value::Unreadable(_))))
            {
                let spelt = Vec::from_iter(own().map(|part| part.text().unwrap_or("NULL".into()))).join(",");
                return Err(Error::other(format!(
                    "`key` must be unique and never NULL, and {} is not: {spelt}",
                    self.key.join(",")
                )));
            }
            items.position.key.clear();
            items.position.key.extend(own().cloned());
            row.truncate(names.len());
            if items.add(Item::of(&names, Ok(row)))? {
                items.flush().await?;
            }
        }
        items.prepare().await
    }
}

#[async_trait]
impl Input for Rows {
    async fn read(self: Arc<Self>, context: Context, mut items: Items) -> Result<()> {
        let last = &items.position.key;
        let query = if last.is_empty() { &self.from_start } else { &self.after_key };
        let value = |bind: &Column| match key_part(bind).and_then(|i| last.get(i)) {
            Some(part) => Ok(part.clone()),
            None => context.bind(&self.database, bind).map_err(Error::other),
        };
        let values = query.parameters.iter().map(value).collect::<Result<Vec<_>>>()?;
        // A reader of a file keeps its writers out.
        if self.database.driver().kind().is_a_file() || !self.database.can_stream_while_writing() {
            for batch in self.database.spool(query, &values).await? {
                self.add(batch?, &mut items).await?;
            }
        } else {
            let (sender, mut batches) = mpsc::channel(2);
            let adding = async {
                while let Some(batch) = batches.recv().await {
                    self.add(batch, &mut items).await?;
                }
                Ok(())
            };
            // A task of its own, so that rows are decoded while earlier ones are prepared.
            let (database, query) = (self.database.clone(), query.clone());
            let streaming =
                AbortOnDropHandle::new(tokio::spawn(async move { database.stream(&query, &values, sender).await }));
            tokio::try_join!(async { streaming.await.map_err(Error::other)? }, adding)?;
        }
        items.finish().await
    }

    fn shape(&self) -> Shape {
        Shape::Same(self.names.clone())
    }

    fn uses(&self) -> Option<Vec<String>> {
        Some(self.from_start.parameters.iter().map(|bind| bind.name.as_str().into()).collect())
    }

    fn bounds(&self) -> Option<(&Database, &str)> {
        self.bounds.as_deref().map(|sql| (&self.database, sql))
    }
}
