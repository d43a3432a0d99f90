//! Child tables that refer to themselves, such as lines with sub-lines. Each row belongs in a message once.
//!
//! The link to the order finds the sub-lines along with the lines. They are removed from that
//! level, and must then turn up under their parents.

use foldhash::HashSet;
use rowgate_adapters::{Row, Value};

use crate::mapping::{Member, Node};

/// How the rows of a node refer to their parents in the same table.
pub(super) struct SelfReference<'a> {
    node: &'a Node,
    /// The index of each referring column among the node's values, with that of the column it refers to.
    columns: Vec<(usize, usize)>,
}

impl<'a> SelfReference<'a> {
    /// Returns `None` unless the mapping nests the node's table in itself.
    pub fn find(node: &'a Node) -> Option<Self> {
        let child = node.children.iter().find(|child| child.is_nested_in(node) && !child.link.is_empty())?;
        let locate =
            |(column, referred): &(_, usize)| Some((node.columns.iter().position(|own| own == column)?, *referred));
        Some(Self { node, columns: child.link.iter().map(locate).collect::<Option<_>>()? })
    }

    pub fn get_id(&self, row: &Row) -> Row {
        self.columns.iter().map(|(_, referred)| row[*referred].clone()).collect()
    }

    /// Returns `None` for a top-level row, which refers to nothing or to itself.
    pub fn get_parent_id(&self, row: &Row) -> Option<Row> {
        let parent_id: Row = self.columns.iter().map(|(referring, _)| row[*referring].clone()).collect();
        (!parent_id.contains(&Value::Null) && parent_id != self.get_id(row)).then_some(parent_id)
    }

    /// Fails unless each of `removed_rows` is a descendant of one of `members`.
    pub fn check_all_are_nested(&self, members: &[Member], removed_rows: &[Row]) -> Result<(), String> {
        let mut labels = HashSet::default();
        collect_labels(self.node, members, &mut labels);
        match removed_rows.iter().map(|row| self.node.label(row)).find(|label| !labels.contains(label)) {
            Some(label) => Err(format!("{label} is nested deeper than the mapping goes; add a level to the mapping")),
            None => Ok(()),
        }
    }
}

fn collect_labels(node: &Node, members: &[Member], labels: &mut HashSet<String>) {
    for member in members {
        let Member::Present { values, children } = member else { continue };
        labels.insert(node.label(values));
        for (child, rows) in node.children.iter().zip(children).filter(|(child, _)| child.is_nested_in(node)) {
            collect_labels(child, rows, labels);
        }
    }
}

/// Whether a row that a nested node's link has found is the parent itself, which refers to itself.
pub(super) fn is_own_parent(parent: &Node, parent_row: &Row, child: &Node, member: &Member) -> bool {
    matches!(member, Member::Present { values, .. } if !child.key.is_empty() && child.label(values) == parent.label(parent_row))
}
