//! Finds the rows of a child table that stand elsewhere than the mapping expects, and would be dropped.
//!
//! A larger format may use the same name for something else. So an element counts only if it has
//! something that the table's entry reads, and is not inside an element that is mapped to other data.

use roxmltree::Node as XmlNode;

use super::read::Received;
use super::{Element, Node};
use crate::xml;

/// What a row's element holds beside what was read.
pub(super) struct UnknownElements<'r, 'a, 'i> {
    /// Each with the entry of its parent.
    pub elements: &'r [(XmlNode<'a, 'i>, &'r Element)],
    pub node: &'r Node,
    pub row: &'r Received,
}

impl<'r, 'a, 'i> UnknownElements<'r, 'a, 'i> {
    /// `entry` is that of the row.
    pub fn check(&self, entry: &'r Element) -> Result<(), String> {
        if entry.rows.is_some() && !entry.ignores_mismatch {
            let mut unknown = self.elements.iter().map(|(element, _)| *element);
            if let Some(nested) = unknown.find(|element| has_name(*element, entry) && resembles_row(*element, entry)) {
                return Err(format_reason(nested, self.node));
            }
        }
        self.check_tables(&mut vec![entry])
    }

    /// `path` has the entries from the row's down to the one whose children are checked.
    fn check_tables(&self, path: &mut Vec<&'r Element>) -> Result<(), String> {
        for entry in &path[path.len() - 1].children {
            let Some(index) = entry.rows else {
                path.push(entry);
                self.check_tables(path)?;
                path.pop();
                continue;
            };
            let node = &self.node.children[index];
            if !node.is_lookup
                && !entry.ignores_mismatch
                && let Some(misplaced) = self.find_misplaced_row(path, entry, !self.row.children[index].is_empty())
            {
                return Err(format_reason(misplaced, node));
            }
        }
        Ok(())
    }

    fn find_misplaced_row(&self, path: &[&Element], entry: &Element, has_rows: bool) -> Option<XmlNode<'a, 'i>> {
        let wrapper = path.last().filter(|wrapper| path.len() > 1 && wrapper.children.len() == 1);
        let is_row = |element: &XmlNode<'_, '_>| {
            let is_named = if has_rows {
                has_name(*element, entry)
            } else {
                element.tag_name().name().eq_ignore_ascii_case(entry.name.local())
            };
            is_named && resembles_row(*element, entry)
        };
        for &(unknown, parent) in self.elements {
            let is_in_wrapper = wrapper.is_some_and(|wrapper| std::ptr::eq(*wrapper, parent));
            if is_in_wrapper && !has_rows && entry.text.is_none() && resembles_row(unknown, entry) {
                return Some(unknown);
            }
            if path.iter().any(|own| std::ptr::eq(*own, parent))
                && let Some(row) = unknown.descendants().find(is_row)
                && (!has_rows || is_in_wrapper || holds_only_rows(unknown, row))
            {
                return Some(row);
            }
        }
        None
    }
}

fn has_name(element: XmlNode<'_, '_>, entry: &Element) -> bool {
    entry.name.matches(element.tag_name().namespace(), element.tag_name().name(), true)
}

/// Whether `entry` would read anything from `element`, in any namespace.
fn resembles_row(element: XmlNode<'_, '_>, entry: &Element) -> bool {
    let is_mapped = |child: XmlNode<'_, '_>| {
        entry.children.iter().any(|own| own.name.local().eq_ignore_ascii_case(child.tag_name().name()))
    };
    entry.text.is_some()
        || element.children().any(is_mapped)
        || element.attributes().any(|attribute| entry.attributes.iter().any(|(own, _)| own.local() == attribute.name()))
}

/// Whether each element from `outer` down to `row` has children of one name only.
fn holds_only_rows(outer: XmlNode<'_, '_>, row: XmlNode<'_, '_>) -> bool {
    row.ancestors().take_while(|element| *element != outer).all(|element| {
        let mut siblings = element.parent().into_iter().flat_map(|parent| parent.children());
        siblings.all(|sibling| !sibling.is_element() || sibling.tag_name() == element.tag_name())
    })
}

fn format_reason(element: XmlNode<'_, '_>, node: &Node) -> String {
    let table = node.table.name.name.as_str();
    let reason = format!(
        "the mapping expects the rows of `{table}` at another path, so this one would be lost; \
         if it is no such row, set `on_mismatch = \"ignore\"` on that entry"
    );
    xml::fault(element, &reason)
}
