//! Readers of files. A path may hold `{name}` for a parameter or a partition's value.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Input, Shape};
use crate::encoding::Encoding;
use crate::error::{Error, Result};
use crate::files::{CsvOptions, CsvReader, Elements, FixedField, FixedReader, Lines};
use crate::jobs::{Context, Item, Items, Setup};
use crate::mapping::Mapping;
use crate::setting::{Located, yes};
use crate::{fields, template, xml};

/// CSV with a header. An empty field is NULL, and `""` is empty text.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CsvInput {
    /// The file to read.
    pub(super) path: Located,
    /// Default UTF-8, or what a byte order mark says.
    encoding: Option<Encoding>,
    /// Left out, the one that the header uses.
    separator: Option<char>,
    /// How many lines stand above the header.
    #[serde(default)]
    skip_lines: u64,
    /// Accepts a number such as `1.23457E+11` for any column. By default only a floating-point column takes it.
    #[serde(default)]
    allow_exponents: bool,
    /// Reads a row that holds the sums of the rows above it as data. By default it is refused.
    #[serde(default)]
    allow_totals: bool,
}

/// A JSON object on each line.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JsonlInput {
    /// The file to read.
    pub(super) path: Located,
    /// Default UTF-8, or what a byte order mark says.
    encoding: Option<Encoding>,
    /// Fields that are NULL where a line leaves them out. A writer that asks for any other that is missing fails the item.
    #[serde(default)]
    optional: Vec<String>,
}

/// Fields of fixed widths in bytes. A blank one is NULL.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FixedInput {
    /// The file to read.
    pub(super) path: Located,
    /// In the order in which they stand in a record.
    fields: Vec<FixedField>,
    /// Default UTF-8.
    encoding: Option<Encoding>,
    /// False if one record follows right after another.
    #[serde(default = "yes")]
    line_ends: bool,
    /// Accepts a number such as `1.23457E+11` for any column. By default only a floating-point column takes it.
    #[serde(default)]
    allow_exponents: bool,
    /// Reads a row that holds the sums of the rows above it as data. By default it is refused.
    #[serde(default)]
    allow_totals: bool,
}

/// Each element that a mapping describes, wherever it stands in the file. Its fields are the root table's columns.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct XmlInput {
    /// The file to read.
    pub(super) path: Located,
    /// The mapping that describes an item.
    pub(super) mapping: Located,
    /// The one that has the mapping's tables. Left out, the store's.
    database: Option<Located>,
}

type Add<'a> = &'a mut dyn FnMut(Item) -> Result<()>;

struct FileInput<F> {
    base: PathBuf,
    path: Located,
    shape: Shape,
    read: F,
}

