//! One sweep: pages to the end of the new rows, and captures their families in batches.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::HashSet;
use futures_util::future::try_join_all;
use rowgate_adapters::database::{Access, TableName};
use rowgate_adapters::{ErrorKind, Value};
use tokio::sync::{Mutex, MutexGuard};

use super::capture::{Candidate, Capture, find_candidates};
use super::turns::Turns;
use super::{REPLAN_AFTER, TriggerSource};
use crate::engine::{Inlet, Swept};
use crate::sql::{Beginning, Transaction};
use crate::trigger_table::{Pages, TriggerStatus};
use crate::{Error, Result};

const MOST_FAMILIES: usize = 500;

/// When this many families in a row fail alone, the fault is not theirs.
const MOST_TROUBLES: usize = 50;

/// One page is read while the other is marked and appended. More would only take more connections.
const PAGES_IN_FLIGHT: usize = 2;

struct Sweep<'a> {
    source: &'a TriggerSource,
    inlet: &'a Inlet,
    root_table: &'a TableName,
    /// `None` where the scout has listed the families.
    pages: Option<Mutex<Pages<'a>>>,
    /// The first batch's transaction, where work was announced.
    early: Mutex<Option<Beginning>>,
    /// Batches are read one at a time, and appended in that order, so an older state of an order never follows a newer one.
    reading: Mutex<Turns>,
    /// The roots of the pages in flight. Two batches that shared a family would lock each other out.
    in_flight: Mutex<HashSet<Value>>,
    /// Shrinks when a batch fails, until the family to blame is alone, and grows back.
    batch_size: AtomicUsize,
    troubles: AtomicUsize,
    /// Whether two batches are marked at once. An ERP's trigger on its trigger table can have both change one row,
    /// so a mark must be able to give way to a lock, and the first that does ends the overlap.
    overlaps: AtomicBool,
    swept: Mutex<Swept>,
}

pub(super) async fn sweep(source: &TriggerSource, inlet: &Inlet) -> Result<Swept> {
    let (plan, is_notified) = (source.plan(Duration::MAX).await?, source.is_notified.swap(false, Relaxed));
    let listed = match &source.scout {
        Some(scout) => {
            // Any scan since the route's last sweep will do, unless it has been told of something newer.
            let last_sweep = source.lock_swept_at().filter(|_| !is_notified);
            scout.list_candidates(&source.database, &plan, last_sweep.unwrap_or_else(Instant::now)).await?
        }
        None => None,
    };
    let pages = match &listed {
        Some(candidates) if candidates.is_empty() => return Ok(Swept::default()),
        Some(_) => None,
        None => Some(plan.table.pages(&mut source.database.reader().await?, TriggerStatus::New, false).await?),
    };
    let (reading, in_flight, troubles, swept) = Default::default();
    let sweep = Sweep {
        source,
        inlet,
        root_table: &plan.mapping.root.table.name,
        pages: pages.map(Mutex::new),
        early: is_notified.then(|| source.database.begin_early(Access::NoWait)).into(),
        reading,
        in_flight,
        batch_size: MOST_FAMILIES.into(),
        troubles,
        overlaps: source.database.dialect().writes_without_waiting().into(),
        swept,
    };
    sweep.capture_page(&listed.unwrap_or_default()).await?;
    try_join_all((0..PAGES_IN_FLIGHT).map(|_| sweep.capture_pages())).await?;
    Ok(sweep.swept.into_inner())
}

