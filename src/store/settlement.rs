//! Everything that one commit of the engine changes.

use std::collections::HashMap;
use std::sync::Arc;

use super::ParkedState;
use super::{CallLog, ChunkProgress, Ending, Ledger, Parked};
use crate::Result;
use crate::record::{Record, RecordId};
use crate::sql::Writes;

/// A record that waits for days would otherwise fill RG_EVENT.
const ATTEMPTS_KEPT: i64 = 20;

#[derive(Debug, Default)]
pub struct Settlement {
    pub ended: Vec<Ending>,
    /// Each with the reason for it.
    pub parked: Vec<(Record, Parked, Option<String>)>,
    /// Those of them that were parked before.
    pub parked_again: Vec<RecordId>,
    /// Parked records that a newer one will supersede if they fail.
    pub outdated: Vec<RecordId>,
    /// Failed records that will never be sent.
    pub superseded: Vec<RecordId>,
    /// Parked records that hold their key back no more.
    pub unparked: Vec<RecordId>,
    /// Whether each of these families has failed.
    pub verdicts: HashMap<Arc<str>, bool>,
    pub chunks: Vec<ChunkProgress>,
    /// Records that have ended after leaving their chunk.
    pub stragglers: Vec<RecordId>,
    pub calls: Vec<CallLog>,
    /// Records that are done after an attempt that failed.
    pub recovered: Vec<RecordId>,
}

impl Settlement {
    pub fn is_empty(&self) -> bool {
        let Self {
            ended,
            parked,
            outdated,
            superseded,
            unparked,
            verdicts,
            chunks,
            stragglers,
            calls,
            parked_again: _,
            recovered: _,
        } = self;
        ended.len()
            + parked.len()
            + outdated.len()
            + superseded.len()
            + unparked.len()
            + verdicts.len()
            + chunks.len()
            + stragglers.len()
            + calls.len()
            == 0
    }

    fn events(&self) -> Vec<(&RecordId, &str, Option<&str>)> {
        let attempts = self.parked.iter().filter_map(|(_, Parked { id, state, history, .. }, reason)| match state {
            ParkedState::Waiting(_) if (1..=ATTEMPTS_KEPT).contains(&history.attempts) => {
                Some((id, "attempt", reason.as_deref()))
            }
            ParkedState::Failed => Some((id, "failed", reason.as_deref())),
            _ => None,
        });
        let superseded = self.superseded.iter().map(|id| (id, "superseded", None));
        attempts.chain(superseded).chain(self.recovered.iter().map(|id| (id, "delivered", None))).collect()
    }

    /// The earliest time at which it makes a parked record due.
    pub fn first_due(&self) -> Option<i64> {
        let waiting = self.parked.iter().filter_map(|(_, parked, _)| parked.state.due_at());
        waiting.chain(self.unparked.first().map(|_| 0)).min()
    }
}

impl Ledger<'_> {
    /// A part that is empty costs no statement.
    pub async fn settle(&mut self, settlement: &Settlement) -> Result<()> {
        let (mut writes, Settlement { outdated, superseded, unparked, .. }) = (Writes::default(), settlement);
        self.park(&mut writes, &settlement.parked, &settlement.parked_again).await?;
        writes.add(self.events(settlement.events())?);
        // After parking, so that a record held just now can be the next in its queue.
        if !outdated.is_empty() || !unparked.is_empty() {
            self.transaction.write_all(std::mem::take(&mut writes)).await?;
        }
        self.outdate(outdated).await?;
        self.mark_superseded(superseded).await?;
        self.unpark(unparked).await?;
        self.add_verdicts(&settlement.verdicts).await?;
        let ended = settlement.ended.iter().map(|own| (&own.id, &own.amount, own.failure.as_deref()));
        let totals = self.claim.store().end_records(&mut writes, ended)?;
        self.save_progress(&mut writes, &settlement.chunks)?;
        self.recount_chunks(&mut writes, &settlement.chunks, &settlement.stragglers).await?;
        writes.add(self.logged(&settlement.calls)?);
        self.add_all_totals(writes, &totals).await
    }
}
