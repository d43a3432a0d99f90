//! A family of rows as XML.

use std::borrow::Cow;

use rowgate_adapters::Value;

use super::{Element, Field, Format, Mapping, Member, Node, Nulls, names};

const XSI: &str = r#" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance""#;

impl Mapping {
    /// The message for `family`, or why it has none. It is text until it is sent, whatever it declares.
    pub fn render(&self, family: &Member, most_bytes: usize) -> Result<String, String> {
        if self.has_required_entries {
            self.element.check_required_values(&self.root, family)?;
        }
        if self.is_json {
            return self.render_json(family, most_bytes);
        }
        let mut writer =
            Writer { mapping: self, xml: String::with_capacity(1024), depth: 0, uses_nil: false, most_bytes };
        writer.xml.extend([r#"<?xml version="1.0" encoding=""#, &self.encoding, r#""?>"#]);
        let after_name = writer.xml.len() + usize::from(self.indent > 0) + 1 + self.element.name.spelt.len();
        writer.member(&self.element, &self.root, family)?;
        let mut declarations = String::new();
        for (prefix, uri) in &self.namespaces {
            attribute(&mut declarations, &["xmlns", prefix].join(if prefix.is_empty() { "" } else { ":" }), uri)?;
        }
        writer.xml.insert_str(after_name, &(declarations + if writer.uses_nil { XSI } else { "" }));
        writer.check_size()?;
        Ok(writer.xml)
    }
}

/// Why a family of that size has no message.
pub fn too_large(most_bytes: usize) -> String {
    format!("the message is larger than the limit of {most_bytes} bytes; raise `message` in [limits]")
}

struct Writer<'a> {
    mapping: &'a Mapping,
    xml: String,
    depth: usize,
    uses_nil: bool,
    most_bytes: usize,
}

/// The row that elements are about.
#[derive(Clone, Copy)]
pub(super) struct Current<'a> {
    pub node: &'a Node,
    pub values: &'a [Value],
    pub children: &'a [Vec<Member>],
}

impl<'a> Current<'a> {
    /// `None` for a constant.
    pub fn value(self, field: &'a Field) -> Option<(&'a Value, &'a Format)> {
        match field {
            Field::Constant(_) => None,
            Field::Column(i, format) => Some((&self.values[*i], format)),
            Field::Expression(i, format) => Some((&self.values[self.node.columns.len() + i], format)),
        }
    }

    /// `None` for NULL.
    pub fn text(self, field: &'a Field) -> Result<Option<Cow<'a, str>>, String> {
        let Some((value, format)) = self.value(field) else {
            return Ok(if let Field::Constant(constant) = field { Some(constant.value.as_str().into()) } else { None });
        };
        match (value, value.text()) {
            (Value::Unreadable(why), _) => Err(self.blame(field, why)),
            (_, Some(text)) if *format != Format::Standard => {
                format.write(&text).map(|text| Some(text.into())).map_err(|why| self.blame(field, &why))
            }
            (_, text) => Ok(text),
        }
    }

    fn blame(self, field: &Field, why: &str) -> String {
        let label = self.node.label(self.values);
        match field {
            Field::Column(i, _) => format!("{label}, column {}: {why}", self.node.columns[*i].name.as_str()),
            Field::Expression(i, _) => format!("{label}, {}: {why}", self.node.expressions[*i]),
            Field::Constant(_) => format!("a `value` of the mapping: {why}"),
        }
    }

    /// The rows of a child node. A lookup must find exactly one, unless its key is NULL.
    pub fn rows(self, i: usize) -> Result<&'a [Member], String> {
        let (child, rows) = (&self.node.children[i], &self.children[i]);
        let key = || child.link.iter().map(|(_, at)| &self.values[*at]);
        if child.is_lookup && rows.len() != 1 && key().all(|value| *value != Value::Null) {
            return Err(format!(
                "{}: looking up {} found {} rows",
                self.node.label(self.values),
                child.label_of(key()),
                rows.len()
            ));
        }
        Ok(rows)
    }
}