impl Sweep<'_> {
    async fn capture_pages(&self) -> Result<()> {
        while let Some(page) = self.next_page().await? {
            self.capture_page(&page).await?;
            // It must not hold a connection through many pages that have nothing for us.
            self.early.lock().await.take();
            let mut in_flight = self.in_flight.lock().await;
            for candidate in &page {
                in_flight.remove(candidate.root());
            }
        }
        Ok(())
    }

    /// The next page's families that are this route's, in the order of their roots.
    async fn next_page(&self) -> Result<Option<Vec<Candidate>>> {
        let Some(pages) = &self.pages else { return Ok(None) };
        let mut pages = pages.lock().await;
        if pages.is_finished() || self.inlet.is_stopping() {
            return Ok(None);
        }
        let page = pages.next(&mut self.source.database.reader().await?).await?;
        let found = find_candidates(&page, |table| self.root_table.matches(table)).map(|(_, candidate)| candidate);
        let mut in_flight = self.in_flight.lock().await;
        let mut candidates = Vec::from_iter(found.filter(|own| in_flight.insert(own.root().clone())));
        candidates.sort_unstable_by(|a, b| a.root().key_order(b.root()));
        Ok(Some(candidates))
    }

    async fn capture_page(&self, mut rest: &[Candidate]) -> Result<()> {
        let mut reading = None::<MutexGuard<'_, Turns>>;
        while !rest.is_empty() && !self.inlet.is_stopping() {
            let turn = match &mut reading {
                Some(turns) => turns.take(),
                None => reading.insert(self.reading.lock().await).take(),
            };
            let plan = self.source.plan(REPLAN_AFTER).await?;
            let (batch, later) = rest.split_at(self.batch_size.load(Relaxed).min(rest.len()));
            let mut capture = Capture::new(self.source, &plan, self.inlet, self.begin().await?);
            let read = capture.read(batch).await;
            let overlaps = self.overlaps.load(Relaxed);
            if !overlaps {
                capture.wait_for(&turn).await?;
            }
            reading.take_if(|_| later.is_empty() && read.is_ok());
            let marked = capture.mark(read).await;
            if marked.is_err() {
                turn.comes().await;
            }
            match marked {
                Ok(mut captured) => {
                    captured.capture.wait_for(&turn).await?;
                    if let Some(root) = captured.capture.locked_root.take() {
                        let blocker =
                            format!("the ERP keeps the family of trigger row {} locked", format_rowkey(&root));
                        self.swept.lock().await.blocker.get_or_insert(blocker);
                    }
                    let left = captured.commit().await?;
                    self.swept.lock().await.left |= left;
                    self.batch_size.store((2 * self.batch_size.load(Relaxed)).min(MOST_FAMILIES), Relaxed);
                    self.troubles.store(0, Relaxed);
                }
                Err(error) if error.kind().is_some_and(|kind| kind.is_outage() || kind == ErrorKind::Deadlock) => {
                    return Err(error);
                }
                Err(error) if overlaps && error.kind() == Some(ErrorKind::Busy) => {
                    self.overlaps.store(false, Relaxed);
                    continue;
                }
                Err(_) if batch.len() > 1 => {
                    self.batch_size.store(batch.len() / 2, Relaxed);
                    continue;
                }
                Err(error) => self.pass_over(&batch[0], error).await?,
            }
            rest = later;
        }
        Ok(())
    }

    async fn begin(&self) -> Result<Transaction> {
        let early = self.early.lock().await.take();
        match early {
            Some(beginning) => beginning.finish().await,
            None => self.source.database.begin(Access::NoWait).await,
        }
    }

    /// Leaves a family at 0 that can be neither captured nor failed.
    async fn pass_over(&self, family: &Candidate, error: Error) -> Result<()> {
        let mut swept = self.swept.lock().await;
        swept.left = true;
        if self.troubles.fetch_add(1, Relaxed) >= MOST_TROUBLES {
            return Err(error);
        }
        let reason = format!("trigger row {}: {error}", format_rowkey(family.root()));
        let slot = if error.kind() == Some(ErrorKind::Busy) { &mut swept.blocker } else { &mut swept.trouble };
        slot.get_or_insert(reason);
        Ok(())
    }
}

fn format_rowkey(rowkey: &Value) -> String {
    rowkey.text().unwrap_or_default().into()
}
