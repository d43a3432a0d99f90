//! `required = true`: the entries whose absence fails a message, in both directions.

use rowgate_adapters::Value;

use super::render::Current;
use super::{Element, Field, Member, Node};

impl Element {
    /// The path of the first required entry that is absent if this element is. A child table's content does not count.
    pub(super) fn find_required_path(&self) -> Option<String> {
        let name = &self.name.spelt;
        if self.is_required {
            return Some(name.clone());
        }
        if self.rows.is_some() {
            return None;
        }
        let attribute = self.required_attributes.first().map(|&index| format!("@{}", self.attributes[index].0.spelt));
        let below = attribute.or_else(|| self.children.iter().find_map(Self::find_required_path))?;
        Some(format!("{name}/{below}"))
    }

    /// Whether this element, or any below it, has a required entry.
    pub(super) fn has_required_entries(&self) -> bool {
        self.is_required || !self.required_attributes.is_empty() || self.children.iter().any(Self::has_required_entries)
    }

    /// Fails if `member` has no value or no row for a required entry.
    pub(super) fn check_required_values(&self, node: &Node, member: &Member) -> Result<(), String> {
        match member {
            Member::Present { values, children } => self.check_required_in_row(Current { node, values, children }),
            Member::Deleted { .. } => Ok(()),
        }
    }

    fn check_required_in_row(&self, row: Current<'_>) -> Result<(), String> {
        let fail =
            |name: String| Err(format!("{}: `{name}` is required, and has no value", row.node.label(row.values)));
        for (name, field) in self.required_attributes.iter().map(|&index| &self.attributes[index]) {
            if is_null(field, row) {
                return fail(format!("{}/@{}", self.name.spelt, name.spelt));
            }
        }
        for child in &self.children {
            if child.is_required && !child.has_data(row) {
                return fail(child.name.spelt.clone());
            }
            let Some(index) = child.rows else {
                child.check_required_in_row(row)?;
                continue;
            };
            for member in &row.children[index] {
                child.check_required_values(&row.node.children[index], member)?;
            }
        }
        Ok(())
    }

    /// Constants are data only in an element that holds nothing else.
    fn has_data(&self, row: Current<'_>) -> bool {
        match (self.rows, &self.text) {
            (Some(index), _) => !row.children[index].is_empty(),
            (None, Some(field)) => !is_null(field, row),
            (None, None) if !self.has_variable_content() => true,
            (None, None) => {
                let has_value = |field: &Field| !matches!(field, Field::Constant(_)) && !is_null(field, row);
                self.attributes.iter().any(|(_, field)| has_value(field))
                    || self.children.iter().any(|child| child.has_variable_content() && child.has_data(row))
            }
        }
    }

    pub(super) fn has_variable_content(&self) -> bool {
        let mut fields = self.attributes.iter().map(|(_, field)| field).chain(&self.text);
        self.rows.is_some()
            || fields.any(|field| !matches!(field, Field::Constant(_)))
            || self.children.iter().any(Self::has_variable_content)
    }
}

fn is_null(field: &Field, row: Current<'_>) -> bool {
    row.value(field).is_some_and(|(value, _)| *value == Value::Null)
}
