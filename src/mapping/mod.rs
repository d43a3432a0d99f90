//! A mapping turns a family of rows into one XML message, and back. Pure: the catalog comes in as data.

mod format;
mod json;
mod misplaced;
mod names;
mod nodes;
mod plan;
mod read;
mod render;
mod required;
mod select;
mod settings;
mod xsd;

use crate::setting::Located;
use rowgate_adapters::database::{Column, Table, TableName};
use rowgate_adapters::{Row, Value};

use format::Format;
use names::Name;
pub use names::from_column as element_name;
pub use plan::Catalog;
pub use read::Received;
pub use render::too_large;
use settings::Nulls;
pub use settings::{ChildrenBy, MappingSettings, OnMissing};

/// A mapping, checked against the catalog.
#[derive(Debug)]
pub struct Mapping {
    /// The tables, as a tree.
    pub root: Node,
    /// The document, as a tree.
    element: Element,
    /// Each prefix with the namespace that is written for it.
    namespaces: Vec<(String, String)>,
    nulls: Nulls,
    indent: usize,
    encoding: String,
    /// Whether reading refuses what the mapping has no place for.
    is_strict: bool,
    has_required_entries: bool,
    pub is_json: bool,
}

/// One table of a mapping.
#[derive(Debug)]
pub struct Node {
    pub table: Table,
    /// The columns to read. Everything else here refers to them by position.
    pub columns: Vec<Column>,
    /// SQL whose values follow those of the columns.
    pub expressions: Vec<String>,
    /// The column that numbers the rows under one parent.
    pub position: Option<usize>,
    /// Fills the last column of the key of a new row that lacks it.
    pub sequencer: Option<Located>,
    /// The parent refers to one of these rows, which a message shows and never brings.
    pub is_lookup: bool,
    /// Empty if the table has no key.
    pub key: Vec<usize>,
    /// Each of our columns that refers to the parent, with the position of the parent's.
    pub link: Vec<(Column, usize)>,
    /// In a table nested in itself: the columns that a new row copies from its parent, such as the order's key.
    /// Each is the position of our column, with that of the parent's.
    pub inherited: Vec<(usize, usize)>,
    pub by: ChildrenBy,
    pub on_missing: OnMissing,
    pub children: Vec<Node>,
}

/// A data row with its descendants, shaped like its [`Node`].
#[derive(Debug, PartialEq)]
pub enum Member {
    /// Its values, and its rows of each child node.
    Present { values: Row, children: Vec<Vec<Member>> },
    /// The row is gone; these are the columns and values that its trigger row names.
    Deleted { key: Vec<(String, Value)> },
}

#[derive(Debug, Default)]
struct Element {
    name: Name,
    /// The child node for each of whose rows it stands; with none, it is about its parent's row.
    rows: Option<usize>,
    attributes: Vec<(Name, Field)>,
    text: Option<Field>,
    children: Vec<Element>,
    is_required: bool,
    /// The indexes of the attributes that are required.
    required_attributes: Vec<usize>,
    /// `on_mismatch = "ignore"`.
    ignores_mismatch: bool,
    /// Whether it has a constant to compare when reading, not counting those of its child tables.
    has_constants: bool,
    /// Whether an entry with `content` has made it. A second such entry makes another element.
    is_group: bool,
}

/// What fills an attribute, or an element's text.
#[derive(Debug)]
enum Field {
    Column(usize, Format),
    Expression(usize, Format),
    Constant(Constant),
}

#[derive(Debug)]
struct Constant {
    value: String,
    /// It is not compared when reading.
    is_write_only: bool,
}

impl Node {
    /// Whether its rows and all below them can be found from the parent's row alone.
    pub fn is_linked(&self) -> bool {
        !self.link.is_empty() && self.children.iter().all(Self::is_linked)
    }

    /// Whether this child node holds further rows of its parent's own table.
    pub fn is_nested_in(&self, parent: &Self) -> bool {
        !self.is_lookup && self.table.name == parent.table.name
    }

    /// This node and all below it.
    pub fn list_nodes(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.children.iter().flat_map(Self::list_nodes)).collect()
    }

    /// The names of the tables of this node and of all below it.
    pub fn list_tables(&self) -> Vec<&TableName> {
        self.list_nodes().into_iter().map(|node| &node.table.name).collect()
    }

    /// The table and key of a row, as messages and the ledger name it: `orders 10248`.
    pub fn label(&self, values: &[Value]) -> String {
        self.label_of(self.key.iter().map(|&i| &values[i]))
    }

    pub fn label_of<'a>(&self, key: impl Iterator<Item = &'a Value>) -> String {
        let mut label = String::from(self.table.name.name.as_str());
        for (i, value) in key.enumerate() {
            label.push(if i == 0 { ' ' } else { ',' });
            match value.text().unwrap_or_default().trim_end_matches(' ') {
                text if text.contains([',', '"']) => label += &format!("\"{}\"", text.replace('"', "\"\"")),
                text => label += text,
            }
        }
        label
    }
}
