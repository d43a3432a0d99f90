//! From settings and the catalog to a [`Mapping`]. Every fault points at its setting.

use std::collections::HashMap;

use rowgate_adapters::Type;
use rowgate_adapters::database::{Column, Origin, Table, TableName};

use super::settings::{Entry, OnMismatch, Unknown};
use super::{
    ChildrenBy, Constant, Element, Field, Format, Mapping, MappingSettings, Name, Node, Nulls, OnMissing, names,
};
use crate::setting::{Located, Names, Spanned};
use crate::{Error, Result, xml};

/// The tables of a mapping, by their names as its settings spell them.
pub type Catalog = HashMap<String, Table>;

impl Mapping {
    pub fn plan(settings: &MappingSettings, catalog: &Catalog, most_levels: usize) -> Result<Self> {
        let mut planner = Planner { catalog, namespaces: HashMap::new(), names_columns: false };
        planner.namespaces.insert("xml", vec!["http://www.w3.org/XML/1998/namespace".into()]);
        let mut namespaces = Vec::new();
        for (prefix, uris) in &settings.namespaces {
            let (text, uris) = (prefix.get_ref(), Names::located(uris).map(Located::into_inner).collect::<Vec<_>>());
            if !text.is_empty() && (!names::is_valid(text) || text.starts_with("xml") || text == "xsi") {
                return Err(Error::setting(prefix, format!("`{prefix}` cannot be a prefix")));
            }
            namespaces.push((text.clone(), uris[0].clone()));
            planner.namespaces.insert(text, uris);
        }
        let mut root = Node::new(&catalog[settings.table.get_ref()], settings.key.as_ref(), settings.on_missing)?;
        root.sequencer = settings.sequencer.clone();
        let mut element = Element::named(planner.name(settings.element.get_ref(), &settings.element)?);
        planner.content(settings.content.as_deref(), &mut root, &mut element)?;
        element.find_constants();
        if element.levels() > most_levels {
            let message = format!("the mapping nests deeper than {most_levels} levels; raise `depth` in [limits]");
            return Err(Error::setting(&settings.element, message));
        }
        if let Some(encoding) = &settings.encoding {
            xml::check_encoding(encoding.get_ref(), &element.all_names())
                .map_err(|why| Error::setting(encoding, why))?;
        }
        let is_json = settings.format == super::settings::Rendering::Json;
        if is_json && (settings.schema.is_some() || settings.encoding.is_some() || settings.indent > 0) {
            return Err(Error::setting(
                &settings.element,
                "JSON is always compact UTF-8, and takes no `schema`, `encoding` or `indent`",
            ));
        }
        if let Some(name) = element.repeated_name().filter(|_| is_json) {
            return Err(Error::setting(
                &settings.element,
                format!("JSON can have only one `{name}` in an object; give the other its own `path`"),
            ));
        }
        Ok(Self {
            is_json,
            has_required_entries: element.has_required_entries(),
            root,
            element,
            namespaces,
            nulls: settings.nulls,
            indent: settings.indent.into(),
            encoding: settings.encoding.as_ref().map_or("UTF-8".into(), Located::to_string),
            is_strict: settings.unknown.map_or(planner.names_columns, |unknown| unknown == Unknown::Error),
        })
    }

    /// For result sets, each an element's name and its columns: the first, with the others under it.
    pub fn of_result_sets(first: (&Located, &[String]), others: &[(&Located, &[String])]) -> Result<Self> {
        let mut planner = Planner { catalog: &Catalog::new(), namespaces: HashMap::new(), names_columns: false };
        let mut plan = |(name, columns): (&Located, &[String])| {
            let column = |(i, name): (usize, &String)| Column {
                name: if name.is_empty() { format!("column{}", i + 1) } else { name.clone() }.as_str().into(),
                ty: Type::Other,
                // Keeps columns with the same name apart.
                native: i.to_string(),
                nullable: true,
                origin: Origin::Given,
            };
            let table = Table {
                name: TableName { schema: "".into(), name: name.get_ref().as_str().into() },
                columns: columns.iter().enumerate().map(column).collect(),
                key: vec![],
                foreign_keys: vec![],
            };
            let (mut node, mut element) =
                (Node::new(&table, None, OnMissing::Fail)?, Element::named(planner.name(name.get_ref(), name)?));
            planner.content(None, &mut node, &mut element).map(|()| (node, element))
        };
        let (mut root, mut element) = plan(first)?;
        for (i, other) in others.iter().enumerate() {
            let (node, rows) = plan(*other)?;
            root.children.push(node);
            element.children.push(Element { rows: Some(i), ..rows });
        }
        Ok(Self {
            root,
            element,
            namespaces: vec![],
            nulls: Nulls::Nil,
            indent: 0,
            encoding: "UTF-8".into(),
            is_strict: true,
            has_required_entries: false,
            is_json: false,
        })
    }
}

struct Planner<'a> {
    catalog: &'a Catalog,
    namespaces: HashMap<&'a str, Vec<String>>,
    /// Whether any element is named after its column.
    names_columns: bool,
}

