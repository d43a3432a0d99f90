//! The formats of output files. A path may hold `{name}` for a parameter or a partition's value.

use std::sync::Arc;

use async_trait::async_trait;
use rowgate_adapters::Value;
use rowgate_adapters::database::Access;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Sink;
use super::drafts::{Format, IntoFile};
use crate::encoding::Encoding;
use crate::error::{Error, Result};
use crate::files::{CsvStyle, FixedField, Formulas, write_csv_row, write_fixed_row};
use crate::jobs::item::each_sound;
use crate::jobs::readers::Shape;
use crate::jobs::{Item, Setup};
use crate::mapping::Mapping;
use crate::setting::Limits;
use crate::setting::{Located, Names, Spanned, yes};
use crate::sources::render_by_keys;
use crate::sql::Database;
use crate::xsd::Schema;
use crate::{fields, xml};

/// CSV. NULL is an empty field, and empty text is `""`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CsvOutput {
    /// The file to write.
    pub(super) path: Located,
    /// Replaces a file that is there already.
    #[serde(default)]
    overwrite: bool,
    /// Default UTF-8.
    encoding: Option<Encoding>,
    /// Default `,`.
    separator: Option<char>,
    /// Left out, every field. It is needed where items may differ in their fields.
    columns: Option<Spanned<Names>>,
    /// Writes the columns' names first.
    #[serde(default = "yes")]
    header: bool,
    /// What becomes of text that a spreadsheet would run as a formula. Default `"escape"`, or `"keep"` if the job reads the file again.
    pub(super) formulas: Option<Formulas>,
    /// Ends lines with CRLF.
    #[serde(default)]
    crlf: bool,
}

/// A JSON object on each line.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JsonlOutput {
    /// The file to write.
    pub(super) path: Located,
    /// Replaces a file that is there already.
    #[serde(default)]
    overwrite: bool,
    /// Default UTF-8.
    encoding: Option<Encoding>,
}

/// Fields of fixed widths in bytes.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FixedOutput {
    /// The file to write.
    pub(super) path: Located,
    /// Replaces a file that is there already.
    #[serde(default)]
    overwrite: bool,
    /// In the order in which they stand in a record.
    fields: Vec<FixedField>,
    /// Default UTF-8.
    encoding: Option<Encoding>,
    /// False puts one record right after another.
    #[serde(default = "yes")]
    line_ends: bool,
    /// Ends lines with CRLF.
    #[serde(default)]
    crlf: bool,
}

/// One document, with the family whose root's key each item holds, in the mapping's encoding.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct XmlOutput {
    /// The file to write.
    pub(super) path: Located,
    /// Replaces a file that is there already.
    #[serde(default)]
    overwrite: bool,
    /// The mapping that each family is written by.
    pub(super) mapping: Located,
    /// The one that has the mapping's tables. Left out, the store's.
    database: Option<Located>,
    /// The element around them all.
    root: Located,
}

/// A format with a line for each item.
struct ByLine<F> {
    line: F,
    ending: &'static str,
    encoding: Encoding,
    /// The fields to write. Left out, all.
    chosen: Option<Arc<[String]>>,
    /// The style of a header, and the names for one that no item follows.
    header: Option<(CsvStyle, Arc<[String]>)>,
}

#[async_trait]
impl<F: Fn(&mut String, &Item) -> Result<(), String> + Send + Sync> Format for ByLine<F> {
    async fn render(&self, items: &mut [Item]) -> Result<()> {
        let mut line = String::new();
        each_sound(items, |item| {
            self.chosen.iter().try_for_each(|chosen| item.select(chosen))?;
            item.fields()
                .try_for_each(|(name, value)| self.check(value).map_err(|why| format!("field `{name}`: {why}")))?;
            line.clear();
            (self.line)(&mut line, item)?;
            line += self.ending;
            self.encoding.encode(&line)?;
            (item.output, item.values) = (line.clone(), vec![]);
            Ok(())
        });
        Ok(())
    }

