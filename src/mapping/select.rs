//! Which entry of a mapping an element of a message belongs to. Names decide first, and then constants.
//!
//! An entry takes only elements that contradict none of its constants. An absent constant contradicts nothing.

use roxmltree::Node as XmlNode;

use super::{Element, Field};
use crate::xml;

/// The child elements of one element, each with the entry that takes it.
pub(super) struct Selection<'a, 'i> {
    pub children: Vec<(XmlNode<'a, 'i>, Choice<'a, 'i>)>,
    /// For each entry, whether it takes any element.
    pub is_matched: Vec<bool>,
    /// How many constants the children confirm, not counting those of child tables.
    confirmed_count: usize,
    /// Each entry that is just a constant, where a sibling entry has taken an element with its name.
    passed_constants: Vec<(usize, Contradiction<'a, 'i>)>,
}

pub(super) enum Choice<'a, 'i> {
    /// The index of the entry.
    Entry(usize),
    /// No entry has the element's name.
    Unknown,
    /// It contradicts each entry with its name. These are the indexes of those entries, each with the contradiction.
    Contradicted(Vec<(usize, Contradiction<'a, 'i>)>),
}

/// A value in a message that differs from the mapping's constant.
#[derive(Clone)]
pub(super) struct Contradiction<'a, 'i> {
    element: XmlNode<'a, 'i>,
    attribute: Option<String>,
    actual: String,
    expected: String,
}

impl Contradiction<'_, '_> {
    /// The line, the path and both values.
    pub fn format_reason(&self) -> String {
        let Self { element, attribute, actual, expected } = self;
        let attribute = attribute.as_ref().map(|name| format!("@{name}: ")).unwrap_or_default();
        xml::fault(
            *element,
            &format!("{attribute}the message has {actual:?}, and the mapping's constant is {expected:?}"),
        )
    }
}

impl<'a, 'i> Selection<'a, 'i> {
    pub fn new(parent: XmlNode<'a, 'i>, entries: &[Element]) -> Self {
        let mut selection = Self {
            children: Vec::new(),
            is_matched: vec![false; entries.len()],
            confirmed_count: 0,
            passed_constants: Vec::new(),
        };
        for child in parent.children().filter(XmlNode::is_element) {
            let choice = selection.choose_entry(child, entries);
            selection.children.push((child, choice));
        }
        selection
    }

    /// The entry with the most confirmed constants wins. Among equals each takes one element in
    /// turn, and the last takes the rest. An exact name wins over another letter case.
    fn choose_entry(&mut self, child: XmlNode<'a, 'i>, entries: &[Element]) -> Choice<'a, 'i> {
        let name = child.tag_name();
        let mut contradictions = Vec::new();
        for ignores_case in [false, true] {
            let mut best: Option<(usize, usize)> = None;
            for (index, entry) in entries.iter().enumerate() {
                if !entry.name.matches(name.namespace(), name.name(), ignores_case) {
                    continue;
                }
                let confirmed_count = match compare_constants(child, entry) {
                    Ok(count) => count,
                    Err(contradiction) => {
                        contradictions.push((index, contradiction));
                        continue;
                    }
                };
                let is_better = best.is_none_or(|(best_index, best_count)| {
                    let is_full = self.is_matched[best_index] && entries[best_index].rows.is_none();
                    confirmed_count > best_count || (confirmed_count == best_count && is_full)
                });
                if is_better {
                    best = Some((index, confirmed_count));
                }
            }
            if let Some((index, confirmed_count)) = best {
                self.is_matched[index] = true;
                let is_constant = |(other, _): &(usize, _)| matches!(entries[*other].text, Some(Field::Constant(_)));
                self.passed_constants.extend(contradictions.into_iter().filter(is_constant));
                if entries[index].rows.is_none() {
                    self.confirmed_count += confirmed_count;
                }
                return Choice::Entry(index);
            }
            if !contradictions.is_empty() {
                return Choice::Contradicted(contradictions);
            }
        }
        Choice::Unknown
    }

    /// The first contradiction with an entry for which `is_binding` holds, unless that entry ignores mismatches.
    pub fn find_contradiction(
        &self,
        entries: &[Element],
        is_binding: impl Fn(usize) -> bool,
    ) -> Option<&Contradiction<'a, 'i>> {
        let contradictions = self.children.iter().flat_map(|(_, choice)| match choice {
            Choice::Contradicted(contradictions) => contradictions.as_slice(),
            _ => &[],
        });
        let passed_constants = self.passed_constants.iter().filter(|(index, _)| !self.is_matched[*index]);
        let found = contradictions
            .chain(passed_constants)
            .find(|(index, _)| !entries[*index].ignores_mismatch && is_binding(*index));
        found.map(|(_, contradiction)| contradiction)
    }
}

/// Returns how many of the entry's constants `element` confirms. Those of its child tables do not count.
fn compare_constants<'a, 'i>(element: XmlNode<'a, 'i>, entry: &Element) -> Result<usize, Contradiction<'a, 'i>> {
    if !entry.has_constants {
        return Ok(0);
    }
    let own_count = compare_own_constants(element, entry)?;
    let selection = Selection::new(element, &entry.children);
    let takes_nothing = |index: usize| entry.children[index].rows.is_none() && !selection.is_matched[index];
    if let Some(contradiction) = selection.find_contradiction(&entry.children, takes_nothing) {
        return Err(contradiction.clone());
    }
    Ok(own_count + selection.confirmed_count)
}

/// Compares the constants in the element's own attributes and text.
pub(super) fn compare_own_constants<'a, 'i>(
    element: XmlNode<'a, 'i>,
    entry: &Element,
) -> Result<usize, Contradiction<'a, 'i>> {
    let mut confirmed_count = 0;
    let mut compare = |field: &Field, attribute: Option<&str>, actual: Option<&str>| {
        let (Some(expected), Some(actual)) = (field.get_compared_constant(), actual.map(str::trim)) else {
            return Ok(());
        };
        if is_same_constant(expected.trim(), actual) {
            confirmed_count += 1;
        } else if !actual.is_empty() {
            let attribute = attribute.map(String::from);
            return Err(Contradiction { element, attribute, actual: actual.into(), expected: expected.into() });
        }
        Ok(())
    };
    for (name, field) in &entry.attributes {
        let found = element.attributes().find(|attribute| name.matches(attribute.namespace(), attribute.name(), false));
        compare(field, Some(name.local()), found.map(|attribute| attribute.value()))?;
    }
    if let Some(field @ Field::Constant(_)) = &entry.text {
        compare(field, None, xml::text_of(element).as_deref())?;
    }
    Ok(confirmed_count)
}

/// XML Schema has two spellings of each boolean.
fn is_same_constant(expected: &str, actual: &str) -> bool {
    expected == actual || matches!((expected, actual), ("true", "1") | ("false", "0"))
}

impl Field {
    pub(super) fn get_compared_constant(&self) -> Option<&str> {
        match self {
            Self::Constant(constant) if !constant.is_write_only => Some(&constant.value),
            _ => None,
        }
    }
}