impl Planner<'_> {
    fn content(&mut self, entries: Option<&[Spanned<Entry>]>, node: &mut Node, parent: &mut Element) -> Result<()> {
        let Some(entries) = entries else {
            self.columns(0..node.table.columns.len(), node, parent);
            return Ok(());
        };
        entries.iter().try_for_each(|entry| self.entry(entry, node, parent))
    }

    fn columns(&mut self, columns: impl IntoIterator<Item = usize>, node: &mut Node, parent: &mut Element) {
        self.names_columns = true;
        for column in columns {
            let name = self.name_after(node.table.columns[column].name.as_str());
            parent.children.push(Element {
                text: Some(Field::Column(node.read(column), Format::Standard)),
                ..Element::named(name)
            });
        }
    }

    fn entry(&mut self, located: &Spanned<Entry>, node: &mut Node, parent: &mut Element) -> Result<()> {
        let entry = located.get_ref();
        check_keys(entry).map_err(|message| Error::setting(located, message))?;
        let (mut path, attribute) = entry.path.as_ref().map(|path| self.path(path)).transpose()?.unwrap_or_default();
        if let Some(table) = entry.table.as_ref().or(entry.lookup.as_ref()) {
            let plan = if entry.lookup.is_some() { Node::plan_lookup } else { Node::plan_child };
            let mut child = plan(node, entry, table, self.catalog)?;
            let name = path.pop().unwrap_or_else(|| self.name_after(child.table.name.name.as_str()));
            let mut element =
                Element { rows: Some(node.children.len()), text: field(entry, &mut child)?, ..Element::named(name) };
            if element.text.is_none() || entry.content.is_some() {
                self.content(entry.content.as_deref(), &mut child, &mut element)?;
            }
            if child.by == ChildrenBy::Link && !child.is_linked() {
                return Err(Error::setting(table, "every table below this one needs a foreign key or `on` too"));
            }
            element.apply_options(entry);
            node.children.push(child);
            parent.descend(path).children.push(element);
        } else if let Some(field) = field(entry, node)? {
            let Some(attribute) = attribute else {
                let name = path.pop().unwrap_or_else(|| match &field {
                    Field::Column(i, _) => self.name_after(node.columns[*i].name.as_str()),
                    _ => unreachable!("any other field has a path"),
                });
                parent.descend(path).add_text(name, field).apply_options(entry);
                return Ok(());
            };
            let element = parent.descend(path);
            if element.attributes.iter().any(|(other, _)| other.spelt == attribute.spelt) {
                return Err(Error::setting(located, format!("the element has `@{}` already", attribute.spelt)));
            }
            element.required_attributes.extend(entry.required.then_some(element.attributes.len()));
            element.ignores_mismatch |= entry.on_mismatch == Some(OnMismatch::Ignore);
            element.attributes.push((attribute, field));
        } else if let Some(columns) = &entry.columns {
            let except = entry.except.as_ref().map(|names| node.find_all(names)).transpose()?.unwrap_or_default();
            let columns = node.find_all(columns)?.into_iter().filter(|column| !except.contains(column));
            let element = parent.descend(path);
            let first_added = element.children.len();
            self.columns(columns, node, element);
            element.ignores_mismatch |= entry.on_mismatch == Some(OnMismatch::Ignore);
            element.children[first_added..].iter_mut().for_each(|child| child.is_required = entry.required);
        } else {
            let name = path.pop().expect("an entry with only `content` has a path");
            let group = parent.descend(path).add_group(name);
            group.apply_options(entry);
            self.content(entry.content.as_deref(), node, group)?;
        }
        Ok(())
    }

    /// Its elements, and the attribute that it ends in.
    fn path(&self, path: &Located) -> Result<(Vec<Name>, Option<Name>)> {
        let mut steps: Vec<_> = path.get_ref().split('/').collect();
        let attribute =
            steps.pop_if(|last| last.starts_with('@')).map(|step| self.name(&step[1..], path)).transpose()?;
        // The default namespace is not an attribute's.
        let attribute =
            attribute.map(|name| if name.spelt.contains(':') { name } else { Name { uris: vec![], ..name } });
        Ok((steps.into_iter().map(|step| self.name(step, path)).collect::<Result<_>>()?, attribute))
    }

    fn name(&self, spelt: &str, setting: &Located) -> Result<Name> {
        let (prefix, local) = spelt.split_once(':').unwrap_or(("", spelt));
        let uris = self.namespaces.get(prefix).cloned();
        if !names::is_valid(local) || spelt.starts_with(':') || spelt == "xmlns" {
            return Err(Error::setting(setting, format!("`{spelt}` cannot name an XML element")));
        }
        if uris.is_none() && !prefix.is_empty() {
            return Err(Error::setting(setting, format!("the prefix `{prefix}` is not in `namespaces`")));
        }
        Ok(Name { spelt: spelt.into(), uris: uris.unwrap_or_default(), any_case: false })
    }

    fn name_after(&self, column: &str) -> Name {
        Name {
            spelt: names::from_column(column),
            uris: self.namespaces.get("").cloned().unwrap_or_default(),
            any_case: true,
        }
    }
}

