//! Writes many families, table by table from the root down: a few statements for each table.

use futures_util::future::BoxFuture;
use rowgate_adapters::database::{Column, Lookup, Origin, Statement};
use rowgate_adapters::{Row, Value};

use super::OnExisting;
use crate::mapping::{Node, Received};
use crate::sequencer::Sequencers;
use crate::sql::Session;
use crate::trigger_table::TriggerTable;
use crate::{Error, Result};

pub(super) struct Pending {
    pub row: Received,
    pub exists: bool,
    /// The Rowkey of its parent's trigger row.
    parent: Option<Value>,
}

impl Pending {
    pub fn new(row: Received, parent: Option<Value>) -> Self {
        Self { row, exists: false, parent }
    }

    /// NULL for what the message lacks.
    fn at(&self, positions: &[usize]) -> Row {
        positions.iter().map(|&i| self.row.values[i].clone().unwrap_or_default()).collect()
    }

    /// Takes from the database what the message has not said.
    fn learn(&mut self, positions: &[usize], values: Row) {
        positions.iter().zip(values).for_each(|(&i, value)| _ = self.row.values[i].get_or_insert(value));
    }
}

pub(super) struct Writer<'a> {
    transaction: &'a mut Session,
    triggers: Option<&'a TriggerTable>,
    sequencers: &'a Sequencers,
    on_existing: OnExisting,
    announced: Vec<Value>,
}

impl<'a> Writer<'a> {
    pub fn new(
        transaction: &'a mut Session,
        triggers: Option<&'a TriggerTable>,
        sequencers: &'a Sequencers,
        on_existing: OnExisting,
    ) -> Self {
        Self { transaction, triggers, sequencers, on_existing, announced: vec![] }
    }

    pub async fn find_existing(&mut self, node: &Node, by: &[usize], rows: &mut [Pending]) -> Result<()> {
        let keyed = rows.iter_mut().filter_map(|row| Some((row.row.all(by).filter(|key| !key.is_empty())?, row)));
        let ((keys, mut rows), needed): ((Vec<_>, Vec<_>), _) = (keyed.unzip(), referred_to(node));
        let (by, columns) = (columns(node, by), columns(node, &needed));
        for (i, values) in self.transaction.lookup(Lookup::new(&node.table.name, &by, &columns), &keys).await? {
            rows[i].exists = true;
            rows[i].learn(&needed, values);
        }
        Ok(())
    }

    pub fn write<'s>(&'s mut self, node: &'s Node, mut rows: Vec<Pending>) -> BoxFuture<'s, Result<()>> {
        Box::pin(async move {
            if rows.is_empty() {
                return Ok(());
            }
            let (existing, mut new): (Vec<_>, Vec<_>) = rows.iter_mut().partition(|row| row.exists);
            self.update(node, &existing).await?;
            if self.on_existing == OnExisting::Replace {
                let all: Vec<_> = (0..node.columns.len()).collect();
                self.delete_below(node, existing.iter().map(|row| row.at(&all)).collect()).await?;
            }
            self.number(node, &mut new).await?;
            self.insert(node, &mut new).await?;
            new.iter().try_for_each(|row| check_key(node, &row.row))?;
            let rowkeys = self.announce(node, &rows).await?;
            for (i, child) in node.children.iter().enumerate().filter(|(_, child)| !child.is_lookup) {
                let (link, mut below, mut may_exist) = (link_of(child), Vec::new(), false);
                for (at, parent) in rows.iter_mut().enumerate() {
                    let updates = parent.exists && self.on_existing == OnExisting::Update;
                    for mut row in std::mem::take(&mut parent.row.children[i]) {
                        inherit(child, &link, &mut row, &parent.row)?;
                        if updates && row.all(&child.key).is_none_or(|key| key.is_empty()) {
                            return Err(fault(
                                child,
                                "a row without its key cannot be updated; map the key or a `position`, or replace",
                            ));
                        }
                        may_exist |= updates;
                        below.push(Pending::new(row, rowkeys.get(at).cloned()));
                    }
                }
                if may_exist {
                    // With the link, so that no row is taken from another parent.
                    let by: Vec<_> =
                        child.key.iter().chain(link.iter().filter(|i| !child.key.contains(i))).copied().collect();
                    self.find_existing(child, &by, &mut below).await?;
                }
                self.write(child, below).await?;
            }
            self.announced.extend(rowkeys);
            Ok(())
        })
    }

