//! Capturing one batch: lock the rows, check under the lock that each family is due, read it
//! from one snapshot, mark the rows, append and commit.
//!
//! The lock comes first. An ERP that re-arms a row in the meantime waits for our commit, and its
//! 0 then stands; had we read first, our 1 could overwrite it.

use foldhash::HashMap;
use futures_util::FutureExt;
use rowgate_adapters::database::Access;
use rowgate_adapters::{Text, Value};

use super::reading::Reading;
use super::turns::Turn;
use super::{Plan, TriggerSource};
use crate::engine::Inlet;
use crate::record::NewRecord;
use crate::sql::{Session, Transaction};
use crate::trigger_table::{Ancestry, Family, Page, TriggerStatus};
use crate::{Result, fail_point};

/// The rows that a capture marks.
const UNSENT: &[TriggerStatus] = &[TriggerStatus::New, TriggerStatus::Error];

/// How often to go back for rows that turn up under the lock, before leaving their families.
const LOCK_ROUNDS: usize = 3;

/// A family that the scan found: the Rowkey of its root, and those of its other rows that were 0.
#[derive(Clone)]
pub(super) struct Candidate(pub Vec<Value>);

/// The page's outbound families whose root's Tablename `is_taken`, each with that name.
pub(super) fn find_candidates(
    page: &Page,
    is_taken: impl Fn(&str) -> bool,
) -> impl Iterator<Item = (&Text, Candidate)> {
    let mut by_root = HashMap::default();
    for (head, ancestry) in page.rows() {
        if let Ancestry::Root(root) = ancestry
            && root.outbound
            && is_taken(&root.table)
        {
            let (_, Candidate(rowkeys)) =
                by_root.entry(&root.rowkey).or_insert_with(|| (&root.table, Candidate(vec![root.rowkey.clone()])));
            rowkeys.extend((head.rowkey != root.rowkey).then(|| head.rowkey.clone()));
        }
    }
    by_root.into_values()
}

impl Candidate {
    pub fn root(&self) -> &Value {
        &self.0[0]
    }
}

pub(super) struct Capture<'a> {
    source: &'a TriggerSource,
    plan: &'a Plan,
    inlet: &'a Inlet,
    transaction: Transaction,
    /// Whether a family has to wait for the next sweep.
    left: bool,
    /// The root of the first family of which the ERP has locked a row.
    pub locked_root: Option<Value>,
}

/// What a batch has locked.
struct Locks {
    /// Each candidate's rows. They are mostly its whole family.
    families: Vec<Family>,
    /// Of the families that have more: the rows that we have tried to lock, and whether we have them.
    tried: HashMap<Value, bool>,
    /// The root of the first due family that has a row which we could not lock.
    locked_root: Option<Value>,
}

/// What a look under the lock came to.
enum Look {
    /// These rows must be locked too.
    Unlocked(Vec<Value>),
    /// Of so many families that were due, these were read.
    Read(usize, Vec<(Family, NewRecord)>),
}

/// A batch whose rows are marked.
pub(super) struct Captured<'a> {
    pub capture: Capture<'a>,
    records: Vec<NewRecord>,
}

impl<'a> Capture<'a> {
    pub fn new(source: &'a TriggerSource, plan: &'a Plan, inlet: &'a Inlet, transaction: Transaction) -> Self {
        Self { source, plan, inlet, transaction, left: false, locked_root: None }
    }

    pub async fn wait_for(&mut self, turn: &Turn) -> Result<()> {
        self.transaction.alongside(turn.comes().map(Ok)).await
    }

