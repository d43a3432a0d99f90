//! The records in memory, and the rules of order. Pure: it only fills a [`Settlement`].
//!
//! At most one run of a key's records is away at the service. The others wait behind it here,
//! unless the key has parked records: then they are parked too, as held. A key whose queue
//! keeps other keys out of memory is parked as well, and comes back a few records at a time.

use std::collections::hash_map::Entry;
use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;

use super::backlog::{Backlog, SLICE, SLICE_BYTES};
use crate::record::{Record, RecordId, Status};
use crate::store::{Ending, History, Parked, ParkedState, Settlement, Stored, Supersede};

/// Past this many keys with parked records, the store is asked about every key.
const MOST_BLOCKERS: usize = 10_000;

/// A shorter queue of one key is not worth parking, unless its records are large.
const MIN_SPILLED_RECORDS: usize = 8;

/// Records that are this small together cost little memory, and fill larger groups.
pub(super) const SMALL_BYTES: usize = 1 << 20;

/// A record on its way through the engine.
#[derive(Debug)]
pub(super) struct Item {
    pub record: Record,
    pub history: History,
    /// The number of its chunk, while it is in one.
    pub task: Option<i64>,
    /// As the ledger has it.
    status: Status,
    /// Why it cannot go to the service.
    fault: Option<String>,
    /// Its place in its key's queue if it is parked.
    turn: Option<i64>,
    outdated: bool,
}

/// Records that go to the service in this order: those of one key, or under JOIN of one chunk.
/// An item is large, and moves often.
pub(super) type Run = VecDeque<Box<Item>>;

/// What is to become of an item.
#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    Done,
    Failed(String),
    Waiting { due_at: i64, reason: String },
}

pub(super) struct Resolved {
    pub item: Box<Item>,
    pub outcome: Outcome,
    /// Its status has committed with its effect.
    pub committed: bool,
    /// When its call began and ended.
    pub times: Option<(i64, i64)>,
    /// The rest of its run, which has not been tried; `None` while that is still away.
    pub behind: Option<Run>,
}

impl Item {
    /// The outcome that needs no call, as for a family that could not be rendered.
    fn known_outcome(&self) -> Option<Outcome> {
        match self.status {
            Status::Done => Some(Outcome::Done),
            Status::Failed => Some(Outcome::Failed(self.fault.clone().unwrap_or_default())),
            _ => self.fault.clone().map(Outcome::Failed),
        }
    }
}

/// What makes a run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Runs {
    /// One record: its status must commit before the next of its key leaves.
    Single,
    /// All of a key's records that are here, since they can share a transaction.
    ByKey,
    ByChunk,
}

pub(super) struct Window {
    pub backlog: Backlog,
    /// What must commit before more records may leave.
    pub settlement: Settlement,
    /// The highest TURN given out; `None` while nothing is parked.
    pub last_turn: Option<i64>,
    /// Parked records that are in memory.
    pub awake: HashSet<RecordId>,
    pub count: usize,
    pub bytes: usize,
    /// Records that wait to be read have long found no room.
    pub is_congested: bool,
    released: Run,
    supersede: Supersede,
    /// For each key that has a record away, those behind it.
    lanes: HashMap<Arc<str>, Run>,
    /// For each kinship in memory, its newest record and how many it has here.
    newest: HashMap<Arc<str>, (RecordId, usize)>,
    /// All keys that may have parked records, if we know them.
    blockers: Option<HashSet<Arc<str>>>,
}

impl Window {
    pub fn new(backlog: Backlog, supersede: Supersede, last_turn: Option<i64>) -> Self {
        let (settlement, released, awake, lanes, newest, (count, bytes)) = Default::default();
        let blockers = last_turn.is_none().then(HashSet::new);
        Self {
            backlog,
            settlement,
            last_turn,
            awake,
            count,
            bytes,
            is_congested: false,
            released,
            supersede,
            lanes,
            newest,
            blockers,
        }
    }

    pub fn has_room(&self) -> bool {
        let slices = if self.bytes <= SMALL_BYTES { 8 } else { 3 };
        self.count <= slices * SLICE && self.bytes <= 2 * SLICE_BYTES
    }

    pub fn may_be_blocked(&self, record: &Record) -> bool {
        let among_blockers = |key| self.blockers.as_ref().is_none_or(|blockers| blockers.contains(key));
        self.last_turn.is_some() && record.key.as_ref().is_some_and(among_blockers)
    }