fn input(
    path: &Located,
    shape: Shape,
    setup: &Setup<'_>,
    read: impl Fn(&Path, Add<'_>) -> Result<()> + Send + Sync + 'static,
) -> Arc<dyn Input> {
    Arc::new(FileInput { base: setup.base.into(), path: path.clone(), shape, read })
}

#[async_trait]
impl<F: Fn(&Path, Add<'_>) -> Result<()> + Send + Sync + 'static> Input for FileInput<F> {
    async fn read(self: Arc<Self>, context: Context, mut items: Items) -> Result<()> {
        let (path, runtime) = (context.path(&self.base, &self.path)?, tokio::runtime::Handle::current());
        let reading = move || {
            (self.read)(&path, &mut |item| if items.add(item)? { runtime.block_on(items.flush()) } else { Ok(()) })?;
            runtime.block_on(items.finish())
        };
        tokio::task::spawn_blocking(reading).await.map_err(Error::other)?
    }

    fn shape(&self) -> Shape {
        self.shape.clone()
    }

    fn uses(&self) -> Option<Vec<String>> {
        template::names(self.path.get_ref()).ok()
    }

    fn file(&self, context: &Context) -> Option<PathBuf> {
        context.path(&self.base, &self.path).ok()
    }
}

impl CsvInput {
    pub(super) fn build(&self, setup: &Setup<'_>) -> Arc<dyn Input> {
        let (Self { encoding, separator, skip_lines, allow_exponents, allow_totals, .. }, limits) =
            (self.clone(), setup.limits);
        input(&self.path, Shape::Same(None), setup, move |path, add| {
            let lines = Lines::open(path, encoding.unwrap_or_default(), limits.message.0)?;
            let mut csv = CsvReader::new(lines, CsvOptions { separator, skip_lines, allow_totals })?;
            let names = csv.header.clone().into();
            while let Some(row) = csv.next()? {
                add(Item { line: csv.line, refuses_exponents: !allow_exponents, ..Item::of(&names, row) })?;
            }
            Ok(())
        })
    }
}

impl JsonlInput {
    pub(super) fn build(&self, setup: &Setup<'_>) -> Arc<dyn Input> {
        let (encoding, limits, optional) =
            (self.encoding.unwrap_or_default(), setup.limits, Arc::new(self.optional.clone()));
        input(&self.path, Shape::Varies, setup, move |path, add| {
            let (mut lines, mut names) = (Lines::open(path, encoding, limits.message.0)?, Arc::<[String]>::default());
            while let Some(line) = lines.next()?.map(|line| line.trim().to_owned()) {
                if line.is_empty() {
                    continue;
                }
                let row = fields::members(&line).map(|(own, values)| {
                    if *names != own {
                        names = own.into();
                    }
                    values
                });
                add(Item {
                    line: lines.number,
                    message: Some(line),
                    optional: Some(optional.clone()),
                    ..Item::of(&names, row)
                })?;
            }
            Ok(())
        })
    }
}

impl FixedInput {
    pub(super) fn build(&self, setup: &Setup<'_>) -> Arc<dyn Input> {
        let (own, names) = (self.clone(), Arc::from_iter(self.fields.iter().map(|field| field.name.clone())));
        input(&self.path, Shape::Same(Some(names.clone())), setup, move |path, add| {
            let mut file = FixedReader::open(path, &own.fields, own.encoding.unwrap_or_default(), own.line_ends)?;
            file.allows_totals = own.allow_totals;
            while let Some(row) =
                file.next().map_err(|why| Error::other(format!("{}:{}: {why}", path.display(), file.line.max(1))))?
            {
                add(Item { line: file.line, refuses_exponents: !own.allow_exponents, ..Item::of(&names, row) })?;
            }
            Ok(())
        })
    }
}

impl XmlInput {
    pub(super) async fn build(&self, setup: &Setup<'_>) -> Result<Arc<dyn Input>> {
        let ((settings, schema), limits) = (setup.host.mapping(&self.mapping)?, setup.limits);
        let catalog = setup.host.database(self.database.as_ref())?.reader().await?.catalog(&settings.tables()).await?;
        let mapping = Mapping::plan(settings, &catalog, limits.depth)?;
        let element = settings.element.get_ref().rsplit(':').next().unwrap_or_default().to_owned();
        let shape =
            if mapping.root.children.iter().all(|child| child.is_lookup) { Shape::Varies } else { Shape::Families };
        let optional =
            Arc::new(Vec::from_iter(mapping.root.columns.iter().map(|column| column.name.as_str().to_owned())));
        let item = move |message: &str| {
            let document = xml::parse(message, limits)?;
            schema.iter().try_for_each(|schema| schema.validate(message))?;
            let said = mapping.root.columns.iter().zip(mapping.read(&document)?.values);
            Ok(Item::new(said.filter_map(|(column, value)| Some((column.name.as_str(), value?)))))
        };
        Ok(input(&self.path, shape, setup, move |path, add| {
            let mut elements = Elements::open(path, &element, limits)?;
            while let Some(message) = elements.next()? {
                let item = item(&message).unwrap_or_else(|why| Item::of(&Arc::default(), Err(why)));
                add(Item { line: elements.line, message: Some(message), optional: Some(optional.clone()), ..item })?;
            }
            Ok(())
        }))
    }
}
