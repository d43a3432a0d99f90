//! The tables of a mapping: their keys, the columns to read, and the links between them.

use rowgate_adapters::database::{Column, Table};

use super::settings::Entry;
use super::{Catalog, ChildrenBy, Node, OnMissing};
use crate::setting::{Located, Names, Spanned};
use crate::{Error, Result};

impl Node {
    pub(super) fn new(table: &Table, key: Option<&Spanned<Names>>, on_missing: OnMissing) -> Result<Self> {
        let (columns, link, children) = (vec![], vec![], vec![]);
        let by = ChildrenBy::default();
        let mut node = Self {
            table: table.clone(),
            columns,
            expressions: vec![],
            position: None,
            sequencer: None,
            is_lookup: false,
            key: vec![],
            link,
            inherited: vec![],
            by,
            on_missing,
            children,
        };
        let key = match key {
            Some(names) => node.find_all(names)?,
            None => table.key.iter().filter_map(|name| table.position(name.as_str())).collect(),
        };
        node.key = key.into_iter().map(|column| node.read(column)).collect();
        Ok(node)
    }

    /// Has the column read with each row, and returns its position among the values.
    pub fn read_column(&mut self, name: &Located) -> Result<usize> {
        Ok(self.read(self.find(name)?))
    }

    pub(super) fn read(&mut self, in_table: usize) -> usize {
        let column = &self.table.columns[in_table];
        self.columns.iter().position(|read| read == column).unwrap_or_else(|| {
            self.columns.push(column.clone());
            self.columns.len() - 1
        })
    }

    pub(super) fn find(&self, name: &Located) -> Result<usize> {
        self.table.position(name.get_ref()).ok_or_else(|| {
            let what = format!("column of `{}`", self.table.name.name.as_str());
            Error::unknown(name, &what, self.table.columns.iter().map(|column| column.name.as_str()))
        })
    }

    pub(super) fn find_all(&self, names: &Spanned<Names>) -> Result<Vec<usize>> {
        let mut found = Vec::new();
        for name in Names::located(names) {
            match name.get_ref().as_str() {
                "*" => found.extend(0..self.table.columns.len()),
                _ => found.push(self.find(&name)?),
            }
        }
        Ok(found)
    }

    pub(super) fn plan_child(&mut self, entry: &Entry, table: &Located, catalog: &Catalog) -> Result<Self> {
        let on_missing = entry.on_missing.unwrap_or(self.on_missing);
        let mut child = Self::new(&catalog[table.get_ref()], entry.key.as_ref(), on_missing)?;
        (child.by, child.sequencer) = (entry.by.unwrap_or_default(), entry.sequencer.clone());
        child.position = entry.position.as_ref().map(|column| child.read_column(column)).transpose()?;
        let parent = self.table.name.name.as_str().to_owned();
        let foreign_keys: Vec<_> =
            child.table.foreign_keys.iter().filter(|key| key.parent == self.table.name).collect();
        child.link = match (&entry.on, foreign_keys.as_slice(), child.by) {
            (Some(on), ..) => {
                let own = child.find_all(on)?;
                if own.len() != self.key.len() {
                    let message =
                        format!("`on` needs a column for each of the {} in the `key` of `{parent}`", self.key.len());
                    return Err(Error::setting(on, message));
                }
                own.into_iter().map(|column| child.table.columns[column].clone()).zip(self.key.clone()).collect()
            }
            (None, [foreign_key], _) => {
                let pairs = foreign_key.columns.iter().filter_map(|(own, theirs)| {
                    let own = child.table.columns[child.table.position(own.as_str())?].clone();
                    Some((own, self.read(self.table.position(theirs.as_str())?)))
                });
                pairs.collect()
            }
            (None, [], ChildrenBy::Either) | (None, _, ChildrenBy::TriggerRows) => vec![],
            (None, found, _) => {
                let message = format!(
                    "`{table}` has {} foreign keys to `{parent}`; name the columns that hold the parent's key with `on`",
                    found.len()
                );
                return Err(Error::setting(table, message));
            }
        };
        if child.is_nested_in(self) {
            for (column, _) in &child.link {
                self.read_named(column);
            }
        }
        Ok(child)
    }

    /// Has a column of this table read with each row, and returns its position among the values.
    fn read_named(&mut self, column: &Column) -> usize {
        self.read(self.table.columns.iter().position(|own| own == column).expect("the column is of this table"))
    }

    /// A lookup is a child whose link runs the other way.
    pub(super) fn plan_lookup(&mut self, entry: &Entry, table: &Located, catalog: &Catalog) -> Result<Self> {
        let mut found = Self::new(&catalog[table.get_ref()], entry.key.as_ref(), OnMissing::Fail)?;
        (found.by, found.is_lookup) = (ChildrenBy::Link, true);
        let foreign_keys: Vec<_> =
            self.table.foreign_keys.iter().filter(|key| key.parent == found.table.name).collect();
        let link: Option<Vec<(Column, usize)>> = match (&entry.on, foreign_keys.as_slice()) {
            (Some(on), _) => Some(self.find_all(on)?)
                .filter(|own| own.len() == found.key.len())
                .map(|own| found.key.iter().map(|&i| found.columns[i].clone()).zip(own).collect()),
            (None, [only]) => (only.columns.iter())
                .map(|(own, theirs)| {
                    Some((
                        found.table.columns[found.table.position(theirs.as_str())?].clone(),
                        self.table.position(own.as_str())?,
                    ))
                })
                .collect(),
            (None, _) => None,
        };
        let unclear = || Error::setting(table, format!("name the columns that hold the `key` of `{table}` with `on`"));
        found.link = link.ok_or_else(unclear)?.into_iter().map(|(theirs, own)| (theirs, self.read(own))).collect();
        Ok(found)
    }

    /// Gives every column of a link its place among the values, as writing rows needs.
    pub fn read_links(&mut self) {
        let mut linked: Vec<_> = self.link.clone().iter().map(|(column, _)| self.read_named(column)).collect();
        linked.extend(self.inherited.iter().map(|(position, _)| position));
        let mut children = std::mem::take(&mut self.children);
        for child in &mut children {
            if child.is_nested_in(self) {
                for &position in &linked {
                    let column = &self.columns[position];
                    if child.link.iter().all(|(own, _)| own != column) {
                        let own_position = child.read_named(column);
                        child.inherited.push((own_position, position));
                    }
                }
            }
            child.read_links();
        }
        self.children = children;
    }
}