    async fn number(&mut self, node: &Node, rows: &mut [&mut Pending]) -> Result<()> {
        let (Some(id), Some(&at)) = (&node.sequencer, node.key.last()) else { return Ok(()) };
        let keyless: Vec<_> = rows.iter_mut().filter(|row| row.row.all(&[at]).is_none()).collect();
        let numbers = self.sequencers.take(Some(id), keyless.len(), Some(self.transaction)).await?;
        for (row, number) in keyless.into_iter().zip(numbers) {
            row.row.values[at] = Some(node.columns[at].ty.convert(number.into()).map_err(|why| fault(node, &why))?);
        }
        Ok(())
    }

    /// Neighbours that leave the same columns to their defaults share a statement, so order is kept.
    async fn insert(&mut self, node: &Node, rows: &mut [&mut Pending]) -> Result<()> {
        let is_written = |row: &Pending, i: usize| match node.columns[i].origin {
            Origin::Given => true,
            Origin::Computed => false,
            Origin::Default | Origin::Identity => row.row.values[i].is_some(),
        };
        let all = || 0..node.columns.len();
        for run in rows.chunk_by_mut(|a, b| all().all(|i| is_written(a, i) == is_written(b, i))) {
            let written: Vec<_> = all().filter(|&i| is_written(run[0], i)).collect();
            if let Some(column) = columns(node, &written).iter().find(|column| column.origin == Origin::Identity) {
                return Err(fault(
                    node,
                    &format!("the database numbers {}; leave it out of the mapping", column.name.as_str()),
                ));
            }
            let mut unknown = referred_to(node);
            unknown.retain(|&i| run.iter().any(|row| row.row.values[i].is_none()));
            let insert = Statement::Insert {
                table: &node.table.name,
                columns: &columns(node, &written),
                returning: &columns(node, &unknown),
            };
            let reply =
                self.transaction.run(&insert, &run.iter().map(|row| row.at(&written)).collect::<Vec<_>>()).await?;
            run.iter_mut().zip(reply.rows).for_each(|(row, values)| row.learn(&unknown, values));
        }
        Ok(())
    }

    async fn update(&mut self, node: &Node, rows: &[&mut Pending]) -> Result<()> {
        let clears = self.on_existing == OnExisting::Replace;
        let changed = |row: &Pending| -> Vec<usize> {
            let takes = |(i, column): &(usize, &Column)| {
                matches!(column.origin, Origin::Given | Origin::Default)
                    && !node.key.contains(i)
                    && (row.row.values[*i].is_some() || (clears && column.nullable))
            };
            node.columns.iter().enumerate().filter(takes).map(|(i, _)| i).collect()
        };
        for run in rows.chunk_by(|a, b| changed(a) == changed(b)).filter(|run| !changed(run[0]).is_empty()) {
            let set = changed(run[0]);
            let update = Statement::Update {
                table: &node.table.name,
                set: &columns(node, &set),
                key: &columns(node, &node.key),
                guard: None,
            };
            let rows: Vec<_> = run.iter().map(|row| [row.at(&set), row.at(&node.key)].concat()).collect();
            if self.transaction.write(update, &rows).await? != rows.len() as u64 {
                return Err(fault(node, "the keys in the message do not each name one row of their own"));
            }
        }
        Ok(())
    }