    /// Takes in records from their chunks, in order. Those at the positions `blocked` are held.
    pub fn admit(&mut self, records: Vec<Stored>, blocked: &HashSet<usize>) {
        // All enter first, so that one held now knows of a newer one in the same slice.
        let items: Vec<_> = records.into_iter().map(|stored| self.enter(stored)).collect();
        for (i, mut item) in items.into_iter().enumerate() {
            item.task = Some(self.backlog.chunk(&item.record.id).task);
            match item.record.key.clone().map(|key| self.lanes.entry(key)) {
                _ if blocked.contains(&i) => self.park(*item, ParkedState::Held, None),
                Some(Entry::Occupied(mut lane)) => lane.get_mut().push_back(item),
                Some(Entry::Vacant(lane)) => {
                    lane.insert(VecDeque::new());
                    self.released.push_back(item);
                }
                None => self.released.push_back(item),
            }
        }
    }

    /// Takes in a parked record that is due. It heads its key, and `followers` are the next that are held behind it.
    pub fn wake(&mut self, stored: Stored, parked: &Parked, followers: Vec<(Stored, Parked)>) {
        let is_skipped = stored.superseded;
        let mut item = self.enter_parked(stored, parked);
        if let Some(key) = item.record.key.clone().filter(|_| !followers.is_empty()) {
            let lane = followers.into_iter().map(|(stored, parked)| self.enter_parked(stored, &parked)).collect();
            self.lanes.insert(key, lane);
        }
        if !is_skipped {
            return self.released.push_back(item);
        }
        if item.status == Status::Ready && !self.is_outdated(&item) {
            self.settlement.verdicts.extend(item.record.family.clone().map(|family| (family, true)));
        }
        self.end(&mut item, Some("an operator has skipped it".into()));
        self.finish(&item);
    }

    /// What may go to the service once the settlement so far has committed. Records that need
    /// no call are resolved instead, which makes a new settlement, and may release more.
    pub fn release(&mut self, kind: Runs) -> Vec<Run> {
        let mut runs = Vec::<Run>::new();
        if kind == Runs::ByChunk {
            self.share_faults();
        }
        for item in std::mem::take(&mut self.released) {
            if let Some(outcome) = item.known_outcome() {
                self.resolve(Resolved { item, outcome, committed: false, times: None, behind: Some(Run::new()) });
            } else if let Some(chunk) = runs.last_mut().filter(|run| kind == Runs::ByChunk && run[0].task == item.task)
            {
                chunk.push_back(item);
            } else {
                let lane =
                    item.record.key.as_ref().filter(|_| kind == Runs::ByKey).and_then(|key| self.lanes.get_mut(key));
                let behind = lane
                    .into_iter()
                    .flat_map(|lane| std::iter::from_fn(|| lane.pop_front_if(|next| next.known_outcome().is_none())));
                runs.push([item].into_iter().chain(behind).collect());
            }
        }
        runs
    }

    /// Under JOIN, a record that cannot go to the service takes its chunk with it.
    fn share_faults(&mut self) {
        for chunk in self.released.make_contiguous().chunk_by_mut(|a, b| a.task == b.task) {
            let blame =
                |item: &Item| Some(format!("rolled back with record {}: {}", item.record.id.seq, item.fault.as_ref()?));
            if let Some(reason) = chunk.iter().filter(|item| item.status == Status::Ready).find_map(|item| blame(item))
            {
                chunk.iter_mut().filter(|item| item.fault.is_none()).for_each(|item| item.fault = Some(reason.clone()));
            }
        }
    }

    pub fn has_more_to_release(&self) -> bool {
        !self.released.is_empty() || !self.settlement.is_empty()
    }

    /// `newer` has arrived, and outdates the parked record `older`.
    pub fn outdate(&mut self, older: RecordId, has_failed: bool, newer: &Stored) {
        if !has_failed {
            return self.settlement.outdated.push(older);
        }
        // Its verdict may have turned the family to 3 after the new capture had set it to 1.
        if let Some(family) = &newer.record.family {
            self.settlement.verdicts.insert(family.clone(), newer.status == Status::Failed);
        }
        self.settlement.superseded.push(older.clone());
        self.settlement.unparked.push(older);
    }