    fn encode(&self, text: String) -> Result<Vec<u8>, String> {
        if self.encoding.0 == encoding_rs::UTF_8 {
            Ok(text.into())
        } else {
            self.encoding.encode(&text).map(Into::into)
        }
    }

    fn head(&self, first: Option<&Item>) -> String {
        let mut head = String::from(if self.encoding.is_wide() { "\u{FEFF}" } else { "" });
        let header = self.header.as_ref().map(|(style, known)| (style, first.map_or(known, |item| &item.names)));
        if let Some((style, names)) = header.filter(|(_, names)| !names.is_empty()) {
            write_csv_row(&mut head, &Vec::from_iter(names.iter().map(|name| Value::from(name.as_str()))), *style);
            head += self.ending;
        }
        head
    }
}

impl<F> ByLine<F> {
    fn check(&self, value: &Value) -> Result<(), String> {
        match value {
            Value::Unreadable(why) => Err(why.clone()),
            Value::Text(text) if self.encoding.0 != encoding_rs::UTF_8 => self.encoding.encode(text).map(drop),
            _ => Ok(()),
        }
    }
}

fn file(format: impl Format + 'static, path: &Located, overwrite: bool, setup: &Setup<'_>) -> Arc<dyn Sink> {
    Arc::new(IntoFile { format, base: setup.base.into(), path: path.clone(), overwrite })
}

fn ending(crlf: bool) -> &'static str {
    if crlf { "\r\n" } else { "\n" }
}

impl CsvOutput {
    pub(super) fn build(&self, shape: &Shape, setup: &Setup<'_>) -> Result<Arc<dyn Sink>> {
        let chosen = self.columns.as_ref().map(|names| Arc::from_iter(Names::located(names).map(Located::into_inner)));
        let known = match (&chosen, shape) {
            (Some(names), _) | (None, Shape::Same(Some(names))) => names.clone(),
            (None, Shape::Same(None)) => Arc::default(),
            _ => {
                return Err(Error::setting(
                    &self.path,
                    "these items may differ in their fields; list the file's `columns`",
                ));
            }
        };
        let style = CsvStyle { separator: self.separator.unwrap_or(','), formulas: self.formulas.unwrap_or_default() };
        let line = move |line: &mut String, item: &Item| {
            if item.values == [Value::Null] {
                return Err("its only field is NULL, which would read as no row; write a further column".into());
            }
            write_csv_row(line, &item.values, style);
            Ok(())
        };
        let (ending, encoding, header) =
            (ending(self.crlf), self.encoding.unwrap_or_default(), self.header.then_some((style, known)));
        Ok(file(ByLine { line, ending, encoding, chosen, header }, &self.path, self.overwrite, setup))
    }
}

impl JsonlOutput {
    pub(super) fn build(&self, setup: &Setup<'_>) -> Arc<dyn Sink> {
        let line = |line: &mut String, item: &Item| {
            let as_read = item.message.clone().filter(|message| message.starts_with('{'));
            as_read.map_or_else(|| fields::to_json(&item.names, &item.values), Ok).map(|json| *line = json)
        };
        let format =
            ByLine { line, ending: "\n", encoding: self.encoding.unwrap_or_default(), chosen: None, header: None };
        file(format, &self.path, self.overwrite, setup)
    }
}

impl FixedOutput {
    pub(super) fn build(&self, setup: &Setup<'_>) -> Result<Arc<dyn Sink>> {
        let (fields, encoding) = (self.fields.clone(), self.encoding.unwrap_or_default());
        if !encoding.0.is_ascii_compatible() {
            return Err(Error::setting(
                &self.path,
                format!("widths in bytes cannot be counted in {}", encoding.0.name()),
            ));
        }
        let (chosen, ending) = (
            Some(fields.iter().map(|field| field.name.clone()).collect()),
            if self.line_ends { ending(self.crlf) } else { "" },
        );
        let line = move |line: &mut String, item: &Item| write_fixed_row(line, &fields, &item.values, encoding);
        Ok(file(ByLine { line, ending, encoding, chosen, header: None }, &self.path, self.overwrite, setup))
    }
}

