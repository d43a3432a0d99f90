//! The `[mappings.NAME]` tables.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Format;
use crate::setting::{Located, Names, Spanned};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MappingSettings {
    /// The root element's name.
    pub element: Located,
    /// The table or view of the root row.
    pub table: Located,
    /// Its key columns, if not the primary key.
    pub key: Option<Spanned<Names>>,
    /// The sequencer that numbers a new row whose message has no key.
    pub sequencer: Option<Located>,
    /// What a trigger row means whose data row is gone.
    #[serde(default)]
    pub on_missing: OnMissing,
    /// By prefix; `""` is the default. Of several, the first is written and any is read.
    #[serde(default)]
    pub namespaces: BTreeMap<Located, Spanned<Names>>,
    /// XSD files that messages must satisfy, in both directions.
    pub schema: Option<Spanned<Names>>,
    /// What a message is written as. Messages are always read as XML.
    #[serde(default)]
    pub format: Rendering,
    /// How a NULL is written.
    #[serde(default)]
    pub nulls: Nulls,
    /// Blanks for each level. Left out, the message is one line.
    #[serde(default)]
    pub indent: u8,
    /// The one that messages are sent in. Default UTF-8.
    pub encoding: Option<Located>,
    /// Left out, an error if any elements are named after columns.
    pub unknown: Option<Unknown>,
    /// The entries, in document order. Left out, every column.
    pub content: Option<Vec<Spanned<Entry>>>,
}

/// One entry of `content`: a value, the rows of another table, or just a `path` and `content`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// Element names joined by `/`; the last may be an `@attribute`.
    pub path: Option<Located>,
    /// `"*"` or a list: an element for each column, named after it.
    pub columns: Option<Spanned<Names>>,
    /// Columns to leave out of `columns`.
    pub except: Option<Spanned<Names>>,
    /// The column that fills the element.
    pub column: Option<Located>,
    /// A constant. It is written, and when reading the entry takes only elements that do not contradict it.
    pub value: Option<String>,
    /// The `value` is not compared when reading.
    #[serde(default)]
    pub write_only: bool,
    /// What reading does with an element at this path that contradicts the entry's constants. Default `"fail"`.
    pub on_mismatch: Option<OnMismatch>,
    /// The message fails if this entry is absent or NULL, in both directions.
    #[serde(default)]
    pub required: bool,
    /// An SQL expression over the row, which is only written.
    pub sql: Option<Located>,
    /// `"date"`, `"datetime"`, `"trim"`, decimals such as `"0.00"`, or a pattern such as `"%Y%m%d"`.
    pub format: Option<Format>,
    /// A table that the row refers to, which is only written.
    pub lookup: Option<Located>,
    /// The child table's column that numbers its rows from 1.
    pub position: Option<Located>,
    /// A child table: the last element of the path stands once for each of its rows.
    pub table: Option<Located>,
    /// The child table's key columns, if not the primary key.
    pub key: Option<Spanned<Names>>,
    /// The columns that hold the key of the parent, or of the lookup, if no foreign key says so.
    pub on: Option<Spanned<Names>>,
    /// The sequencer that numbers a new child row whose message has no key.
    pub sequencer: Option<Located>,
    /// How the child rows are found.
    pub by: Option<ChildrenBy>,
    /// Left out, the same as the parent's.
    pub on_missing: Option<OnMissing>,
    /// The entries inside this one, in document order.
    pub content: Option<Vec<Spanned<Entry>>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChildrenBy {
    /// By the parent's child trigger rows if it has any for this table, and else by the link.
    #[default]
    Either,
    TriggerRows,
    Link,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnMissing {
    /// The family fails.
    #[default]
    Fail,
    /// The element has `action="delete"`, and holds just the key.
    Delete,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Nulls {
    #[default]
    Nil,
    /// No element, and no element around nothing.
    Omit,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Rendering {
    #[default]
    Xml,
    Json,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnMismatch {
    Fail,
    Ignore,
}

/// What reading does with an element or attribute that the mapping lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unknown {
    Error,
    Ignore,
}

impl MappingSettings {
    /// Every table that the mapping names.
    pub fn tables(&self) -> Vec<&Located> {
        let of_entries = self.list_entries().into_iter().flat_map(|entry| entry.table.iter().chain(&entry.lookup));
        [&self.table].into_iter().chain(of_entries).collect()
    }

    /// The entries of all levels.
    pub fn list_entries(&self) -> Vec<&Entry> {
        let mut entries: Vec<_> = self.content.iter().flatten().map(Spanned::get_ref).collect();
        let mut index = 0;
        while let Some(&entry) = entries.get(index) {
            entries.extend(entry.content.iter().flatten().map(Spanned::get_ref));
            index += 1;
        }
        entries
    }
}
