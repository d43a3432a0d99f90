//! XML as a family of rows.

use rowgate_adapters::Value;
use roxmltree::Node as XmlNode;

use super::misplaced::UnknownElements;
use super::names::Name;
use super::select::{Choice, Selection, compare_own_constants};
use super::{Element, Field, Mapping, Node};
use crate::xml::{self, XSI};

const NOTHING_MATCHES: &str = "no path of the mapping matches anything in this element";
const UNKNOWN: &str = "the mapping has no place for it";

/// A row of a message with its descendants, shaped like its [`Node`].
#[derive(Debug)]
pub struct Received {
    /// `None` where the message says nothing about the column.
    pub values: Vec<Option<Value>>,
    pub children: Vec<Vec<Received>>,
}

impl Received {
    fn new(node: &Node) -> Self {
        Self { values: vec![None; node.columns.len()], children: node.children.iter().map(|_| vec![]).collect() }
    }

    /// The values at these positions, if it has them all.
    pub fn all(&self, positions: &[usize]) -> Option<Vec<Value>> {
        positions.iter().map(|&i| self.values[i].clone().filter(|value| *value != Value::Null)).collect()
    }

    fn is_empty(&self) -> bool {
        self.values.iter().all(Option::is_none) && self.children.iter().all(Vec::is_empty)
    }
}

impl Mapping {
    /// The family in a message, or the line, path and cause of its first fault.
    pub fn read(&self, document: &roxmltree::Document<'_>) -> Result<Received, String> {
        let root = document.root_element();
        if !self.element.name.matches(root.tag_name().namespace(), root.tag_name().name(), false) {
            return Err(format_namespace_mismatch(root, &self.element.name));
        }
        compare_own_constants(root, &self.element).map_err(|contradiction| contradiction.format_reason())?;
        let row = RowReader::read(root, &self.element, &self.root, self.is_strict)?;
        row.filter(|row| !row.is_empty()).ok_or_else(|| xml::fault(root, NOTHING_MATCHES))
    }
}

/// Reads one row from its element, and from the elements below it that belong to no other row.
struct RowReader<'m, 'a, 'i> {
    node: &'m Node,
    is_strict: bool,
    row: Received,
    /// How many values and child rows it has read.
    match_count: usize,
    /// The elements whose names the mapping lacks, each with the entry of its parent.
    unknown_elements: Vec<(XmlNode<'a, 'i>, &'m Element)>,
}

impl<'m, 'a, 'i> RowReader<'m, 'a, 'i> {
    /// Returns `None` if `element` has content, and no path of `entry` matches any of it.
    fn read(
        element: XmlNode<'a, 'i>,
        entry: &'m Element,
        node: &'m Node,
        is_strict: bool,
    ) -> Result<Option<Received>, String> {
        let mut reader =
            Self { node, is_strict, row: Received::new(node), match_count: 0, unknown_elements: Vec::new() };
        reader.read_element(element, entry)?;
        if !reader.unknown_elements.is_empty() {
            UnknownElements { elements: &reader.unknown_elements, node, row: &reader.row }.check(entry)?;
        }
        // An empty element is how `nulls = "omit"` writes a child row of NULLs.
        let has_content = || {
            let attribute_count = element.attributes().filter(|attribute| attribute.namespace() != Some(XSI)).count();
            !reader.unknown_elements.is_empty() || has_text(element) || attribute_count > entry.attributes.len()
        };
        Ok(if reader.row.is_empty() && has_content() { None } else { Some(reader.row) })
    }

    fn read_element(&mut self, element: XmlNode<'a, 'i>, entry: &'m Element) -> Result<(), String> {
        self.read_attributes(element, entry)?;
        if let Some(field) = &entry.text {
            let text = xml::text_of(element);
            if text.is_none() && entry.is_required {
                return Err(xml::fault(element, "it is required, and nil"));
            }
            self.set_value(field, text.as_deref()).map_err(|reason| xml::fault(element, &reason))?;
        } else if self.is_strict && has_text(element) {
            return Err(xml::fault(element, "the mapping has no place for its text"));
        }
        self.read_children(element, entry)
    }

    fn read_attributes(&mut self, element: XmlNode<'a, 'i>, entry: &Element) -> Result<(), String> {
        for attribute in element.attributes().filter(|attribute| attribute.namespace() != Some(XSI)) {
            let local_name = attribute.name();
            let mapped =
                entry.attributes.iter().find(|(name, _)| name.matches(attribute.namespace(), local_name, false));
            let result = match mapped {
                Some((_, field)) => self.set_value(field, Some(attribute.value())),
                None if (local_name, attribute.value()) == ("action", "delete") => {
                    Err("a delete cannot be imported".into())
                }
                None if self.is_strict => Err(UNKNOWN.into()),
                None => Ok(()),
            };
            result.map_err(|reason| xml::fault(element, &format!("@{local_name}: {reason}")))?;
        }
        for (name, _) in entry.required_attributes.iter().map(|&index| &entry.attributes[index]) {
            if !element.attributes().any(|attribute| name.matches(attribute.namespace(), attribute.name(), false)) {
                return Err(xml::fault(element, &format!("`@{}` is required, and absent", name.spelt)));
            }
        }
        Ok(())
    }