struct Families {
    database: Database,
    mapping: Mapping,
    schema: Option<Schema>,
    root: String,
    /// As the declaration spells it.
    label: String,
    encoding: Encoding,
    most_bytes: usize,
}

impl XmlOutput {
    pub(super) async fn build(&self, setup: &Setup<'_>) -> Result<Arc<dyn Sink>> {
        let ((settings, schema), database) =
            (setup.host.mapping(&self.mapping)?, setup.host.database(self.database.as_ref())?.clone());
        let mapping =
            Mapping::plan(settings, &database.reader().await?.catalog(&settings.tables()).await?, setup.limits.depth)?;
        if mapping.root.key.is_empty() || !mapping.root.children.iter().all(|child| child.is_linked()) {
            return Err(Error::setting(
                &self.mapping,
                "the mapping needs a `key`, and each child table a foreign key or `on`",
            ));
        }
        database.reader().await?.check_unfiltered(&mapping.root.list_tables()).await?;
        if mapping.is_json {
            return Err(Error::setting(&self.mapping, "an XML file cannot hold a mapping whose `format` is JSON"));
        }
        let (root, label) =
            (self.root.to_string(), settings.encoding.as_ref().map_or("UTF-8".into(), Located::to_string));
        if root.contains([' ', '>'])
            || xml::parse(&format!("<{root}/>"), Limits::default()).is_err()
            || xml::check_encoding(&label, &root).is_err()
        {
            return Err(Error::setting(&self.root, format!("`{root}` cannot name an XML element")));
        }
        let encoding = Encoding::try_from(label.clone()).map_err(Error::other)?;
        let format = Families { database, mapping, schema, root, label, encoding, most_bytes: setup.limits.message.0 };
        Ok(file(format, &self.path, self.overwrite, setup))
    }
}

#[async_trait]
impl Format for Families {
    async fn render(&self, items: &mut [Item]) -> Result<()> {
        let root = &self.mapping.root;
        let key = root.key.iter().map(|&i| root.columns[i].name.as_str().into()).collect();
        each_sound(items, |item| item.select(&key));
        for items in Vec::from_iter(items.iter_mut().filter(|item| item.fault.is_none())).chunks_mut(500) {
            let (mut snapshot, keys) = (
                self.database.begin(Access::Snapshot).await?,
                Vec::from_iter(items.iter().map(|item| item.values.clone())),
            );
            let messages = render_by_keys(&mut snapshot, &self.mapping, &keys, self.most_bytes).await?;
            snapshot.rollback().await;
            for (item, message) in items.iter_mut().zip(messages) {
                let valid = message.and_then(|message| {
                    self.schema.iter().try_for_each(|schema| schema.validate(&message)).map(|()| message)
                });
                item.fault = valid
                    .map(|message| item.output = format!("{}\n", xml::without_declaration(&message).trim_start()))
                    .err();
            }
        }
        Ok(())
    }

    fn encode(&self, text: String) -> Result<Vec<u8>, String> {
        match self.encoding.is_wide() {
            true => self.encoding.encode(&text).map(Into::into),
            false => Ok(xml::encode_as(&self.label, self.encoding.0, &text)),
        }
    }

    fn head(&self, _: Option<&Item>) -> String {
        let mark = if self.encoding.is_wide() { "\u{FEFF}" } else { "" };
        format!("{mark}<?xml version=\"1.0\" encoding=\"{}\"?>\n<{}>\n", self.label, self.root)
    }

    fn tail(&self) -> String {
        format!("</{}>\n", self.root)
    }
}