impl Writer<'_> {
    fn member(&mut self, element: &Element, node: &Node, member: &Member) -> Result<(), String> {
        match member {
            Member::Present { values, children } => self.element(element, Current { node, values, children })?,
            Member::Deleted { key } => {
                self.open(&element.name.spelt);
                self.xml += r#" action="delete">"#;
                for (column, value) in key {
                    let (name, label) =
                        (names::from_column(column), || node.label_of(key.iter().map(|(_, value)| value)));
                    self.xml.extend(["<", &name, ">"]);
                    escape(&mut self.xml, &value.text().unwrap_or_default(), false)
                        .map_err(|why| format!("{}, column {column}: {why}", label()))?;
                    self.xml.extend(["</", &name, ">"]);
                }
                self.xml.extend(["</", &element.name.spelt, ">"]);
            }
        }
        self.check_size()
    }

    fn element(&mut self, element: &Element, row: Current<'_>) -> Result<(), String> {
        let (start, name) = (self.xml.len(), element.name.spelt.as_str());
        let may_go = self.mapping.nulls == Nulls::Omit && self.depth > 0 && element.rows.is_none();
        self.open(name);
        let before_attributes = self.xml.len();
        for (name, field) in &element.attributes {
            if let Some(text) = row.text(field)? {
                attribute(&mut self.xml, &name.spelt, &text).map_err(|why| row.blame(field, &why))?;
            }
        }
        self.xml.push('>');
        if let Some(field) = &element.text {
            let Some(text) = row.text(field)? else {
                self.xml.truncate(if may_go { start } else { self.xml.len() - 1 });
                self.xml += if may_go { "" } else { r#" xsi:nil="true"/>"# };
                self.uses_nil |= !may_go;
                return Ok(());
            };
            escape(&mut self.xml, &text, false).map_err(|why| row.blame(field, &why))?;
        }
        let before_children = self.xml.len();
        self.depth += 1;
        for child in &element.children {
            match child.rows {
                None => self.element(child, row)?,
                Some(i) => {
                    row.rows(i)?.iter().try_for_each(|member| self.member(child, &row.node.children[i], member))?
                }
            }
        }
        self.depth -= 1;
        if may_go && element.text.is_none() && self.xml.len() == before_attributes + 1 {
            self.xml.truncate(start);
            return Ok(());
        }
        if self.xml.len() > before_children {
            self.new_line();
        }
        self.xml.extend(["</", name, ">"]);
        Ok(())
    }

    fn open(&mut self, name: &str) {
        self.new_line();
        self.xml.extend(["<", name]);
    }

    fn new_line(&mut self) {
        if self.mapping.indent > 0 {
            self.xml.push('\n');
            self.xml.extend(std::iter::repeat_n(' ', self.depth * self.mapping.indent));
        }
    }

    fn check_size(&self) -> Result<(), String> {
        if self.xml.len() > self.most_bytes { Err(too_large(self.most_bytes)) } else { Ok(()) }
    }
}

pub(super) fn attribute(xml: &mut String, name: &str, text: &str) -> Result<(), String> {
    xml.extend([" ", name, "=\""]);
    escape(xml, text, true).map(|()| xml.push('"'))
}

fn escape(xml: &mut String, text: &str, in_attribute: bool) -> Result<(), String> {
    let mut written = 0;
    for (at, character) in text.char_indices() {
        let reference = match character {
            '&' => "&amp;",
            '<' => "&lt;",
            '>' => "&gt;",
            // A parser would turn these into a line feed, or a blank.
            '\r' => "&#13;",
            '\n' if in_attribute => "&#10;",
            '\t' if in_attribute => "&#9;",
            '"' if in_attribute => "&quot;",
            '\t' | '\n' | ' '..='\u{FFFD}' | '\u{10000}'.. => continue,
            _ => return Err(format!("XML cannot carry the character U+{:04X}", u32::from(character))),
        };
        xml.extend([&text[written..at], reference]);
        written = at + 1;
    }
    xml.push_str(&text[written..]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn text_reads_back_unchanged_or_is_refused(text in "([<>&\\]\r\n\t ]|\\PC|\\PC|\\PC|.){0,12}") {
            let mut xml = String::from("<a");
            if attribute(&mut xml, "b", &text).is_ok() {
                xml += ">";
                escape(&mut xml, &text, false).unwrap();
                xml += "</a>";
                let document = roxmltree::Document::parse(&xml).unwrap();
                prop_assert_eq!(document.root_element().attribute("b").unwrap(), &text);
                prop_assert_eq!(document.root_element().text().unwrap_or_default(), text);
            } else {
                let as_references: String = text.chars().map(|c| format!("&#{};", u32::from(c))).collect();
                let xml = format!("<a>{as_references}</a>");
                prop_assert!(roxmltree::Document::parse(&xml).is_err());
            }
        }
    }
}
