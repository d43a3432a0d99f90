//! `reconcile`: whether trigger rows, records and totals agree.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use rowgate_adapters::Text;
use schemars::JsonSchema;
use serde::Serialize;

use super::App;
use crate::error::Result;
use crate::family_id::FamilyId;
use crate::record::{Execution, Status, Tally, Totals, spell_amount};
use crate::store::{Entry, ExecutionReport, Store};
use crate::trigger_table::TriggerStatus;

const MOST_NAMED: usize = 100;

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Reconciliation {
    pub executions: usize,
    pub records: i64,
    /// Root trigger rows at 1 or 3 that were held against their records.
    pub families: usize,
    /// Roots that have no record, and may be from before the ledger began, or have been purged from it.
    pub earlier_families: usize,
    pub disagreements: usize,
    /// The first hundred.
    pub details: Vec<String>,
}

/// What a leg's ledger says about its route's families.
struct Families<'a> {
    /// Sorted.
    roots: &'a [(Text, TriggerStatus)],
    /// One for each root.
    latest: Vec<Latest>,
}

/// A family's latest record.
#[derive(Clone, Copy, PartialEq)]
enum Latest {
    Absent,
    /// On its way, or given up.
    Undecided,
    Done,
    Failed,
}

impl Families<'_> {
    fn note(&mut self, Entry { record, status, superseded, .. }: &Entry) {
        let find = |family| self.roots.binary_search_by_key(&family, |(root, _)| root.as_str()).ok();
        let Some(at) = record.family.as_deref().and_then(|id| find(FamilyId::parse(id).rowkey)) else { return };
        self.latest[at] = match status {
            _ if *superseded => Latest::Undecided,
            Status::Ready => Latest::Undecided,
            Status::Failed => Latest::Failed,
            _ => Latest::Done,
        };
    }
}

impl App {
    /// What is in flight looks wrong for a moment, so only what is wrong twice counts.
    pub async fn reconcile(&self) -> Result<Reconciliation> {
        let (mut report, mut found) = self.located(self.compare()).await?;
        if !found.is_empty() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let again = self.located(self.compare()).await?.1;
            found.retain(|disagreement| again.contains(disagreement));
        }
        (report.disagreements, report.details) = (found.len(), found.into_iter().take(MOST_NAMED).collect());
        Ok(report)
    }

    async fn compare(&self) -> Result<(Reconciliation, BTreeSet<String>)> {
        let (store, legs, mut report, mut found) =
            (self.store().await?, self.legs()?, Reconciliation::default(), BTreeSet::new());
        // The trigger rows come first, since a row that is 1 must have had its record by then.
        let mut taken = BTreeMap::new();
        for route in self.wire()? {
            taken.insert(&route.name, route.source.taken_roots().await?);
        }
        let mut families = HashMap::new();
        for leg in &legs {
            let roots = taken.get(leg.route).map_or(&[][..], Vec::as_slice);
            families.insert(&leg.cc_id, Families { roots, latest: vec![Latest::Absent; roots.len()] });
        }
        for summary in store.executions(None).await?.iter().rev().filter(|summary| summary.status != Status::Ready) {
            report.records += check(&store, summary, families.get_mut(&summary.cc_id), &mut found).await?;
            report.executions += 1;
        }
        for (route, roots) in &taken {
            let (mut ledgers, mut untold, mut floor) = (Vec::new(), BTreeSet::new(), None);
            for leg in legs.iter().filter(|leg| leg.route == *route) {
                let families_with_verdicts = store.untold_families(&leg.cc_id).await?;
                untold.extend(families_with_verdicts.iter().map(|id| FamilyId::parse(id).rowkey.to_owned()));
                ledgers.extend(families.remove(&leg.cc_id));
                floor = floor.max(store.floor(&leg.cc_id).await?);
            }
            let is_late = |root: &str| floor.zip(root.parse::<i64>().ok()).is_some_and(|(floor, own)| own > floor);
            for (i, (root, status)) in roots.iter().enumerate().filter(|(_, (root, _))| !untold.contains(root.as_str()))
            {
                let any_is = |latest| ledgers.iter().any(|ledger| ledger.latest[i] == latest);
                let has_no_record = ledgers.iter().all(|ledger| ledger.latest[i] == Latest::Absent);
                let why = match (status, any_is(Latest::Failed)) {
                    _ if has_no_record && !is_late(root) => {
                        report.earlier_families += 1;
                        continue;
                    }
                    _ if has_no_record => Some("was taken, and the ledger has no record of it"),
                    (TriggerStatus::Read, true) => Some("is 1, and its record has failed"),
                    (TriggerStatus::Error, false) if !any_is(Latest::Undecided) => Some("is 3, and its record is done"),
                    _ => None,
                };
                report.families += 1;
                found.extend(why.map(|why| format!("{route}: trigger row {root} {why}")));
            }
        }
        Ok((report, found))
    }
}

/// Returns how many records the execution has. A route's come with `families`.
async fn check(
    store: &Store,
    summary: &ExecutionReport,
    mut families: Option<&mut Families<'_>>,
    found: &mut BTreeSet<String>,
) -> Result<i64> {
    let execution: Execution = summary.execution();
    let (mut audit, mut sum) = (store.audit(&execution).await?, Totals::default());
    while let page @ [_, ..] = audit.next().await?.as_slice() {
        for entry @ Entry { record, status, superseded, is_parked, .. } in page {
            sum.shift(None, Some(*status), &record.amount);
            let Some(families) = &mut families else { continue };
            if *status != Status::Done && !superseded && !is_parked && !audit.is_ahead(record.id.seq) {
                found.insert(format!("{execution}: record {} is not done, and in no chunk or queue", record.id.seq));
            }
            families.note(entry);
        }
    }
    let spell = |tally: &Tally| format!("{} of {}", tally.count, spell_amount(&tally.amount));
    let declared = audit.end().await?.unwrap_or(sum.clone());
    for (what, declared, sum) in [
        ("records", &declared.all, &sum.all),
        ("done", &declared.done, &sum.done),
        ("errors", &declared.failed, &sum.failed),
    ] {
        // By how much, which stays the same while the execution runs.
        let off = Tally { count: declared.count - sum.count, amount: &declared.amount - &sum.amount };
        found.extend(
            (declared != sum)
                .then(|| format!("{execution}: the {what} in PO_CC_SUMR are off by {} from PO_CC_DATA", spell(&off))),
        );
    }
    Ok(sum.all.count)
}