    fn read_children(&mut self, element: XmlNode<'a, 'i>, entry: &'m Element) -> Result<(), String> {
        let entries = &entry.children;
        let selection = Selection::new(element, entries);
        let is_binding = |index: usize| self.is_strict || entries[index].rows.is_some() || !selection.is_matched[index];
        if let Some(contradiction) = selection.find_contradiction(entries, is_binding) {
            return Err(contradiction.format_reason());
        }
        let first_unknown = self.unknown_elements.len();
        for &(child, ref choice) in &selection.children {
            match choice {
                Choice::Entry(index) => self.read_child(child, &entries[*index])?,
                // Skipping an element inside a value would leave a hole in it.
                Choice::Unknown if self.is_strict || matches!(entry.text, Some(Field::Column(..))) => {
                    return Err(xml::fault(child, UNKNOWN));
                }
                Choice::Unknown => self.unknown_elements.push((child, entry)),
                Choice::Contradicted(_) => {}
            }
        }
        for (child_entry, &is_matched) in entries.iter().zip(&selection.is_matched) {
            let is_present = match child_entry.rows {
                Some(index) if !self.node.children[index].is_lookup => !self.row.children[index].is_empty(),
                _ => is_matched,
            };
            if is_present {
                continue;
            }
            // It is likely another version of the format, whose data would be dropped.
            let is_namesake = |(unknown, _): &&(XmlNode<'a, 'i>, _)| {
                unknown.parent() == Some(element) && unknown.tag_name().name() == child_entry.name.local()
            };
            if let Some((namesake, _)) = self.unknown_elements[first_unknown..].iter().find(is_namesake) {
                return Err(format_namespace_mismatch(*namesake, &child_entry.name));
            }
            if let Some(path) = child_entry.find_required_path() {
                return Err(xml::fault(element, &format!("`{path}` is required, and absent")));
            }
        }
        Ok(())
    }

    fn read_child(&mut self, child: XmlNode<'a, 'i>, entry: &'m Element) -> Result<(), String> {
        let fail_as_empty = || Err(xml::fault(child, "it is required, and empty"));
        let Some(index) = entry.rows else {
            let earlier_count = self.match_count;
            self.read_element(child, entry)?;
            let is_empty = || self.match_count == earlier_count && entry.has_variable_content();
            return if entry.is_required && is_empty() { fail_as_empty() } else { Ok(()) };
        };
        let node = &self.node.children[index];
        // Serialisers write a list's null as a nil element.
        let is_nil = entry.text.is_none() && child.attributes().len() == 1 && xml::text_of(child).is_none();
        if node.is_lookup || is_nil {
            return Ok(());
        }
        let mut row = match RowReader::read(child, entry, node, self.is_strict)? {
            Some(row) if entry.is_required && row.is_empty() => return fail_as_empty(),
            Some(row) => row,
            None if entry.ignores_mismatch => return Ok(()),
            None => {
                let hint = "to pass over such elements, set `on_mismatch = \"ignore\"` on that entry";
                return Err(xml::fault(child, &format!("{NOTHING_MATCHES}; {hint}")));
            }
        };
        self.match_count += 1;
        if let Some(position) = node.position.filter(|position| row.values[*position].is_none()) {
            let row_number = Value::Int(self.row.children[index].len() as i64 + 1);
            row.values[position] = Some(node.columns[position].ty.convert(row_number)?);
        }
        self.row.children[index].push(row);
        Ok(())
    }

    fn set_value(&mut self, field: &Field, text: Option<&str>) -> Result<(), String> {
        let Field::Column(index, format) = field else { return Ok(()) };
        let column = &self.node.columns[*index];
        let locate =
            |reason: &str| format!("{}, column {}: {reason}", self.node.table.name.name.as_str(), column.name.as_str());
        let value =
            text.map_or(Ok(Value::Null), |text| format.read(text, column.ty)).map_err(|reason| locate(&reason))?;
        if self.row.values[*index].as_ref().is_some_and(|earlier| *earlier != value) {
            return Err(locate("the message has given it another value already"));
        }
        self.row.values[*index] = Some(value);
        self.match_count += 1;
        Ok(())
    }
}

fn has_text(element: XmlNode<'_, '_>) -> bool {
    element.children().any(|child| child.is_text() && child.text().is_some_and(|text| !text.trim().is_empty()))
}

fn format_namespace_mismatch(element: XmlNode<'_, '_>, expected: &Name) -> String {
    let expected_uri = expected.uris.first().map_or("", String::as_str);
    let actual_uri = element.tag_name().namespace().unwrap_or_default();
    let name = expected.local();
    xml::fault(element, &format!("expected `{name}` in the namespace {expected_uri:?}, and this is in {actual_uri:?}"))
}