    /// Locks and reads the families of `batch` that are due and free.
    pub async fn read(&mut self, batch: &[Candidate]) -> Result<Vec<(Family, NewRecord)>> {
        let database = &self.source.database;
        // It may begin beside the lock only if it still sees a later moment.
        let mut early =
            database.dialect().snapshot_begins_at_first_read().then(|| database.begin_early(Access::Snapshot));
        let lists = Vec::from_iter(batch.iter().map(|candidate| candidate.0.as_slice()));
        let families = self.plan.table.lock_families(&mut self.transaction, &lists).await?;
        let locked_root = families.iter().position(Option::is_none).map(|index| batch[index].root().clone());
        let families = families.into_iter().flatten().collect();
        let mut locks = Locks { families, tried: HashMap::default(), locked_root };
        self.left = locks.families.len() < batch.len();
        let reading = Reading { source: self.source, plan: self.plan, inlet: self.inlet, alone: batch.len() == 1 };
        let mut round = 0;
        loop {
            round += 1;
            let look = async {
                let mut snapshot = match early.take() {
                    Some(beginning) => beginning.finish().await?,
                    None => database.begin(Access::Snapshot).await?,
                };
                let look = locks.look(&reading, &mut snapshot, round == LOCK_ROUNDS).await;
                // Nothing has to wait for this.
                tokio::spawn(snapshot.rollback());
                look
            };
            match self.transaction.alongside(look).await? {
                Look::Unlocked(rowkeys) => {
                    let locked = self.plan.table.lock(&mut self.transaction, &rowkeys).await?;
                    locks.tried.extend(rowkeys.iter().map(|rowkey| (rowkey.clone(), false)));
                    locks.tried.extend(locked.into_iter().map(|i| (rowkeys[i].clone(), true)));
                }
                Look::Read(due, read) => {
                    fail_point::reach("after-read");
                    self.left |= read.len() < due;
                    self.locked_root = locks.locked_root;
                    return Ok(read);
                }
            }
        }
    }

    /// Marks the rows of what was `read`. After any error the locks are free again.
    pub async fn mark(mut self, read: Result<Vec<(Family, NewRecord)>>) -> Result<Captured<'a>> {
        let marked = async {
            let read = read?;
            let rows = read.iter().map(|(family, _)| family.0.len()).sum();
            let (mut marks, mut records) = (Vec::with_capacity(rows), Vec::with_capacity(read.len()));
            for (family, record) in read {
                let status = if record.payload.is_ok() { TriggerStatus::Read } else { TriggerStatus::Error };
                marks.extend(family.rows_at(UNSENT).map(|(mark, rowkey)| (mark.turned(status), rowkey.clone())));
                records.push(record);
            }
            self.plan.table.mark(&mut self.transaction, marks).await.map(|()| records)
        };
        match marked.await {
            Ok(records) => Ok(Captured { capture: self, records }),
            Err(error) => {
                self.transaction.rollback().await;
                Err(error)
            }
        }
    }
}

impl Locks {
    async fn look(&mut self, reading: &Reading<'_>, snapshot: &mut Session, last: bool) -> Result<Look> {
        let table = &reading.plan.table;
        let lacking = table.lacking(snapshot, &self.families).await?;
        let locked = lacking.iter().flat_map(|&i| &self.families[i].0);
        self.tried.extend(locked.map(|row| (row.rowkey.clone(), true)));
        let roots = Vec::from_iter(lacking.iter().map(|&i| self.families[i].root().rowkey.clone()));
        let whole = table.families(snapshot, &roots).await?;
        let due = whole.iter().flatten().filter(|family| reading.is_due(family));
        let untried = Vec::from_iter(due.flat_map(unsent).filter(|rowkey| !self.tried.contains_key(rowkey)).cloned());
        if !untried.is_empty() && !last {
            return Ok(Look::Unlocked(untried));
        }
        let (mut families, mut unlocked) = (Vec::from_iter(self.families.drain(..).map(Some)), 0);
        for (i, mut family) in lacking.into_iter().zip(whole) {
            let is_held = |family: &Family| unsent(family).all(|rowkey| self.tried.get(rowkey) == Some(&true));
            if let Some(family) = family.take_if(|family| reading.is_due(family) && !is_held(family)) {
                unlocked += 1;
                self.locked_root.get_or_insert_with(|| family.root().rowkey.clone());
            }
            families[i] = family;
        }
        let due = Vec::from_iter(families.into_iter().flatten().filter(|family| reading.is_due(family)));
        Ok(Look::Read(due.len() + unlocked, reading.records(snapshot, due).await?))
    }
}

fn unsent(family: &Family) -> impl Iterator<Item = &Value> {
    family.rows_at(UNSENT).map(|(_, rowkey)| rowkey)
}

impl Captured<'_> {
    /// Returns whether a family has to wait for the next sweep.
    pub async fn commit(self) -> Result<bool> {
        let Capture { inlet, transaction, left, .. } = self.capture;
        if self.records.is_empty() {
            transaction.rollback().await;
        } else {
            inlet.append(transaction, self.records, &Default::default()).await?;
        }
        Ok(left)
    }
}