fn field(entry: &Entry, node: &mut Node) -> Result<Option<Field>> {
    let format = entry.format.clone().unwrap_or_default();
    if let Some(sql) = &entry.sql {
        node.expressions.push(format!("({sql})"));
        return Ok(Some(Field::Expression(node.expressions.len() - 1, format)));
    }
    let column = entry.column.as_ref().map(|column| node.read_column(column)).transpose()?;
    let constant =
        entry.value.clone().map(|value| Field::Constant(Constant { value, is_write_only: entry.write_only }));
    Ok(column.map(|column| Field::Column(column, format)).or(constant))
}

fn check_keys(entry: &Entry) -> Result<(), &'static str> {
    let (columns, table, lookup) = (entry.columns.is_some(), entry.table.is_some(), entry.lookup.is_some());
    let fields =
        [entry.column.is_some(), entry.value.is_some(), entry.sql.is_some()].into_iter().filter(|has| *has).count();
    let (rows, path) = (table || lookup, entry.path.as_ref().map(Spanned::get_ref));
    let faults = [
        (
            fields == 0 && !columns && !rows && (path.is_none() || entry.content.is_none()),
            "an entry needs `columns`, `column`, `value`, `sql`, `table` or `lookup`, or a `path` with `content`",
        ),
        (fields + usize::from(columns) > 1, "an entry takes only one of `columns`, `column`, `value` and `sql`"),
        (table && lookup, "an entry takes only one of `table` and `lookup`"),
        (rows && columns, "the `columns` of another table go in its `content`"),
        (!rows && (entry.key.is_some() || entry.on.is_some()), "`key` and `on` go with `table` or `lookup`"),
        (
            !table
                && (entry.by.is_some()
                    || entry.on_missing.is_some()
                    || entry.position.is_some()
                    || entry.sequencer.is_some()),
            "`by`, `on_missing`, `position` and `sequencer` go with `table`",
        ),
        (entry.write_only && entry.value.is_none(), "`write_only` goes with `value`"),
        (
            entry.on_mismatch.is_some() && !rows && path.is_none_or(|path| path.starts_with('@')),
            "`on_mismatch` goes on the entry of an element; for an attribute's `value`, use `write_only`",
        ),
        (entry.except.is_some() && !columns, "`except` goes with `columns`"),
        (
            entry.format.is_some() && entry.column.is_none() && entry.sql.is_none(),
            "`format` goes with `column` or `sql`",
        ),
        (entry.content.is_some() && !rows && (columns || fields > 0), "a column has no `content`"),
        (path.is_none() && (entry.value.is_some() || entry.sql.is_some()), "`value` and `sql` need a `path`"),
        (
            path.is_some_and(|path| path.contains('@')) && (rows || fields == 0),
            "an attribute holds one `column`, `value` or `sql`",
        ),
    ];
    faults.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, fault)| Err(fault))
}

impl Element {
    fn named(name: Name) -> Self {
        Self { name, ..Self::default() }
    }

    /// The element at `path`. Neighbouring entries share those that their paths have in common.
    fn descend(&mut self, path: Vec<Name>) -> &mut Self {
        path.into_iter().fold(self, |parent, name| {
            if !parent.children.last().is_some_and(|last| last.rows.is_none() && last.name.spelt == name.spelt) {
                parent.children.push(Self::named(name));
            }
            parent.children.last_mut().expect("it was just found or added")
        })
    }

    /// Its attributes may have come first.
    fn add_text(&mut self, name: Name, field: Field) -> &mut Self {
        let awaits_it = |last: &mut Self| {
            last.name.spelt == name.spelt && last.rows.is_none() && last.text.is_none() && last.children.is_empty()
        };
        let element = self.children.pop_if(awaits_it).unwrap_or_else(|| Self::named(name));
        self.children.push_mut(Self { text: Some(field), ..element })
    }

    /// The element for an entry with `content`. It shares that of its neighbour, unless that has `content` too.
    fn add_group(&mut self, name: Name) -> &mut Self {
        let is_shared = |last: &mut Self| last.name.spelt == name.spelt && last.rows.is_none() && !last.is_group;
        let element = self.children.pop_if(is_shared).unwrap_or_else(|| Self::named(name));
        self.children.push_mut(Self { is_group: true, ..element })
    }

    fn apply_options(&mut self, entry: &Entry) {
        self.is_required |= entry.required;
        self.ignores_mismatch |= entry.on_mismatch == Some(OnMismatch::Ignore);
    }

    /// Sets `has_constants` here and below.
    fn find_constants(&mut self) {
        self.children.iter_mut().for_each(Self::find_constants);
        let mut fields = self.attributes.iter().map(|(_, field)| field).chain(&self.text);
        self.has_constants = fields.any(|field| field.get_compared_constant().is_some())
            || self.children.iter().any(|child| child.rows.is_none() && child.has_constants);
    }

    fn levels(&self) -> usize {
        1 + self.children.iter().map(Self::levels).max().unwrap_or(0)
    }

    fn all_names(&self) -> String {
        let attributes = self.attributes.iter().map(|(name, _)| name.spelt.clone());
        attributes.chain(self.children.iter().map(Self::all_names)).collect::<String>() + &self.name.spelt
    }
}
