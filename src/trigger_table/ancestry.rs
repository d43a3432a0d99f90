//! Paging through the rows of one status, and finding the root of each.
//!
//! Nothing here locks or waits. What it finds is a hint, to be checked under a lock.

use foldhash::{HashMap, HashSet};
use rowgate_adapters::database::{Column, Locking};
use rowgate_adapters::{Text, Type, Value};

use super::statuses::literal;
use super::{TriggerStatus, TriggerTable, converted, points};
use crate::Result;
use crate::sql::{Session, Sql};

const PAGE: usize = 3000;

/// As much of a trigger row as it takes to place it.
#[derive(Debug, Clone)]
pub struct Head {
    pub rowkey: Value,
    pub table: Text,
    pub outbound: bool,
    pub created: Value,
    parent: Option<Value>,
}

#[derive(Debug)]
pub enum Ancestry<'a> {
    Root(&'a Head),
    /// A parent is missing.
    Orphan,
    /// The parents form a cycle, or a chain longer than the limit.
    Endless,
}

/// A walk over the rows of one status, in Rowkey order. It goes by status and never by a
/// watermark, so a row that commits late is found by the next walk.
pub struct Pages<'a> {
    table: &'a TriggerTable,
    columns: Vec<&'a Column>,
    /// The spellings yet to be walked; one at a time, so that an index gives the order.
    literals: Vec<String>,
    after: Option<Value>,
}

/// Rows of one status, then their other ancestors.
pub struct Page {
    heads: Vec<Head>,
    rows: usize,
    by_rowkey: HashMap<Value, usize>,
    most_levels: usize,
}

impl TriggerTable {
    /// `dated` has each row's Created read too.
    pub async fn pages(&self, session: &mut Session, status: TriggerStatus, dated: bool) -> Result<Pages<'_>> {
        let database = session.database().clone();
        let mut literals = self.statuses.literals(status, database.dialect());
        if literals.len() > 1 {
            let (status, table) = (&self.status.name, &self.name);
            let present = format!(
                "SELECT DISTINCT t.{status} FROM {table} t{{peek}} WHERE t.{status} IN ({})",
                literals.join(", ")
            );
            let present: Vec<(Value,)> = session.fetch(Sql::new(present)).await?;
            literals = present.iter().map(|(value,)| literal(value, database.dialect())).collect();
        }
        let mut columns = vec![&self.rowkey, &self.parent, &self.table_name, &self.direction];
        columns.extend(self.created.as_ref().filter(|_| dated));
        Ok(Pages { table: self, columns, literals, after: None })
    }

    fn head(&self, [rowkey, parent, table, direction, created]: [Value; 5]) -> Head {
        let (rowkey, parent) = (converted(rowkey, self.rowkey.ty), self.parent_of(parent));
        Head { rowkey, parent, table: table.into_short_text(), outbound: points(&direction, "O"), created }
    }
}

impl Pages<'_> {
    pub fn is_finished(&self) -> bool {
        self.literals.is_empty()
    }

    pub async fn next(&mut self, session: &mut Session) -> Result<Page> {
        let (table, heads) = (self.table, self.scan(session).await?);
        let by_rowkey = heads.iter().enumerate().map(|(i, head)| (head.rowkey.clone(), i)).collect();
        let mut page = Page { rows: heads.len(), heads, by_rowkey, most_levels: table.most_levels };
        self.climb(session, &mut page).await?;
        if page.rows == PAGE {
            page.leave_last_family();
            self.after = Some(page.heads[page.rows - 1].rowkey.clone());
        } else {
            self.literals.pop();
            self.after = None;
        }
        Ok(page)
    }

    async fn scan(&self, session: &mut Session) -> Result<Vec<Head>> {
        let Some(literal) = self.literals.last() else { return Ok(vec![]) };
        let TriggerTable { name, rowkey: Column { name: rowkey, ty, .. }, status: Column { name: status, .. }, .. } =
            self.table;
        let columns: Vec<_> = self.columns.iter().map(|column| session.database().dialect().read(column)).collect();
        // Inbound rows may stay at 0 in any number. A Direction of another type may have no value `I`.
        let outbound = match &self.table.direction {
            Column { name, ty: Type::Text(_) | Type::Char(_), .. } => format!(" AND t.{name} <> 'I'"),
            _ => String::new(),
        };
        // The status is a literal, or a partial index on it would not apply.
        let select =
            format!("SELECT {} FROM {name} t{{peek}} WHERE t.{status} = {literal}{outbound}", columns.join(", "));
        let query = match &self.after {
            None => Sql::new(format!("{select} ORDER BY t.{rowkey}")),
            Some(after) => {
                Sql::new(format!("{select} AND t.{rowkey} > ? ORDER BY t.{rowkey}")).bind_as(*ty, after.clone())
            }
        };
        let mut heads = Vec::with_capacity(if self.after.is_some() { PAGE } else { 0 });
        let keep = |row| {
            heads.push(self.table.head(row));
            Ok(())
        };
        session.fetch_each(query.limit(PAGE), keep).await?;
        Ok(heads)
    }

    /// Adds the ancestors that the page lacks, a level at a time.
    async fn climb(&self, session: &mut Session, page: &mut Page) -> Result<()> {
        let (table, mut level) = (self.table, 0..page.heads.len());
        for _ in 0..table.most_levels {
            let parents =
                page.heads[level.clone()].iter().filter(|head| head.outbound).filter_map(|head| head.parent.as_ref());
            let missing: HashSet<_> = parents.filter(|parent| !page.by_rowkey.contains_key(parent)).cloned().collect();
            let missing = Vec::from_iter(missing);
            let keep = |i: usize, row| {
                page.by_rowkey.insert(missing[i].clone(), page.heads.len());
                page.heads.push(table.head(row));
            };
            table.find(session, &table.rowkey, missing.clone(), &self.columns, Locking::Peek, keep).await?;
            level = level.end..page.heads.len();
            if level.is_empty() {
                break;
            }
        }
        Ok(())
    }
}

impl Page {
    /// The outbound rows, each with where its parents lead.
    pub fn rows(&self) -> impl Iterator<Item = (&Head, Ancestry<'_>)> {
        self.heads[..self.rows].iter().filter(|head| head.outbound).map(|head| (head, self.ancestry(head)))
    }

    fn ancestry<'a>(&'a self, mut head: &'a Head) -> Ancestry<'a> {
        for _ in 0..self.most_levels {
            match head.parent.as_ref().map(|parent| self.by_rowkey.get(parent)) {
                None => return Ancestry::Root(head),
                Some(None) => return Ancestry::Orphan,
                Some(Some(&parent)) => head = &self.heads[parent],
            }
        }
        Ancestry::Endless
    }

    /// The last family probably goes on in the next page, and is cheaper to take in one piece.
    fn leave_last_family(&mut self) {
        let root = |head| {
            if let Ancestry::Root(root) = self.ancestry(head) { Some(&root.rowkey) } else { None }
        };
        let rows = &self.heads[..self.rows];
        let last = rows.last().and_then(root);
        self.rows = rows.iter().rposition(|head| root(head) != last).map_or(self.rows, |i| i + 1);
    }
}