    /// Enters the outcome of an item that was released.
    pub fn resolve(&mut self, Resolved { mut item, outcome, committed, behind, .. }: Resolved) {
        if committed {
            item.status = Status::Done;
        }
        let key = item.record.key.clone();
        let goes_on = match outcome {
            Outcome::Done => {
                // An earlier attempt may have turned its family to 3.
                if item.history.attempts > 0 {
                    self.settlement.verdicts.extend(item.record.family.clone().map(|family| (family, false)));
                    self.settlement.recovered.push(item.record.id.clone());
                }
                self.end(&mut item, None);
                self.finish(&item);
                true
            }
            Outcome::Failed(reason) => self.fail(item, reason),
            Outcome::Waiting { due_at, reason } => {
                self.park(*item, ParkedState::Waiting(due_at), Some(reason));
                false
            }
        };
        let (Some(Entry::Occupied(mut lane)), Some(behind)) = (key.map(|key| self.lanes.entry(key)), behind) else {
            return;
        };
        behind.into_iter().rev().for_each(|untried| lane.get_mut().push_front(untried));
        let is_long = |lane: &Run| {
            lane.len() >= MIN_SPILLED_RECORDS
                || lane.iter().map(|item| item.record.payload.len()).sum::<usize>() > SMALL_BYTES
        };
        match lane.get_mut().pop_front_if(|_| goes_on) {
            Some(next) if self.is_congested && next.turn.is_none() && is_long(lane.get()) => {
                let behind = lane.remove();
                self.park(*next, ParkedState::Waiting(0), None);
                behind.into_iter().for_each(|behind| self.park(*behind, ParkedState::Held, None));
            }
            Some(next) => self.released.push_back(next),
            None => lane.remove().into_iter().for_each(|behind| self.park(*behind, ParkedState::Held, None)),
        }
    }

    /// Returns whether its key goes on, as it does when a newer record supersedes this one.
    fn fail(&mut self, mut item: Box<Item>, reason: String) -> bool {
        self.end(&mut item, Some(reason.clone()));
        let superseded = self.is_outdated(&item);
        if superseded {
            self.settlement.superseded.push(item.record.id.clone());
            self.finish(&item);
        } else {
            self.settlement.verdicts.extend(item.record.family.clone().map(|family| (family, true)));
            self.park(*item, ParkedState::Failed, Some(reason));
        }
        superseded
    }

    fn end(&mut self, item: &mut Item, failure: Option<String>) {
        if matches!(item.status, Status::Done | Status::Failed) {
            return;
        }
        item.status = if failure.is_some() { Status::Failed } else { Status::Done };
        self.settlement.ended.push(Ending { id: item.record.id.clone(), amount: item.record.amount.clone(), failure });
    }

    fn finish(&mut self, item: &Item) {
        if item.turn.is_some() {
            self.settlement.unparked.push(item.record.id.clone());
        }
        self.leave(item);
    }

    fn park(&mut self, item: Item, state: ParkedState, reason: Option<String>) {
        let turn = item.turn.unwrap_or_else(|| *self.last_turn.insert(self.last_turn.map_or(0, |turn| turn + 1)));
        let parked = Parked {
            id: item.record.id.clone(),
            state,
            turn,
            history: item.history,
            outdated: self.is_outdated(&item),
            is_retried: false,
        };
        self.blockers.iter_mut().for_each(|blockers| blockers.extend(item.record.key.clone()));
        self.blockers.take_if(|blockers| blockers.len() > MOST_BLOCKERS);
        self.leave(&item);
        self.settlement.parked_again.extend(item.turn.map(|_| item.record.id.clone()));
        self.settlement.parked.push((item.record, parked, reason));
    }

    fn is_outdated(&self, item: &Item) -> bool {
        let newer_is_here = |kinship| self.newest[kinship].0 > item.record.id;
        self.supersede.kinship(&item.record).is_some_and(|kinship| item.outdated || newer_is_here(kinship))
    }

    fn enter_parked(&mut self, stored: Stored, parked: &Parked) -> Box<Item> {
        self.awake.insert(parked.id.clone());
        let mut item = self.enter(stored);
        (item.history, item.turn, item.outdated) = (parked.history, Some(parked.turn), parked.outdated);
        item
    }

    fn enter(&mut self, Stored { record, status, reason: fault, .. }: Stored) -> Box<Item> {
        (self.count, self.bytes) = (self.count + 1, self.bytes + record.payload.len());
        if let Some(kinship) = self.supersede.kinship(&record) {
            let (newest, here) = self.newest.entry(kinship.clone()).or_insert_with(|| (record.id.clone(), 0));
            if *here > 0 && *newest < record.id {
                *newest = record.id.clone();
            }
            *here += 1;
        }
        Box::new(Item { record, history: History::default(), task: None, status, fault, turn: None, outdated: false })
    }

    fn leave(&mut self, item: &Item) {
        (self.count, self.bytes) = (self.count - 1, self.bytes - item.record.payload.len());
        if let Some(Entry::Occupied(mut kin)) =
            self.supersede.kinship(&item.record).map(|kinship| self.newest.entry(kinship.clone()))
        {
            kin.get_mut().1 -= 1;
            if kin.get().1 == 0 {
                kin.remove();
            }
        }
        match item.turn {
            Some(_) => {
                self.awake.remove(&item.record.id);
                self.settlement.stragglers.extend((item.status != Status::Ready).then(|| item.record.id.clone()));
            }
            None => self.backlog.leave(&item.record, item.status),
        }
    }
}
