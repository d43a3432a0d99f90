//! One scan of a trigger table for all the routes that share it, so that idle cost does not grow with their number.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use rowgate_adapters::Text;
use tokio::sync::Mutex;

use super::capture::{Candidate, find_candidates};
use super::{Plan, TriggerSettings};
use crate::Result;
use crate::sql::Database;
use crate::trigger_table::TriggerStatus;

/// A route with more due families than this pages through them itself.
const MAX_LISTED_FAMILIES: usize = 500;

/// A scout for each trigger table that has several routes.
pub struct Scouts(Vec<(TriggerSettings, Arc<Scout>)>);

fn is_same_table(a: &TriggerSettings, b: &TriggerSettings) -> bool {
    (&a.database, &a.table, &a.columns, &a.statuses) == (&b.database, &b.table, &b.columns, &b.statuses)
}

impl Scouts {
    pub fn new(routes: &[&TriggerSettings]) -> Self {
        let is_shared = |own: &&&TriggerSettings| routes.iter().filter(|other| is_same_table(own, other)).count() > 1;
        Self(routes.iter().filter(is_shared).map(|&own| (own.clone(), Arc::default())).collect())
    }

    pub(super) fn of(&self, route: &TriggerSettings) -> Option<Arc<Scout>> {
        self.0.iter().find(|(first, _)| is_same_table(first, route)).map(|(_, scout)| scout.clone())
    }
}

#[derive(Default)]
pub(super) struct Scout(Mutex<Option<Scan>>);

struct Scan {
    began_at: Instant,
    /// By Tablename. A list that is longer than the limit is incomplete.
    candidates: HashMap<Text, Vec<Candidate>>,
}

impl Scout {
    /// The route's due families as of a scan that began after `not_before`, or `None` if they are too many to list.
    pub(super) async fn list_candidates(
        &self,
        database: &Database,
        plan: &Plan,
        not_before: Instant,
    ) -> Result<Option<Vec<Candidate>>> {
        let mut latest = self.0.lock().await;
        let scan = match latest.take().filter(|scan| scan.began_at > not_before) {
            Some(scan) => latest.insert(scan),
            None => latest.insert(scan_table(database, plan).await?),
        };
        let own_lists = scan.candidates.iter().filter(|(table, _)| plan.mapping.root.table.name.matches(table));
        let mut candidates = Vec::from_iter(own_lists.flat_map(|(_, list)| list).cloned());
        if candidates.len() > MAX_LISTED_FAMILIES {
            return Ok(None);
        }
        candidates.sort_by(|a, b| a.root().key_order(b.root()));
        candidates.dedup_by(|a, b| a.root() == b.root());
        Ok(Some(candidates))
    }
}

async fn scan_table(database: &Database, plan: &Plan) -> Result<Scan> {
    let mut scan = Scan { began_at: Instant::now(), candidates: HashMap::default() };
    let mut session = database.reader().await?;
    let mut pages = plan.table.pages(&mut session, TriggerStatus::New, false).await?;
    while !pages.is_finished() {
        let page = pages.next(&mut session).await?;
        for (table, candidate) in find_candidates(&page, |_| true) {
            let list = scan.candidates.entry(table.clone()).or_default();
            list.extend((list.len() <= MAX_LISTED_FAMILIES).then_some(candidate));
        }
    }
    Ok(scan)
}