    /// Deletes all rows under these, the lowest first.
    fn delete_below<'s>(&'s mut self, node: &'s Node, parents: Vec<Row>) -> BoxFuture<'s, Result<()>> {
        Box::pin(async move {
            for child in node.children.iter().filter(|child| !child.is_lookup && !parents.is_empty()) {
                let (table, link) =
                    (&child.table.name, child.link.iter().map(|(column, _)| column).collect::<Vec<_>>());
                let keys: Vec<Row> =
                    parents.iter().map(|parent| child.link.iter().map(|(_, i)| parent[*i].clone()).collect()).collect();
                if child.children.iter().any(|below| !below.is_lookup) {
                    let found = self
                        .transaction
                        .lookup::<Row>(Lookup::new(table, &link, &Vec::from_iter(&child.columns)), &keys)
                        .await?;
                    self.delete_below(child, found.into_iter().map(|(_, row)| row).collect()).await?;
                }
                self.transaction.write(Statement::Delete { table, key: &link }, &keys).await?;
            }
            Ok(())
        })
    }

    /// Returns the Rowkey of each row's trigger row, if there is a trigger table.
    async fn announce(&mut self, node: &Node, rows: &[Pending]) -> Result<Vec<Value>> {
        let Some(triggers) = self.triggers else { return Ok(vec![]) };
        let key = if node.key.is_empty() { link_of(node) } else { node.key.clone() };
        let rows = rows.iter().map(|row| (row.at(&key), row.parent.clone())).collect();
        triggers.announce(self.transaction, node.table.name.name.as_str(), &columns(node, &key), rows).await
    }

    pub async fn finish(self) -> Result<()> {
        match self.triggers {
            Some(triggers) => triggers.hand_over(self.transaction, self.announced).await,
            None => Ok(()),
        }
    }
}

/// Runs after the insert, since a default or a trigger may generate the key.
fn check_key(node: &Node, row: &Received) -> Result<()> {
    let is_blank = |position: &&usize| {
        let value = row.values[**position].as_ref().unwrap_or(&Value::Null);
        *value == Value::Null || (node.key.len() == 1 && matches!(value, Value::Text(text) if text.trim().is_empty()))
    };
    match node.key.iter().find(is_blank) {
        Some(&position) => {
            let column = node.columns[position].name.as_str();
            Err(fault(node, &format!("the message has no value for the key column {column}, and none is generated")))
        }
        None => Ok(()),
    }
}

/// Gives a row its parent's key, which the message may repeat but not contradict.
fn inherit(node: &Node, link: &[usize], row: &mut Received, parent: &Received) -> Result<()> {
    let linked = link.iter().zip(&node.link).map(|(own, (_, theirs))| (*own, *theirs));
    for (own, theirs) in linked.chain(node.inherited.iter().copied()) {
        let column = &node.columns[own];
        let blame = |why: &str| fault(node, &format!("column {}: {why}", column.name.as_str()));
        let value = column.ty.convert(parent.values[theirs].clone().unwrap_or_default()).map_err(|why| blame(&why))?;
        if row.values[own].as_ref().is_some_and(|given| given.key_order(&value).is_ne()) {
            return Err(blame("the message has a value that is not its parent's"));
        }
        row.values[own] = Some(value);
    }
    Ok(())
}

/// The positions of the key, and of whatever else child rows refer to.
fn referred_to(node: &Node) -> Vec<usize> {
    let linked = node.children.iter().filter(|child| !child.is_lookup).flat_map(|child| &child.link).map(|(_, i)| *i);
    std::collections::BTreeSet::from_iter(node.key.iter().copied().chain(linked)).into_iter().collect()
}

fn link_of(node: &Node) -> Vec<usize> {
    node.link.iter().filter_map(|(column, _)| node.columns.iter().position(|own| own == column)).collect()
}

fn columns<'n>(node: &'n Node, positions: &[usize]) -> Vec<&'n Column> {
    positions.iter().map(|&i| &node.columns[i]).collect()
}

fn fault(node: &Node, why: &str) -> Error {
    Error::other(format!("{}: {why}", node.table.name.name.as_str()))
}
