//! A root trigger row with all its descendants.

use foldhash::HashMap;
use rowgate_adapters::database::{Column, Locking};
use rowgate_adapters::{Text, Value};

use super::{Mark, TriggerStatus, TriggerTable, converted, points};
use crate::Result;
use crate::family_id::FamilyId;
use crate::sql::Session;

#[derive(Debug)]
pub struct TriggerRow {
    pub rowkey: Value,
    pub mark: Option<Mark>,
    /// These three are data: they are matched against a mapping, and never reach SQL as text.
    pub table: Text,
    pub key_name: Text,
    pub key: Value,
    /// Positions in the family.
    pub children: Vec<usize>,
}

/// The root comes first.
#[derive(Debug)]
pub struct Family(pub Vec<TriggerRow>);

/// Where a trigger row hangs.
enum Link {
    /// An outbound root.
    Root,
    Child(Value),
    /// `I` rows are the ERP's.
    Foreign,
}

impl TriggerTable {
    /// For each [`FamilyId`], its family, if that still exists.
    pub async fn find_families(&self, session: &mut Session, ids: &[&str]) -> Result<Vec<Option<Family>>> {
        let roots: Vec<_> = ids.iter().map(|id| self.rowkey(FamilyId::parse(id).rowkey)).collect();
        let families = self.families(session, &roots).await?;
        Ok(families.into_iter().zip(ids).map(|(family, id)| family.filter(|family| family.has_id(id))).collect())
    }
}

impl Family {
    pub fn root(&self) -> &TriggerRow {
        &self.0[0]
    }

    /// Its [`FamilyId`], as text.
    pub fn format_id(&self) -> String {
        let TriggerRow { rowkey, table, key, .. } = self.root();
        FamilyId::format(&rowkey.text().unwrap_or_default(), table, &key.text().unwrap_or_default())
    }

    /// Whether this is the family that a record means, and not another with a reused Rowkey.
    pub fn has_id(&self, id: &str) -> bool {
        FamilyId::parse(&self.format_id()).matches(FamilyId::parse(id))
    }

    /// The rows that have one of these statuses.
    pub fn rows_at<'a>(&'a self, statuses: &'a [TriggerStatus]) -> impl Iterator<Item = (Mark, &'a Value)> {
        self.0.iter().filter_map(|row| Some((row.mark.filter(|mark| statuses.contains(&mark.status))?, &row.rowkey)))
    }

    /// Whether both have the same rows with the same statuses, in any order.
    pub fn has_rows_of(&self, other: &Self) -> bool {
        let marks =
            |family: &'_ Self| family.0.iter().map(|row| (row.rowkey.clone(), row.mark)).collect::<HashMap<_, _>>();
        marks(self) == marks(other)
    }

    /// Returns the row's position.
    fn adopt(&mut self, parent: usize, row: TriggerRow) -> usize {
        let at = self.0.len();
        self.0[parent].children.push(at);
        self.0.push(row);
        at
    }

    /// At least one row is new, and none is still being written.
    pub fn is_due(&self) -> bool {
        self.rows_at(&[TriggerStatus::New]).next().is_some() && self.rows_at(&[TriggerStatus::Writing]).next().is_none()
    }
}

impl TriggerTable {
    /// The family of each of `roots`; `None` where that is no outbound root (any more), or it nests too deep.
    /// One statement a level, however many families.
    pub async fn families(&self, session: &mut Session, roots: &[Value]) -> Result<Vec<Option<Family>>> {
        let columns = self.row_columns();
        let mut families: Vec<Option<Family>> = roots.iter().map(|_| None).collect();
        let mut level = Vec::new();
        let keep_root = |i: usize, row| {
            if let (row, Link::Root) = self.trigger_row(row) {
                families[i] = Some(Family(vec![row]));
                level.push((i, 0));
            }
        };
        self.find(session, &self.rowkey, roots.to_vec(), &columns, Locking::Read, keep_root).await?;
        for _ in 0..self.most_levels {
            if level.is_empty() {
                break;
            }
            let parents: Vec<_> =
                level.iter().filter_map(|&(i, at)| Some(families[i].as_ref()?.0[at].rowkey.clone())).collect();
            let mut next = Vec::new();
            let keep_child = |position: usize, row| {
                let (i, parent) = level[position];
                // Roots point at 0, which is no parent even if a row has that key.
                if let ((row, Link::Child(_)), Some(family)) = (self.trigger_row(row), &mut families[i]) {
                    next.push((i, family.adopt(parent, row)));
                }
            };
            self.find(session, &self.parent, parents, &columns, Locking::Read, keep_child).await?;
            level = next;
        }
        level.into_iter().for_each(|(too_deep, _)| families[too_deep] = None);
        Ok(families)
    }

