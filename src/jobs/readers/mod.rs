//! Where a task's items come from: one for each `type` of `read`.

mod files;
mod rows;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::rust::{CodeSettings, Reader, find};
use super::{Context, Item, Items, Setup};
use crate::error::{Error, Result};
use crate::services::guarded;
use crate::setting::Located;
use crate::sql::Database;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(tag = "type")]
pub enum ReadSettings {
    Table(rows::TableReader),
    Query(rows::QueryReader),
    Csv(files::CsvInput),
    Jsonl(files::JsonlInput),
    Fixed(files::FixedInput),
    Xml(files::XmlInput),
    Rust(CodeSettings),
}

/// What a writer can know of the items beforehand.
#[derive(Debug, Clone)]
pub(super) enum Shape {
    /// All have the same fields, which may be known.
    Same(Option<Arc<[String]>>),
    Varies,
    /// Their fields are only the root's, and their messages have child rows too.
    Families,
}

impl Shape {
    pub fn after(self, is_processed: bool) -> Self {
        if is_processed && !matches!(self, Self::Families) { Self::Varies } else { self }
    }
}

#[async_trait]
pub(super) trait Input: Send + Sync {
    /// Adds every item of the partition, and finishes.
    async fn read(self: Arc<Self>, context: Context, items: Items) -> Result<()>;

    fn shape(&self) -> Shape;

    /// The names that it takes from the context, if that is known.
    fn uses(&self) -> Option<Vec<String>> {
        None
    }

    fn file(&self, _: &Context) -> Option<PathBuf> {
        None
    }

    /// A query for the lowest and the highest key.
    fn bounds(&self) -> Option<(&Database, &str)> {
        None
    }
}

impl ReadSettings {
    /// The path template of its file, if it reads one.
    pub(super) fn get_path(&self) -> Option<&Located> {
        match self {
            Self::Csv(files::CsvInput { path, .. })
            | Self::Jsonl(files::JsonlInput { path, .. })
            | Self::Fixed(files::FixedInput { path, .. })
            | Self::Xml(files::XmlInput { path, .. }) => Some(path),
            Self::Table(_) | Self::Query(_) | Self::Rust(_) => None,
        }
    }

    pub(super) fn get_mapping(&self) -> Option<&Located> {
        if let Self::Xml(xml) = self { Some(&xml.mapping) } else { None }
    }

    pub(super) async fn build(&self, in_ranges: bool, setup: &Setup<'_>) -> Result<Arc<dyn Input>> {
        Ok(match self {
            Self::Table(table) => Arc::new(table.build(in_ranges, setup).await?),
            Self::Query(query) => Arc::new(query.build(setup).await?),
            Self::Csv(csv) => csv.build(setup),
            Self::Jsonl(jsonl) => jsonl.build(setup),
            Self::Fixed(fixed) => fixed.build(setup),
            Self::Xml(xml) => xml.build(setup).await?,
            Self::Rust(code) => Arc::new(find(&setup.code.readers, &code.name, "reader")?),
        })
    }
}

#[async_trait]
impl Input for Arc<dyn Reader> {
    async fn read(self: Arc<Self>, context: Context, mut items: Items) -> Result<()> {
        guarded(Reader::read(&**self, &context, &mut items)).await.map_err(Error::Failure)?;
        context.unless_stopping()?;
        items.finish().await
    }

    fn shape(&self) -> Shape {
        Shape::Varies
    }
}

/// The one empty item of a normal task.
pub(super) struct Once;

#[async_trait]
impl Input for Once {
    async fn read(self: Arc<Self>, _: Context, mut items: Items) -> Result<()> {
        items.add(Item::default())?;
        items.finish().await
    }

    fn shape(&self) -> Shape {
        Shape::Same(Some(Arc::default()))
    }
}
