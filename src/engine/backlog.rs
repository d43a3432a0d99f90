//! Reads pending records chunk by chunk, and knows when a chunk has ended.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::allocation::Dealer;
use super::handover::{Handover, Next};
use crate::Result;
use crate::record::{Execution, Record, RecordId, Status, Totals};
use crate::store::{Appended, Chunk, ChunkProgress, Claim, Stored};

/// How much is read at a time. Memory follows these, not the backlog.
pub(super) const SLICE: usize = 1000;
pub(super) const SLICE_BYTES: usize = 4 << 20;

const CHUNKS_AT_ONCE: usize = 256;

#[derive(Default)]
pub(super) struct Backlog {
    /// Takes further chunks when the claim has none left of its own.
    pub dealer: Option<Dealer>,
    /// A chunk is read whole, whatever its size.
    pub whole_chunks: bool,
    /// The part of each chunk that is yet to be read.
    unread: VecDeque<Chunk>,
    /// The last of the claim's own chunks that the store has told of.
    latest: Option<Chunk>,
    /// The store had no more of them when it was last asked.
    exhausted: bool,
    /// By their first record.
    open: BTreeMap<RecordId, Open>,
}

struct Open {
    progress: ChunkProgress,
    /// Records that have been read, and are neither ended nor parked.
    inside: usize,
    fully_read: bool,
    changed: bool,
}

impl Backlog {
    pub fn may_have_more(&self) -> bool {
        !self.exhausted || !self.unread.is_empty() || self.dealer.is_some()
    }

    pub fn look_again(&mut self) {
        self.exhausted = false;
    }

    /// The next records in order, whatever their status. Each must [leave](Self::leave).
    /// No more chunks are taken from other nodes than `appetite` asks for.
    pub async fn read(&mut self, claim: &Claim, handover: &Handover, appetite: usize) -> Result<Vec<Stored>> {
        if self.unread.is_empty() {
            match handover.after(self.latest.as_ref()) {
                Next::Nothing => {}
                Next::InTheStore => self.look_again(),
                Next::Append(Appended { records, chunks }) => {
                    let newest = self.latest.insert(chunks[chunks.len() - 1].clone()).clone();
                    chunks.into_iter().for_each(|chunk| self.add(chunk));
                    return Ok(self.have_read(records, &newest.execution, newest.last));
                }
            }
            self.next_chunks(claim, appetite).await?.into_iter().for_each(|chunk| self.add(chunk));
        }
        let Some(Chunk { execution, first, .. }) = self.unread.front().cloned() else { return Ok(vec![]) };
        let (last, most) =
            if self.whole_chunks { (self.unread[0].last, i32::MAX as usize) } else { (self.end_of_run(), SLICE) };
        let mut records = claim.records_in(&execution, first..=last, most).await?;
        let cut_short =
            !self.whole_chunks && (cut_to_size(&mut records, |stored| stored.payload_bytes) || records.len() == SLICE);
        let read_to = records.last().filter(|_| cut_short).map_or(last, |stored| stored.record.id.seq);
        Ok(self.have_read(records, &execution, read_to))
    }

    fn have_read(&mut self, records: Vec<Stored>, execution: &Arc<Execution>, read_to: i64) -> Vec<Stored> {
        records.iter().for_each(|stored| self.chunk_of(&stored.record.id).inside += 1);
        while let Some(chunk) = self.unread.pop_front_if(|chunk| chunk.execution == *execution && chunk.last <= read_to)
        {
            self.chunk_of(&RecordId { execution: chunk.execution, seq: chunk.last }).fully_read = true;
        }
        if let Some(chunk) = self.unread.front_mut().filter(|chunk| chunk.execution == *execution) {
            chunk.first = chunk.first.max(read_to + 1);
        }
        records
    }

    async fn next_chunks(&mut self, claim: &Claim, appetite: usize) -> Result<Vec<Chunk>> {
        if !self.exhausted {
            let chunks = claim.chunks_after(self.latest.as_ref(), CHUNKS_AT_ONCE).await?;
            self.exhausted = chunks.len() < CHUNKS_AT_ONCE;
            self.latest = chunks.last().cloned().or(self.latest.take());
            return Ok(chunks);
        }
        let (Some(dealer), Some(part)) = (&mut self.dealer, claim.part()) else { return Ok(vec![]) };
        let chunks = dealer.take(claim, &part.execution, appetite).await?;
        self.dealer.take_if(|_| chunks.is_empty());
        Ok(chunks)
    }

    /// The chunk of a record that has been read, and has not left.
    pub fn chunk(&mut self, id: &RecordId) -> &Chunk {
        &self.chunk_of(id).progress.chunk
    }

    fn add(&mut self, chunk: Chunk) {
        let start = RecordId { execution: chunk.execution.clone(), seq: chunk.first };
        let progress = ChunkProgress { chunk: chunk.clone(), totals: Totals::default(), reached: None, ended: false };
        self.open.insert(start, Open { progress, inside: 0, fully_read: false, changed: false });
        self.unread.push_back(chunk);
    }

    /// Where the first unread chunks stop being neighbours, so that small ones are read together.
    fn end_of_run(&self) -> i64 {
        let pairs = self.unread.iter().zip(self.unread.iter().skip(1));
        let neighbours = pairs.take_while(|(a, b)| a.execution == b.execution && a.task + 1 == b.task).count();
        self.unread[neighbours].last
    }

    fn chunk_of(&mut self, id: &RecordId) -> &mut Open {
        self.open.range_mut(..=id).next_back().expect("records are read only from open chunks").1
    }

    /// The record has ended with this status, or is parked with it.
    pub fn leave(&mut self, record: &Record, status: Status) {
        let open = self.chunk_of(&record.id);
        open.progress.totals.shift(None, Some(status), &record.amount);
        open.progress.reached = open.progress.reached.max(Some(record.id.seq));
        (open.inside, open.changed) = (open.inside - 1, true);
    }

    /// The chunks that have come further since this was last asked.
    pub fn progress(&mut self) -> Vec<ChunkProgress> {
        let mut changed = Vec::new();
        self.open.retain(|_, open| {
            open.progress.ended = open.fully_read && open.inside == 0;
            if std::mem::take(&mut open.changed) || open.progress.ended {
                changed.push(open.progress.clone());
            }
            !open.progress.ended
        });
        changed
    }
}

/// Keeps items until they fill a slice, and at least one. Returns whether any had to go.
pub(super) fn cut_to_size<T>(items: &mut Vec<T>, bytes: impl Fn(&T) -> usize) -> bool {
    let (before, mut total) = (items.len(), 0);
    items.retain(|item| {
        let fits = total < SLICE_BYTES;
        total += bytes(item);
        fits
    });
    items.len() < before
}