    /// Locks each list of rows, which begins with a root, and returns as much of its family as they make up;
    /// `None` where a row is locked already. They stay as they were read, but the family may [lack](Self::lacking) others.
    pub async fn lock_families(&self, transaction: &mut Session, lists: &[&[Value]]) -> Result<Vec<Option<Family>>> {
        let rowkeys = lists.concat();
        let mut locked = Vec::from_iter(rowkeys.iter().map(|_| None));
        let keep = |i: usize, row| locked[i] = Some(self.trigger_row(row));
        self.find(transaction, &self.rowkey, rowkeys, &self.row_columns(), Locking::Take, keep).await?;
        let mut rest = locked.as_mut_slice();
        Ok(lists.iter().map(|list| assemble(rest.split_off_mut(..list.len())?)).collect())
    }

    /// The positions of those of these locked families that have further rows. Counting them is enough.
    pub async fn lacking(&self, session: &mut Session, families: &[Family]) -> Result<Vec<usize>> {
        let all = families.iter().map(|family| family.0.len()).sum();
        let (mut owners, mut rowkeys, mut children) =
            (Vec::with_capacity(all), Vec::with_capacity(all), vec![0; families.len()]);
        for (i, Family(rows)) in families.iter().enumerate() {
            rowkeys.extend(rows.iter().map(|row| row.rowkey.clone()));
            owners.resize(rowkeys.len(), i);
        }
        let count = |parent: usize, []: [Value; 0]| children[owners[parent]] += 1;
        self.find(session, &self.parent, rowkeys, &[], Locking::Read, count).await?;
        Ok((0..families.len()).filter(|&i| 1 + children[i] != families[i].0.len()).collect())
    }

    fn row_columns(&self) -> [&Column; 7] {
        [&self.rowkey, &self.parent, &self.direction, &self.status, &self.table_name, &self.key_name, &self.table_key]
    }

    fn trigger_row(&self, row: [Value; 7]) -> (TriggerRow, Link) {
        let [rowkey, parent, direction, status, table, key_name, key] = row;
        let row = TriggerRow {
            rowkey: converted(rowkey, self.rowkey.ty),
            mark: self.statuses.read(&status),
            table: table.into_short_text(),
            key_name: key_name.into_short_text(),
            key: self.table_key.ty.unpadded(key),
            children: Vec::new(),
        };
        match self.parent_of(parent) {
            None if points(&direction, "O") => (row, Link::Root),
            Some(parent) if !points(&direction, "I") => (row, Link::Child(parent)),
            _ => (row, Link::Foreign),
        }
    }
}

/// The first row with those that descend from it. One that comes before its parent is left out, and so is any cycle.
fn assemble(rows: &mut [Option<(TriggerRow, Link)>]) -> Option<Family> {
    let (mut family, mut positions) = (Family(Vec::with_capacity(rows.len())), HashMap::default());
    for row in rows {
        match (row.take()?, family.0.first()) {
            ((root, Link::Root), None) => family.0.push(root),
            (_, None) => return None,
            ((row, Link::Child(parent)), Some(root)) if parent == root.rowkey => _ = family.adopt(0, row),
            ((row, Link::Child(parent)), _) => {
                // Most families have two levels, and never need the map.
                let new = family.0.iter().enumerate().skip(positions.len());
                positions.extend(new.map(|(at, known)| (known.rowkey.clone(), at)));
                if let Some(&parent) = positions.get(&parent) {
                    family.adopt(parent, row);
                }
            }
            _ => {}
        }
    }
    Some(family)
}
